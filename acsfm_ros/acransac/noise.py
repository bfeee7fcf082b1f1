"""The noise that the polish assumes: Student's t for right matches and the even background for wrong ones.

With z = 1 / (1 + e^2 / scale^2), a right match's density goes as z^tail. Tail 1 is Cauchy's law, and tail 32 is all but
Gaussian. Real features have heavy tails; under Gaussian noise a fixed robust loss would give away 5 to 10%.
"""

import math

import numpy as np

from ..geometry.solvers.memory import Pointer, f32, i64, stack
from ..jit import helper, inline
from .matches import LANES, ONE
from .nfa import BINS, EDGES_PX2

Noise = tuple[float, int, float]
"""scale^2 in square pixels, tail, and the background's density in units of a right match's at zero error."""

TAILS = (1, 2, 4, 32)
# The integral of z^tail at scale 1: over |e| for the distance to a line, then over e^2 for that to a point.
MASSES = np.array(
    [[math.sqrt(math.pi) / 2 * math.gamma(tail - 0.5) / math.gamma(tail) for tail in TAILS],
     [1 / (tail - 1) if tail > 1 else math.inf for tail in TAILS]]
).ravel()  # fmt: skip
MERGED = BINS // LANES
CENTRES_PX2 = np.sqrt(EDGES_PX2[::MERGED] * EDGES_PX2[MERGED - 2 :: MERGED]).astype(np.float32)
STEPS = 6


@inline
def density(error_px2: float, softness: float, tail: int) -> tuple[float, float]:
    """z and z^tail, in float32, for softness = 1 / scale^2."""
    z = ONE / (ONE + error_px2 * softness)
    z2 = z * z
    z4 = z2 * z2
    z16 = (z4 * z4) * (z4 * z4)
    return z, z if tail == 1 else z2 if tail == 2 else z4 if tail == 4 else z16 * z16


@helper
def fit_noise(histogram: Pointer, n: int, inliers: int, median_px2: float, alpha0: float, dimension: int) -> Noise:
    """The likeliest noise for a histogram of n squared errors, by expectation-maximisation for each tail."""
    counts = stack(LANES, np.float32)
    for i in range(LANES):
        counts[i] = 0
        for k in range(MERGED):
            counts[i] += histogram[MERGED * i + k]
    best, most = (median_px2, i64(1), 0.0), -math.inf
    for choice in range(dimension - 1, len(TAILS)):
        tail, mass = TAILS[choice], MASSES[(dimension - 1) * len(TAILS) + choice]
        freedom = 2 * tail / dimension - 1
        scale_px2, right = freedom * median_px2, float(inliers)
        for step in range(STEPS + 1):
            share = (right + 1) / (n + 2)
            peak = share / (mass * (math.sqrt(scale_px2) if dimension == 1 else scale_px2))
            softness, background = f32(1 / scale_px2), f32((1 - share) * alpha0 / peak)
            if step == STEPS:
                break
            members = weights = squares = ONE - ONE
            for i in range(LANES):
                z, height = density(CENTRES_PX2[i], softness, tail)
                member = counts[i] * height / (height + background)
                members, weights, squares = (
                    members + member,
                    weights + member * z,
                    squares + member * z * CENTRES_PX2[i],
                )
            scale_px2, right = freedom * squares / weights, float(members)
        likelihood = n * math.log(peak)
        for i in range(LANES):
            if counts[i]:
                likelihood += counts[i] * math.log(density(CENTRES_PX2[i], softness, tail)[1] + background)
        if likelihood > most:
            best, most = (scale_px2, tail, float(background)), likelihood
    return best
