"""A last test of the steps between keyframes, against all the corners that were followed along them.

A map that started wrongly, or followed a mover for a while, may find its way again and leave those keyframes behind.
Adjustment bends the points to suit them and drops the observations that do not, so only the bare tracks can tell.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from ...acransac import Outcome, estimate_essential
from ...arrays import common
from ...geometry.camera import Camera
from ...geometry.poses import angle_of, invert
from ..map import Map
from ..map.storage import FEWEST_SHARED
from .locate import flow_window_px
from .projection import is_anchored
from .rebuild import LEAST_DOUBT_RAD

SPAN, WORSE = 3, 3.0
"""Tracks are taken over so many steps, for parallax. They contradict a map that fits them so many times worse."""


def contest_contradicted(world: Map, rows: np.ndarray, track_ids: Mapping[int, np.ndarray], moving: np.ndarray) -> None:
    """Contest the steps over which the tracks, but for the `moving` ones, show quite another turn than the map.

    Keyframes that found many old points again have other evidence, and the fault then lies with the tracks.
    """
    spans = list(_spans(world, rows, track_ids, moving))
    motions = [invert(world.poses[own[-1]]) @ world.poses[own[0]] for own, _ in spans]
    errors_px = [_error_px(world.camera_of(own[0]), motion, pixels) for (own, pixels), motion in zip(spans, motions)]
    usual_px = np.quantile(errors_px or [0], 0.25)
    for (own, pixels), motion, error_px in zip(spans, motions, errors_px):
        if error_px < WORSE * usual_px or all(is_anchored(world, row) for row in own):
            continue
        camera = world.camera_of(own[0])
        fit = estimate_essential(pixels[0], pixels[1], camera, max_iterations=300, window_px=flow_window_px(camera))
        if fit and fit.outcome != Outcome.ROTATION_ONLY:
            gap = angle_of(np.array([fit.second_from_first, *fit.alternatives]) @ invert(motion)).min()
            if gap > LEAST_DOUBT_RAD and error_px > WORSE * _error_px(camera, fit.second_from_first, pixels):
                world.contest(own[1:])


def _spans(
    world: Map, rows: np.ndarray, track_ids: Mapping[int, np.ndarray], moving: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """From each keyframe of this run, the longest run of rows with enough tracks, and those at its ends (2, n, 2)."""
    rows = rows[np.isin(world.keyframes["id"][rows], list(track_ids))]
    tracks = [track_ids[key] for key in world.keyframes["id"][rows].tolist()]
    for first, before in enumerate(tracks):
        scene = np.flatnonzero(~np.isin(before, moving))
        for last in range(min(first + SPAN, len(rows) - 1), first, -1):
            ours, theirs = common(before[scene], tracks[last])
            if len(ours) >= 2 * FEWEST_SHARED:
                yield rows[first : last + 1], world.pixels[rows[[first, last], None], [scene[ours], theirs], :2]
                break


def _error_px(camera: Camera, second_from_first: np.ndarray, pixels: np.ndarray) -> float:
    """The median distance from the epipolar lines."""
    first, second = camera.bearings(pixels.reshape(-1, 2)).reshape(2, -1, 3)
    normals = first @ np.cross(second_from_first[:3, 3], second_from_first[:3, :3].T)
    sines = np.abs((normals * second).sum(axis=1)) / (np.linalg.norm(normals, axis=1) + 1e-300)
    return camera.focal_px * float(np.partition(sines, len(sines) // 2)[len(sines) // 2])
