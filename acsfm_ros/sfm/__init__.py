"""Stage 4: tracks, keyframes and verified pairs in; poses and a sparse map out."""

from .video.stage import IncrementalSfm

__all__ = ["IncrementalSfm"]
