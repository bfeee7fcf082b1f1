"""Poses a frame against an immutable snapshot of one keyframe's points, so that mapping never holds a pose up."""

from dataclasses import dataclass

import numpy as np

from ..geometry.camera import Camera
from ..geometry.poses import invert
from ..records import State, Tracks
from .locate import FEWEST_INLIERS, locate
from .map import Map

STILL = 0.004
"""With no measured point in view, a shift below this share of the scene's distance is not told from a turn."""


@dataclass(frozen=True)
class Snapshot:
    keyframe: np.void
    """A copy of its row."""
    camera: Camera
    track_ids: np.ndarray
    rays: np.ndarray
    stiffness: np.ndarray
    measured: np.ndarray
    marks: np.ndarray

    @property
    def world_from_keyframe(self) -> np.ndarray:
        return self.keyframe["pose"]

    def relative(self, world_from_cam: np.ndarray) -> np.ndarray:
        keyframe_from_cam = invert(self.world_from_keyframe) @ world_from_cam
        keyframe_from_cam[:3, 3] /= self.keyframe["unit"]
        return keyframe_from_cam

    def pose_of(self, tracks: Tracks, start: np.ndarray) -> tuple[np.ndarray | None, State]:
        ours, theirs = common(self.track_ids, tracks.ids)
        if len(ours) < FEWEST_INLIERS:
            return None, State.LOST
        marks = self.marks[ours]
        marks[:, :2] = tracks.pixels[theirs]
        located = locate(self.camera, start, self.rays[ours], self.stiffness[ours], marks)
        if located is None:
            return None, State.LOST
        pose, centre = located.world_from_cam, self.world_from_keyframe[:3, 3]
        has_depth = np.count_nonzero(self.measured[ours] & located.inliers) >= FEWEST_INLIERS
        if has_depth or np.linalg.norm(pose[:3, 3] - centre) > STILL * self.keyframe["distance"]:
            return pose, State.TRACKING
        pose[:3, 3] = centre
        return pose, State.ROTATION_ONLY


def common(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the ids that two increasing arrays share stand in each."""
    at = np.searchsorted(first, second)
    shared = np.flatnonzero(np.append(first, -1)[at] == second)
    return at[shared], shared


def snapshot_of(world: Map, row: int, track_ids: np.ndarray) -> Snapshot:
    slots = np.flatnonzero(world.seen[row, : len(track_ids)] >= 0)
    track_ids, points = track_ids[slots], world.seen[row, slots]
    rays, keyframe = world.points["ray"][points], world.keyframes[row].copy()
    return Snapshot(
        keyframe,
        world.camera_of(row),
        track_ids,
        rays,
        world.stiffness(points),
        world.is_measured(points),
        world.pixels[row, slots],
    )
