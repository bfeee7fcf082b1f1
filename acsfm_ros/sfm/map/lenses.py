"""Self-calibration: which lenses an adjustment frees, and whether what it finds is adopted."""

from collections.abc import Collection

import numpy as np

from ...geometry.camera import Camera
from .adjustment import Problem
from .edits import Map

TRUSTED_AT = 240
"""A calibration that has shown no distortion in so many keyframes is not tested again."""
NOTICEABLE = 0.002
"""Distortion found in a calibration that states none is adopted if it moves a corner by this share of the width."""


def calibrate(
    world: Map,
    rows: np.ndarray,
    iterations: int,
    strictness: float = 1,
    held: Collection[int] = (),
    centres: bool = False,
) -> None:
    """`refine`, with the lenses not `held`: those of uncalibrated cameras, or else the distortion of nominal ones."""
    if not len(rows) or not len((problem := Problem(world, rows)).seen.points):
        return
    problem.loosen_priors(world.is_solid(problem.seen.points, 2))  # together they would keep a whole map from bending
    used = set(world.keyframes["camera"][rows].tolist()).difference(held)
    unknown = {key for key in used if not world.cameras[key].calibrated}
    doubted = {key for key in used & world.nominal if len(rows) < TRUSTED_AT or any(world.cameras[key].distortion)}
    free = unknown or (set() if world.is_given(rows) else doubted)
    while True:
        result = problem.solve(iterations, free, bool(unknown), centres, strictness)
        lenses = dict(zip(sorted(world.cameras), result.state.lenses))
        found = {k: c for k in free if (c := _plausible(world.cameras[k], lenses[k])) and (unknown or _bends(c))}
        if found.keys() == free:
            break
        free = set(found)
    for key, camera in found.items():
        world.set_camera(key, camera)
    problem.adopt(result)


def _plausible(camera: Camera, lens: np.ndarray) -> Camera | None:
    """The camera with this lens, unless that makes no sense or folds the image over."""
    try:
        camera = camera.with_lens(lens)
    except ValueError:
        return None
    corner = np.zeros((1, 2))
    return camera if np.abs(camera.project(camera.bearings(corner))).max() < 0.1 else None


def _bends(camera: Camera) -> bool:
    corner = np.array([0.05 * camera.width, 0.05 * camera.height, 1])
    bent = camera.project(np.linalg.solve(camera.matrix, corner)[None])[0]
    return bool(np.linalg.norm(bent - corner[:2]) > NOTICEABLE * camera.width)
