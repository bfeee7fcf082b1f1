"""A starting focal length from pairs of photos, since adjustment only finds one from nearby.

At the right focal length, Kᵀ F K is an essential matrix: its two singular values are equal (Mendonça and Cipolla,
CVPR 1999).
"""

from dataclasses import replace

import numpy as np

from ...acransac import estimate_fundamental
from ...geometry.camera import Camera
from ..map import Map
from .matches import Matches

MOST_PAIRS, LEAST_PAIRS = 24, 3
FOCALS = np.geomspace(0.25, 6, 81)
"""In longer sides of the image."""
CLEARLY_BETTER = 0.6
"""Some motions show no focal length. The guess stands unless another leaves only this share of its misfit."""
WORST_MISFIT = 0.1


def starting_camera(world: Map, matches: Matches, key: int) -> Camera:
    camera, pairs = world.cameras[key], matches.pairs
    own = pairs[(world.keyframes["camera"][pairs["rows"]] == key).all(axis=1) & pairs["general"]]
    own = own[np.argsort(-own["links"] * own["parallax_deg"], kind="stable")[:MOST_PAIRS]]
    pixels = (matches.pixels(*rows) for rows in own["rows"])
    fits = [estimate_fundamental(first, second, camera.size, max_iterations=100) for first, second in pixels]
    matrices = np.array([fit.matrix for fit in fits if fit])
    if len(matrices) < LEAST_PAIRS:
        return camera
    factors = np.concatenate([[1], FOCALS * max(camera.size) / camera.fx])
    trials = [replace(camera, fx=camera.fx * factor, fy=camera.fy * factor) for factor in factors]
    k = np.array([trial.matrix for trial in trials])[:, None]
    singular = np.linalg.svd(k.swapaxes(2, 3) @ matrices @ k, compute_uv=False)
    misfits = np.minimum(1 - singular[..., 1] / singular[..., 0], WORST_MISFIT).mean(axis=1)
    best = int(misfits.argmin())
    return trials[best] if best != 1 and best < len(FOCALS) and misfits[best] < CLEARLY_BETTER * misfits[0] else camera
