"""One map in the SfM node: the stage, its file and its journal. A reset replaces all of it."""

import math
import time
from collections import abc
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...config import Config
from ...errors import InputError
from ...geometry.poses import Trajectory
from ...io.map_file import MapFile, MapLocked
from ...io.recorder import Recorder
from ...records import Home, Keyframe, MapUpdate, Pose, Quality, SparseModel, Tracks, TwoView
from ...sfm import IncrementalSfm
from ...sfm.photos.stage import STATE_PREFIX, PhotoSfm
from ...workers import Stopwatch
from ..publish.correction import MapChanges, length_m
from ..transport.journal import RECENT_KEYFRAMES, Journal
from .runs import new_epoch

UNSAVED_KEYFRAMES = RECENT_KEYFRAMES // 3
"""A keyframe must be in the file before it leaves the journal's memory."""
ASSESSED_S = 3.0
"""The least time between two assessments of the map's quality."""


class LiveMapFile(MapFile):
    """Neither a full disk nor a lock may stop a robot's poses. The next checkpoint writes what this one could not."""

    fault, is_locked = "", False

    def commit(
        self,
        state: abc.Mapping[str, np.ndarray],
        online: Trajectory,
        given: Trajectory | None = None,
        wait_s: float | None = None,
    ) -> None:
        try:
            super().commit(state, online, given, 0 if self.is_locked else wait_s)
            self.fault, self.is_locked = "", False
        except OSError as error:
            self.fault = f"the map is not being saved: {self.path}: {error.strerror}"
            self.is_locked = isinstance(error, MapLocked)


