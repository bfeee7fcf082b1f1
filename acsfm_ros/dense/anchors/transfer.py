"""A view's overlapping anchors, blended into one surface."""

import cv2
import numpy as np

from .evidence import LEAST_WEIGHT, TOLERANCE, Evidence
from .shapes import SIDE

BEND_CELLS = 15
"""The side of the neighbourhood over which a shape is compared with stereo and bent towards it."""
MOST_SPREAD = 3.0
"""Anchors that differ by this many times the noise cancel."""
EDGE_RATIO = 1.15
"""Between neighbouring cells, this is an object's edge, which a shape is too coarse to place."""


def blend(
    windows: np.ndarray, shapes: np.ndarray, probability: np.ndarray, evidence: Evidence, refine: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Inverse depth and weight on the evidence's grid, of shapes (n, SAMPLES) in windows (n, 4).

    A shape is used only between stereo points. To refine is to bend it to those near it, and to drop the parts
    that they contradict.
    """
    sums = np.zeros((3, *evidence.inverse.shape), np.float32)
    boxes = np.rint(windows * (evidence.camera.size * 2)).astype(int)
    for (left, top, width, height), samples, trust in zip(boxes, shapes, probability):
        rows, columns = slice(top, top + height), slice(left, left + width)
        stereo, known = evidence.inverse[rows, columns], evidence.weight[rows, columns]
        shape = cv2.resize(samples.reshape(SIDE, SIDE), stereo.shape[::-1])
        weight = trust * (shape > 0) * _hull(known > LEAST_WEIGHT)
        if refine:
            gap = stereo / np.maximum(shape, 1e-12) - 1
            near = known * (np.abs(gap) < TOLERANCE * evidence.noise)
            local = cv2.GaussianBlur(cv2.merge([near, near * gap, known]), (BEND_CELLS, BEND_CELLS), 0)
            shape *= 1 + local[..., 1] / (local[..., 0] + 0.05)
            weight *= ((local[..., 0] + 0.01) / (local[..., 2] + 0.02)) ** 2
        # The rim lies outside the samples, so it only repeats them.
        weight[0], weight[-1], weight[:, 0], weight[:, -1] = 0, 0, 0, 0
        sums[:, rows, columns] += weight, weight * shape, weight * shape**2
    mean, square = sums[1:] / (sums[0] + 1e-12)
    spread = np.sqrt(np.maximum(square - mean**2, 0)) / (mean + 1e-12)
    weight = sums[0] / (sums[0] + 1) * np.maximum(1 - spread / (MOST_SPREAD * evidence.noise), 0)
    around = np.ones((3, 3))
    return mean, weight * (cv2.dilate(mean, around) < EDGE_RATIO * cv2.erode(mean, around))


def _hull(points: np.ndarray) -> np.ndarray:
    """1 within the convex hull of a mask's points, else 0."""
    inside = np.zeros(points.shape, np.float32)
    if points.any():
        cv2.fillConvexPoly(inside, cv2.convexHull(cv2.findNonZero(points.view(np.uint8))), 1)
    return inside
