"""Matching costs of one image against several, over a family of surfaces.

Surface d has inverse depth base(x, y) + d * step. A constant base sweeps planes that face the camera; an earlier
estimate as the base makes every window follow the slant of the scene. The image is cut into tiles, each flattened
with a rim of one pixel: loops are long enough to vectorise, stay in cache, and skip the surfaces that a tile cannot
hold.
"""

import math
from typing import Annotated

import cv2
import numba
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...jit import Bool2, F32x2, F32x3, U8x3, helper, inline, kernel
from ..views import pixel_grid

U32x1 = Annotated[np.ndarray, numba.uint32[::1]]
U32x3 = Annotated[np.ndarray, numba.uint32[:, :, ::1]]

TILE_WIDTH, TILE_HEIGHT = 32, 30
STRIDE = TILE_WIDTH + 2
WITH_RIM = STRIDE * (TILE_HEIGHT + 2)
WINDOWS = 1024
"""STRIDE * TILE_HEIGHT, rounded up to whole vectors."""
ROOM = WITH_RIM + 16

X, Y, BASE, GREY, MEAN, SPREAD = range(6)
"""The layers of a tile. The last two are those of the 3x3 window round each pixel."""
RIGHT, DOWN, SEEN, SUMS, SQUARES, PRODUCTS, BEST, SECOND, TOTAL, VIEWS = range(10)
"""The rows of the working array."""

WORST = 200
"""The stored cost of no match at all; a perfect one costs 0."""
UNSEEN = np.float32(0.8)
"""The cost, as a share of the worst, that stands for half a source in every mean."""
NOISE = np.float32(9 * 0.25)
"""Added to a window's summed squares, so that a blank window correlates with nothing."""
DIFFERENCE_SHARE, FULL_DIFFERENCE, BEST_SHARE = np.array([0.12, 10, 0.7], np.float32)
ZERO, NINTH, HALF, ONE, MID_GREY = np.array([0, 1 / 9, 1 / 2, 1, 128], np.float32)


def pack(images: list[np.ndarray]) -> np.ndarray:
    """(v, h, w) uint32 from uint8 images in which 0 means unseen.

    A word holds a pixel and its neighbours to the right and below, so one load serves a bilinear sample. It is 0
    where any of the four is unseen, and all round the border.
    """
    packed = np.zeros((len(images), *np.max([image.shape for image in images], axis=0)), np.uint32)
    for words, image in zip(packed, images):
        image = cv2.copyMakeBorder(image[1:, 1:], 1, 1, 1, 1, cv2.BORDER_CONSTANT)
        corners = cv2.merge([image[:-1, :-1], image[:-1, 1:], image[1:, :-1], image[1:, 1:]])
        seen = cv2.erode(image, np.ones((2, 2)), anchor=(0, 0))[:-1, :-1]
        cv2.copyTo(corners.view("<i4"), seen, words[: len(seen), : seen.shape[1]].view(np.int32))
    return packed


def tiles_of(image: np.ndarray, rim: int) -> np.ndarray:
    """(rows, columns, h, w): a view of the tiles of an image whose edge is repeated to fill them."""
    height, width = image.shape
    below, right = rim + -height % TILE_HEIGHT, rim + -width % TILE_WIDTH
    padded = cv2.copyMakeBorder(image, rim, below, rim, right, cv2.BORDER_REPLICATE)
    return sliding_window_view(padded, (TILE_HEIGHT + 2 * rim, TILE_WIDTH + 2 * rim))[::TILE_HEIGHT, ::TILE_WIDTH]


def _aligned(*shape: int) -> np.ndarray:
    """float32 zeros that start on a cache line, so that no vector straddles two."""
    room = np.zeros(math.prod(shape) + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)


class Reference:
    """The uint8 image whose depth is sought, in tiles."""

    def __init__(self, image: np.ndarray) -> None:
        self.image = image
        self._tiles = _aligned(math.prod(tiles_of(image, 0).shape[:2]), 6, ROOM)
        grey = np.where(image > 0, image - MID_GREY, np.float32("nan"))
        third, edge = np.full(3, 1 / 3), cv2.BORDER_REPLICATE
        mean, square = (cv2.sepFilter2D(values, -1, third, third, borderType=edge) for values in (grey, grey * grey))
        x, y = pixel_grid(*image.shape[::-1])
        for layer, values in {X: x, Y: y, GREY: grey, MEAN: mean, SPREAD: 9 * (square - mean * mean)}.items():
            self._fill(layer, values)

    def sweep(
        self,
        sources: np.ndarray,
        projections: np.ndarray,
        base: np.ndarray,
        step: float,
        count: int,
        wanted: np.ndarray | None = None,
    ) -> np.ndarray:
        """Costs (h, count, w) uint8 against packed sources.

        `projections` (v, 3, 4) take (x, y, 1, inverse depth) to homogeneous pixels of each source. `wanted`
        (tiles, count) says which surfaces to try; the others cost the most.
        """
        self._fill(BASE, base)
        costs = np.full((self.image.shape[0], count, self.image.shape[1]), WORST, np.uint8)
        wanted = np.ones((len(self._tiles), count), bool) if wanted is None else wanted
        work, words = _aligned(VIEWS + 1, ROOM), _aligned(WITH_RIM).view(np.uint32)
        sweep_tiles(self._tiles, wanted, sources, projections.astype(np.float32), step, work, words, costs)
        return costs

    def _fill(self, layer: int, values: np.ndarray) -> None:
        self._tiles[:, layer, :WITH_RIM] = tiles_of(values, 1).reshape(-1, WITH_RIM)


