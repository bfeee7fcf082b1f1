"""Old points seen again: each is projected into a new keyframe, and its birth patch is aligned there."""

import math

import numpy as np

from ...geometry.lens import in_front, project_point
from ...geometry.patches import MARGIN_PX, SAME_PATCH, Packed, find, mark
from ...geometry.rays import into_camera, sight
from ...jit import F32x3, F64x1, F64x2, F64x3, kernel
from ..map import Map

CELL = 0.4
NEIGHBOURS = 40
ANCHORS = 60
REACH_PX = 8.0
"""Alignment converges from no farther."""
LEAST_COSINE = 0.6
"""Of the angle between the ray that a point was born on and the one that sees it now."""
MOST_SCALE = 2.0


def overlapping(world: Map, row: int) -> np.ndarray:
    """The other keyframes of this one's map that look at much the same place from much the same side, best first."""
    keyframes, pose = world.keyframes, world.poses[row]
    rows = world.rows_of(keyframes["map"][row])
    rows = rows[rows != row]
    shift = np.linalg.norm(world.poses[rows, :3, 3] - pose[:3, 3], axis=1) / keyframes["distance"][row]
    gap = shift + np.arccos(np.clip(world.poses[rows, :3, 2] @ pose[:3, 2], -1, 1))
    return rows[np.argsort(gap, kind="stable")[: np.count_nonzero(gap < 1.0)]]


def predict(world: Map, row: int, pose: np.ndarray, points: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Well-spread measured points that the keyframe would see from this pose, and the warps of their patches."""
    points = points[world.is_measured(points)]
    points = points[np.argsort(-world.points["parallax_px"][points], kind="stable")]
    camera = world.camera_of(row)
    cell_px = CELL * math.sqrt(camera.width * camera.height / max(most, 1))
    rays, axes = world.points["ray"][points], world.points["axes"][points]
    chosen, warps = _predict(camera.lens, pose[None].copy(), rays, axes, *camera.size, cell_px)
    return points[chosen], warps


def search(image: Packed, patches: np.ndarray, warps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Look for patches at their predicted warps. Gives where each ended, and if it was found there."""
    aligned = warps.copy()
    scores = find(image, patches, aligned)
    return aligned[:, :2], (scores > SAME_PATCH) & (np.hypot(*(aligned - warps)[:, :2].T) < REACH_PX)


def search_by_projection(world: Map, row: int, image: Packed) -> None:
    """Fill the keyframe's spare slots."""
    near = overlapping(world, row)
    near = np.concatenate([near[: NEIGHBOURS // 2], np.sort(near[NEIGHBOURS // 2 : 4 * NEIGHBOURS])[: NEIGHBOURS // 2]])
    points = np.setdiff1d(world.points_of(near), world.points_of(row), assume_unique=True)
    features = world.keyframes["features"][row]
    slots = features + np.flatnonzero(world.seen[row, features:] < 0)
    points, warps = predict(world, row, world.poses[row], points, len(slots))
    pixels, found = search(image, world.patches[points], warps)
    found = np.flatnonzero(found)[: len(slots)]
    world.observe(row, slots[: len(found)], points[found], mark(image, pixels[found]))


def is_anchored(world: Map, row: int) -> bool:
    """Whether so many old points were found again in this keyframe that it cannot have drifted from them."""
    return bool(np.count_nonzero(world.seen[row, world.keyframes["features"][row] :] >= 0) >= ANCHORS)


@kernel
def _predict(
    lens: F64x1, pose: F64x3, rays: F64x2, axes: F32x3, width: int, height: int, cell_px: float
) -> tuple[np.ndarray, np.ndarray]:
    """The first visible point in each cell of the image, and the warp of its patch, taken to face its birthplace."""
    taken = np.zeros((int(height / cell_px) + 1, int(width / cell_px) + 1), np.bool_)
    chosen, warps, count = np.empty(taken.size + 1, np.int64), np.empty((taken.size + 1, 6)), 0
    for i in range(len(rays)):
        x, y, z, _, _, _ = sight(pose, 0, rays, i)
        dx, dy, dz = into_camera(pose, 0, rays[i, 3], rays[i, 4], rays[i, 5])
        length = math.sqrt(x * x + y * y + z * z)
        if not (in_front(lens, x, y, z) and 1 / MOST_SCALE < length < MOST_SCALE):
            continue
        u, v, ux, uy, uz, vx, vy, vz = project_point(lens, x, y, z)
        inside = MARGIN_PX < u < width - MARGIN_PX and MARGIN_PX < v < height - MARGIN_PX
        if not inside or x * dx + y * dy + z * dz < LEAST_COSINE * length or taken[int(v / cell_px), int(u / cell_px)]:
            continue
        taken[int(v / cell_px), int(u / cell_px)] = True
        chosen[count], warps[count, 0], warps[count, 1] = i, u, v
        for k in range(2):
            ax, ay, az = into_camera(pose, 0, float(axes[i, k, 0]), float(axes[i, k, 1]), float(axes[i, k, 2]))
            warps[count, 2 + k], warps[count, 4 + k] = ux * ax + uy * ay + uz * az, vx * ax + vy * ay + vz * az
        count += 1
    return chosen[:count], warps[:count]
