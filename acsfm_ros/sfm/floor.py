"""Metres from the camera's height: the floor's scale is integrated along the path into an odometry of our own."""

import numpy as np

from ..geometry.rays import positions
from .level import Level
from .map import MEASURED_PX, Map

FLOOR_THICKNESS, FLOOR_TILT_RAD, FEWEST_ON_FLOOR = 0.03, 0.12, 12


class Floor:
    def __init__(self, world: Map, level: Level, height_m: float) -> None:
        self._world, self._level, self._height_m = world, level, height_m

    def measure(self, rows: np.ndarray) -> None:
        """For the keyframe whose points have just been measured."""
        world, row = self._world, rows[-3]
        points = world.points_of(rows[-8:])
        points = points[world.points["parallax_px"][points] > 3 * MEASURED_PX]
        centres, odometry = world.poses[:, :3, 3], world.keyframes["odometry"]
        height = floor_below(positions(world.points["ray"][points]) - centres[row], self._level.up(rows[-32:]))
        if height is not None:
            known = rows[(rows < row) & ~np.isnan(odometry[rows, 0])][-1:]
            step = (centres[row] - centres[known]) * self._height_m / height
            odometry[row] = (odometry[known] + step).sum(axis=0)


def floor_below(points: np.ndarray, up: np.ndarray) -> float | None:
    """The distance from the origin to a nearly level plane that holds many of the points and has few beneath it."""
    points = points[points @ up < -0.12 * np.linalg.norm(points, axis=1)]
    if len(points) < FEWEST_ON_FLOOR:
        return None
    # The floor may hold only a tenth of the points, so triples are drawn from ever more of the lowest.
    pools = np.linspace(FEWEST_ON_FLOOR, len(points), 400).astype(int)
    a, b, c = points[np.argsort(points @ up)[np.random.default_rng(0).integers(pools, size=(3, len(pools)))]]
    normals = np.cross(b - a, c - a)
    normals *= (np.sign(normals @ up) / (np.linalg.norm(normals, axis=1) + 1e-30))[:, None]
    heights = -(normals * a).sum(axis=1)
    level = (normals @ up > np.cos(FLOOR_TILT_RAD)) & (heights > 0)
    if not level.any():
        return None
    above = normals[level] @ points.T / heights[level, None] + 1
    on = np.abs(above) < FLOOR_THICKNESS
    support = on.sum(axis=1) - 3 * (above < -3 * FLOOR_THICKNESS).sum(axis=1)
    if support.max() < FEWEST_ON_FLOOR:
        return None
    best = support.argmax()
    floor, gaps = points[on[best]], above[best, on[best]]
    for _ in range(5):  # the feet of walls and furniture are in the layer too, and would tilt a plain fit
        weights = 1 / np.hypot(gaps, np.median(np.abs(gaps)) + 1e-6)
        plane = np.linalg.lstsq(floor * weights[:, None], weights, rcond=None)[0]
        gaps = floor @ plane - 1
    return float(1 / np.linalg.norm(plane))
