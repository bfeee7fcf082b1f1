"""Epipolar hashing (Barath et al., CVPR 2021): once a pair's geometry is known, a feature is compared only with
those on its epipolar line.

The key is the angle of the epipolar plane about the baseline, which is sound with the epipole anywhere, and sorting
by it stands in for bins. With M = U diag(s1, s2, 0) Vᵀ, the constraint bᵀ M a = 0 says that (s1 v1·a, s2 v2·a) and
(u1·b, u2·b) are perpendicular.
"""

import numpy as np

from ..matching import two_nearest

MOST_RATIO = 0.8
WIDEST_RAD = 0.05
"""Near the epipole all lines meet, and the search would be no narrower than matching was."""
LIKE_INLIERS = 0.9
"""A new match must be as close in appearance as this share of the inliers."""


def more_matches(
    matrix: np.ndarray,
    tolerance_rad: float,
    bearings: tuple[np.ndarray, np.ndarray],
    descriptors: tuple[np.ndarray, np.ndarray],
    inliers: np.ndarray,
) -> np.ndarray:
    """One-to-one matches (m, 2) int32 among the features that `inliers` (k, 2) leaves free.

    `matrix` (3, 3) is essential, or fundamental between bearings that a guessed focal length gave.
    """
    u, singular, vt = np.linalg.svd(matrix)
    ax, ay = (vt[:2] * singular[:2, None]) @ bearings[0].T
    keys = np.arctan2(ay, ax) % np.pi
    order = np.argsort(keys).astype(np.int32)
    keys = keys[order]
    keys, order = np.concatenate([keys - np.pi, keys, keys + np.pi]), np.tile(order, 3)

    bx, by = u[:, :2].T @ bearings[1].T
    widths = tolerance_rad / (np.sqrt(bx * bx + by * by) + 1e-12)
    widths[inliers[:, 1]] = np.inf
    free = np.flatnonzero(widths < WIDEST_RAD)
    wanted = np.arctan2(bx[free], -by[free]) % np.pi
    by_key = np.argsort(wanted)
    free, wanted = free[by_key], wanted[by_key]
    starts, stops = (np.searchsorted(keys, wanted + side * widths[free]).astype(np.int32) for side in (-1, 1))
    nearest, distances = two_nearest(descriptors[1][free], descriptors[0], order, starts, stops)

    bounds = np.arange(len(inliers) + 1, dtype=np.int32)
    known = two_nearest(descriptors[1][inliers[:, 1]], descriptors[0], inliers[:, 0].copy(), bounds[:-1], bounds[1:])
    limit = np.sort(known[1][:, 0])[int(LIKE_INLIERS * len(inliers))]
    good = np.flatnonzero((distances[:, 0] <= limit) & (distances[:, 0] < MOST_RATIO * distances[:, 1]))
    claims = np.bincount(np.concatenate([nearest[good], inliers[:, 0]]))
    good = good[claims[nearest[good]] == 1]
    return np.stack([nearest[good], free[good]], axis=1).astype(np.int32)
