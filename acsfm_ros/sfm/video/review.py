"""A last test of each step from one keyframe to the next, against all the corners that were followed along it.

A map that started wrongly may find its way later and leave its first keyframes behind. Adjustment drops the
observations that contradict them, so they fit the rest well, and only the tracks as they came can tell.
"""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from ...acransac import estimate_essential
from ...arrays import common
from ...geometry.poses import angle_of, invert
from ..map import Map
from ..map.storage import FEWEST_SHARED
from .locate import flow_window_px
from .moving import MOST
from .rebuild import LEAST_DOUBT_RAD


def contest_contradicted(world: Map, rows: np.ndarray, track_ids: Mapping[int, np.ndarray], moving: np.ndarray) -> None:
    """A step is contested if another turn explains many more of its tracks than it has kept, movers aside."""
    ids = world.keyframes["id"]
    for first, second in pairwise(row for row in rows if ids[row] in track_ids):
        ours, theirs = common(track_ids[ids[first]], track_ids[ids[second]])
        is_scene = ~np.isin(track_ids[ids[first]][ours], moving)
        ours, theirs, camera = ours[is_scene], theirs[is_scene], world.camera_of(second)
        kept = np.count_nonzero(
            (world.seen[first, ours] >= 0) & (world.seen[first, ours] == world.seen[second, theirs])
        )
        if len(ours) < FEWEST_SHARED or kept > MOST * len(ours):
            continue
        pixels = world.pixels[first, ours, :2], world.pixels[second, theirs, :2]
        fit = estimate_essential(*pixels, camera, max_iterations=300, window_px=flow_window_px(camera))
        if fit and kept < MOST * fit.inliers.sum():
            gaps = (
                np.array([fit.second_from_first, *fit.alternatives]) @ invert(world.poses[first]) @ world.poses[second]
            )
            if angle_of(gaps).min() > LEAST_DOUBT_RAD:
                world.contest(np.array([second]))
