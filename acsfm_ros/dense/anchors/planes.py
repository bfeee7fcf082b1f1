"""The planes of one view: fitted to anchors and stereo points, and grown over image segments.

Here a plane is the three numbers p for which inverse depth is p · (x/z, y/z, 1).
"""

import numpy as np

from .evidence import Evidence, rays
from .segments import Segments

FIT_TOLERANCE, MEMBER_TOLERANCE = 2.5, 3.5
"""In multiples of the evidence's noise."""
SEED_SEGMENTS, MOST_PLANES = 16, 8
LEAST_SUPPORT = 25.0
"""The summed weight of a plane's cells in one view."""
LEAST_SHARE = 0.4
"""Of a segment's evidence that must lie on its plane."""
DOUBT, DOUBT_PER_CELL = 0.3, 0.003
"""Evidence that every segment is taken to hold against any plane."""
GROWTH_STEPS = 3
SIZE_PREFERENCE = 0.3
"""Planes compete for a segment by their share times their size to this power."""


class Cells:
    """The evidence as flat arrays, for fitting planes (p, 3) to."""

    def __init__(self, evidence: Evidence, stride: int = 1) -> None:
        self.rays = np.ascontiguousarray(rays(evidence.camera)[:, ::stride])
        self.inverse, self.weight = evidence.inverse.ravel()[::stride], evidence.weight.ravel()[::stride] ** 2
        self._scaled = self.rays / np.maximum(self.inverse, 1e-9)
        self._products = (self.rays[:, None] * np.vstack([self.rays, self.inverse])).reshape(12, -1).T.astype(float)
        self._noise = evidence.noise

    def closeness(self, planes: np.ndarray, tolerance: float) -> np.ndarray:
        """(p, cells): Tukey's weight, from 1 on a plane to 0 at `tolerance` times the noise."""
        gap = np.minimum(np.abs(planes @ self._scaled - 1) / (tolerance * self._noise), 1)
        return np.square(1 - gap * gap)

    def fit(self, weights: np.ndarray) -> np.ndarray:
        """A least-squares plane for each row of weights (p, cells)."""
        sums = (weights @ self._products).reshape(-1, 3, 4)
        ridge = (1e-7 * sums[:, 2:, 2:3] + 1e-20) * np.eye(3)
        return np.linalg.solve(sums[..., :3] + ridge, sums[..., 3:])[..., 0].astype(np.float32)

    def refit(self, planes: np.ndarray, weights: np.ndarray, *tolerances: float) -> np.ndarray:
        for tolerance in tolerances:
            planes = self.fit(weights * self.closeness(planes, tolerance * FIT_TOLERANCE))
        return planes


def find_planes(evidence: Evidence, segments: Segments, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Planes (p, 3) seeded by large segments and anchors' windows (n, 4), with their cells' weights (p, cells)."""
    cells, few = Cells(evidence), Cells(evidence, stride=3)
    largest = np.argsort(-segments.sums(cells.weight[None])[0], kind="stable")[:SEED_SEGMENTS]
    v, u = np.indices(evidence.inverse.shape).reshape(2, 1, -1)[..., ::3] / np.reshape(
        evidence.inverse.shape, (2, 1, 1)
    )
    left, top, width, height = windows.T[..., None]
    inside = (u >= left) & (u < left + width) & (v >= top) & (v < top + height)
    regions = np.vstack([segments.cells[::3] == largest[:, None], inside]) * few.weight
    seeds = few.refit(few.refit(few.fit(regions), regions, 3, 1.5), few.weight, 1.5, 1)

    closeness, free, planes = cells.closeness(seeds, FIT_TOLERANCE), cells.weight, np.empty((0, 3), np.float32)
    while len(planes) < MOST_PLANES and (support := closeness @ free).max() >= LEAST_SUPPORT:
        planes = np.vstack([planes, cells.refit(seeds[support.argmax()][None], free, 1, 1, 1)])
        free = free * (cells.closeness(planes[-1:], MEMBER_TOLERANCE)[0] == 0)
        closeness[support.argmax()] = 0
    closeness = cells.closeness(planes, MEMBER_TOLERANCE)
    choice, _ = assign(
        segments, cells.weight, closeness, closeness @ cells.weight, np.zeros((len(segments.colours),) * 2)
    )
    members = (choice[segments.cells] == np.arange(len(planes))[:, None]) * cells.weight
    planes = cells.refit(planes, members, 1, 1)
    members *= cells.closeness(planes, MEMBER_TOLERANCE)
    kept = members.sum(1) >= LEAST_SUPPORT
    return planes[kept], members[kept]


def assign(
    segments: Segments, weight: np.ndarray, closeness: np.ndarray, sizes: np.ndarray, links: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each segment's plane (s,) or -1, and the share of the evidence in and round it that lies on that plane."""
    if not len(closeness):
        return np.full(len(links), -1), np.zeros(len(links))
    sums = own = segments.sums(np.vstack([weight, weight * closeness]))
    for _ in range(GROWTH_STEPS):
        sums = own + sums @ links
    shares = sums[1:] / (sums[0] + DOUBT + DOUBT_PER_CELL * np.bincount(segments.cells, minlength=len(links)))
    best, every = (shares * sizes[:, None] ** SIZE_PREFERENCE).argmax(0), np.arange(len(links))
    won = shares[best, every] >= LEAST_SHARE
    support = np.bincount(best, won * own[1 + best, every])
    return np.where(won & (support[best] >= LEAST_SUPPORT), best, -1), shares[best, every]
