"""The pose of every frame, kept relative to a keyframe so that each correction of the map reaches it."""

import numpy as np

from ...arrays import grown
from ...geometry.poses import Trajectory
from .storage import Tables

FRAME = np.dtype([("time", "f8"), ("keyframe", "i4"), ("keyframe_from_cam", "f8", (4, 4))], align=True)
"""The translation is in the keyframe's `unit`."""
UNPOSED, GIVEN = -1, -2
"""In place of a keyframe's id: the frame has no pose, or its pose was given and is kept as world_from_cam."""


class Frames:
    def __init__(self, state: dict[str, np.ndarray] | None) -> None:
        self._table = (state or {}).get("frames", np.zeros(0, FRAME)).astype(FRAME)
        self._count = len(self._table)
        self._recordings: list[int] = list(map(int, (state or {}).get("recordings", ())))
        """The first row of each."""
        self._is_recording = False

    @property
    def table(self) -> np.ndarray:
        return self._table[: self._count]

    def state(self) -> dict[str, np.ndarray]:
        return {"frames": self.table, "recordings": np.array(self._recordings, np.int64)}

    def begin_recording(self) -> None:
        self._recordings.append(self._count)
        self._is_recording = True

    def add(self, time: float, keyframe: int, keyframe_from_cam: np.ndarray) -> None:
        self._table = grown(self._table, self._count + 1)
        self._table[self._count] = time, keyframe, keyframe_from_cam
        self._count += 1

    def trajectories(self, world: Tables, rows: np.ndarray) -> tuple[list[Trajectory], np.ndarray]:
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

    def _poses(self, world: Tables, frames: np.ndarray, rows: np.ndarray) -> np.ndarray:
        relative = self.table["keyframe_from_cam"][frames]
        relative[:, :3, 3] *= world.keyframes["unit"][rows, None]
        return world.poses[rows] @ relative
