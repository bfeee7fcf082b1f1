"""A new photo map's frame: level, at its first photo, and in metres if odometry or the camera's height tells them."""

import numpy as np

from ...geometry.poses import invert, pose_from
from ...geometry.rays import positions
from ..aids.legs import Legs
from ..aids.odometry import Odometry
from ..aids.verdict import OdometryVerdict
from ..gravity import Gravity, from_mount, from_scene
from ..scale.ground import Verdict, judge
from .map import PhotoMap

SHORTEST_LEG = 0.05
"""As a share of the scene's distance."""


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


def judge_odometry(photos: PhotoMap, views: np.ndarray, odometry: Odometry) -> OdometryVerdict:
    views = views[np.argsort(photos.views["time"][views], kind="stable")]
    features, points = photos.observations(views)
    centres = photos.world_from_cam[photos.view_of[features], :3, 3]
    distances = np.full(len(views), np.median(np.linalg.norm(positions(photos.rays[points]) - centres, axis=1)))
    legs = Legs.along(photos.views["time"][views], photos.world_from_cam[views], distances, SHORTEST_LEG)
    odometry.calibrate(legs)
    return odometry.judge(legs, explain=True) if len(views) > 2 else OdometryVerdict("two photos cannot check it")


def floor_of(photos: PhotoMap, views: np.ndarray, gravity_deg: float, height_m: float) -> Verdict:
    """Of a level map."""
    points = positions(photos.rays[_solid_points(photos, views)])
    return judge(photos.world_from_cam[views, :3, 3], points, np.array([0.0, 0, 1]), gravity_deg, height_m)


def _solid_points(photos: PhotoMap, views: np.ndarray) -> np.ndarray:
    """Those that a third view confirms, where there is one."""
    points = np.unique(photos.observations(views)[1])
    return points[photos.lengths[points] >= min(3, len(views))]
