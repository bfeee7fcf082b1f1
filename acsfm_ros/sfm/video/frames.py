"""The pose of every frame, kept relative to a keyframe so that each correction of the map reaches it."""

from collections import defaultdict

import numpy as np

from ...geometry.poses import Trajectory, invert
from ...records import Tracks
from ..map.storage import Map, grown
from .tracker import GIVEN, UNPOSED, snapshot_of

FRAME = np.dtype([("time", "f8"), ("keyframe", "i4"), ("keyframe_from_cam", "f8", (4, 4))], align=True)
"""The translation is in the keyframe's `unit`."""


class Frames:
    def __init__(self, table: np.ndarray | None = None, recordings: np.ndarray | None = None) -> None:
        self._table = np.zeros(0, FRAME) if table is None else table.astype(FRAME)
        self._count = len(self._table)
        self.track_ids: dict[int, np.ndarray] = {}
        """Those of each keyframe's features."""
        self.tracks: dict[int, list[tuple[int, Tracks]]] = defaultdict(list)
        """The frames from each keyframe to the next, with their rows, kept to be posed again."""
        self._newest = -1
        self._recordings: list[int] = [] if recordings is None else recordings.tolist()
        """The first row of each."""
        self._is_recording = False

    @property
    def table(self) -> np.ndarray:
        return self._table[: self._count]

    def state(self) -> dict[str, np.ndarray]:
        return {"frames": self.table.copy(), "recordings": np.array(self._recordings, np.int64)}

    def begin_recording(self) -> None:
        self._recordings.append(self._count)
        self._is_recording = True

    def add(self, tracks: Tracks, keyframe: int, keyframe_from_cam: np.ndarray) -> None:
        self._table = grown(self._table, self._count + 1)
        self._table[self._count] = tracks.time, keyframe, keyframe_from_cam
        self._newest = max(self._newest, tracks.keyframe)
        if len(tracks.ids) and keyframe != GIVEN:
            self.tracks[self._newest].append((self._count, tracks))
        self._count += 1

    def pose_again(self, world: Map, row: int) -> None:
        """Pose a keyframe's frames against the map as it is now."""
        keyframe = int(world.keyframes["id"][row])
        if keyframe not in self.track_ids:
            return
        snapshot = snapshot_of(world, row, self.track_ids[keyframe], in_hindsight=True)
        start = snapshot.world_from_keyframe
        for frame, tracks in self.tracks[keyframe]:
            pose = start if tracks.keyframe == keyframe else snapshot.pose_of(tracks, start)[0]
            if pose is not None:
                self._table[frame], start = (tracks.time, keyframe, snapshot.relative(pose)), pose

    def hand_over(self, world: Map, row: int, heir: int | None) -> None:
        """Before a keyframe is culled, tie its frames for good to another, or to none."""
        keyframe = int(world.keyframes["id"][row])
        if heir is not None:
            self.pose_again(world, row)
        own = np.flatnonzero(self.table["keyframe"] == keyframe)
        if heir is not None:
            relative = invert(world.poses[heir]) @ self._poses(world, own, np.full(len(own), row))
            relative[:, :3, 3] /= world.keyframes["unit"][heir]
            self.table["keyframe_from_cam"][own] = relative
        self.table["keyframe"][own] = UNPOSED if heir is None else world.keyframes["id"][heir]
        self.track_ids.pop(keyframe, None)
        self.tracks.pop(keyframe, None)

    def trajectories(self, world: Map, rows: np.ndarray) -> tuple[list[Trajectory], np.ndarray]:
        """The frames tied to these keyframes, cut between recordings and where the clock has jumped back; and all
        frames that the last part saw. That is the recording under way, if one is, even with no frame in this map."""
        is_first = np.isin(np.arange(self._count), self._recordings)
        stretch = np.cumsum(is_first | (np.diff(self.table["time"], prepend=-np.inf) <= 0))
        frames = np.flatnonzero(np.isin(self.table["keyframe"], [*world.keyframes["id"][rows], GIVEN]))
        owners, poses = self.table["keyframe"][frames], self.table["keyframe_from_cam"][frames]
        tied = owners != GIVEN
        poses[tied] = self._poses(world, frames[tied], np.searchsorted(world.keyframes["id"], owners[tied]))
        cuts = np.flatnonzero(np.diff(stretch[frames])) + 1
        parts = list(map(Trajectory, np.split(self.table["time"][frames], cuts), np.split(poses, cuts)))
        if self._is_recording and len(frames) and stretch[frames[-1]] < stretch[-1]:
            return [*parts, Trajectory()], self.table[stretch == stretch[-1]]
        return parts, self.table[stretch == stretch[frames[-1] if len(frames) else slice(-1, None)]]

    def _poses(self, world: Map, frames: np.ndarray, rows: np.ndarray) -> np.ndarray:
        relative = self.table["keyframe_from_cam"][frames]
        relative[:, :3, 3] *= world.keyframes["unit"][rows, None]
        return world.poses[rows] @ relative
