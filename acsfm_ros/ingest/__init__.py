"""Stage 1: frames in, tracks and keyframes out."""

from .kind import are_photos
from .video import FrameIngest

__all__ = ["FrameIngest", "are_photos"]
