"""Semi-global regularisation of a cost volume (Hirschmüller, 2008), and the choice of a label per pixel.

Volumes are (row, label, column), so that a path advances a whole row at a time.
"""

from typing import Annotated

import cv2
import numba
import numpy as np

from ..jit import F32x3, U8x3, inline, kernel

I16x2 = Annotated[np.ndarray, numba.int16[:, ::1]]
I16x3 = Annotated[np.ndarray, numba.int16[:, :, ::1]]

PATHS = 4
BARRIER = 8000
"""Above any path's cost, and safe to add to in 16 bits."""


def regularise(costs: np.ndarray, image: np.ndarray, slope: int, jump: int, edge: float) -> np.ndarray:
    """Costs summed along four paths, int16. A change of one label pays `slope`; a larger one `jump`, less at edges."""
    across = _down_and_up(_transpose(costs), cv2.transpose(image), slope, jump, edge)
    return _down_and_up(costs, image, slope, jump, edge) + _transpose(across)


def _transpose(volume: np.ndarray) -> np.ndarray:
    out = np.empty(volume.shape[::-1], volume.dtype)
    for label in range(volume.shape[1]):
        out[:, label] = cv2.transpose(volume[:, label])
    return out


def _down_and_up(costs: np.ndarray, image: np.ndarray, slope: int, jump: int, edge: float) -> np.ndarray:
    height, count, width = costs.shape
    jumps = np.zeros((height + 1, width), np.int16)
    jumps[1:-1] = (slope + (jump - slope) / (1 + np.arange(256) / edge))[cv2.absdiff(image[1:], image[:-1])]
    total = np.zeros(costs.shape, np.int16)
    follow_columns(
        costs, jumps, slope, np.full((2, count + 2, width), BARRIER, np.int16), np.zeros((2, width), np.int16), total
    )
    return total


@inline
def _least(a: int, b: int) -> int:
    return np.int16(a) if np.int16(a) < np.int16(b) else np.int16(b)


@kernel
def follow_columns(costs: U8x3, jumps: I16x2, slope: int, paths: I16x3, floors: I16x2, total: I16x3) -> None:
    """Add the paths down and up each column. `jumps` is 0 before the first row and after the last: paths start there."""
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


def choose(total: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per pixel: the best label to a fraction, its own cost, and its lead per path over the best distant label."""
    out = np.empty((3, total.shape[0], total.shape[2]), np.float32)
    choose_labels(total, costs, np.empty((3, total.shape[2]), np.int16), out)
    return out[0], out[1], out[2]


@kernel
def choose_labels(total: I16x3, costs: U8x3, work: I16x2, out: F32x3) -> None:
    height, count, width = total.shape
    best, label, rival = work[0], work[1], work[2]
    for y in range(height):
        for x in range(width):
            best[x] = rival[x] = PATHS * BARRIER
        for d in range(count):
            for x in range(width):
                label[x] = np.int16(d) if total[y, d, x] < best[x] else label[x]
                best[x] = _least(best[x], total[y, d, x])
        for d in range(count):
            for x in range(width):
                apart = np.int16(label[x] - d)
                rival[x] = _least(rival[x], total[y, d, x] if (apart > 2) | (apart < -2) else rival[x])
        for x in range(width):
            d, shift, lead = label[x], 0.0, 0.0
            if 0 < d < count - 1:
                before, after = total[y, d - 1, x] - best[x], total[y, d + 1, x] - best[x]
                shift, lead = 0.5 * (before - after) / (before + after), (rival[x] - best[x]) / PATHS
            out[0, y, x], out[1, y, x], out[2, y, x] = d + shift, costs[y, d, x], lead
