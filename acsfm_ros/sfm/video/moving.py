"""Keeping what moves out of the map: its points go once it is known, and a pose that may follow it is contested."""

from collections.abc import Mapping
from itertools import pairwise

import cv2
import numpy as np

from ...acransac import estimate_homography
from ...arrays import common
from ...geometry.coverage import ISLAND_SHARE, coverage
from ...geometry.patches import SIDE
from ...records import Keyframe
from ..map import Map
from ..map.storage import FEWEST_INLIERS

FEW, MOST = 0.25, 0.75
"""Shares of the corners that were followed from one keyframe to the next."""


def contest(world: Map, row: int, followed: np.ndarray, tried: int) -> None:
    """A pose is contested if only an island of the `followed` slots fits it, or few of the `tried` that had a point."""
    fits, pixels = world.seen[row, followed] >= 0, world.pixels[row, followed, :2]
    is_island = fits.sum() < MOST * len(fits) and coverage(pixels[fits], pixels) < ISLAND_SHARE
    if is_island or fits.sum() < FEW * tried:
        world.contest(np.array([row]))


def on_mover(keyframes: Mapping[int, Keyframe], moving: np.ndarray, thorough: bool) -> dict[int, np.ndarray]:
    """Which features of each are these tracks. Some will have ended before the mover was found: `thorough` also takes
    those that moved with them, and those that lie among them."""
    if not thorough:
        return {row: np.isin(keyframe.track_ids, moving) for row, keyframe in keyframes.items()}
    for later, earlier in pairwise(reversed(list(keyframes.values()))):
        moving = np.union1d(moving, _moved_alike(earlier, later, moving))
    return {row: _among(keyframe.pixels, np.isin(keyframe.track_ids, moving)) for row, keyframe in keyframes.items()}


def _moved_alike(earlier: Keyframe, later: Keyframe, moving: np.ndarray) -> np.ndarray:
    """The tracks that share the homography of the moving ones, unless they spread as wide as the scene."""
    ours, theirs = common(earlier.track_ids, later.track_ids)
    ids, before, after = later.track_ids[theirs], earlier.pixels[ours], later.pixels[theirs]
    is_on = np.isin(ids, moving)
    if is_on.sum() < FEWEST_INLIERS or not (fit := estimate_homography(before[is_on], after[is_on], later.camera.size)):
        return ids[:0]
    is_alike = np.hypot(*(cv2.perspectiveTransform(before[None], fit.matrix)[0] - after).T) < max(fit.threshold_px, 1)
    return ids[is_alike] if coverage(after[is_on], after[is_alike]) > ISLAND_SHARE else ids[:0]


def _among(pixels: np.ndarray, is_on: np.ndarray) -> np.ndarray:
    if is_on.sum() < FEWEST_INLIERS:
        return is_on
    hull = cv2.convexHull(pixels[is_on])
    return np.array([cv2.pointPolygonTest(hull, pixel, True) > -SIDE for pixel in pixels.tolist()])


def remove_points(world: Map, features: Mapping[int, np.ndarray]) -> bool:
    """Those of each row's marked features. Gives whether enough of them were measured to have bent the map."""
    marked = [world.seen[row, np.flatnonzero(marks)] for row, marks in features.items()]
    points = np.setdiff1d(np.concatenate([[-1], *marked]), -1)
    has_misled, seen = np.count_nonzero(world.is_measured(points)) >= FEWEST_INLIERS, world.observations(points)
    rows = np.array(list(features), int)
    before = world.is_confirmed(world.seen[rows]).sum(axis=1)
    world.observe(seen.rows[own := seen.rows >= world.frozen], seen.slots[own], -1)
    world.contest(rows[world.is_confirmed(world.seen[rows]).sum(axis=1) < FEW * before])
    return bool(has_misled)