class Mapping:
    """`track` belongs to the pose thread, and the rest to the mapping thread."""

    def __init__(self, config: Config, file: LiveMapFile, photos: bool, resumed: bool = False) -> None:
        self.file, self.photos, self.epoch = file, photos, new_epoch(file.path)
        self.folders: dict[Path, Path] = {}
        """For each `output_dir` used, the folder in it that belongs to this map."""
        state = file.state()
        if state and next(iter(state)).startswith(STATE_PREFIX) != photos:
            raise InputError(f"map {file.path}: maps of photos and of video cannot be mixed")
        self._config = config
        self.sfm = self._new_sfm(state, resumed)
        self.changes = MapChanges()
        """Counted only once the tracker follows the map that they left."""
        self.recorder = Recorder(file, Stopwatch(), keep_poses=not config.localize)
        self.journal = Journal(file.keyframe_fields(), file.keyframe)
        self.update: MapUpdate | None = None
        self.next_keyframe = file.next_keyframe()
        self.is_checkpoint_due = False
        self.moved_home_at = -math.inf
        self.quality = Quality()
        self.doubt = ""
        """What the last `finish` had against the home map, until that changes."""
        self._assessed: MapUpdate | None = None
        self._assessed_at = -math.inf
        self.frames = self.exported_frames = 0
        """Tracked in this run: so far, and when `save` last wrote the files."""
        self.opened_at = time.perf_counter()
        self._pairs: set[tuple[int, int]] = set()
        self._unsaved_keyframes = 0
        self._posed_from = -math.inf
        """The time of this recording's first pose, where the file holds earlier recordings."""
        if state:
            self._announce(getattr(self.sfm, "finish" if photos else "update")())
        if config.localize and not photos and not self.has_map:
            raise InputError(f"map {file.path}: it holds no map that can be trusted, so nothing can be localised in it")
        if state and not photos and not resumed:
            self.sfm.begin_recording()
            self.recorder.is_held, self._posed_from = True, math.inf

    @property
    def has_map(self) -> bool:
        return self.update is not None and len(self.update.keyframes) > 0

    @property
    def home(self) -> Home:
        return self.update.home if self.update else Home()

    @property
    def is_metric(self) -> bool:
        return self.update.metric if self.photos and self.update else self.home.metric

    def track(self, tracks: Tracks) -> Pose:
        pose: Pose = self.sfm.track(tracks)
        self.frames += 1
        if pose.world_from_cam is not None:
            self._posed_from = min(self._posed_from, pose.time)
        if self.recorder.add_pose(pose):
            self.is_checkpoint_due = True
        return pose

    def online(self) -> Trajectory:
        """The poses as first published, without those of an earlier recording."""
        online = self.recorder.online()
        start = np.searchsorted(online.times, self._posed_from) if self.frames else 0
        return Trajectory(online.times[start:], online.world_from_cam[start:])

    def restart(self) -> None:
        """Another ingest node will count its frames from zero, as when a saved map is continued."""
        state = self.file.state() if self._config.localize else self.sfm.state()
        self.sfm = self._new_sfm(state, resumed=True)

    def add_keyframe(self, keyframe: Keyframe, stamp_ns: int) -> None:
        self.recorder.add_keyframe(keyframe)
        self._announce(self.sfm.add_keyframe(keyframe), keyframe, stamp_ns)
        self.doubt = ""
        self.next_keyframe, self._unsaved_keyframes = keyframe.id + 1, self._unsaved_keyframes + 1
        if self._unsaved_keyframes >= UNSAVED_KEYFRAMES:
            self.is_checkpoint_due = True

    def add_pair(self, pair: TwoView) -> None:
        """A pair comes twice if its lease ran out just before its answer came, or if the scheduler restarted."""
        if (pair.first, pair.second) not in self._pairs:
            self._pairs.add((pair.first, pair.second))
            if update := self.sfm.add_pair(pair):
                self._announce(update)

    def assess(self) -> None:
        """Renew `quality`, if the map has changed and that is due."""
        if (
            self.home.map_id >= 0
            and self.update is not self._assessed
            and time.monotonic() > self._assessed_at + ASSESSED_S
        ):
            self.quality = self.sfm.quality(self.home.map_id)
            self._assessed, self._assessed_at = self.update, time.monotonic()

    def home_model(self) -> SparseModel:
        """The map that the published poses are in."""
        model: SparseModel = self.sfm.model() if self.photos else self.sfm.model(self.home.map_id)
        return model

    def finish(self) -> tuple[MapUpdate, SparseModel]:
        """Every map, adjusted as a whole and written to the file. Mapping may go on afterwards."""
        self.checkpoint()  # an exit may not wait for the adjustment
        update, model = self.sfm.finish(), self.sfm.model()
        if self.photos:
            self._announce(update)
            self.quality = model.quality
            self.recorder.set_online(model.trajectory)
        else:
            self._announce_whole(update)
        if model.has_poses:
            self.recorder.is_held = False
        self.flush()
        return update, model

    def checkpoint(self) -> None:
        self.is_checkpoint_due, self._unsaved_keyframes = False, 0
        self.recorder.checkpoint(self.sfm.state)

    def flush(self) -> str:
        """Bring the file up to date. Gives the reason why it is not, if there is one."""
        self.checkpoint()
        self.recorder.wait()
        return self.file.fault

    def _new_sfm(self, state: dict[str, np.ndarray] | None, resumed: bool) -> Any:
        if self.photos:
            return PhotoSfm(self._config, state=state)
        sfm = IncrementalSfm(self._config, state=state)
        sfm.stay_home(resumed and not self._config.localize)
        return sfm

    def _announce_whole(self, judged: MapUpdate) -> None:
        """A verdict cuts the saved files, but not the live maps: a robot keeps the grid that it stands in."""
        if not self.update or not np.array_equal(self.update.keyframes, judged.keyframes):
            return self._announce(judged)
        at_home = judged.map_ids[self.update.map_ids == judged.home.map_id]
        if (kept := np.count_nonzero(at_home == judged.home.map_id)) < len(at_home):
            self.doubt = f"the map is uncertain: the last save could trust only {kept} of its {len(at_home)} keyframes"
        return self._announce(replace(judged, map_ids=self.update.map_ids))

    def _announce(self, update: MapUpdate, keyframe: Keyframe | None = None, stamp_ns: int = 0) -> None:
        if self.home.map_id not in (-1, update.home.map_id) and not self.home.is_final:
            self.moved_home_at = time.monotonic()
        if self.update and update.keyframes[-1:].tolist() > self.update.keyframes[-1:].tolist():
            self.recorder.is_held = False  # this recording has mapped something, if only a submap
        if not self.photos:
            self.changes = MapChanges(self.sfm.loops, self.changes.moved_m + _moved_m(self.update or update, update))
        self.update = update
        self.recorder.add_update(update)
        self.journal.add(update, keyframe, stamp_ns)
        if culled := set(update.culled.tolist()):
            self._pairs = {pair for pair in self._pairs if culled.isdisjoint(pair)}


def _moved_m(before: MapUpdate, after: MapUpdate) -> float:
    """How far the newest keyframe of the home map has moved."""
    own = np.flatnonzero(before.map_ids == before.home.map_id)[-1:]
    rows = np.flatnonzero(np.isin(after.keyframes, before.keyframes[own]))
    return length_m(before.world_from_cam[own[0]], after.world_from_cam[rows[0]]) if len(rows) else 0.0
