"""Difference-of-Gaussian keypoints with RootSIFT descriptors (Lowe, 2004; Arandjelović and Zisserman, 2012).

Unlike OpenCV's, this SIFT does not double the image, which is three quarters of the work: it starts from a finer
blur instead. Only the strongest keypoints are described, each at one orientation and from a fixed grid of samples.
"""

import functools
import math

import cv2
import numpy as np

from ..jit import F32x2, F32x3, I32x2, inline, kernel

LEVELS = 3
FIRST_SIGMA_PX, CAMERA_SIGMA_PX = 1.2, 0.5
LEAST_CONTRAST = 0.8
"""In grey levels of the difference of Gaussians."""
MOST_ELONGATION = 10.0
BORDER_PX = 5
CELLS, CELL_SIGMAS, ORIENTATIONS = 4, 3.0, 8
DESCRIPTOR_SAMPLES, ORIENTATION_SAMPLES, ORIENTATION_BINS = 16, 9, 24


def detect_and_describe(grey: np.ndarray, most: int, mask: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Pixels (n, 2) float32 and descriptors (n, 128) uint8, coarsest first, where `mask` (h, w) is not zero."""
    octaves = _pyramid(grey)
    found = [_extrema(blurs, np.empty((blurs[0].size // 16, 4), np.float32)) for blurs in octaves]
    octave = np.repeat(np.arange(len(found)), [len(rows) for rows in found])
    x, y, level, contrast = np.concatenate([np.empty((0, 4), np.float32), *found]).T
    pixels = (np.c_[x, y] * 2.0 ** octave[:, None]).astype(np.float32)
    if mask is not None:
        contrast[mask[np.rint(pixels[:, 1]).astype(int), np.rint(pixels[:, 0]).astype(int)] == 0] = 0
    kept = np.argsort(-contrast, kind="stable")[: min(most, np.count_nonzero(contrast))]
    layer = octave[kept] * (LEVELS + 2) + np.rint(level[kept]).astype(int)
    order, descriptors = [np.empty(0, int)], [np.empty((0, CELLS**2 * ORIENTATIONS), np.uint8)]
    for index in np.unique(layer)[::-1]:
        order.append(rows := kept[layer == index])
        image = octaves[index // (LEVELS + 2)][index % (LEVELS + 2)]
        descriptors.append(_describe(image, x[rows], y[rows], FIRST_SIGMA_PX * 2 ** (level[rows] / LEVELS)))
    return pixels[np.concatenate(order)], np.concatenate(descriptors)


def _pyramid(grey: np.ndarray) -> list[np.ndarray]:
    """For each octave, (LEVELS + 3, h, w) blurs."""
    sigmas = FIRST_SIGMA_PX * 2 ** (np.arange(LEVELS + 3) / LEVELS)
    octaves: list[np.ndarray] = []
    base = _blur(grey.astype(np.float32), math.sqrt(FIRST_SIGMA_PX**2 - CAMERA_SIGMA_PX**2))
    while min(base.shape) > 4 * BORDER_PX:
        blurs = np.empty((len(sigmas), *base.shape), np.float32)
        blurs[0] = base
        for level, step in enumerate(np.sqrt(np.diff(sigmas**2))):
            _blur(blurs[level], step, blurs[level + 1])
        octaves.append(blurs)
        base = blurs[LEVELS, ::2, ::2]
    return octaves


def _blur(image: np.ndarray, sigma_px: float, out: np.ndarray | None = None) -> np.ndarray:
    side = 2 * math.ceil(3 * sigma_px) + 1
    return cv2.GaussianBlur(image, (side, side), sigma_px, dst=out)


@inline
def _dog(blurs: F32x3, s: int, y: int, x: int) -> float:
    s, y, x = np.uint64(s), np.uint64(y), np.uint64(x)  # type: ignore[assignment]  # spares the test for negative indices
    return blurs[s + np.uint64(1), y, x] - blurs[s, y, x]


@kernel
def _extrema(blurs: F32x3, found: F32x2) -> np.ndarray:
    """The first rows of `found`, filled with x, y, level and contrast, each at the top of a fitted quadratic."""
    count, width = 0, blurs.shape[2]
    likely = np.empty(width, np.int32)
    for y in range(BORDER_PX, blurs.shape[1] - BORDER_PX):
        for s in range(1, LEVELS + 1):
            for x in range(width - 2):
                v = _dog(blurs, s, y, x + 1)
                likely[x] = (
                    (abs(v) > np.float32(LEAST_CONTRAST))
                    & (v * (v - _dog(blurs, s, y, x)) > 0) & (v * (v - _dog(blurs, s, y, x + 2)) >= 0)
                    & (v * (v - _dog(blurs, s, y - 1, x + 1)) > 0) & (v * (v - _dog(blurs, s, y + 1, x + 1)) >= 0)
                    & (v * (v - _dog(blurs, s - 1, y, x + 1)) > 0) & (v * (v - _dog(blurs, s + 1, y, x + 1)) > 0)
                )  # fmt: skip
            for x in range(BORDER_PX, width - BORDER_PX):
                if not likely[x - 1] or count == len(found):
                    continue
                v = _dog(blurs, s, y, x)
                gx = gy = gs = xx = yy = ss = xy = xs = ys = 0.0
                is_top = True
                for n in range(27):
                    i, j, k = n % 3 - 1, n // 3 % 3 - 1, n // 9 - 1
                    rise, steps = _dog(blurs, s + k, y + j, x + i) - v, i * i + j * j + k * k
                    is_top &= rise * v <= 0
                    if steps == 1:
                        gx, gy, gs = gx + i * rise / 2, gy + j * rise / 2, gs + k * rise / 2
                        xx, yy, ss = xx + i * i * rise, yy + j * j * rise, ss + k * k * rise
                    elif steps == 2:
                        xy, xs, ys = xy + i * j * rise / 4, xs + i * k * rise / 4, ys + j * k * rise / 4
                flat = xx * yy - xy * xy
                if not is_top or (xx + yy) ** 2 * MOST_ELONGATION >= (MOST_ELONGATION + 1) ** 2 * flat:
                    continue
                a, b = (yy * xs - xy * ys) / flat, (xx * ys - xy * xs) / flat
                ds = (a * gx + b * gy - gs) / (ss - a * xs - b * ys)
                dx, dy = (xy * gy - yy * gx) / flat - a * ds, (xy * gx - xx * gy) / flat - b * ds
                if abs(dx) < 1 and abs(dy) < 1 and abs(ds) < 1:
                    found[count, 0], found[count, 1], found[count, 2] = x + dx, y + dy, s + ds
                    found[count, 3] = abs(v + (gx * dx + gy * dy + gs * ds) / 2)
                    count += 1
    return found[:count]


def _describe(image: np.ndarray, x: np.ndarray, y: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    patches = _patches(image, x, y, sigma, np.zeros_like(x), ORIENTATION_SAMPLES)
    votes = _histograms(patches, *_pooling(ORIENTATION_SAMPLES, 1), ORIENTATION_BINS, 1)
    for _ in range(2):
        votes = np.roll(votes, 1, axis=1) + 2 * votes + np.roll(votes, -1, axis=1)
    peak = votes.argmax(axis=1)
    before, top, after = (votes[np.arange(len(peak)), (peak + step) % ORIENTATION_BINS] for step in (-1, 0, 1))
    angle = (peak + (after - before) / (2 * (2 * top - before - after) + 1e-9)) * (2 * np.pi / ORIENTATION_BINS)
    spacing = sigma * (CELL_SIGMAS * (CELLS + 1) / DESCRIPTOR_SAMPLES)
    patches = _patches(image, x, y, spacing, angle, DESCRIPTOR_SAMPLES)
    values = _histograms(patches, *_pooling(DESCRIPTOR_SAMPLES, CELLS), ORIENTATIONS, CELLS**2)
    np.minimum(values, 0.2 * np.sqrt(np.einsum("ij,ij->i", values, values))[:, None], out=values)
    values *= 512**2 / (values.sum(axis=1, keepdims=True) + 1e-9)
    return cv2.convertScaleAbs(cv2.sqrt(values))


def _patches(
    image: np.ndarray, x: np.ndarray, y: np.ndarray, spacing: np.ndarray, angle: np.ndarray, side: int
) -> np.ndarray:
    """Turned square grids of samples (n, side + 1, side + 1): a gradient lies between each four."""
    steps = np.arange(side + 1, dtype=np.float32) - side / 2
    grid = np.stack([np.tile(steps, side + 1), np.repeat(steps, side + 1), np.ones(len(steps) ** 2, np.float32)])
    cos, sin = spacing * np.cos(angle), spacing * np.sin(angle)
    us, vs = (np.stack(row, axis=1).astype(np.float32) @ grid for row in ((cos, -sin, x), (sin, cos, y)))
    return cv2.remap(image, us, vs, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE).reshape(-1, side + 1, side + 1)


@functools.cache
def _pooling(side: int, cells: int) -> tuple[np.ndarray, np.ndarray]:
    """For each of side² gradients, the (at most four) cells that it falls in, and its weights there."""
    place = (np.arange(side) + 0.5) / side - 0.5
    if cells == 1:
        along = np.exp(-0.5 * (place / 0.22) ** 2)[:, None]
    else:
        tent = 1 - abs(place[:, None] * (cells + 1) + (cells - 1) / 2 - np.arange(cells))
        along = tent.clip(0) * np.exp(-0.5 * (place / 0.4) ** 2)[:, None]
    weights = np.kron(along, along)
    nearest = np.argsort(-weights, axis=1, kind="stable")[:, :4]
    return nearest.astype(np.int32), np.take_along_axis(weights, nearest, axis=1).astype(np.float32)


def _histograms(patches: np.ndarray, cells: np.ndarray, weights: np.ndarray, bins: int, count: int) -> np.ndarray:
    """(n, count * bins): each cell's histogram of gradient orientations."""
    falling, rising = patches[:, 1:, 1:] - patches[:, :-1, :-1], patches[:, :-1, 1:] - patches[:, 1:, :-1]
    length, angle = cv2.cartToPolar(*(g.reshape(len(patches), -1) for g in (falling + rising, falling - rising)))
    sums = np.zeros((len(patches), count * bins), np.float32)
    _accumulate(length, angle, cells, weights, bins, sums)
    return sums


@kernel
def _accumulate(length: F32x2, angle: F32x2, cells: I32x2, weights: F32x2, bins: int, sums: F32x2) -> None:
    for i in range(len(length)):
        for p in range(length.shape[1]):
            place = angle[i, p] * (bins / 6.2832)  # just over 2 pi, so that the bin exists
            low = int(place)
            high = low + 1 if low + 1 < bins else 0
            upper = np.float32(place - low) * length[i, p]
            for c in range(cells.shape[1]):
                sums[i, np.uint64(cells[p, c] * bins + low)] += weights[p, c] * (length[i, p] - upper)
                sums[i, np.uint64(cells[p, c] * bins + high)] += weights[p, c] * upper
