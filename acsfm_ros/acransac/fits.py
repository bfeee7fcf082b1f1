"""What the estimators return."""

from dataclasses import dataclass

import numpy as np

from ..geometry.camera import Camera
from ..geometry.outcome import Outcome


@dataclass(frozen=True, eq=False)
class Fit:
    inliers: np.ndarray
    """(n,) bool, in the order of the matches."""
    threshold_px: float
    log10_nfa: float
    """At most 0. The lower it is, the less chance explains the model."""


@dataclass(frozen=True, eq=False)
class MatrixFit(Fit):
    matrix: np.ndarray
    """(3, 3) on homogeneous pixels: x2 ~ H x1, or x2' F x1 = 0."""


@dataclass(frozen=True, eq=False)
class FundamentalFit(MatrixFit):
    outcome: Outcome
    """PLANAR if a homography explains the inliers, from a plane or a pure rotation. The epipoles are then arbitrary."""


@dataclass(frozen=True, eq=False)
class AbsolutePoseFit(Fit):
    cam_from_world: np.ndarray
    camera: Camera
    """The camera given, with the focal length that was found if it was estimated."""


@dataclass(frozen=True, eq=False)
class RelativePoseFit(Fit):
    second_from_first: np.ndarray
    """(4, 4). The translation has unit length, or is zero if the outcome is ROTATION_ONLY."""
    outcome: Outcome
    parallax_deg: float
    """The median angle between an inlier's two rays."""
    alternatives: tuple[np.ndarray, ...] = ()
    """For a plane, the other pose that explains it equally well, if there is one. A third view must decide."""
