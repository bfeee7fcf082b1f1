"""A new photo map's frame: level, at its first photo, and in metres if odometry or the camera's height tells them."""

import numpy as np

from ..geometry.poses import Trajectory, invert, pose_from
from ..geometry.rays import positions
from .floor import floor_below
from .photo_map import PhotoMap

UPRIGHT = 0.003
"""The weight of holding the camera upright, against that of holding its x axis level."""
MOST_FLOORS = 40
LEAST_RATIOS, MOST_SPREAD = 3, 0.1
"""Metres are claimed only if this many measurements agree, half of them to within this share."""


def level_from_world(world_from_cam: np.ndarray, base_from_cam: np.ndarray | None) -> np.ndarray:
    """Up comes from the camera's mount, or else from habit: people tilt a camera, but keep its x axis level."""
    right, down = world_from_cam[:, :3, 0], world_from_cam[:, :3, 1]
    if base_from_cam is None:
        up = np.linalg.solve(right.T @ right / len(right) + UPRIGHT * np.eye(3), -down.mean(axis=0))
    else:
        up = (world_from_cam[:, :3, :3] @ base_from_cam[2, :3]).mean(axis=0)
    up /= np.linalg.norm(up)
    ahead = np.cross(up, right[0] if abs(up @ right[0]) < 0.9 else down[0])
    ahead /= np.linalg.norm(ahead)
    return invert(pose_from(np.stack([ahead, np.cross(up, ahead), up], axis=1), world_from_cam[0, :3, 3]))


def metres_per_unit(photos: PhotoMap, map_id: int, odometry: Trajectory, camera_height_m: float) -> float | None:
    """Of a level map."""
    views, centres, ratios = photos.members(map_id), photos.world_from_cam[:, :3, 3], []
    driven = {view: pose[:3, 3] for view in views if (pose := odometry.at(photos.views["time"][view])) is not None}
    for first, second in photos.pairs["views"]:
        if first in driven and second in driven and (metres := np.linalg.norm(driven[first] - driven[second])):
            ratios.append(metres / (np.linalg.norm(centres[first] - centres[second]) + 1e-12))
    for view in views[:: len(views) // MOST_FLOORS + 1] if camera_height_m and not ratios else ():
        points = np.unique(photos.observations([view, *photos.neighbours_in(view, map_id)])[1])
        if height := floor_below(positions(photos.rays[points]) - centres[view], np.array([0.0, 0, 1])):
            ratios.append(camera_height_m / height)
    if len(ratios) < LEAST_RATIOS:
        return None
    ratio = float(np.median(ratios))
    return ratio if np.median(abs(np.array(ratios) / ratio - 1)) < MOST_SPREAD else None
