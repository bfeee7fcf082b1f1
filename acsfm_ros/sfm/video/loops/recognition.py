"""Whether a keyframe really shows the place that some matches put it in.

The matches cannot say: they made the pose. So the place's other points are looked for where that pose predicts them,
and also beside those pixels, which shows how many are found by chance.
"""

import numpy as np

from ....acransac import log10_binomial_tail
from ....geometry.patches import SIDE, Packed
from ...map import Map
from ..projection import overlapping, predict, search

MOST_POINTS = 600
LOG10_CHANCE = -4.0
CELLS, FEWEST_IN_CELL, FEWEST_CELLS = 5, 4, 3
"""The image is judged in so many cells a side. One counts if so many points should be in it, and so many must count."""
FOUND_SHARE, AGREEING_SHARE = 0.15, 0.55
"""A cell agrees if this share of its points is found, and this share of the cells must: one poster is no place."""


def looks_the_same(
    world: Map, held: int, moved: int, world_from_cam: np.ndarray, image: Packed, matched: np.ndarray
) -> bool:
    """Whether the `moved` keyframe's image shows the surroundings of the `held` one from this pose."""
    points = world.points_of(np.append(overlapping(world, held)[:2], held))
    points, warps = predict(world, moved, world_from_cam, points, MOST_POINTS)
    found = search(image, world.patches[points], warps)[1]
    cells = np.clip(warps[:, :2] / world.camera_of(moved).size * CELLS, 0, CELLS - 1).astype(int) @ [1, CELLS]
    tried, hit = (np.bincount(each, minlength=CELLS * CELLS) for each in (cells, cells[found]))
    agrees = (hit > FOUND_SHARE * tried)[tried >= FEWEST_IN_CELL]
    if agrees.sum() < max(AGREEING_SHARE * len(agrees), FEWEST_CELLS):
        return False
    fresh = ~np.isin(points, matched)
    decoys = warps[fresh]
    decoys[:, :2] += SIDE * np.random.default_rng(0).choice([-1, 1], (len(decoys), 2))
    chance = (search(image, world.patches[points[fresh]], decoys)[1].sum() + 1) / (len(decoys) + 1)
    return log10_binomial_tail(int(found[fresh].sum()), len(decoys), chance) < LOG10_CHANCE
