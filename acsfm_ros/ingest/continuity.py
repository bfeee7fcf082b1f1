"""Whether a frame goes on from the one before.

Alignment finds something for many a patch in any image, near wherever it starts. So a corner counts as evidence only if
its surroundings, which took no part in the alignment, agree too; and the number of those is judged against the number
that the same search finds in the wrong places.
"""

import math

import numpy as np

from ..acransac import log10_binomial_tail
from ..geometry.patches import AREA, SIDE, F, Packed, sample, set_warp, workspace
from ..jit import F32x1, F64x2, helper, kernel

STEP = 1.5
"""Half-size pixels between the samples of a corner's surroundings, which so reach three times as far as its patch."""
ALIKE = 0.5
"""Surroundings agree if the directions of their gradients correlate so well. Unrelated ones give about 0.1."""
FAINT = 2.0
"""A gradient below this, in grey levels over two samples, has no direction to speak of."""
LOG10_CHANCE = -3.0

_RADIUS = np.hypot(*(axis.ravel() - (SIDE - 1) / 2 for axis in np.meshgrid(range(SIDE), range(SIDE))))
_RING = ((_RADIUS > 2.9) & (_RADIUS < 7.5)).astype(np.float32)
_RING_MEAN = _RING / _RING.sum()


def is_continuous(confirmed: int, corners: int, by_chance: int, decoys: int, attempts: int) -> bool:
    """Whether `confirmed` of the corners is beyond chance, if one attempt confirms `by_chance` of the `decoys`."""
    chance = 1 - (1 - (by_chance + 0.5) / (decoys + 1)) ** attempts
    return log10_binomial_tail(confirmed, corners, chance) < LOG10_CHANCE


@helper
def _directions(patch: F32x1, gx: F32x1, gy: F32x1) -> np.float32:
    """Fill in the ring's gradients, less their mean and shortened to about 1. Gives their sum of squares."""
    mean_x = mean_y = total = F(0)
    for i in range(SIDE, AREA - SIDE):
        gx[i], gy[i] = patch[i + 1] - patch[i - 1], patch[i + SIDE] - patch[i - SIDE]
        mean_x, mean_y = mean_x + _RING_MEAN[i] * gx[i], mean_y + _RING_MEAN[i] * gy[i]
    for i in range(AREA):
        u, v = gx[i] - mean_x, gy[i] - mean_y
        gain = _RING[i] / (np.sqrt(u * u + v * v) + F(FAINT))
        gx[i], gy[i] = gain * u, gain * v
        total += gx[i] * gx[i] + gy[i] * gy[i]
    return total


@kernel
def confirmed(before: Packed, after: Packed, old: F64x2, new: F64x2) -> np.ndarray:
    """For each corner, whether its surroundings agree under its `old` and `new` warps. The images are half-size."""
    agrees, work, warp = np.empty(len(old), np.bool_), workspace(), np.empty(6)
    gradients = np.zeros((4, AREA), np.float32)
    for n in range(len(old)):
        norm = 1.0
        for side in range(2):
            w = new[n] if side else old[n]
            set_warp(warp, w[0] / 2, w[1] / 2, STEP * w[2], STEP * w[3], STEP * w[4], STEP * w[5])
            sample(after if side else before, warp, work[5], work)
            norm *= _directions(work[5], gradients[2 * side], gradients[2 * side + 1])
        product = F(0)
        for i in range(AREA):
            product += gradients[0, i] * gradients[2, i] + gradients[1, i] * gradients[3, i]
        agrees[n] = product > ALIKE * math.sqrt(norm)
    return agrees
