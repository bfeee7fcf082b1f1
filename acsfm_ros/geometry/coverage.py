"""How much of an image some pixels cover."""

import cv2
import numpy as np

ISLAND_SHARE = 0.5
"""Pixels that cover less than this share of what the others do may all lie on one thing."""


def coverage(part: np.ndarray, whole: np.ndarray) -> float:
    """The ratio of the areas of their covariance ellipses, which a few strays hardly change."""
    if len(part) < 3:
        return 0.0
    ours, theirs = (max(np.linalg.det(np.cov(pixels.T)), 1e-9) for pixels in (part, whole))
    return float(np.sqrt(ours / theirs))


def without(allowed: np.ndarray, groups: list[np.ndarray], margin_px: int) -> np.ndarray:
    """A copy of a half-size mask, less the hull of each group of pixels and a margin."""
    allowed = allowed.copy()
    for pixels in groups:
        outline = cv2.convexHull((pixels / 2).astype(np.int32))
        cv2.fillConvexPoly(allowed, outline, 0)
        cv2.polylines(allowed, [outline], True, 0, margin_px)
    return allowed
