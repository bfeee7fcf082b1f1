"""How much of an image some pixels cover."""

import math

import cv2
import numpy as np

from ..jit import F64x2, kernel

ISLAND_SHARE = 0.5
"""Pixels that cover less than this share of what the others do may all lie on one thing."""


def coverage(part: np.ndarray, whole: np.ndarray) -> float:
    """The ratio of the areas of their covariance ellipses, which a few strays hardly change."""
    ours, theirs = (_ellipse_area(np.ascontiguousarray(pixels, np.float64)) for pixels in (part, whole))
    return ours / max(theirs, 1e-9)


@kernel
def _ellipse_area(pixels: F64x2) -> float:
    x = y = xx = xy = yy = 0.0
    for i in range(len(pixels)):
        u, v = pixels[i, 0], pixels[i, 1]
        x, y, xx, xy, yy = x + u, y + v, xx + u * u, xy + u * v, yy + v * v
    n = max(len(pixels), 1)
    return math.sqrt(max((xx - x * x / n) * (yy - y * y / n) - (xy - x * y / n) ** 2, 0.0)) / n


def without(allowed: np.ndarray, groups: list[np.ndarray], margin_px: int) -> np.ndarray:
    """A copy of a half-size mask, less the hull of each group of pixels and a margin."""
    allowed = allowed.copy()
    for pixels in groups:
        outline = cv2.convexHull((pixels / 2).astype(np.int32))
        cv2.fillConvexPoly(allowed, outline, 0)
        cv2.polylines(allowed, [outline], True, 0, margin_px)
    return allowed
