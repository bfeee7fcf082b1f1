"""Tracks for photos, grown one verified link at a time.

Matches are not chained into tracks beforehand: on a façade, one wrong match along an epipolar line would fuse two
windows. A feature joins a point only if the point projects onto it, and leaves it only for a longer track. A point
that only one photo still sees counts as none.
"""

import math

import numpy as np

from ...geometry.lens import bearing_of, in_front, project_point
from ...geometry.rays import RHO, sight
from ...jit import F32x3, F64x1, F64x2, F64x3, I32x1, I32x2, I64x1, helper, kernel
from ..map import Map
from .matches import Matches

LEAST_ANGLE_RAD = math.radians(1.5)
LINKING = 2.0
"""A feature joins a point within so many thresholds, which cut into the tail of the right features. Any wider, and a
façade's neighbouring windows begin to join."""


def candidates(world: Map, links: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slots that these links lead from, and for each the longest track that they lead to."""
    points, best = world.seen[links[2], links[1]], np.zeros(world.seen.shape[1], np.int64)
    slots, points = (each[world.is_confirmed(points)] for each in (links[0], points))
    np.maximum.at(best, slots, world.views[points].astype(np.int64) << 32 | points)
    return np.flatnonzero(best), best[best > 0] & 0xFFFFFFFF


def join(world: Map, matches: Matches, row: int, create: bool) -> None:
    """Join the row's features to its neighbours' points, and then perhaps triangulate the rest."""
    links = matches.links(row, matches.neighbours(row, world.keyframes["map"][row]))
    limits_px, camera = LINKING * world.keyframes["threshold_px"], world.camera_of(row)
    rays = world.points["ray"][world.seen[links[2], links[1]]]
    view = camera.lens, world.poses[[row]], world.pixels[row : row + 1]
    points = _joined(links, world.seen, world.views, row, rays, *view, limits_px[row])
    world.observe(row, slots := np.flatnonzero(points != world.seen[row]), points[slots])
    if create:
        rows, places = np.unique(np.append(row, links[2]), return_inverse=True)
        views = world.lenses_of(rows), world.poses[rows], limits_px[rows]
        chosen, rays = _triangulated(links, places, world.seen, world.views, world.pixels, row, *views)
        ours, theirs, others = links[:, chosen]
        points = world.add_points(rays, matches.colours[row][ours])
        world.observe(np.append(np.full(len(ours), row), others), np.append(ours, theirs), np.tile(points, 2))


@helper
def _error_px(lens: F64x1, poses: F64x3, view: int, rays: F64x2, point: int, mark: np.ndarray) -> float:
    x, y, z, _, _, _ = sight(poses, view, rays, point)
    if not in_front(lens, x, y, z):
        return math.inf
    seen = project_point(lens, x, y, z)
    return math.sqrt((seen[0] - mark[0]) ** 2 + (seen[1] - mark[1]) ** 2)


@helper
def _length(views: I32x1, point: int) -> int:
    return views[point] if point >= 0 else 0


@kernel
def _joined(
    links: I32x2,
    seen: I32x2,
    views: I32x1,
    row: int,
    rays: F64x2,
    lens: F64x1,
    pose: F64x3,
    marks: F32x3,
    limit_px: float,
) -> np.ndarray:
    """The row's slots after each has taken the longest track that fits it. `rays` are by link."""
    points, taken = seen[row].copy(), np.zeros(len(views) + 1, np.bool_)
    for point in points:
        taken[point] = True
    for i in range(links.shape[1]):
        slot, mine, theirs = links[0, i], points[links[0, i]], seen[links[2, i], links[1, i]]
        own, other = _length(views, mine) + (mine != seen[row, slot]), _length(views, theirs)
        is_better = other >= 2 and not taken[theirs] and (other > own or (other == own and theirs < mine))
        if is_better and _error_px(lens, pose, 0, rays, i, marks[0, slot]) < limit_px:
            points[slot], taken[theirs], taken[mine] = theirs, True, False
    return points


@helper
def _direction(lens: F64x1, pose: F64x2, mark: np.ndarray) -> tuple[float, float, float]:
    """A feature's unit ray in the world."""
    x, y, z = bearing_of(lens, np.float64(mark[0]), np.float64(mark[1]))
    return (
        pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z,
        pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z,
        pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z,
    )


@kernel
def _triangulated(
    links: I32x2, places: I64x1, seen: I32x2, views: I32x1, marks: F32x3, row: int,
    lenses: F64x2, poses: F64x3, limits_px: F64x1,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """The links that give a new point, and its ray. `places` index the last three: for the row, then for each link."""
    chosen, rays, count = np.empty(seen.shape[1], np.int64), np.empty((seen.shape[1] + 1, 7)), 0
    is_used, here = np.zeros(seen.shape[1], np.bool_), places[0]
    for i in range(links.shape[1]):
        slot, there, mark = links[0, i], places[i + 1], marks[links[2, i], links[1, i]]
        if is_used[slot] or _length(views, seen[row, slot]) >= 2 or _length(views, seen[links[2, i], links[1, i]]) >= 2:
            continue
        a, b = _direction(lenses[here], poses[here], marks[row, slot]), _direction(lenses[there], poses[there], mark)
        cosine = along_a = along_b = 0.0
        for k in range(3):
            baseline = poses[there, k, 3] - poses[here, k, 3]
            cosine, along_a, along_b = cosine + a[k] * b[k], along_a + a[k] * baseline, along_b + b[k] * baseline
            rays[count, k], rays[count, 3 + k] = poses[here, k, 3], a[k]
        rays[count, RHO] = (1 - cosine * cosine) / (along_a - cosine * along_b)
        is_wide = cosine < math.cos(LEAST_ANGLE_RAD) and 0 < rays[count, RHO] < math.inf
        if is_wide and _error_px(lenses[there], poses, there, rays, count, mark) < max(
            limits_px[here], limits_px[there]
        ):
            chosen[count], is_used[slot], count = i, True, count + 1
    return chosen[:count], rays[:count]
