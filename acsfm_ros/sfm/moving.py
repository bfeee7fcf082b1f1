"""Taking out of the map the points that have turned out to lie on something that moves."""

from collections.abc import Mapping

import cv2
import numpy as np

from ..geometry.patches import SIDE
from ..records import Keyframe
from .locate import FEWEST_INLIERS
from .map import Map


def on_mover(keyframe: Keyframe, moving: np.ndarray, with_hull: bool) -> np.ndarray:
    """Which features are these tracks or, if asked for, lie among them: some will have ended before it was found."""
    is_on = np.isin(keyframe.track_ids, moving)
    if not with_hull or is_on.sum() < FEWEST_INLIERS:
        return is_on
    hull = cv2.convexHull(keyframe.pixels[is_on])
    return np.array([cv2.pointPolygonTest(hull, pixel, True) > -SIDE for pixel in keyframe.pixels.tolist()])


def remove_points(world: Map, features: Mapping[int, np.ndarray]) -> bool:
    """Those of each row's marked features. Gives whether enough of them were measured to have bent the map."""
    marked = [world.seen[row, np.flatnonzero(marks)] for row, marks in features.items()]
    points = np.setdiff1d(np.concatenate([[-1], *marked]), -1)
    has_misled, seen = np.count_nonzero(world.is_measured(points)) >= FEWEST_INLIERS, world.observations(points)
    world.observe(seen.rows[own := seen.rows >= world.frozen], seen.slots[own], -1)
    return bool(has_misled)
