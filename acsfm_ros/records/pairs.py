"""Between `pair_scheduler` and `pose_estimator`, and on to the SfM."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np


class Outcome(IntEnum):
    NONE_YET = 0
    GENERAL = 1
    PLANAR = 2
    ROTATION_ONLY = 3


@dataclass(frozen=True)
class PairRequest:
    """Work on one pair of keyframes, first < second: a batch of iterations, or the poses of walks to test."""

    first: int
    second: int
    iterations: int
    walks: np.ndarray
    """(w, 4, 4) second_from_first."""


@dataclass(frozen=True)
class TwoView:
    """The answer to a request."""

    first: int
    second: int
    outcome: Outcome
    second_from_first: np.ndarray
    """(4, 4), with a translation of unit length."""
    matches: np.ndarray
    """(m, 2) int32: the inliers, as indices of features in the first and the second keyframe."""
    threshold_px: float
    log10_nfa: float
