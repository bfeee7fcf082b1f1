"""Poses a frame against an immutable snapshot of one keyframe's points, so that mapping never holds a pose up."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from ...arrays import common
from ...geometry.camera import Camera
from ...geometry.poses import Trajectory, invert
from ...records import Pose, State, Tracks
from ..map import Map
from ..map.frames import GIVEN, UNPOSED
from ..map.storage import FEWEST_INLIERS
from ..results.models import LOST, NOT_GIVEN
from .locate import locate

NO_PARALLAX = "no parallax yet: move sideways"
ADVICE = {
    State.TRACKING: "",
    State.ROTATION_ONLY: "turning on the spot: move sideways to measure depth",
    State.LOST: LOST,
}
FEWEST_CONFIRMED = 100
STILL = 0.004
"""With no measured point in view, a shift below this share of the scene's distance is not told from a turn."""


@dataclass(frozen=True)
class Snapshot:
    keyframe: np.void
    """A copy of its row."""
    camera: Camera
    track_ids: np.ndarray
    rays: np.ndarray
    information: np.ndarray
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
        located = locate(self.camera, start, self.rays[ours], self.information[ours], marks)
        if located is None:
            return None, State.LOST
        pose, centre = located.world_from_cam, self.world_from_keyframe[:3, 3]
        has_depth = np.count_nonzero(self.measured[ours] & located.inliers) >= FEWEST_INLIERS
        if has_depth or np.linalg.norm(pose[:3, 3] - centre) > STILL * self.keyframe["distance"]:
            return pose, State.TRACKING
        pose[:3, 3] = centre
        return pose, State.ROTATION_ONLY


def snapshot_of(world: Map, row: int, track_ids: np.ndarray, in_hindsight: bool = False) -> Snapshot:
    """In hindsight the points that no other keyframe confirmed are left out, if enough remain: they may have moved."""
    slots = np.flatnonzero(world.seen[row, : len(track_ids)] >= 0)
    if in_hindsight and len(confirmed := slots[world.is_confirmed(world.seen[row, slots])]) >= FEWEST_CONFIRMED:
        slots = confirmed
    (rays, information, marks), measured = world.view_of(row, slots), world.is_measured(world.seen[row, slots])
    keyframe, camera = world.keyframes[row].copy(), world.camera_of(row)
    return Snapshot(keyframe, camera, track_ids[slots], rays, information, measured, marks)


class Tracker:
    """The pose thread's part. The mapping thread hands it snapshots and collects the frames that it has seen."""

    def __init__(self, given: Trajectory | None) -> None:
        self._given = given
        self._view: tuple[Snapshot, str] | None = None
        self.seen: deque[tuple[Tracks, int, np.ndarray]] = deque()
        """Frames, each with the keyframe that it was posed against and its pose relative to that."""

    def follow(self, snapshot: Snapshot, withheld: str) -> None:
        """`withheld` is the reason why poses in this snapshot's map are not for publishing, if there is one."""
        self._view = snapshot, withheld

    def track(self, tracks: Tracks) -> Pose:
        def unposed(state: State, reason: str) -> Pose:
            return Pose(tracks.frame, tracks.time, state, reason, None, -1, False)

        if self._given is not None:
            pose = self._given.at(tracks.time)
            self.seen.append((tracks, UNPOSED, np.eye(4)) if pose is None else (tracks, GIVEN, pose))
            if pose is None:
                return unposed(State.LOST, NOT_GIVEN)
            return Pose(tracks.frame, tracks.time, State.TRACKING, "", pose, 0, True)
        snapshot, withheld = self._view or (None, "")
        pose, state = snapshot.pose_of(tracks, snapshot.world_from_keyframe) if snapshot else (None, State.LOST)
        if snapshot is None or pose is None:
            self.seen.append((tracks, UNPOSED, np.eye(4)))
            is_first = snapshot is None and tracks.keyframe >= 0
            return unposed(State.INITIALISING, NO_PARALLAX) if is_first else unposed(state, ADVICE[state])
        keyframe = snapshot.keyframe
        self.seen.append((tracks, keyframe["id"], snapshot.relative(pose)))
        if withheld:
            return unposed(State.INITIALISING if withheld == NO_PARALLAX else State.LOST, withheld)
        return Pose(
            tracks.frame, tracks.time, state, ADVICE[state], pose, int(keyframe["map"]), bool(keyframe["metric"])
        )
