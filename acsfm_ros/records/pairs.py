"""Between `pair_scheduler` and `pose_estimator`, and on to the SfM."""

from dataclasses import dataclass, field

import numpy as np

from ..geometry.outcome import Outcome


@dataclass(frozen=True)
class PairRequest:
    """Work on one pair of keyframes, first < second: a batch of iterations, or the poses of walks to test."""

    first: int
    second: int
    iterations: int
    walks: np.ndarray
    """(w, 4, 4) second_from_first."""
    spent: int = 0
    """Iterations of earlier batches. They seed this one, so any estimator gives the same answer to a request."""
    least_distinct_ratio: float = 0.0
    """Matches that promise less than this (see `TwoView.distinct_ratio`) are not worth sampling."""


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
    depths: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.float32))
    """(m, 2) float32: each inlier's distance from the two cameras, in baselines; NaN without parallax."""
    tentative: int = 0
    """How many matches the descriptors gave."""
    distinct_ratio: float = 0.0
    """The share of those that pass a strict ratio test."""
    inlier_ratio: float = 0.0
    """The share of those that fit."""
    spent: int = 0
    """The request's `spent` plus its iterations, by which a repeated answer is known."""
    by_walk: bool = False
