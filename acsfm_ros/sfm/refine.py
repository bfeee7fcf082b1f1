"""Bundle adjustment of a part of the map, and removal of what does not fit afterwards."""

import numpy as np

from ..geometry.bundle import adjust
from ..geometry.rays import RHO, seen_from
from .map import DEPTH_PRIOR_PX, MEASURED_PX, Map

PATIENCE = 2.5
LOSS_SHARE = 0.7
"""Cauchy's scale, as a share of the a contrario threshold."""


def refine(world: Map, rows: np.ndarray, iterations: int, move: bool = True, calibrate: bool = False) -> None:
    """Adjust these keyframes' points and, if asked to, their poses and uncalibrated lenses.

    The other keyframes that see those points are held, and so is the first if there is no other.
    """
    points = world.points_of(rows)
    points = points[world.views[points] > 1]
    if not len(points):
        return
    seen = world.observations(points)
    free = np.zeros(world.count, bool)
    free[rows[rows >= world.frozen]] = move
    if free[seen.rows].all():
        free[seen.rows.min()] = False
    ids = sorted(world.cameras)
    cameras = [world.cameras[key] for key in ids]
    lens_of = np.searchsorted(ids, world.keyframes["camera"])
    free_lenses = np.array(
        [calibrate and not camera.calibrated and i in lens_of[free] for i, camera in enumerate(cameras)]
    )
    thresholds_px = np.maximum(world.keyframes["threshold_px"], np.median(world.keyframes["threshold_px"][rows]))
    prior_rho = world.points["prior_rho"][points]
    result = adjust(
        world.poses, world.points["ray"][points], np.array([camera.lens for camera in cameras]),
        seen.rows, seen.index, seen.pixels,
        free=free, scale_px=LOSS_SHARE * thresholds_px, iterations=iterations, lens_of_view=lens_of,
        free_lenses=free_lenses, depth_prior=np.column_stack([prior_rho, (DEPTH_PRIOR_PX / prior_rho) ** 2]),
    )  # fmt: skip
    world.poses[free] = result.world_from_cam[free]
    world.points["ray"][points], world.points["parallax_px"][points] = result.rays, result.parallax_px
    world.points["prior_rho"][points] = np.where(result.parallax_px > MEASURED_PX, result.rays[:, RHO], prior_rho)
    for i in np.flatnonzero(free_lenses):
        world.cameras[ids[i]] = cameras[i].with_lens(result.lenses[i])
    wrong = (result.errors_px > PATIENCE * thresholds_px[seen.rows]) & (seen.rows >= world.frozen)
    world.observe(seen.rows[wrong], seen.slots[wrong], -1)
    world.points["parallax_px"][points[world.views[points] < 2]] = 0


def measure_distance(world: Map, row: int) -> None:
    points = world.seen[row][world.is_measured(world.seen[row])]
    if len(points) >= 10:
        rays = world.points["ray"][points]
        distances = np.linalg.norm(seen_from(world.poses[row], rays), axis=1) / rays[:, RHO]
        world.keyframes["distance"][row] = np.partition(distances, len(points) // 2)[len(points) // 2]
