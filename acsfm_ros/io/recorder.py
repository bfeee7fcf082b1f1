"""Keeps a map file within a few seconds of the run, from a thread of its own."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future

import numpy as np

from ..arrays import grown
from ..geometry.poses import Trajectory
from ..records import Keyframe, MapUpdate, Pose
from ..workers import Stopwatch, Worker
from .map_file import MapFile, MapLocked

CHECKPOINT_S = 2.0
"""Of input, or of the wall clock if that runs faster. One is finished before the next starts: a kill costs two."""
NUMBERED_FRAME_S = 0.1
"""What a frame counts for when its time is only its index."""
KEYFRAME_BACKLOG = 32
BRIEF_WAIT_S = 1.0
"""For a reader of the file. One that takes longer costs checkpoints, which a later one makes up for."""


class Recorder:
    """The pose thread calls `add_pose`, and the mapping thread the rest. A read-only file is left alone.

    A disk's refusal is raised by the next `add_pose` or `wait`. Nothing is given up: each checkpoint writes all that
    the ones before it could not.
    """

    def __init__(
        self,
        file: MapFile,
        watch: Stopwatch,
        keep_poses: bool,
        given: Trajectory | None = None,
        notify: Callable[[str], object] | None = None,
    ) -> None:
        self.file, self._given, self._notify = file, given, notify
        self._timed = watch.stage("map_file", file)
        self._writer = Worker("map_file", KEYFRAME_BACKLOG)
        self._last_commit: Future[None] | None = None
        self._online: tuple[np.ndarray, np.ndarray, int]
        """Times, poses, and how many of them count. The other thread reads all three at once."""
        self.set_online(file.online() if keep_poses else Trajectory())
        self.is_behind = self.is_due = self._has_frames = False
        self.is_held = False
        """Whether to leave the file as it is until a frame has a pose."""
        self._fault: OSError | None = None
        self._input_time, self._unsaved_s, self._due_at = np.inf, 0.0, time.monotonic() + CHECKPOINT_S

    def begin_recording(self) -> None:
        self._posed_from = np.inf

    def add_pose(self, pose: Pose) -> None:
        """It sets `is_due` when it is time for a checkpoint."""
        self.is_behind = self._has_frames = True
        if pose.world_from_cam is not None:
            self.is_held, self._posed_from = False, min(self._posed_from, pose.time)
            times, poses, count = self._online
            if count and pose.time <= times[count - 1]:  # a recording with a clock of its own
                times, poses, count = times[:0], poses[:0], 0
            times, poses = grown(times, count + 1), grown(poses, count + 1)
            times[count], poses[count] = pose.time, pose.world_from_cam
            self._online = times, poses, count + 1
        if not isinstance(self._fault, MapLocked):
            self._raise_fault()
        step_s, self._input_time = max(pose.time - self._input_time, 0), pose.time
        self._unsaved_s += NUMBERED_FRAME_S if step_s == 1 else step_s
        if self._unsaved_s >= CHECKPOINT_S or time.monotonic() >= self._due_at:
            self._unsaved_s, self._due_at = 0.0, time.monotonic() + CHECKPOINT_S
            self.is_due = self.file.writable

    def add_keyframe(self, keyframe: Keyframe) -> None:
        if self.file.writable:
            self._writer.submit(self._timed.add_keyframe, keyframe)

    def keyframe(self, keyframe: int) -> Keyframe | None:
        """One that was added, unless it has been culled."""
        self._writer.wait()
        return self.file.keyframe(keyframe)

    def add_update(self, update: MapUpdate) -> None:
        if self.file.writable and len(update.culled):
            self._writer.submit(self._timed.cull, update.culled)

    def checkpoint(self, state: Callable[[], Mapping[str, np.ndarray]], patient: bool = False) -> None:
        """Only a `patient` one waits long for a program that has locked the file."""
        self.is_due = False
        if self._last_commit:
            self._last_commit.result()
        if self.file.writable and not self.is_held:
            self.is_behind = False
            wait_s = None if patient else 0 if isinstance(self._fault, MapLocked) else BRIEF_WAIT_S
            self._timed.stage(state(), self._poses_since(-np.inf), self._given)
            self._last_commit = self._writer.submit(self._commit, wait_s)

    def set_online(self, trajectory: Trajectory) -> None:
        self._online, self._posed_from = (trajectory.times, trajectory.world_from_cam, len(trajectory)), -np.inf

    def online(self) -> Trajectory:
        """Each pose as it was first published, without those of a recording before this one."""
        return self._poses_since(self._posed_from if self._has_frames else -np.inf)

    def wait(self) -> None:
        self._writer.wait()
        self._raise_fault()

    def close(self) -> None:
        self._writer.close()
        self.file.close()

    def _poses_since(self, time_s: float) -> Trajectory:
        times, poses, count = self._online
        start = np.searchsorted(times[:count], time_s)
        return Trajectory(times[start:count], poses[start:count])

    def _commit(self, wait_s: float | None) -> None:
        try:
            self._timed.commit(wait_s)
            self._fault = None
        except OSError as error:
            if isinstance(error, MapLocked) and wait_s == BRIEF_WAIT_S and self._notify:
                self._notify(f"{self.file.path} is locked by another program: it will be saved once that lets go.")
            self._fault, self.is_behind = error, True

    def _raise_fault(self) -> None:
        if fault := self._fault:
            self._fault = None
            raise fault
