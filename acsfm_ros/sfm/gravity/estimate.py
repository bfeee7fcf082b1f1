"""Up, and how sure it is, as a probability over all directions.

Each axis of the scene is vertical, level or neither (an Atlanta world: Schindler and Dellaert, CVPR 2004). That leaves
a few sharp peaks, and habit picks among them. Without axes, habit alone gives one broad peak.
"""

from dataclasses import dataclass

import numpy as np

from ...arrays import evenly
from ...geometry.camera import Camera
from ...geometry.rays import RHO, positions
from .axes import Axis, cross, distinct, plane_axes, unit, vanishing_axes
from .habit import Habit

MOST_VIEWS, MOST_POINTS = 16, 600
FIXED_RAD = 0.002
VERTICAL = 0.4
"""The share of axes that are vertical rather than level."""
CELLS, NEAR_RAD, FINE_STEPS = 1500, 0.15, 21
"""The sphere is searched in cells 5 degrees apart, and then finely round the best."""
COVERED, RADIUS_IN_SIGMAS = 0.85, 1.38
"""An error is stated by the angle that holds this much probability, so that a likely second peak shows in it."""
LEAST_ERROR_DEG = 0.5
_HEIGHTS, _AROUND = (np.arange(CELLS) + 0.5) * 2 / CELLS - 1, np.arange(CELLS) * np.pi * (3 - 5**0.5)
_SPHERE = np.vstack([np.sqrt(1 - _HEIGHTS**2) * [np.cos(_AROUND), np.sin(_AROUND)], _HEIGHTS]).astype(np.float32)
_BLUR_RAD = 0.4 * (4 * np.pi / CELLS) ** 0.5
_OFFSETS = np.mgrid[-1 : 1 : FINE_STEPS * 1j, -1 : 1 : FINE_STEPS * 1j].reshape(2, -1) * NEAR_RAD
_OFFSETS = _OFFSETS[:, np.hypot(*_OFFSETS) <= NEAR_RAD]


@dataclass(frozen=True)
class Gravity:
    up: np.ndarray
    directions: np.ndarray
    """(3, n) unit vectors, which up is with the probabilities (n,)."""
    probabilities: np.ndarray

    def error_deg(self, taken: np.ndarray) -> float:
        """One standard deviation of the angle between the true up and the direction that is taken for it."""
        cosines = taken @ self.directions
        order = np.argsort(-cosines)
        last = order[np.searchsorted(self.probabilities[order].cumsum(), COVERED)]
        return max(float(np.degrees(np.arccos(np.clip(cosines[last], -1, 1))) / RADIUS_IN_SIGMAS), LEAST_ERROR_DEG)

    def is_better_than(self, taken: np.ndarray) -> bool:
        """Whether the true up very likely lies nearer to ours."""
        return bool(self.probabilities[(self.up - taken) @ self.directions > 0].sum() > COVERED)


def from_mount(world_from_cam: np.ndarray, base_from_cam: np.ndarray) -> Gravity:
    """The robot stands level on average."""
    ups = world_from_cam[:, :3, :3] @ base_from_cam[2, :3]
    return Gravity(unit(ups.sum(axis=0)), ups.T, np.full(len(ups), 1 / len(ups)))


def from_scene(world_from_cam: np.ndarray, segments: dict[int, tuple[Camera, np.ndarray]], rays: np.ndarray) -> Gravity:
    """`segments` holds, by the index of some poses, their camera and `find_segments`. `rays` are measured points."""
    views = np.array(sorted(segments), int)
    if len(views) > MOST_VIEWS:
        views = np.unique(views[np.searchsorted(views, np.linspace(views[0], views[-1], MOST_VIEWS))])
    rays = rays[evenly(len(rays), MOST_POINTS)]
    points, ranges = positions(rays), 1 / rays[:, RHO]
    seen = [segments[view][0].bearings(segments[view][1].reshape(-1, 2)).reshape(-1, 2, 3) for view in views]
    turned = [ends @ world_from_cam[view, :3, :3].T for view, ends in zip(views, _without_fixed(seen))]
    ends = np.concatenate([np.empty((0, 2, 3)), *turned])
    habit = Habit(world_from_cam, float(np.median(ranges)) if len(ranges) else np.inf)
    axes = vanishing_axes(ends[np.isfinite(ends).all(axis=(1, 2))], max(len(views) / habit.viewpoints, 1))
    axes = distinct(axes + plane_axes(points, ranges))
    return _posterior(axes, habit)


def _without_fixed(seen: list[np.ndarray]) -> list[np.ndarray]:
    """Lines that keep their place in the image are not the scene's: black bars, a caption, the robot's own body."""
    if len(seen) < 2:
        return seen
    normals = [unit(cross(ends[:, 0], ends[:, 1])) for ends in (seen[0], seen[len(seen) // 2], seen[-1])]
    fixed = normals[0]
    for others in normals[1:]:
        fixed = fixed[(abs(fixed @ others.T) > np.cos(FIXED_RAD)).any(axis=1)]
    return [ends[~(abs(ends @ fixed.T) < FIXED_RAD).all(axis=1).any(axis=1)] for ends in seen] if len(fixed) else seen


def _posterior(axes: list[Axis], habit: Habit) -> Gravity:
    coarse = _normalised(habit.log_density(_SPHERE, _BLUR_RAD) + _log_likelihood(axes, _SPHERE, _BLUR_RAD))
    peaks = _SPHERE[:, np.argsort(-coarse)[:12]]
    around = (np.cos(NEAR_RAD) < peaks.T @ _SPHERE) * coarse
    centre = unit(_SPHERE @ around[around.sum(axis=1).argmax()])
    across = unit(cross(centre, np.eye(3)[abs(centre).argmin()]))
    near = unit(centre + _OFFSETS.T @ [across, cross(centre, across)]).T.astype(np.float32)
    fine = _normalised(habit.log_density(near, 0) + _log_likelihood(axes, near, 0))
    is_far = centre @ _SPHERE < np.cos(NEAR_RAD)
    probabilities = np.concatenate([coarse[is_far], fine * coarse[~is_far].sum()])
    return Gravity(unit(near @ fine**2), np.hstack([_SPHERE[:, is_far], near]), probabilities)


def _log_likelihood(axes: list[Axis], ups: np.ndarray, blur_rad: float) -> np.ndarray:
    """Of the axes, against their pointing anywhere, for each up (3, n). Errors follow Student's distribution."""
    if not axes:
        return np.zeros(ups.shape[1])
    directions, beliefs = np.array([a.direction for a in axes]), np.array([[a.belief] for a in axes], np.float32)
    covariances = np.array([axis.covariance for axis in axes]) + blur_rad**2 * np.eye(3)
    across = np.eye(3) - directions[:, :, None] * directions[:, None]
    flat = across @ covariances @ across + np.eye(3) - across
    forms = np.concatenate([across @ np.linalg.inv(flat) @ across, covariances]).astype(np.float32)
    misses, variances = np.split((forms @ ups * ups).sum(axis=1), 2)
    vertical = (1 / np.sqrt(np.linalg.det(flat)))[:, None].astype(np.float32) / np.square(np.square(1 + misses / 6))
    level = 0.735 / np.sqrt(variances) / np.square(1 + np.square(directions.astype(np.float32) @ ups) / (3 * variances))
    return np.log(1 - beliefs + beliefs * (VERTICAL * vertical + (1 - VERTICAL) * level)).sum(axis=0)


def _normalised(logs: np.ndarray) -> np.ndarray:
    weights = np.exp(logs - logs.max(), dtype=float)
    return weights / weights.sum()
