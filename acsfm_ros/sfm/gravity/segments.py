"""Straight line segments, found by following edges from every few rows and columns of an image."""

import cv2
import numpy as np

from ...geometry.patches import Packed, pack, smooth
from ...jit import F32x2, helper, inline, kernel

MOST_PIXELS, MOST_SEGMENTS = 160_000, 100
GAP_PX = 14
"""Edges are looked for on rows and columns this far apart, and must be at least as long."""
STEP_PX, MOST_MISSES = 2, 1
LEAST_CONTRAST = 10
"""Twice the gradient, in grey levels a pixel. An edge is followed until it has fallen to half of this."""
STRAY_PX, SCATTER_PX = 0.6, 0.2
"""How far one sample of an edge, and all as an RMS, may lie from its line."""
BORDER_PX = 4


def find_segments(image: np.ndarray) -> np.ndarray:
    """The ends (n, 2, 2) of the longest segments of a uint8 image, grey or BGR, in its pixels."""
    grey, reduction = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), 1
    while grey.size > MOST_PIXELS:
        grey, reduction = cv2.pyrDown(grey), 2 * reduction
    found = np.empty((8 * MOST_SEGMENTS, 4), np.float32)
    ends = reduction * found[: _trace_all(pack(grey if reduction > 1 else smooth(grey)), GAP_PX, found)].reshape(
        -1, 2, 2
    )
    return ends[np.argsort(-np.square(ends[:, 1] - ends[:, 0]).sum(axis=1), kind="stable")[:MOST_SEGMENTS]]


@inline
def _gradient(image: Packed, steep: bool, along: int, across: int) -> tuple[int, int]:
    """Across and along an edge that runs down the image if `steep`, else to the right; half a pixel further in both."""
    word = np.int64(image[along, across] if steep else image[across, along])
    falling, rising = (word >> 24) - (word & 255), (word >> 8 & 255) - (word >> 16 & 255)
    return (falling + rising, falling - rising) if steep else (falling - rising, falling + rising)


@inline
def _crest(image: Packed, steep: bool, along: int, near: float, sign: int) -> float:
    """Where the gradient of this sign peaks, within a pixel and a half of `near`; -1 if it does not."""
    at = int(near + 0.5)
    if sign * _gradient(image, steep, along, at + 1)[0] > sign * _gradient(image, steep, along, at)[0]:
        at += 1
    elif sign * _gradient(image, steep, along, at - 1)[0] > sign * _gradient(image, steep, along, at)[0]:
        at -= 1
    before, peak = sign * _gradient(image, steep, along, at - 1)[0], sign * _gradient(image, steep, along, at)[0]
    after = sign * _gradient(image, steep, along, at + 1)[0]
    if 2 * peak < LEAST_CONTRAST or max(before, after) > peak or before + after == 2 * peak:
        return -1.0
    return at + 0.5 * (after - before) / (2 * peak - before - after)


@helper
def _trace(
    image: Packed, steep: bool, seed: int, start: float, slope: float, sign: int
) -> tuple[int, int, float, float]:
    """The first and last step of an edge, as pixels from the seed, then its line's offset and slope."""
    length, width = image.shape if steep else (image.shape[1], image.shape[0])
    n, t, tt, p, tp, pp, offset, first, last = 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0, 0
    guess = slope
    for step in (STEP_PX, -STEP_PX):
        at, misses = step, 0
        while misses <= MOST_MISSES and BORDER_PX <= seed + at < length - BORDER_PX:
            near = start + offset + slope * at
            if not BORDER_PX <= near < width - BORDER_PX:
                break
            crest = _crest(image, steep, seed + at, near, sign)
            if abs(crest - near) > STRAY_PX:
                misses += 1
            else:
                crest, misses, first, last = crest - start, 0, min(first, at), max(last, at)
                n, t, tt, p, tp, pp = n + 1, t + at, tt + at * at, p + crest, tp + at * crest, pp + crest * crest
                slope = (tp - t * p / n + guess) / (tt - t * t / n + 1)
                offset = (p - slope * t) / n
            at += step
    is_straight = pp - offset * p - slope * tp < n * SCATTER_PX**2 and n * STEP_PX > 0.8 * (last - first)
    return first, last if is_straight else first, start + offset, slope


@kernel
def _trace_all(image: Packed, gap: int, found: F32x2) -> int:
    count = 0
    for side in range(2):
        steep = side == 0
        length, width = image.shape[side], image.shape[1 - side]
        taken, limit = np.zeros((length // gap + 1, width + 1), np.bool_), (side + 1) * len(found) // 2
        for seed in range(gap, length - BORDER_PX, gap):
            here = after = 0
            for at in range(BORDER_PX - 2, width - BORDER_PX):
                before, here, after = here, after, abs(_gradient(image, steep, seed, at + 1)[0])
                if here < LEAST_CONTRAST or here <= before or here < after or at < BORDER_PX or taken[seed // gap, at]:
                    continue
                across, along = _gradient(image, steep, seed, at)
                if abs(along) > here or count == limit:
                    continue
                start = at + 0.5 * (after - before) / (2 * here - before - after)
                first, last, offset, slope = _trace(image, steep, seed, start, -along / across, 1 if across > 0 else -1)
                if (last - first) ** 2 * (1 + slope**2) < gap**2:
                    continue
                for line in range(seed // gap + 1, (seed + last) // gap + 1):
                    middle = min(max(int(offset + slope * (line * gap - seed) + 0.5), 1), width - 1)
                    taken[line, middle - 1] = taken[line, middle] = taken[line, middle + 1] = True
                found[count, side], found[count, 1 - side] = offset + slope * first + 0.5, seed + first + 0.5
                found[count, 2 + side], found[count, 3 - side] = offset + slope * last + 0.5, seed + last + 0.5
                count += 1
    return count
