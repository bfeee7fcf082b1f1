"""Distances between keyframes that are known beside the images: from odometry, and none in a turn on the spot.

Only lengths are used, so the odometry's frame does not matter.
"""

import numpy as np

from ...optimise.factors import Distance, Factor, SameSpot, independent
from .storage import Tables

REACH = 24
"""A span looks back over at most this many keyframes,"""
LONG = 0.2
"""to the nearest that is this share of the scene's distance away: odometry's jitter would lengthen a short one."""
ERROR, SLIP = 0.02, 0.15
"""Relative errors of a span: the usual one, and one that suggests a slipping wheel or a reset."""
SPOT = 0.002
"""How far, as a share of the scene's distance, a camera may move without measurable parallax."""


def _spans_of(world: Tables, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For those of the rows that have a span: its earlier row, the row, and its length in metres and in the map."""
    keyframes = world.keyframes
    earlier = np.maximum(rows[:, None] - np.arange(1, REACH + 1), 0)
    centres, odometry = world.poses[:, :3, 3], keyframes["odometry"]
    ours = np.linalg.norm(centres[earlier] - centres[rows, None], axis=2)
    metres = np.linalg.norm(odometry[earlier] - odometry[rows, None], axis=2)
    usable = (ours > LONG * keyframes["distance"][rows, None]) & (metres > 0)
    usable &= keyframes["map"][earlier] == keyframes["map"][rows, None]
    which = np.flatnonzero(usable.any(axis=1))
    nearest = usable[which].argmax(axis=1)
    return earlier[which, nearest], rows[which], metres[which, nearest], ours[which, nearest]


def span_factors(world: Tables, rows: np.ndarray) -> list[Factor]:
    """What keeps a metric map's scale, and a turning camera's position, from drifting."""
    factors: list[Factor] = []
    if len(turned := rows[world.keyframes["turned"][rows]]):
        sigmas = SPOT * world.keyframes["distance"][turned, None].repeat(3, axis=1)
        factors.append(SameSpot(np.column_stack([turned - 1, turned]), independent(sigmas)))
    if len(metric := rows[world.keyframes["metric"][rows]]):
        first, second, metres, ours = _spans_of(world, metric)
        sigmas = ERROR * ours * (1 + (np.log(metres / ours) / SLIP) ** 2)
        factors.append(Distance(np.column_stack([first, second]), independent(sigmas[:, None]), metres))
    return factors
