"""One map in the SfM node: the stage, its file and its journal. A reset replaces all of it."""

import time
from pathlib import Path
from typing import Any

import numpy as np

from ..config import Config
from ..errors import InputError
from ..geometry.poses import Trajectory
from ..io.map_file import MapFile
from ..records import Keyframe, MapUpdate, Pose, SparseModel, Tracks, TwoView
from ..sfm import IncrementalSfm
from ..sfm.collection import STATE_PREFIX, PhotoSfm
from .journal import RECENT_KEYFRAMES, Journal
from .runs import new_epoch
from .worker import Worker

CHECKPOINT_S = 2.0
"""Of the input's time or of the clock's, whichever runs faster."""


class Mapping:
    """`track` belongs to the pose thread and the rest to the mapping thread; `scribe` does the writing."""

    def __init__(self, config: Config, map_file: MapFile, photos: bool, scribe: Worker) -> None:
        self.map_file, self.photos, self.epoch = map_file, photos, new_epoch(map_file.path)
        self.folders: dict[Path, Path] = {}
        """For each `output_dir` used, the folder in it that belongs to this map."""
        self._config, self._scribe = config, scribe
        state, online, stored = map_file.state(), map_file.online(), map_file.keyframe_fields()
        if state and next(iter(state)).startswith(STATE_PREFIX) != photos:
            raise InputError(f"map {map_file.path}: maps of photos and of video cannot be mixed")
        self.sfm: Any = (PhotoSfm if photos else IncrementalSfm)(config, state=state)
        self.journal = Journal(stored, map_file.keyframe)
        self.update: MapUpdate | None = None
        self.next_keyframe = map_file.next_keyframe()
        self.newest_time = 0.0
        self.fault = ""
        """Why the last checkpoint could not be written."""
        self._online = list(zip(online.times.tolist(), online.world_from_cam))
        self._pairs: set[tuple[int, int]] = set()
        self._saved_at, self._saved_time, self._saved_keyframe = time.monotonic(), self.newest_time, self.next_keyframe
        self._is_changed = False
        if state:
            self._announce(self.sfm.finish() if photos else self.sfm.update())

    @property
    def has_map(self) -> bool:
        return self.update is not None and len(self.update.keyframes) > 0

    @property
    def online(self) -> Trajectory:
        times, poses = zip(*self._online[:]) if self._online else ((), ())
        return Trajectory(np.array(times, float), np.reshape(poses, (-1, 4, 4)))

    @property
    def is_checkpoint_due(self) -> bool:
        elapsed_s = max(time.monotonic() - self._saved_at, abs(self.newest_time - self._saved_time))
        many = self.next_keyframe - self._saved_keyframe >= RECENT_KEYFRAMES // 4
        return self._is_changed and (many or elapsed_s >= CHECKPOINT_S)

    def track(self, tracks: Tracks) -> Pose:
        pose: Pose = self.sfm.track(tracks)
        self.newest_time, self._is_changed = tracks.time, True
        if pose.world_from_cam is not None:
            self._online.append((pose.time, pose.world_from_cam))
        return pose

    def restart(self) -> None:
        """Another ingest node will count its frames from zero, as when a saved map is continued."""
        self.sfm = type(self.sfm)(self._config, state=self.sfm.state())

    def add_keyframe(self, keyframe: Keyframe, stamp_ns: int) -> None:
        update = self.sfm.add_keyframe(keyframe)
        self.next_keyframe = keyframe.id + 1
        if self.map_file.writable:
            self._scribe.put(self.map_file.add_keyframe, keyframe)
        self._announce(update, keyframe, stamp_ns)

    def add_pair(self, pair: TwoView) -> None:
        """A pair comes twice if its lease ran out just before its answer came, or if the scheduler restarted."""
        if (pair.first, pair.second) not in self._pairs:
            self._pairs.add((pair.first, pair.second))
            if update := self.sfm.add_pair(pair):
                self._announce(update)

    def finish(self) -> MapUpdate:
        update: MapUpdate = self.sfm.finish()
        self._announce(update)
        return update

    def active_model(self) -> SparseModel:
        """The map that the published poses are in."""
        model: SparseModel = self.sfm.model() if self.photos else self.sfm.model(active=True)
        return model

    def checkpoint(self) -> None:
        self._saved_at, self._saved_time, self._saved_keyframe = time.monotonic(), self.newest_time, self.next_keyframe
        self._is_changed = False
        if self.map_file.writable:
            self._scribe.put(self._commit, self.sfm.state(), self.online)

    def _announce(self, update: MapUpdate, keyframe: Keyframe | None = None, stamp_ns: int = 0) -> None:
        self.update, self._is_changed = update, True
        self.journal.add(update, keyframe, stamp_ns)
        if culled := set(update.culled.tolist()):
            self._pairs = {pair for pair in self._pairs if culled.isdisjoint(pair)}
            self._scribe.put(self.map_file.cull, culled)

    def _commit(self, state: dict[str, np.ndarray], online: Trajectory) -> None:
        try:
            self.map_file.commit(state, online)
            self.fault = ""
        except OSError as error:
            self.fault, self._is_changed = f"the map is not being saved: {error.filename} {error.strerror}", True
