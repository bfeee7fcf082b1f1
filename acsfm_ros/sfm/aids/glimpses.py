"""What a few views of the same corners say of the camera's motion, and how far poses are from explaining it.

No pose has a part in finding the corners or in choosing among them, so they can contradict any.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...acransac import estimate_essential
from ...geometry.camera import Camera
from ...geometry.poses import invert

CORNERS, CELLS = 32, 8
"""A glimpse keeps so many corners, at most one from each cell of a grid with so many a side."""
TYPICAL = CORNERS // 4
"""The rank of the error that speaks for a glimpse. The corners above it may be on something that moves."""
LEAST_RAD, OF_FLOW, OF_PARALLAX = np.radians(0.5), 0.04, 0.25
"""The error allowed to sound poses, such as a headset's: a constant, and shares of what they have to explain."""
_PINHOLE = Camera.guess(640, 640)

Glimpse = tuple[list[float], list[np.ndarray]]


def glimpse_of(times: Sequence[float], cameras: Sequence[Camera], pixels: Sequence[np.ndarray]) -> Glimpse:
    """From each view's pixels (n, 2) of the same corners. A small, richly textured thing gets few of the places."""
    cells = (pixels[-1] * CELLS / cameras[-1].size).astype(int) @ [1, CELLS]
    kept = np.unique(cells, return_index=True)[1]
    kept = kept[np.arange(CORNERS) * len(kept) // CORNERS]
    return list(times), [camera.bearings(seen[kept]) for camera, seen in zip(cameras, pixels)]


@dataclass(frozen=True)
class Glimpses:
    times: np.ndarray
    """(n, v): of each glimpse's views."""
    rays: np.ndarray
    """(n, v, CORNERS, 3): unit rays in the optical frame."""

    @classmethod
    def of(cls, glimpses: Iterable[Glimpse]) -> "Glimpses":
        return cls(*map(np.array, zip(*glimpses)))

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, which: np.ndarray | slice) -> "Glimpses":
        return Glimpses(self.times[which], self.rays[which])

    def thinned(self, most: int) -> "Glimpses":
        return self[np.linspace(0, len(self) - 1, min(most, len(self))).astype(int)]

    def through(self, zoom: float, bend: float) -> "Glimpses":
        """As seen with `zoom` times the focal length, and so much more barrel distortion."""
        rays = self.rays.copy()
        rays[..., 2] *= zoom * (1 - bend * (1 - rays[..., 2] ** 2))
        return Glimpses(self.times, _unit(rays))

    @cached_property
    def flow_rad(self) -> np.ndarray:
        """How far the corners move from the first view."""
        return _typical(self.rays[:, :1] - self.rays[:, 1:])

    @cached_property
    def parallax_rad(self) -> np.ndarray:
        """The part of that motion which no rotation explains."""
        first, later = self.rays[:, :1], self.rays[:, 1:]
        u, _, vt = np.linalg.svd(first.swapaxes(2, 3) @ later)
        return _typical(first @ u @ vt - later)

    @cached_property
    def tolerance_rad(self) -> np.ndarray:
        return LEAST_RAD + OF_FLOW * self.flow_rad + OF_PARALLAX * self.parallax_rad

    @cached_property
    def motions(self) -> np.ndarray:
        """first_from_last (n, 4, 4) by the corners alone, with a shift of length 1 or 0. NaN if they give none."""
        motions = np.full((len(self), 4, 4), np.nan)
        for motion, rays in zip(motions, self.rays[:, [0, -1]]):
            first, last = map(_PINHOLE.project, rays[:, (rays[..., 2] > 0.1).all(axis=0)])
            if fit := estimate_essential(first, last, _PINHOLE, max_iterations=200):
                motion[:] = invert(fit.second_from_first)
        return motions

    def explain(self, world_from_cam: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Put each corner where the poses (n, v, 4, 4) see it best, ahead of the first view.

        Gives each glimpse's remaining error in radians, and its corners' inverse distances.
        """
        rays = self.rays @ world_from_cam[..., :3, :3].swapaxes(-1, -2)
        first, later = rays[:, :1], rays[:, 1:]
        back = (world_from_cam[:, :1, :3, 3] - world_from_cam[:, 1:, :3, 3])[:, :, None]
        # A later view sees the corner along first + rho * back, which should have no part across its own ray.
        across = back - later * _dot(later, back)[..., None]
        rho = np.maximum(-_dot(first, across).sum(axis=1) / (_dot(across, across).sum(axis=1) + 1e-30), 0)
        return _typical(_unit(first + rho[:, None, :, None] * back) - later), rho


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i", a, b)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(_dot(vectors, vectors) + 1e-30)[..., None]


def _typical(gaps: np.ndarray) -> np.ndarray:
    """Of gaps (n, views, CORNERS, 3), each corner counting with its worst view."""
    return np.sqrt(np.partition(_dot(gaps, gaps).max(axis=1), TYPICAL, axis=1)[:, TYPICAL])
