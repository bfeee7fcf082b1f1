"""Which keyframes see the same points, and what they see of them."""

import numpy as np

from ...geometry.rays import positions
from ...jit import I32x2, I64x1, kernel
from ...records import OBSERVATION
from .storage import Tables


def observations_of(world: Tables, rows: np.ndarray, views: int) -> np.ndarray:
    """Of the points that are measured well and, where there are rows enough to tell, seen in so many views."""
    seen = world.seen[rows]
    which, slots = np.nonzero(seen >= 0)
    points = seen[which, slots]
    solid = world.is_solid(points, min(views, len(rows)))
    which, slots, points = rows[which[solid]], slots[solid], points[solid]
    observations = np.empty(len(points), OBSERVATION)
    observations["keyframe"], observations["point"] = world.keyframes["id"][which], points
    observations["pixel"] = world.pixels[which, slots, :2]
    offsets = positions(world.points["ray"][points]) - world.poses[which, :3, 3]
    observations["depth"] = np.einsum("ni,ni->n", offsets, world.poses[which, :3, 2])
    return observations[observations["depth"] > 0]


def covisibility_of(world: Tables, row: int) -> np.ndarray:
    """For every keyframe, the most points that it or one of its two neighbours on each side shares with this one."""
    shared, maps = np.pad(world.shared_with(row), 2), world.keyframes["map"]
    shared[row + 2] = 0
    return np.max([shared[i : i + world.count] for i in range(5)], axis=0) * (maps == maps[row])


def covisible_with(world: Tables, row: int) -> np.ndarray:
    """(c, 3): another keyframe, this one, and their covisibility."""
    shared, ids = covisibility_of(world, row), world.keyframes["id"]
    shared[row] = 0
    others = np.flatnonzero(shared)
    return np.column_stack([ids[others], np.full(len(others), ids[row]), shared[others]]).astype(np.int32)


def covisible_in(observations: np.ndarray) -> np.ndarray:
    """(c, 3): every two keyframes, and how many points they share."""
    order = np.lexsort((observations["keyframe"], observations["point"]))
    points, keyframes = observations["point"][order], observations["keyframe"][order].astype(np.int64)
    rows, keys, gap = np.arange(len(points)), [keyframes[:0]], 0
    while len(rows):
        gap += 1
        rows = rows[rows + gap < len(points)]
        rows = rows[points[rows] == points[rows + gap]]
        keys.append(keyframes[rows] << 32 | keyframes[rows + gap])
    pairs, counts = np.unique(np.concatenate(keys), return_counts=True)
    return np.stack([pairs >> 32, pairs & 0xFFFFFFFF, counts], axis=1).astype(np.int32)


def edges_of(world: Tables, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs (e, 2) of these rows that see a point one after the other, and for how many points."""
    table = _edges(world.seen, np.asarray(rows, np.int64), len(world.points))
    return table[:, :2], table[:, 2]


@kernel
def _edges(seen: I32x2, rows: I64x1, points: int) -> np.ndarray:
    table, count = np.empty((len(rows) * seen.shape[1], 3), np.int64), 0
    last_row, place = np.zeros(points, np.int32), np.zeros(len(seen), np.int64)  # both count from 1
    for row in rows:
        begin = count
        for point in seen[row]:
            if point >= 0:
                before, last_row[point] = last_row[point] - 1, row + 1
                if before >= 0:
                    if place[before] <= begin:
                        table[count, 0], table[count, 1], table[count, 2] = before, row, 0
                        count = place[before] = count + 1
                    table[place[before] - 1, 2] += 1
    return table[:count]
