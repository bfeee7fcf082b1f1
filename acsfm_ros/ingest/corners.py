"""Corners worth following, and the bit strings that describe them."""

import math

import numpy as np

from ..geometry.patches import AREA, SIDE, F, Packed, sample, set_warp, workspace
from ..geometry.skyline import U
from ..jit import F32x2, F64x2, I64x1, U8x2, kernel

FAINTEST = 0.3
"""The least response, in squared grey levels per pixel: about the noise of a blank wall."""
EDGE_SHARE = 0.03

DESCRIPTOR_STEP = 1.4
"""Half-size pixels between a descriptor's samples."""

_ACROSS, _DOWN = (axis.ravel() - (SIDE - 1) / 2 for axis in np.meshgrid(range(SIDE), range(SIDE)))
_DISC = np.hypot(_ACROSS, _DOWN) < SIDE / 2
_MOMENT_X, _MOMENT_Y = (_ACROSS * _DISC).astype(np.float32), (_DOWN * _DISC).astype(np.float32)


def _comparisons() -> np.ndarray:
    """256 pairs of samples a few steps apart: longer pairs would mostly repeat the direction that steers them."""
    gap = np.hypot(_ACROSS[:, None] - _ACROSS, _DOWN[:, None] - _DOWN)
    pairs = np.argwhere(np.triu(_DISC[:, None] & _DISC & (gap > 2) & (gap < 7)))
    return pairs[np.random.RandomState(0).permutation(len(pairs))[:256]].astype(np.uint8)


_PAIRS = _comparisons()


def detect(half: np.ndarray, taken: np.ndarray, most: int, spacing_px: float, allowed: np.ndarray) -> np.ndarray:
    """Up to `most` full-size pixels (n, 2) of Shi and Tomasi's corners in the half-size image, strongest first,
    apart from each other and from those taken."""
    peaks = _peaks(_response(half), allowed)
    order = np.argsort(-peaks[:, 2], kind="stable")
    found = np.empty((0, 2))
    for share in (1, 0.5):  # where the image has few corners, those that it has may stand closer
        more = _spread(
            peaks, order, np.vstack([taken, found]), most - len(found), share * spacing_px, *half.shape[::-1]
        )
        found = np.vstack([found, more])
    return found


@kernel
def _response(image: U8x2) -> np.ndarray:
    """The structure tensor's smaller eigenvalue over 3x3 pixels, less a share of the larger: an edge is no corner."""
    height, width = image.shape
    response, products = np.zeros((height, width), np.float32), np.zeros((3, 3, width), np.float32)
    sums, share = np.empty((3, width), np.float32), F(EDGE_SHARE)
    for y in range(1, height - 1):
        a, b, c, xx, xy, yy = (
            image[y - 1],
            image[y],
            image[y + 1],
            products[0, y % 3],
            products[1, y % 3],
            products[2, y % 3],
        )
        for x in range(width - 2):
            left, middle, right = U(x), U(x + 1), U(x + 2)
            dx = F(a[right]) - F(a[left]) + F(2) * (F(b[right]) - F(b[left])) + F(c[right]) - F(c[left])
            dy = F(c[left]) - F(a[left]) + F(2) * (F(c[middle]) - F(a[middle])) + F(c[right]) - F(a[right])
            xx[middle], xy[middle], yy[middle] = dx * dx, dx * dy, dy * dy
        for k in range(3):
            total, p, q, r = sums[k], products[k, 0], products[k, 1], products[k, 2]
            for x in range(width):
                total[x] = (p[x] + q[x] + r[x]) * F(1 / (2 * 9 * 64))
        row, xx, xy, yy = response[y - 1], sums[0], sums[1], sums[2]
        for x in range(width - 2):
            left, middle, right = U(x), U(x + 1), U(x + 2)
            u, w, v = (
                xx[left] + xx[middle] + xx[right],
                xy[left] + xy[middle] + xy[right],
                yy[left] + yy[middle] + yy[right],
            )
            row[middle] = (F(1) - share) * (u + v) - (F(1) + share) * np.sqrt((u - v) * (u - v) + F(4) * w * w)
    return response


@kernel
def _peaks(response: F32x2, allowed: U8x2) -> np.ndarray:
    height, width = response.shape
    peaks, count, is_peak = np.empty((height * width // 4, 3)), 0, np.zeros(width, np.bool_)
    for y in range(4, height - 4):
        above, row, below = response[y - 1], response[y], response[y + 1]
        for x in range(4, width - 4):
            value = row[x]
            is_peak[x] = (
                (value > FAINTEST) & (value > row[x - 1]) & (value >= row[x + 1])
                & (value > above[x - 1]) & (value > above[x]) & (value > above[x + 1])
                & (value >= below[x - 1]) & (value >= below[x]) & (value >= below[x + 1])
            )  # fmt: skip
        for x in range(4, width - 4):
            if is_peak[x] and allowed[y, x]:
                dx = (row[x + 1] - row[x - 1]) / (4 * row[x] - 2 * row[x - 1] - 2 * row[x + 1])
                dy = (below[x] - above[x]) / (4 * row[x] - 2 * above[x] - 2 * below[x])
                peaks[count, 0], peaks[count, 1], peaks[count, 2] = 2 * (x + dx), 2 * (y + dy), row[x]
                count += 1
    return peaks[:count]


@kernel
def _spread(
    peaks: F64x2, order: I64x1, taken: F64x2, most: int, spacing_px: float, width: int, height: int
) -> np.ndarray:
    blocked, radius = np.zeros((height, width), np.bool_), spacing_px / 2
    chosen, count = np.empty((max(most, 0), 2)), 0
    for i in range(len(taken) + len(order)):
        if count >= most:
            break
        source, row = (taken, i) if i < len(taken) else (peaks, order[i - len(taken)])
        x, y = int(source[row, 0] / 2), int(source[row, 1] / 2)
        if i >= len(taken):
            if blocked[y, x]:
                continue
            chosen[count, 0], chosen[count, 1] = source[row, 0], source[row, 1]
            count += 1
        for v in range(max(y - int(radius), 0), min(y + int(radius) + 1, height)):
            reach = int(math.sqrt(radius * radius - (v - y) ** 2))
            for u in range(max(x - reach, 0), min(x + reach + 1, width)):
                blocked[v, u] = True
    return chosen[:count]


@kernel
def describe(half: Packed, pixels: F64x2, steer: bool) -> np.ndarray:
    """BRIEF strings (n, 32) of full-size pixels, steered by the intensity centroid as in ORB, or else upright."""
    strings, work, warp = np.zeros((len(pixels), 32), np.uint8), workspace(), np.empty(6)
    patch = work[5]
    for n in range(len(pixels)):
        cos, sin = DESCRIPTOR_STEP, 0.0
        for turn in range(1 + steer):
            if turn:
                x, y = np.float32(1e-6), np.float32(0)
                for i in range(AREA):
                    x, y = x + _MOMENT_X[i] * patch[i], y + _MOMENT_Y[i] * patch[i]
                cos, sin = (
                    DESCRIPTOR_STEP * x / math.sqrt(x * x + y * y),
                    DESCRIPTOR_STEP * y / math.sqrt(x * x + y * y),
                )
            set_warp(warp, pixels[n, 0] / 2, pixels[n, 1] / 2, cos, -sin, sin, cos)
            sample(half, warp, patch, work)
        for bit in range(256):
            strings[n, bit >> 3] |= (patch[_PAIRS[bit, 0]] < patch[_PAIRS[bit, 1]]) << (bit & 7)
    return strings
