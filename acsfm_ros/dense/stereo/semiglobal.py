"""Semi-global regularisation of a cost volume (Hirschmüller, 2008), and the choice of a label per pixel.

Volumes are (row, label, column), so that a path advances a whole row at a time.
"""

from typing import Annotated, NamedTuple

import cv2
import numba
import numpy as np

from ...jit import F32x3, U8x3, inline, kernel

I16x2 = Annotated[np.ndarray, numba.int16[:, ::1]]
I16x3 = Annotated[np.ndarray, numba.int16[:, :, ::1]]

PATHS = 4
BARRIER = 8000
"""Above the sum of all paths, and safe to add to in 16 bits."""
EDGE_GREY = 8
"""The step in brightness that halves the penalty of a jump."""
SAME_SURFACE = 2
"""Labels this near the best one are no rivals to it."""


class Choice(NamedTuple):
    """float32 images."""

    label: np.ndarray
    """The best label, to a fraction."""
    cost: np.ndarray
    """Its cost before regularisation."""
    lead: np.ndarray
    """By how much, per path, it beats its best rival; 0 at either end of the range."""


def choose(costs: np.ndarray, image: np.ndarray, slope: int, jump: int) -> Choice:
    """Choose along four paths. A change of one label pays `slope`; a larger one `jump`, less at an image edge."""
    penalties = (slope + (jump - slope) / (1 + np.arange(256) / EDGE_GREY)).astype(np.int16)
    across = np.zeros(costs.shape[::-1], np.int16)
    _add_paths(_transpose(costs), cv2.transpose(image), slope, penalties, across)
    total = _transpose(across)
    _add_paths(costs, image, slope, penalties, total)
    out = np.empty((3, *image.shape), np.float32)
    choose_labels(total, costs, np.empty((3, image.shape[1]), np.int16), out)
    return Choice(*out)


def _transpose(volume: np.ndarray) -> np.ndarray:
    out = np.empty(volume.shape[::-1], volume.dtype)
    for label in range(volume.shape[1]):
        cv2.transpose(volume[:, label], out[:, label])
    return out


def _add_paths(costs: np.ndarray, image: np.ndarray, slope: int, penalties: np.ndarray, total: np.ndarray) -> None:
    height, count, width = costs.shape
    jumps = np.zeros((height + 1, width), np.int16)
    jumps[1:-1] = cv2.LUT(cv2.absdiff(image[1:], image[:-1]), penalties)
    paths = np.full((2, count + 2, width), BARRIER, np.int16)
    follow_columns(costs, jumps, slope, paths, np.zeros((2, width), np.int16), total)


@inline
def _least(a: int, b: int) -> np.int16:
    return min(np.int16(a), np.int16(b))


@kernel
def follow_columns(costs: U8x3, jumps: I16x2, slope: int, paths: I16x3, floors: I16x2, total: I16x3) -> None:
    """Add the paths down and up each column. They start where `jumps` is 0: above the first row and below the last."""
    height, count, width = costs.shape
    for turn in range(2 * height):
        y = turn if turn < height else 2 * height - 1 - turn
        jump = jumps[y if turn < height else y + 1]
        old, new, old_floor, new_floor = paths[turn & 1], paths[~turn & 1], floors[turn & 1], floors[~turn & 1]
        for x in range(width):
            new_floor[x] = BARRIER
        for d in range(count):
            for x in range(width):
                near = _least(old[d + 1, x], _least(old[d, x], old[d + 2, x]) + slope)
                value = np.int16(costs[y, d, x] + _least(near - old_floor[x], jump[x]))
                new[d + 1, x] = value
                new_floor[x] = _least(new_floor[x], value)
                total[y, d, x] += value


@kernel
def choose_labels(total: I16x3, costs: U8x3, work: I16x2, out: F32x3) -> None:
    """Fill `out` with the layers of a `Choice`. The fraction is that of a parabola through three sums."""
    height, count, width = total.shape
    best, label, rival = work[0], work[1], work[2]
    for y in range(height):
        for x in range(width):
            best[x] = rival[x] = BARRIER
        for d in range(count):
            for x in range(width):
                value, least, old = total[y, d, x], best[x], label[x]
                label[x], best[x] = np.int16(d) if value < least else old, _least(least, value)
        for d in range(count):
            for x in range(width):
                distant = np.uint16(label[x] - d + SAME_SURFACE) > np.uint16(2 * SAME_SURFACE)
                rival[x] = _least(rival[x], total[y, d, x] + (0 if distant else BARRIER))
        for x in range(width):
            d, shift, lead = label[x], 0.0, 0.0
            if 0 < d < count - 1:
                before, after = total[y, d - 1, x] - best[x], total[y, d + 1, x] - best[x]
                shift, lead = 0.5 * (before - after) / (before + after), (rival[x] - best[x]) / PATHS
            out[0, y, x], out[1, y, x], out[2, y, x] = d + shift, costs[y, d, x], lead
