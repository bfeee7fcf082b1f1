"""One file for each kind of measurement."""

from .distance import Distance
from .factor import Factor, independent
from .lens_prior import LensPrior
from .same_spot import SameSpot

__all__ = ["Distance", "Factor", "LensPrior", "SameSpot", "independent"]
