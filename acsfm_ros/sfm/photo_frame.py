"""A new photo map's frame: level, at its first photo, and in metres if odometry or the camera's height tells them."""

import numpy as np

from ..geometry.poses import Trajectory, invert, pose_from
from ..geometry.rays import positions
from .gravity import Gravity, from_mount, from_scene
from .ground import Verdict, judge
from .photo_map import PhotoMap

LEAST_RATIOS, MOST_SPREAD = 3, 0.1
"""Metres are claimed only if this many measurements agree, half of them to within this share."""


def gravity_of(
    photos: PhotoMap, views: np.ndarray, segments: dict[int, np.ndarray], base_from_cam: np.ndarray | None
) -> Gravity:
    """`segments` is by view."""
    if base_from_cam is not None:
        return from_mount(photos.world_from_cam[views], base_from_cam)
    seen = {i: (photos.camera(view), segments[view]) for i, view in enumerate(views.tolist()) if view in segments}
    return from_scene(photos.world_from_cam[views], seen, photos.rays[_solid_points(photos, views)])


def level_from_world(first: np.ndarray, up: np.ndarray) -> np.ndarray:
    """The level frame at the camera of this world_from_cam, with x ahead of it."""
    right, down = first[:3, 0], first[:3, 1]
    ahead = np.cross(up, right if abs(up @ right) < 0.7 else down * np.sign(up @ right))
    ahead /= np.linalg.norm(ahead)
    return invert(pose_from(np.stack([ahead, np.cross(up, ahead), up], axis=1), first[:3, 3]))


def metres_per_unit(photos: PhotoMap, map_id: int, odometry: Trajectory) -> float | None:
    views, centres, ratios = photos.members(map_id), photos.world_from_cam[:, :3, 3], []
    driven = {view: pose[:3, 3] for view in views if (pose := odometry.at(photos.views["time"][view])) is not None}
    for first, second in photos.pairs["views"]:
        if first in driven and second in driven and (metres := np.linalg.norm(driven[first] - driven[second])):
            ratios.append(metres / (np.linalg.norm(centres[first] - centres[second]) + 1e-12))
    if len(ratios) < LEAST_RATIOS:
        return None
    ratio = float(np.median(ratios))
    return ratio if np.median(abs(np.array(ratios) / ratio - 1)) < MOST_SPREAD else None


def floor_of(photos: PhotoMap, views: np.ndarray, gravity_deg: float, height_m: float) -> Verdict:
    """Of a level map."""
    points = positions(photos.rays[_solid_points(photos, views)])
    return judge(photos.world_from_cam[views, :3, 3], points, np.array([0.0, 0, 1]), gravity_deg, height_m)


def _solid_points(photos: PhotoMap, views: np.ndarray) -> np.ndarray:
    """Those that a third view confirms, where there is one."""
    points = np.unique(photos.observations(views)[1])
    return points[photos.lengths[points] >= min(3, len(views))]
