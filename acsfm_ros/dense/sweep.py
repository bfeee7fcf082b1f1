"""Matching costs of one image against several, over a family of surfaces.

Surface d has inverse depth base(x, y) + d * step. A constant base sweeps planes that face the camera; an earlier
estimate as the base makes every window follow the slant of the scene. Images are flat here, so that each loop is
long and vectorises. Windows at the left and right edge therefore wrap round, and the caller discards them.
"""

from typing import Annotated

import cv2
import numba
import numpy as np

from ..jit import F32x1, F32x2, F32x3, U8x2, helper, inline, kernel
from .views import pixel_grid

U32x1 = Annotated[np.ndarray, numba.uint32[::1]]
U32x3 = Annotated[np.ndarray, numba.uint32[:, :, ::1]]

RADIUS = 2
AREA = np.float32((2 * RADIUS + 1) ** 2)
COST_SCALE = np.float32(200)
"""A stored cost is this times one minus the correlation."""
MID_GREY = np.float32(128)
ZERO, ONE = np.float32(0), np.float32(1)
BAND_PIXELS = 12_000
"""Rows are swept in bands whose working arrays stay in the second-level cache."""


def pack(images: list[np.ndarray]) -> np.ndarray:
    """(v, h, w) uint32 from uint8 images in which 0 means unseen.

    A word holds a pixel and its neighbours to the right and below, so one load serves a bilinear sample. It is 0
    where any of the four is unseen, and all round the border.
    """
    packed = np.zeros((len(images), *np.max([image.shape for image in images], axis=0)), np.uint32)
    for words, image in zip(packed, images):
        corners = [image[1:-1, 1:-1], image[1:-1, 2:], image[2:, 1:-1], image[2:, 2:]]
        seen = cv2.min(cv2.min(*corners[:2]), cv2.min(*corners[2:])) > 0
        words[1 : image.shape[0] - 1, 1 : image.shape[1] - 1] = cv2.merge(corners).view("<u4")[..., 0] * seen
    return packed