@kernel
def sweep_tiles(
    tiles: F32x3, wanted: Bool2, sources: U32x3, projections: F32x3, step: float, work: F32x2, words: U32x1, costs: U8x3
) -> None:
    """A pixel's cost mixes the mean of its two best sources, which forgives occlusion, with that of all that see it."""
    height, count, width = costs.shape
    columns = -(-width // TILE_WIDTH)
    for t in range(len(tiles)):
        top, left = t // columns * TILE_HEIGHT, t % columns * TILE_WIDTH
        for d in range(count):
            if not wanted[t, d]:
                continue
            for i in range(WINDOWS):
                work[BEST, i], work[SECOND, i], work[TOTAL, i], work[VIEWS, i] = ONE, ONE, HALF * UNSEEN, HALF
            for v in range(len(sources)):
                if _sample(tiles[t], np.float32(d * step), projections[v], sources[v], words, work):
                    _correlate(tiles[t], work)
            for i in range(WINDOWS):
                mean = work[TOTAL, i] / work[VIEWS, i]
                two = _lesser(work[BEST, i], mean) + _lesser(work[SECOND, i], mean)
                words[i] = np.int32(np.float32(WORST) * (BEST_SHARE * HALF * two + (ONE - BEST_SHARE) * mean))
            for y in range(min(TILE_HEIGHT, height - top)):
                for x in range(min(TILE_WIDTH, width - left)):
                    costs[top + y, d, np.uint64(left + x)] = words[np.uint64(y * STRIDE + x)]


@helper
def _sample(tile: F32x2, offset: float, p: F32x2, source: np.ndarray, words: U32x1, work: F32x2) -> bool:
    """work[SEEN] = a source's image of one surface, NaN where it has none. False if it has none at all."""
    height, width = source.shape
    last_x, last_y, stride = np.float32(width - 1), np.float32(height - 1), np.float32(width)
    p00, p01, p02, p03 = p[0, 0], p[0, 1], p[0, 2], p[0, 3]
    p10, p11, p12, p13 = p[1, 0], p[1, 1], p[1, 2], p[1, 3]
    p20, p21, p22, p23 = p[2, 0], p[2, 1], p[2, 2], p[2, 3]
    inside = np.int32(0)
    for i in range(WITH_RIM):
        x, y, w = tile[X, i], tile[Y, i], tile[BASE, i] + offset
        z = p20 * x + p21 * y + p22 + p23 * w
        shrink = ONE / z if z > ZERO else ZERO
        u = _clip((p00 * x + p01 * y + p02 + p03 * w) * shrink, last_x)
        v = _clip((p10 * x + p11 * y + p12 + p13 * w) * shrink, last_y)
        column, row = np.floor(u), np.floor(v)
        work[RIGHT, i], work[DOWN, i], words[i] = u - column, v - row, np.int32(row * stride + column)
        inside = np.int32(inside | ((u > ZERO) & (u < last_x) & (v > ZERO) & (v < last_y)))
    if not inside:
        return False
    for i in range(WITH_RIM):
        words[i] = source.flat[words[i]]
    for i in range(WITH_RIM):
        word, right = words[i], work[RIGHT, i]
        a, b, c, d = _byte(word, 0), _byte(word, 8), _byte(word, 16), _byte(word, 24)
        above, below = a + right * (b - a), c + right * (d - c)
        work[SEEN, i] = above + work[DOWN, i] * (below - above) - MID_GREY if word else np.float32(np.nan)
    return True


@helper
def _correlate(tile: F32x2, work: F32x2) -> None:
    """Fold one source's cost into the running ones: mostly 1 - ZNCC of 3x3 windows, and a little of |difference|."""
    for i in range(WINDOWS):
        a, b, c = work[SEEN, i], work[SEEN, i + STRIDE], work[SEEN, i + 2 * STRIDE]
        work[SUMS, i], work[SQUARES, i] = a + b + c, a * a + b * b + c * c
        work[PRODUCTS, i] = a * tile[GREY, i] + b * tile[GREY, i + STRIDE] + c * tile[GREY, i + 2 * STRIDE]
    for i in range(WINDOWS):
        middle, total = i + STRIDE + 1, _three(work, SUMS, i)
        spreads = (_three(work, SQUARES, i) - total * total * NINTH + NOISE) * (tile[SPREAD, middle] + NOISE)
        mismatch = ONE - (_three(work, PRODUCTS, i) - total * tile[MEAN, middle]) / np.sqrt(spreads)
        difference = abs(tile[GREY, middle] - work[SEEN, middle]) / FULL_DIFFERENCE
        cost = (ONE - DIFFERENCE_SHARE) * _lesser(mismatch, ONE) + DIFFERENCE_SHARE * _lesser(difference, ONE)
        seen = ONE if mismatch == mismatch else ZERO
        cost, best = cost if seen else ONE, work[BEST, i]
        work[BEST, i], work[SECOND, i] = _lesser(cost, best), _lesser(cost if cost > best else best, work[SECOND, i])
        work[TOTAL, i] += seen * cost
        work[VIEWS, i] += seen


@inline
def _lesser(a: float, b: float) -> float:
    """b if a is NaN."""
    return a if a < b else b


@inline
def _clip(value: float, high: float) -> float:
    return _lesser(value if value > ZERO else ZERO, high)


@inline
def _byte(word: int, shift: int) -> float:
    return np.float32(np.int32((word >> shift) & 255))


@inline
def _three(work: F32x2, row: int, i: int) -> float:
    return work[row, i] + work[row, i + 1] + work[row, i + 2]
