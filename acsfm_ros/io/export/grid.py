"""An occupancy grid from depth maps in a metric world with z up, and Nav2's files for it.

Only stereo rays clear space, and only where they run low: a ray over a table says nothing of the floor under it.
Depth from anchors and planes adds obstacles but frees nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import yaml

from ...geometry.poses import transform
from ...jit import Bool1, F32x2, F64x1, I32x2, kernel
from ...records import DepthMap, Origin

UNKNOWN, FREE, OCCUPIED = -1, 0, 100
CELL_M = 0.05
MAX_CELLS_A_SIDE = 4000
"""A larger area gets larger cells."""
RAYS_A_VIEW = 7500
STEP_M, STEP_PER_M = 0.08, 0.02
"""Lower than this, plus this much for each metre of range, a point is floor."""
TOP_M = 1.6
"""Higher than this, a point is ceiling or lintel."""
LOW_RAY_M = 0.45
SIDE_SHARE = 0.1
"""Rays this near the image's sides clear nothing: there, near things leave the view before they are measured."""
RANGE_M, RANGE_PER_HEIGHT = 6.0, 7.0
"""Depth is trusted to the first, or to the second times the camera's height if that is farther."""
CLEARS_PER_HIT = 5
"""A cell that more views than this see through, for each that finds it occupied, is free."""
ISLAND_SHARE = 0.2
"""Of the largest free area: a separate one that is smaller stays unknown."""


@dataclass(frozen=True)
class OccupancyGrid:
    """As nav_msgs/OccupancyGrid."""

    cells: np.ndarray
    """(rows, columns) int8; x grows with the column and y with the row."""
    resolution_m: float
    origin: tuple[float, float, float]
    """The outer corner of cell (0, 0), on the floor."""


class _View(NamedTuple):
    centre: np.ndarray
    points: np.ndarray
    measured: np.ndarray
    level_z: np.ndarray
    """The heights of its points that lie on level surfaces below the camera."""


def occupancy_grid(depth_maps: Sequence[DepthMap], camera_height_m: float = 0.0) -> OccupancyGrid | None:
    """The grid of one map's depth maps, or None if they are empty. Without a height, the floor is looked for."""
    views = [view for view in map(_view, depth_maps) if len(view.points)]
    if not views:
        return None
    centres = np.array([view.centre for view in views])
    floors = centres[:, 2] - camera_height_m if camera_height_m else _floors(views, centres[:, 2])
    range_m = max(RANGE_M, RANGE_PER_HEIGHT * float(np.median(centres[:, 2] - floors)))
    low, high = centres[:, :2].min(0) - range_m, centres[:, :2].max(0) + range_m
    cell_m = CELL_M * math.ceil((high - low).max() / CELL_M / MAX_CELLS_A_SIDE)
    low = (np.floor(low / cell_m) - 1) * cell_m
    columns, rows = np.ceil((high - low) / cell_m).astype(int) + 1
    hits, clears, seen_by = np.zeros((3, rows, columns), np.int32)
    for number, (view, floor) in enumerate(zip(views, floors), 1):
        corner = np.array([*low, floor])
        points = (view.points - corner).astype(np.float32)
        _cast(view.centre - corner, points, view.measured, cell_m, range_m, number, hits, clears, seen_by)

    cells, witnesses = np.full((rows, columns), UNKNOWN, np.int8), min(2, len(views))
    cells[_without_islands(clears >= np.maximum(CLEARS_PER_HIT * hits + 1, witnesses))] = FREE
    cells[(clears <= CLEARS_PER_HIT * hits) & (hits >= witnesses)] = OCCUPIED
    y, x = np.nonzero(cells != UNKNOWN)
    if not len(x):
        return None
    origin = (float(low[0] + x.min() * cell_m), float(low[1] + y.min() * cell_m), float(np.median(floors)))
    return OccupancyGrid(cells[y.min() : y.max() + 1, x.min() : x.max() + 1].copy(), cell_m, origin)


def write_grid(folder: Path, grid: OccupancyGrid) -> None:
    """map.pgm and map.yaml. Nav2 reads (255 - shade) / 255 as occupancy, so 205 lies just above `free_thresh`."""
    shades = np.select([grid.cells == FREE, grid.cells == OCCUPIED], [254, 0], 205).astype(np.uint8)
    (folder / "map.pgm").write_bytes(b"P5\n%d %d\n255\n" % shades.shape[::-1] + shades[::-1].tobytes())
    fields = {
        "image": "map.pgm",
        "mode": "trinary",
        "resolution": round(grid.resolution_m, 6),
        "origin": [round(grid.origin[0], 6), round(grid.origin[1], 6), 0.0],
        "negate": 0,
        "occupied_thresh": 0.65,
        "free_thresh": 0.196,
    }
    (folder / "map.yaml").write_text(yaml.safe_dump(fields, sort_keys=False, default_flow_style=None))


