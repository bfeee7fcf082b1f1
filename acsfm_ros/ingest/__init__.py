"""Stage 1: frames in, tracks and keyframes out."""

from .video import FrameIngest, looks_like_video

__all__ = ["FrameIngest", "looks_like_video"]
