"""Camera poses and dense geometry from hand-held video."""

from typing import TYPE_CHECKING, Any

from .acransac import (
    estimate_absolute_pose,
    estimate_essential,
    estimate_fundamental,
    estimate_homography,
    estimate_rotation,
)
from .config import Config
from .errors import InputError, NoReconstruction
from .geometry.camera import Camera

if TYPE_CHECKING:
    from .reconstructor import Reconstructor

__all__ = [
    "Camera",
    "Config",
    "InputError",
    "NoReconstruction",
    "Reconstructor",
    "estimate_absolute_pose",
    "estimate_essential",
    "estimate_fundamental",
    "estimate_homography",
    "estimate_rotation",
]


def __getattr__(name: str) -> Any:
    """`Reconstructor` imports every stage, which a ROS node or a user of the estimators has no need of."""
    if name != "Reconstructor":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .reconstructor import Reconstructor

    return Reconstructor
