"""How wrong a bundle's poses and lens are likely to be, from draws of their joint covariance.

The covariance takes the errors of all observations to be independent. Real ones are not: a corner slides slowly, and
a lens or shutter that is a little off bends every view alike. So the formal figures are inflated, by a law that was
fitted to real video.
"""

from dataclasses import dataclass

import numpy as np

from .adjuster import Adjusted
from .reprojection import BEHIND_PX
from .state import Kind

DRAWS = 16
INFLATION, GROWTH, MOST_VIEWS = 0.6, 0.75, 100
"""Errors that views share do not average out. The factor is INFLATION * views^GROWTH, up to so many views."""
MOST_IN_VIEW = 300
"""Nor do more observations than this make a view any surer."""
USUAL_NOISE_PX = 0.4
"""Noise above what alignment gives on a sharp image is mostly bias. It counts with its square."""
CLEAR_PARALLAX, MOST_EXCESS = 200.0, 4.0
"""In units of the noise. Where even the tenth of observations with most parallax has less, depths are partly fitted to
the noise, which the covariance takes for relief. Positions are less sure in proportion, up to this factor."""
RAYLEIGH_MEDIAN = 1.177


@dataclass(frozen=True)
class Uncertainty:
    reprojection_px: float
    position: float
    """RMS, after the best similarity, as a share of the centres' RMS spread."""
    orientation_deg: float
    """The median, after the best rotation."""
    focal: float
    """Relative, for the least certain of the free lenses; 0 if none is free."""


class Draws:
    """`adjusted` was made with DRAWS draws. Observation i is of the pose views[i] and the ray points[i]."""

    def __init__(self, adjusted: Adjusted, views: np.ndarray, points: np.ndarray) -> None:
        self._poses, order = adjusted.state.poses, np.argsort(views, kind="stable")
        self._views, self._errors_px = views[order], adjusted.errors_px[order]
        self._parallax_px = adjusted.parallax_px[points[order]]
        poses, lenses = adjusted.draws[Kind.POSE], adjusted.draws[Kind.LENS]
        self._draws = np.einsum("kij,dksj->sdki", self._poses[:, :3, :3], poses.reshape(DRAWS, -1, 2, 3))
        self._bends = np.zeros_like(self._draws)
        self._focal = float(np.sqrt(np.square(lenses[..., 0]).mean(axis=0).max()))
        # Fitting a point takes three of its observations' 2 n degrees of freedom.
        self._shrink = max(1 - 1.5 * len(np.unique(points)) / len(points), 0.1) ** 0.5

    def add_bend(self, views: np.ndarray, turn: np.ndarray, growth: float, cause: int) -> None:
        """An error that no covariance shows: these poses may be turned together about the first, by a rotation vector,
        and scaled by a share, of these RMS sizes. Bends of one cause come together."""
        signs, centres = np.random.default_rng(cause).choice([-1, 1], (DRAWS, 1, 1)), self._poses[views, :3, 3]
        self._bends[0][:, views] += signs * turn
        self._bends[1][:, views] += signs * (np.cross(turn, centres - centres[0]) + growth * (centres - centres[0]))

    def of(self, views: np.ndarray) -> Uncertainty:
        """Of this run of the poses, taken as a map of their own."""
        median_px, gain, turns, shifts = self._errors(views)
        orientation = np.sqrt(np.median(np.square(turns - turns.mean(axis=1, keepdims=True)).sum(axis=2).mean(axis=0)))
        position = min(_beyond_similarity(self._poses[views, :3, 3], shifts), 1.0)
        return Uncertainty(median_px, position, float(np.degrees(orientation)), gain * self._focal)

    def looseness(self, views: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """For each step from one of these poses to the next, how badly the poses around it fix the turn, in radians,
        plus the shift, as a share of the scene's distance."""
        (*_, turns, shifts), centres = self._errors(views), self._poses[views, :3, 3]
        windows = [slice(max(step - 1, 0), step + 3) for step in range(len(views) - 1)]
        lengths = [_beyond_similarity(centres[own], shifts[:, own]) * spread_of(centres[own]) for own in windows]
        return np.sqrt(np.square(np.diff(turns, axis=1)).sum(axis=2).mean(axis=0)) + lengths / distances[1:]

    def _errors(self, views: np.ndarray) -> tuple[float, float, np.ndarray, np.ndarray]:
        """The median error of their observations, what that makes of a draw, and draws of their turns and shifts."""
        start, end = np.searchsorted(self._views, [views[0], views[-1] + 1])
        median_px = float(np.median(self._errors_px[start:end])) if end > start else BEHIND_PX
        parallax_px = np.quantile(self._parallax_px[start:end], 0.9) if end > start else 0.0
        noise_px = median_px / RAYLEIGH_MEDIAN / self._shrink
        gain = noise_px * inflation(len(views))
        gain *= max((noise_px / USUAL_NOISE_PX) ** 2, 1)
        gain *= max((end - start) / len(views) / MOST_IN_VIEW, 1) ** 0.5
        turns, shifts = gain * self._draws[:, :, views]
        shifts *= np.clip(CLEAR_PARALLAX * noise_px / (parallax_px + 1e-9), 1, MOST_EXCESS)
        return median_px, gain, turns + self._bends[0][:, views], shifts + self._bends[1][:, views]


def inflation(views: int) -> float:
    return max(INFLATION * min(views, MOST_VIEWS) ** GROWTH, 1.0)


def spread_of(centres: np.ndarray) -> float:
    return float(np.sqrt(centres.var(axis=0).sum()))


def _beyond_similarity(centres: np.ndarray, shifts: np.ndarray) -> float:
    """The RMS of small shifts (d, k, 3) of the centres that no similarity explains, as a share of their spread."""
    spread = spread_of(centres) + 1e-300
    offsets = (centres - centres.mean(axis=0)) / spread
    modes = [offsets, *np.cross(np.eye(3)[:, None], offsets), *(np.zeros_like(offsets) + np.eye(3)[:, None])]
    modes, shifts = np.reshape(modes, (7, -1)).T, shifts.reshape(len(shifts), -1).T / spread
    rest = shifts - modes @ np.linalg.lstsq(modes, shifts, rcond=None)[0]
    return float(np.sqrt(3 * np.square(rest).mean()))
