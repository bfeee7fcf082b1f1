"""Cameras, poses, minimal solvers and bundle adjustment."""
