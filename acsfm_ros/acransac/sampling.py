"""Which matches to try, and when to stop. A sample depends on its number alone, so runs repeat and resume exactly."""

import math

import numpy as np

from ..geometry.solvers.memory import Pointer, i64, stack
from ..geometry.solvers.vectors import store
from ..jit import inline
from .matches import TARGET, column, place_of, random_below

LEAST_ITERATIONS = 15
CLEAN_SAMPLES = -math.log(0.001)
"""All-inlier samples to expect before stopping, for a confidence of 0.999."""
GROWTH = 3.0
UNRANKED_AFTER = 10_000


@inline
def reach_at(iteration: int, s: int, n: int) -> int:
    """How many of the best matches a best-first sample is drawn from."""
    return min(3 * s + i64(GROWTH * math.sqrt(iteration) + iteration * n / UNRANKED_AFTER), n)


@inline
def draw(number: int, s: int, slots: Pointer, reach: int, data: Pointer, source: Pointer, target: Pointer) -> None:
    """Copy out s different matches among the first `reach` slots (Floyd's method)."""
    picks = stack(7, np.int64)
    for i in range(s):
        pick = random_below(8 * number + i, reach - s + i + 1)
        for j in range(i):
            pick = reach - s + i if picks[j] == pick else pick
        picks[i] = pick
        at = place_of(i64(slots[pick]))
        store(source, 3 * i, column(data, at))
        store(target, 3 * i, column(data, at + TARGET))


@inline
def enough_iterations(errors: Pointer, threshold_px2: float, slots: Pointer, n: int, s: int, ranked: bool) -> float:
    """The iteration by which a model with these inliers would very likely have been sampled.

    A sample is taken to be clean with the usual probability, share^s, which is a little high among few inliers.
    """
    inliers, seen, iteration, expected, clean = 0, 0, 0, 0.0, 0.0
    while seen < n and expected < CLEAN_SAMPLES:
        reach = reach_at(iteration, s, n) if ranked else n
        for i in range(seen, reach):
            inliers += errors[slots[i]] < threshold_px2
        clean, seen = (inliers / reach) ** s, reach
        stride = 1 + iteration // 8
        expected, iteration = expected + stride * clean, iteration + stride
    return max(iteration + max(CLEAN_SAMPLES - expected, 0.0) / (clean + 1e-18), LEAST_ITERATIONS)
