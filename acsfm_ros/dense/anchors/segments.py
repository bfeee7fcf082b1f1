"""Regions of like colour (Felzenszwalb and Huttenlocher, 2004): large on a blank surface, small on a busy one."""

from dataclasses import dataclass

import cv2
import numpy as np

from ...jit import I32x1, I64x1, U8x1, inline, kernel

STEP_WEIGHTS = np.array([[2.0, 4.0, 4.0]])
"""Of luma and the two chromas, in the step between two pixels."""
ROUNDING = 4
"""Steps up to this are the contours of 8-bit shading, and count as none."""
REACH = 900.0
"""The paper's k: the larger, the larger the segments."""
LEAST_PIXELS = 40
SHADING, TINT = 0.3, 0.12
"""Differences of log brightness and of log colour that one surface may show."""
LENDING = 2.0
SKY_WHITE, SKY_BLUE_LEAD, SKY_LEAST_BLUE = 245, 20, 130


@dataclass(frozen=True)
class Segments:
    """s regions of an image."""

    labels: np.ndarray
    """(h, w) int16, counted from 0."""
    colours: np.ndarray
    """(s, 3) mean BGR."""

    @classmethod
    def of(cls, image: np.ndarray) -> "Segments":
        height, width = image.shape[:2]
        colour = cv2.cvtColor(cv2.bilateralFilter(image, 5, 20, 2), cv2.COLOR_BGR2YCrCb)
        steps = np.full((height, width, 2), 255, np.uint8)  # the steps out of the image sort last
        steps[:, :-1, 0] = np.minimum(cv2.transform(cv2.absdiff(colour[:, 1:], colour[:, :-1]), STEP_WEIGHTS), 254)
        steps[:-1, :, 1] = np.minimum(cv2.transform(cv2.absdiff(colour[1:], colour[:-1]), STEP_WEIGHTS), 254)
        steps = np.maximum(steps, ROUNDING) - ROUNDING
        roots = np.arange(height * width, dtype=np.int32)
        order = np.argsort(steps.ravel(), kind="stable")[: -width - height]
        merge(steps.ravel(), order, width, REACH, LEAST_PIXELS, roots)
        labels = (np.cumsum(roots == np.arange(len(roots))) - 1)[roots]
        sums = np.column_stack([np.bincount(labels, channel) for channel in image.reshape(-1, 3).T])
        return cls(labels.reshape(height, width).astype(np.int16), sums / np.bincount(labels)[:, None])

    @property
    def cells(self) -> np.ndarray:
        """(h * w / 4,): the labels on the evidence's grid."""
        return self.labels[::2, ::2].ravel()

    def sums(self, values: np.ndarray) -> np.ndarray:
        """(k, s) of values (k, cells)."""
        cells, count = self.cells.astype(np.intp), len(self.colours)
        return np.array([np.bincount(cells, row, count) for row in values]).reshape(-1, count)

    def links(self) -> np.ndarray:
        """(s, s): the share of its evidence that a segment (row) lends to a neighbour of like colour (column)."""
        labels, count = self.labels.astype(np.intp), len(self.colours)
        pairs = np.concatenate([labels[:, 1:] * count + labels[:, :-1], labels[1:] * count + labels[:-1]], axis=None)
        border = np.bincount(pairs, minlength=count**2).reshape(count, count)
        area = np.bincount(self.cells, minlength=count)[:, None]
        np.fill_diagonal(border, 0)
        change = np.log(self.colours[:, None] + 20) - np.log(self.colours + 20)
        shading = change @ np.full(3, 1 / 3)
        unlike = (shading / SHADING) ** 2 + (change - shading[..., None]) ** 2 @ np.full(3, TINT**-2)
        links = LENDING * (border + border.T) * np.exp(-unlike) / (area + 1)
        return links / np.maximum(links.sum(1, keepdims=True), 1)

    def could_be_sky(self) -> np.ndarray:
        """(s,): bright blue, or blown out."""
        blue, green, red = self.colours.T
        is_blue = (blue > red + SKY_BLUE_LEAD) & (blue >= green) & (blue > SKY_LEAST_BLUE)
        return is_blue | (self.colours.min(1) > SKY_WHITE)


@inline
def _root(parent: I32x1, node: int) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@kernel
def merge(steps: U8x1, order: I64x1, width: int, reach: float, least: int, parent: I32x1) -> None:
    """Join pixels across ever larger steps. Step 2 i leads right from pixel i, and step 2 i + 1 down."""
    size, limit = np.empty(len(parent), np.int32), np.empty(len(parent))
    for i in range(len(parent)):
        size[i], limit[i] = 1, reach
    for small_only in range(2):
        for edge in order:
            a, b = _root(parent, edge >> 1), _root(parent, (edge >> 1) + (width if edge & 1 else 1))
            if a != b and (min(size[a], size[b]) < least if small_only else steps[edge] <= min(limit[a], limit[b])):
                parent[b] = a
                size[a] += size[b]
                limit[a] = steps[edge] + reach / size[a]
    for i in range(len(parent)):
        parent[i] = _root(parent, i)
