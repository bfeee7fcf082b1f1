"""Threshold-free robust estimation: AC-RANSAC (Moulon, Monasse and Marlet, ACCV 2012). Start at `loop.py`."""

from ..geometry.outcome import Outcome
from .estimate import (
    estimate_absolute_pose,
    estimate_essential,
    estimate_fundamental,
    estimate_homography,
    estimate_rotation,
)
from .fits import AbsolutePoseFit, Fit, FundamentalFit, MatrixFit, RelativePoseFit
from .nfa import adaptive_threshold, log10_binomial_tail
from .relative import EssentialRun

__all__ = [
    "AbsolutePoseFit",
    "EssentialRun",
    "Fit",
    "FundamentalFit",
    "MatrixFit",
    "Outcome",
    "RelativePoseFit",
    "adaptive_threshold",
    "estimate_absolute_pose",
    "estimate_essential",
    "estimate_fundamental",
    "estimate_homography",
    "estimate_rotation",
    "log10_binomial_tail",
]
