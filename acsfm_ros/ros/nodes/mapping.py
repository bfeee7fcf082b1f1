"""One map in the SfM node: the stage, its file and its journal. A reset replaces all of it."""

import math
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...config import Config
from ...errors import InputError
from ...io.map_file import MapFile, MapLocked
from ...io.recorder import Recorder
from ...media import Medium, medium_of
from ...records import Home, Keyframe, MapUpdate, Pose, Quality, SparseModel, Tracks, TwoView
from ...system import System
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

    def commit(self, wait_s: float | None = None) -> None:
        try:
            super().commit(0 if self.is_locked else wait_s)
            self.fault, self.is_locked = "", False
        except OSError as error:
            self.fault = f"the map is not being saved: {self.path}: {error.strerror}"
            self.is_locked = isinstance(error, MapLocked)


class Mapping:
    """`track` belongs to the pose thread, and the rest to the mapping thread."""

    def __init__(self, config: Config, file: LiveMapFile, medium: Medium, resumed: bool = False) -> None:
        self.file, self.medium, self.epoch, self._config = file, medium, new_epoch(file.path), config
        self.folders: dict[Path, Path] = {}
        """For each `output_dir` used, the folder in it that belongs to this map."""
        if (state := file.state()) and medium_of(file.holds_photos()) is not medium:
            raise InputError(f"map {file.path}: maps of photos and of video cannot be mixed")
        self.recorder = Recorder(file, Stopwatch(), keep_poses=not config.localize)
        self._begin(state, resumed)
        self.changes = MapChanges()
        """Counted only once the tracker follows the map that they left."""
        self.journal = Journal(file.keyframe_fields(), file.keyframe)
        self.update: MapUpdate | None = None
        self.next_keyframe = file.next_keyframe()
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
        if state:
            self._announce(self._system.resume(()))
        if config.localize and not self.has_map:
            raise InputError(f"map {file.path}: it holds no map that can be trusted, so nothing can be localised in it")
        if state and not resumed:
            self._system.begin_recording()
            self.recorder.is_held = self.sfm.IS_TIMED  # until a save, no photo shows whether it is of use

    @property
    def has_map(self) -> bool:
        return self.update is not None and len(self.update.keyframes) > 0

    @property
    def home(self) -> Home:
        return self.update.home if self.update else Home()

    @property
    def is_metric(self) -> bool:
        return self.home.metric

    def track(self, tracks: Tracks) -> Pose:
        self.frames += 1
        return self._system.track(tracks)

    def restart(self) -> None:
        """Another ingest node will count its frames from zero, as when a saved map is continued."""
        self._begin(self.file.state() if self._config.localize else self.sfm.state(), resumed=True)

    def add_keyframe(self, keyframe: Keyframe, stamp_ns: int) -> None:
        self._announce(self._system.add_keyframe(keyframe), keyframe, stamp_ns)
        self.doubt = ""
        self.next_keyframe, self._unsaved_keyframes = keyframe.id + 1, self._unsaved_keyframes + 1
        if self._unsaved_keyframes >= UNSAVED_KEYFRAMES:
            self.recorder.is_due = True

    def add_pair(self, pair: TwoView) -> None:
        """A pair comes twice if its lease ran out just before its answer came, or if the scheduler restarted."""
        if (pair.first, pair.second) not in self._pairs:
            self._pairs.add((pair.first, pair.second))
            if update := self._system.add_pair(pair):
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
        return self.sfm.model(self.home.map_id)

    def finish(self) -> tuple[MapUpdate, SparseModel]:
        """Every map, adjusted as a whole and written to the file. Mapping may go on afterwards.

        A verdict cuts the saved files, but not the live maps: a robot keeps the grid that it stands in.
        """
        judged, model = self._system.finish()
        self._announce(whole := replace(judged, map_ids=self.sfm.whole_map_ids()))
        at_home = judged.map_ids[whole.map_ids == judged.home.map_id]
        if (kept := np.count_nonzero(at_home == judged.home.map_id)) < len(at_home):
            self.doubt = f"the map is uncertain: the last save could trust only {kept} of its {len(at_home)} keyframes"
        self.flush()
        return judged, model

    def checkpoint(self) -> None:
        self._unsaved_keyframes = 0
        self._system.checkpoint()

    def flush(self) -> str:
        """Bring the file up to date. Gives the reason why it is not, if there is one."""
        self.checkpoint()
        self.recorder.wait()
        return self.file.fault

    def _begin(self, state: dict[str, np.ndarray] | None, resumed: bool) -> None:
        self.sfm = sfm = self.medium.sfm(self._config, state=state)
        sfm.stay_home(resumed and not self._config.localize)
        self._system = System(self._config, sfm, self.recorder, pairing=False)

    def _announce(self, update: MapUpdate, keyframe: Keyframe | None = None, stamp_ns: int = 0) -> None:
        if self.home.map_id not in (-1, update.home.map_id) and not self.home.is_final:
            self.moved_home_at = time.monotonic()
        if self.update and update.keyframes[-1:].tolist() > self.update.keyframes[-1:].tolist():
            self.recorder.is_held = False  # this recording has mapped something, if only a submap
        self.changes = MapChanges(self.sfm.loops, self.changes.moved_m + _moved_m(self.update or update, update))
        self.update = update
        self.journal.add(update, keyframe, stamp_ns)
        if culled := set(update.culled.tolist()):
            self._pairs = {pair for pair in self._pairs if culled.isdisjoint(pair)}


def _moved_m(before: MapUpdate, after: MapUpdate) -> float:
    """How far the newest keyframe of the home map has moved."""
    own = np.flatnonzero(before.map_ids == before.home.map_id)[-1:]
    rows = np.flatnonzero(np.isin(after.keyframes, before.keyframes[own]))
    return length_m(before.world_from_cam[own[0]], after.world_from_cam[rows[0]]) if len(rows) else 0.0