def sweep(
    image: np.ndarray, sources: np.ndarray, projections: np.ndarray, base: np.ndarray, step: float, count: int,
    noise: float, worst: float, mix: float,
) -> np.ndarray:  # fmt: skip
    """Costs (h, count, w) uint8 of a uint8 image against packed sources.

    `projections` (v, 3, 4) take (x, y, 1, inverse depth) to homogeneous pixels of each source.
    """
    height, width = image.shape
    grey = np.where(image > 0, image - MID_GREY, np.float32("nan"))
    mean = cv2.sepFilter2D(grey, -1, *[np.ones(2 * RADIUS + 1) / (2 * RADIUS + 1)] * 2)
    spread = cv2.sepFilter2D(grey * grey, -1, *[np.ones(2 * RADIUS + 1)] * 2) - AREA * mean * mean
    layers = np.stack([*pixel_grid(width, height), base, grey, mean, spread])
    layers = np.pad(layers, ((0, 0), (RADIUS, RADIUS), (0, 0)), "edge")
    costs = np.empty((height, count, width), np.uint8)
    rows = -(-height // -(-image.size // BAND_PIXELS))
    for top in range(0, height, rows):
        band = np.ascontiguousarray(layers[:, top : top + rows + 2 * RADIUS]).reshape(len(layers), -1)
        out = np.empty((count, band.shape[1] - 2 * RADIUS * width), np.uint8)
        sweep_band(
            band,
            width,
            sources,
            projections.astype(np.float32),
            step,
            noise,
            worst,
            mix,
            np.zeros((9, band.shape[1] + 16), np.float32),
            np.empty(band.shape[1], np.uint32),
            out,
        )
        costs[top : top + rows] = out.reshape(count, -1, width).swapaxes(0, 1)
    return costs


@helper
def _sample(band: F32x2, offset: float, p: F32x2, source: np.ndarray, words: U32x1, work: F32x2) -> None:
    """work[2] = the source as seen on one surface; NaN where it is unseen."""
    xs, ys, base, right, down, out = band[0], band[1], band[2], work[0], work[1], work[2]
    height, width = source.shape
    last_x, last_y, stride = np.float32(width - 1), np.float32(height - 1), np.float32(width)
    p00, p01, p02, p03 = p[0, 0], p[0, 1], p[0, 2], p[0, 3]
    p10, p11, p12, p13 = p[1, 0], p[1, 1], p[1, 2], p[1, 3]
    p20, p21, p22, p23 = p[2, 0], p[2, 1], p[2, 2], p[2, 3]
    for i in range(len(words)):
        x, y, w = xs[i], ys[i], base[i] + offset
        z = p20 * x + p21 * y + p22 + p23 * w
        shrink = ONE / z if z > ZERO else ZERO
        u = _clip((p00 * x + p01 * y + p02 + p03 * w) * shrink, last_x)
        v = _clip((p10 * x + p11 * y + p12 + p13 * w) * shrink, last_y)
        column, row = np.floor(u), np.floor(v)
        right[i], down[i], words[i] = u - column, v - row, np.int32(row * stride + column)
    for i in range(len(words)):
        words[i] = source.flat[words[i]]
    for i in range(len(words)):
        word = words[i]
        a, b, c, d = _byte(word, 0), _byte(word, 8), _byte(word, 16), _byte(word, 24)
        above, below = a + right[i] * (b - a), c + right[i] * (d - c)
        value = above + down[i] * (below - above) - MID_GREY
        out[i] = value if word else np.float32(np.nan)


@inline
def _clip(value: float, high: float) -> float:
    value = value if value > ZERO else ZERO
    return value if value < high else high


@inline
def _byte(word: int, shift: int) -> float:
    return np.float32(np.int32((word >> shift) & 255))


@inline
def _five(values: F32x1, i: int) -> float:
    return values[i] + values[i + 1] + values[i + 2] + values[i + 3] + values[i + 4]


@helper
def _correlate(band: F32x2, width: int, noise: float, worst: float, work: F32x2) -> None:
    """Fold one source's costs into work[6:9]: the lowest, the second lowest and the sum."""
    grey, seen, sums, squares, products = band[3], work[2], work[3], work[4], work[5]
    count, stride = len(grey) - 2 * RADIUS * width, np.uint64(width)
    for i in range(count):
        s = ss = gs = ZERO
        j = np.uint64(i)
        for _ in range(2 * RADIUS + 1):
            s, ss, gs = s + seen[j], ss + seen[j] * seen[j], gs + seen[j] * grey[j]
            j += stride
        sums[i + RADIUS], squares[i + RADIUS], products[i + RADIUS] = s, ss, gs
    mean, spread = band[4][RADIUS * width :], band[5][RADIUS * width :]
    best, second, total = work[6], work[7], work[8]
    for i in range(count):
        s = _five(sums, i)
        both = (_five(squares, i) - s * s / AREA + noise) * (spread[i] + noise)
        cost = ONE - (_five(products, i) - s * mean[i]) / np.sqrt(both)
        cost = (cost if cost < ONE else ONE) if cost == cost else worst
        low, high = (cost, best[i]) if cost < best[i] else (best[i], cost)
        best[i], second[i] = low, high if high < second[i] else second[i]
        total[i] += cost


@kernel
def sweep_band(
    band: F32x2,
    width: int,
    sources: U32x3,
    projections: F32x3,
    step: float,
    noise: float,
    worst: float,
    mix: float,
    work: F32x2,
    words: U32x1,
    costs: U8x2,
) -> None:
    """`band` holds x, y, base, grey, and the windows' mean and spread, with RADIUS more rows on either side."""
    best, second, total = work[6], work[7], work[8]
    a, b = np.float32(COST_SCALE * mix / 2), np.float32(COST_SCALE * (1 - mix) / len(sources))
    for d in range(len(costs)):
        out = costs[d]
        for i in range(len(out)):
            best[i], second[i], total[i] = ONE, ONE, ZERO
        for v in range(len(sources)):
            _sample(band, np.float32(d * step), projections[v], sources[v], words, work)
            _correlate(band, width, np.float32(noise * AREA), np.float32(worst), work)
        for i in range(len(out)):
            out[i] = np.int32(a * (best[i] + second[i]) + b * total[i])
