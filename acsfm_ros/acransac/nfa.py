"""The number of false alarms (Moulon, Monasse and Marlet, ACCV 2012), from a histogram instead of a sort.

    NFA(k) = N_out (n - s) C(n, k) C(k, s) (alpha0 e_k^d)^(k - s)

The top bits of a squared residual, as a float32, name its bin: eight bins to the octave, at most 6% wide in pixels.
A bin is scored at its upper edge, so the result is never below the sorted one.
"""

import contextlib
import functools
import math
from collections.abc import Iterator

import numpy as np

from ..geometry.solvers.memory import Pointer, bits_of, f32, i64, stack, start_of
from ..jit import F64x1, helper, inline, kernel

BINS = 256
FLOOR_PX = 1 / 16
"""Smaller residuals count as this, so that a few exact coincidences cannot outweigh many good matches."""

_SHIFT = 20
_FIRST = int(f32(FLOOR_PX**2).view(np.int32) >> _SHIFT) - 1
EDGES_PX2 = ((np.arange(BINS, dtype=np.int32) + _FIRST + 1) << _SHIFT).view(np.float32).astype(np.float64)
LOG_EDGES_PX = np.log10(EDGES_PX2) / 2

LOG_SHARPEST_PX = math.log10(0.25)
"""Finer precision earns a model no rank, or the still pixels of a burnt-in clock would outrank a larger scene."""

CONVINCING_LOG10_NFA = -6.0
"""For a run that tests thousands of pairs or views, where one false model is too many."""
LARGEST_SHARE = 0.03
"""No threshold exceeds this share of the image's diagonal."""

FIXED_ALPHA0 = 1e-9
"""Under a forced threshold the background is all but empty, so that the NFA ranks models by their inliers alone."""

forced_px = 0.0


@contextlib.contextmanager
def fixed_threshold(threshold_px: float) -> Iterator[None]:
    """For benchmarks only: within the block, every thread of this process uses one threshold, as plain RANSAC does."""
    global forced_px
    before, forced_px = forced_px, float(threshold_px)
    try:
        yield
    finally:
        forced_px = before


def log_factorials(count: int) -> np.ndarray:
    """log10(k!) for k = 0 to at least `count`."""
    return _log_factorials(count.bit_length())


@functools.cache
def _log_factorials(bits: int) -> np.ndarray:
    return np.concatenate([[0.0], np.cumsum(np.log10(np.arange(1, 2**bits + 1)))])


def log10_binomial_tail(hits: int, tries: int, chance: float) -> float:
    """log10 of the probability of at least so many hits in so many independent tries."""
    table, k, chance = log_factorials(tries), np.arange(hits, tries + 1), min(max(chance, 1e-12), 1 - 1e-12)
    terms = table[tries] - table[k] - table[tries - k] + k * math.log10(chance) + (tries - k) * math.log10(1 - chance)
    return float(terms.max() + np.log10(np.sum(10 ** (terms - terms.max()))))


@inline
def bin_of(error_px2: float) -> int:
    """NaN and infinity fall in the last bin, which is never scored."""
    return min(max(i64(bits_of(f32(error_px2)) >> _SHIFT) - _FIRST, 0), BINS - 1)


@inline
def bin_ending_at(threshold_px: float) -> int:
    return min(bin_of(threshold_px * threshold_px * (1 - 1e-6)), BINS - 2)


@inline
def clear(histogram: Pointer) -> None:
    for i in range(BINS):
        histogram[i] = 0


@helper
def least_nfa(
    histogram: Pointer,
    n: int,
    s: int,
    models: int,
    alpha0: float,
    dimension: int,
    first_bin: int,
    last_bin: int,
    log_factorial: Pointer,
) -> tuple[float, int, int, float]:
    """The least log10 NFA over thresholds that admit at least 2 s matches, its bin, and those matches' number.

    Last comes the sum of log10 NFA over the thresholds above a quarter pixel at which it is negative.
    """
    least, best_bin, best_k, k, area = math.inf, last_bin, 0, 0, 0.0
    log_alpha0 = math.log10(alpha0)
    constant = math.log10(models * (n - s)) + log_factorial[n] - log_factorial[min(s, n)]
    for i in range(last_bin + 1):
        k += histogram[i]
        if i >= first_bin and k > s and k >= 2 * s:
            log_alpha = log_alpha0 + dimension * LOG_EDGES_PX[i]
            value = constant + (k - s) * log_alpha - log_factorial[n - k] - log_factorial[k - s]
            area += min(value, 0.0) if LOG_EDGES_PX[i] > LOG_SHARPEST_PX else 0.0
            if value < least:
                least, best_bin, best_k = value, i, k
    return least, best_bin, best_k, area


@kernel
def _threshold(
    errors_px: F64x1,
    s: int,
    models: int,
    alpha0: float,
    dimension: int,
    least_px: float,
    most_px: float,
    log_factorial: F64x1,
) -> tuple[float, float]:
    histogram = stack(BINS, np.int32)
    clear(histogram)
    for i in range(len(errors_px)):
        histogram[bin_of(errors_px[i] * errors_px[i])] += 1
    first, last = bin_ending_at(least_px), bin_ending_at(most_px)
    table = start_of(log_factorial)
    log_nfa, best, _, _ = least_nfa(histogram, len(errors_px), s, models, alpha0, dimension, first, last, table)
    return math.sqrt(EDGES_PX2[best]), log_nfa


def adaptive_threshold(
    errors_px: np.ndarray,
    *,
    area_px2: float | None = None,
    alpha0: float | None = None,
    dimension: int = 2,
    sample_size: int = 0,
    models: int = 1,
    max_px: float | None = None,
) -> tuple[float, float]:
    """(threshold_px, log10_nfa) that best separates residuals (n,) from chance. It is meaningful if log10_nfa <= 0.

    A wrong match falls within e pixels with probability alpha0 e^dimension. Give `alpha0`, or the `area_px2` over which
    wrong matches spread. NaN and infinity are outliers. With too few residuals, the NFA is infinite and the threshold
    is `max_px`, which by default is where chance explains half of them.
    """
    if alpha0 is None and area_px2 is not None and area_px2 > 0:
        alpha0 = math.pi / area_px2 if dimension == 2 else 4 / math.sqrt(math.pi * area_px2)
    if alpha0 is None or not 0 < alpha0 < math.inf:
        raise ValueError("area_px2 or alpha0 must be a positive number")
    if dimension not in (1, 2) or sample_size < 0 or models < 1:
        raise ValueError("dimension must be 1 or 2, sample_size at least 0 and models at least 1")
    errors_px = np.array(errors_px, np.float64)
    if errors_px.ndim != 1:
        raise ValueError(f"errors_px must have shape (n,), not {errors_px.shape}")
    most_px = forced_px or max_px or (0.5 / alpha0) ** (1 / dimension)
    alpha0, table = FIXED_ALPHA0 if forced_px else alpha0, log_factorials(len(errors_px))
    return _threshold(errors_px, sample_size, models, alpha0, dimension, forced_px, float(most_px), table)
