"""Depth maps fused into a cloud and a mesh."""
