"""Camera poses and dense geometry from hand-held video."""

from .acransac import (
    estimate_absolute_pose,
    estimate_essential,
    estimate_fundamental,
    estimate_homography,
    estimate_rotation,
)
from .geometry.camera import Camera

__all__ = [
    "Camera",
    "estimate_absolute_pose",
    "estimate_essential",
    "estimate_fundamental",
    "estimate_homography",
    "estimate_rotation",
]
