"""Square windows of an image at three scales, and their histograms of oriented gradients (HOG)."""

import functools
import math

import cv2
import numpy as np

GRID_PIXELS = 160 * 120
"""Anchors and planes work on images of about this size."""
CELL_PX = (6, 9, 13)
CELLS = 6
"""Cells along a window's side. Windows lie two cells apart."""
ORIENTATIONS = 8
HOG_SIZE = ORIENTATIONS * CELLS**2
FLAT_GRADIENT = 4.0
"""Cells are normalised by their neighbourhood's contrast plus this, so that noise on a blank wall stays small."""

Size = tuple[int, int]


def grid_size(width: int, height: int) -> Size:
    shrink = math.sqrt(GRID_PIXELS / (width * height))
    return 2 * round(width * shrink / 2), 2 * round(height * shrink / 2)


def _cell_counts(size: Size) -> list[Size]:
    across, down = ([max(2 * round(side / (2 * cell)), CELLS) for cell in CELL_PX] for side in size)
    return list(zip(across, down))


@functools.lru_cache(maxsize=8)
def lattice(size: Size) -> tuple[np.ndarray, np.ndarray]:
    """The windows (n, 4) as left, top, width and height in shares of the image; and each one's neighbours (n, 4).

    Neighbours are the windows of the same scale to the left, right, top and bottom; -1 where there is none.
    """
    windows: list[tuple[float, ...]] = []
    neighbours = []
    for across, down in _cell_counts(size):
        xs, ys = range(0, across - CELLS + 1, 2), range(0, down - CELLS + 1, 2)
        index = np.pad(len(windows) + np.arange(len(xs) * len(ys)).reshape(len(ys), -1), 1, constant_values=-1)
        neighbours.append(np.dstack([index[1:-1, :-2], index[1:-1, 2:], index[:-2, 1:-1], index[2:, 1:-1]]))
        windows += [(x / across, y / down, CELLS / across, CELLS / down) for y in ys for x in xs]
    return np.array(windows, np.float32), np.concatenate([level.reshape(-1, 4) for level in neighbours])


def describe(image: np.ndarray) -> np.ndarray:
    """float32 HOG (n, 288) of every window of a BGR image of grid size, in the order of `lattice`."""
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    strength, angle = cv2.cartToPolar(cv2.Sobel(grey, cv2.CV_32F, 1, 0), cv2.Sobel(grey, cv2.CV_32F, 0, 1))
    position = angle.ravel() * np.float32(ORIENTATIONS / np.pi)
    low, pixels = position.astype(np.int64), np.arange(grey.size)
    upper = strength.ravel() * (position - low)
    votes = np.zeros((ORIENTATIONS, grey.size), np.float32)
    votes[low % ORIENTATIONS, pixels], votes[(low + 1) % ORIENTATIONS, pixels] = strength.ravel() - upper, upper
    described = []
    for counts in _cell_counts(grey.shape[::-1]):
        cells = np.dstack([cv2.resize(v.reshape(grey.shape), counts, interpolation=cv2.INTER_AREA) for v in votes])
        cells = np.sqrt(cells / (cv2.blur(cells.sum(2), (3, 3))[..., None] + FLAT_GRADIENT))
        windows = np.lib.stride_tricks.sliding_window_view(cells, (CELLS, CELLS), (0, 1))[::2, ::2]
        described.append(windows.reshape(-1, HOG_SIZE))
    return np.concatenate(described)
