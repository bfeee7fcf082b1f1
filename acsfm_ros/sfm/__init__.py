"""Stage 4: tracks, keyframes and verified pairs in; poses and a sparse map out."""

from .photos.stage import PhotoSfm
from .stage import Sfm
from .video.stage import IncrementalSfm

__all__ = ["IncrementalSfm", "PhotoSfm", "Sfm"]
