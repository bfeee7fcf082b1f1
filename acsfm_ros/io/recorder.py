"""Keeps a map file within a few seconds of the run, from a thread of its own."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future

import numpy as np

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
        self._poses: list[tuple[float, np.ndarray]] = []
        self.set_online(file.online() if keep_poses else Trajectory())
        self.is_behind = False
        self.is_held = False
        """Whether to leave the file as it is until a frame has a pose."""
        self._fault: OSError | None = None
        self._input_time, self._unsaved_s, self._due_at = np.inf, 0.0, time.monotonic() + CHECKPOINT_S

    def add_pose(self, pose: Pose) -> bool:
        """Whether a checkpoint is now due."""
        self.is_behind = True
        if pose.world_from_cam is not None:
            self.is_held = False
            if self._poses and pose.time <= self._poses[-1][0]:  # a recording with a clock of its own
                self._poses = []
            self._poses.append((pose.time, pose.world_from_cam))
        if not isinstance(self._fault, MapLocked):
            self._raise_fault()
        step_s, self._input_time = max(pose.time - self._input_time, 0), pose.time
        self._unsaved_s += NUMBERED_FRAME_S if step_s == 1 else step_s
        if is_due := self._unsaved_s >= CHECKPOINT_S or time.monotonic() >= self._due_at:
            self._unsaved_s, self._due_at = 0.0, time.monotonic() + CHECKPOINT_S
        return is_due and self.file.writable

    def add_keyframe(self, keyframe: Keyframe) -> None:
        if self.file.writable:
            self._writer.submit(self._timed.add_keyframe, keyframe)

    def add_update(self, update: MapUpdate) -> None:
        if self.file.writable and len(update.culled):
            self._writer.submit(self._timed.cull, update.culled)

    def checkpoint(self, state: Callable[[], Mapping[str, np.ndarray]], patient: bool = False) -> None:
        """Only a `patient` one waits long for a program that has locked the file."""
        if self._last_commit:
            self._last_commit.result()
        if self.file.writable and not self.is_held:
            self.is_behind = False
            wait_s = None if patient else 0 if isinstance(self._fault, MapLocked) else BRIEF_WAIT_S
            self._last_commit = self._writer.submit(self._commit, state(), self.online(), wait_s)

    def set_online(self, trajectory: Trajectory) -> None:
        self._poses = list(zip(trajectory.times, trajectory.world_from_cam))

    def online(self) -> Trajectory:
        """Each pose as it was first published."""
        poses = self._poses[:]  # zip(*poses) would make an iterator for each, and set off the garbage collector
        return Trajectory(np.array([time for time, _ in poses]), np.reshape([pose for _, pose in poses], (-1, 4, 4)))

    def wait(self) -> None:
        self._writer.wait()
        self._raise_fault()

    def close(self) -> None:
        self._writer.close()
        self.file.close()

    def _commit(self, state: Mapping[str, np.ndarray], online: Trajectory, wait_s: float | None) -> None:
        try:
            self._timed.commit(state, online, self._given, wait_s)
            self._fault = None
        except OSError as error:
            if isinstance(error, MapLocked) and wait_s == BRIEF_WAIT_S and self._notify:
                self._notify(f"{self.file.path} is locked by another program: it will be saved once that lets go.")
            self._fault, self.is_behind = error, True

    def _raise_fault(self) -> None:
        if fault := self._fault:
            self._fault = None
            raise fault
