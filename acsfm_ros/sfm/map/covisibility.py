"""The map as the other stages and the hosts see it."""

import numpy as np

from ...geometry.rays import positions
from ...records import OBSERVATION
from .storage import MEASURED_PX, Map

SOLID_PX = 3 * MEASURED_PX


def observations_of(world: Map, rows: np.ndarray) -> np.ndarray:
    """Of the points that are measured well and, where the map is old enough to tell, confirmed by a third view."""
    seen = world.seen[rows]
    which, slots = np.nonzero(seen >= 0)
    points = seen[which, slots]
    solid = (world.points["parallax_px"][points] > SOLID_PX) & (world.views[points] >= min(3, len(rows)))
    which, slots, points = rows[which[solid]], slots[solid], points[solid]
    observations = np.empty(len(points), OBSERVATION)
    observations["keyframe"], observations["point"] = world.keyframes["id"][which], points
    observations["pixel"] = world.pixels[which, slots, :2]
    offsets = positions(world.points["ray"][points]) - world.poses[which, :3, 3]
    observations["depth"] = np.einsum("ni,ni->n", offsets, world.poses[which, :3, 2])
    return observations[observations["depth"] > 0]


def covisibility_of(world: Map, row: int) -> np.ndarray:
    """For every keyframe, the most points that it or one of its two neighbours on each side shares with this one."""
    shared, maps = np.pad(world.shared_with(row), 2), world.keyframes["map"]
    shared[row + 2] = 0
    return np.max([shared[i : i + world.count] for i in range(5)], axis=0) * (maps == maps[row])


def covisible_with(world: Map, row: int) -> np.ndarray:
    shared, ids = covisibility_of(world, row), world.keyframes["id"]
    shared[row] = 0
    others = np.flatnonzero(shared)
    return np.column_stack([ids[others], np.full(len(others), ids[row]), shared[others]]).astype(np.int32)