def _without_islands(free: np.ndarray) -> np.ndarray:
    """Reflections put depth behind walls, which clears patches there that no path leads to."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(free.view(np.uint8), connectivity=4)
    areas = statistics[:, cv2.CC_STAT_AREA]
    return free & (areas >= ISLAND_SHARE * areas[1:].max(initial=0))[labels]


def _view(depth_map: DepthMap) -> _View:
    camera, pose = depth_map.camera, depth_map.world_from_cam
    stride = max(1, round(math.sqrt(depth_map.depth.size / RAYS_A_VIEW)))
    depth = depth_map.depth[::stride, ::stride]
    v, u = np.ogrid[: camera.height : stride, : camera.width : stride]
    local = np.dstack([(u - camera.cx) / camera.fx * depth, (v - camera.cy) / camera.fy * depth, depth])
    points = transform(pose, local.reshape(-1, 3)).reshape(local.shape).astype(np.float32)
    coarse = points[::3, ::3]
    normals = np.cross(coarse[1:, :-1] - coarse[:-1, :-1], coarse[:-1, 1:] - coarse[:-1, :-1])
    z = coarse[:-1, :-1, 2]
    level = (np.abs(normals[..., 2]) > 0.9 * np.linalg.norm(normals, axis=2)) & (z < pose[2, 3])
    known = np.isfinite(depth)
    clearing = (depth_map.source[::stride, ::stride] == Origin.STEREO) & (
        abs(u / camera.width - 0.5) < 0.5 - SIDE_SHARE
    )
    return _View(pose[:3, 3], points[known], clearing[known], z[level])


def _floors(views: list[_View], camera_z: np.ndarray) -> np.ndarray:
    """The floor's z under each view: one plane, or one distance under the camera if that fits better (on slopes)."""
    lowest = np.percentile(np.concatenate([view.points[::16, 2] for view in views]), 1)
    z, support = _lowest_layer(np.concatenate([view.level_z for view in views]))
    drop, drop_support = _lowest_layer(np.concatenate([view.level_z - view.centre[2] for view in views]))
    if drop_support > 1.5 * support and np.median(camera_z) + drop < z + TOP_M:
        return camera_z + drop
    return np.full(len(views), z if support else lowest)


def _lowest_layer(heights: np.ndarray) -> tuple[float, int]:
    """The lowest height at which many points gather, and how many. A table may well hold more than the floor."""
    if not len(heights):
        return 0.0, 0
    heights = np.sort(heights)
    near = np.searchsorted(heights, heights + STEP_M) - np.arange(len(heights))
    first = int(np.argmax(near >= 0.1 * near.max()))
    first += int(np.argmax(near[first : np.searchsorted(heights, heights[first] + 3 * STEP_M)]))
    return float(heights[first + near[first] // 2]), int(near[first])


@kernel
def _cast(
    centre: F64x1,
    points: F32x2,
    measured: Bool1,
    cell_m: float,
    range_m: float,
    view: int,
    hits: I32x2,
    clears: I32x2,
    seen_by: I32x2,
) -> None:
    """Add one view, whose coordinates count from the grid's corner on the floor. It has one vote in each cell."""
    for clearing in range(2):  # obstacles first, so that the view's other rays do not pass through them
        for i in range(len(points)):
            dx, dy, dz = points[i, 0] - centre[0], points[i, 1] - centre[1], points[i, 2] - centre[2]
            length = math.sqrt(dx * dx + dy * dy)
            step_m = STEP_M + STEP_PER_M * length
            if length > range_m or points[i, 2] < -2 * step_m:  # too far, or down a stair
                continue
            obstacle = points[i, 2] > step_m
            if not clearing:
                row, column = int(points[i, 1] / cell_m), int(points[i, 0] / cell_m)
                if obstacle and points[i, 2] < TOP_M and seen_by[row, column] != view:
                    seen_by[row, column] = view
                    hits[row, column] += 1
            elif measured[i]:
                along = length - cell_m - (step_m if obstacle else STEP_PER_M * length)
                while along > 0:
                    share = along / length
                    row, column = int((centre[1] + share * dy) / cell_m), int((centre[0] + share * dx) / cell_m)
                    if centre[2] + share * dz < LOW_RAY_M and seen_by[row, column] != view:
                        seen_by[row, column] = view
                        clears[row, column] += 1
                    along -= cell_m
