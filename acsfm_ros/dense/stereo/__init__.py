"""Depth from several views."""
