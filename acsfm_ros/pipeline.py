"""The stages of `system.py` on threads, for the command line and Python.

A pose leaves before its keyframe is mapped. Unless the input is live, the next frame waits for that mapping, so runs on
a file repeat exactly. Reading, ingest, dense work and saving depend on no timing, and run beside the rest.
"""

from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from .config import Config
from .dense import DenseMapper
from .geometry.poses import Trajectory
from .ingest.photos import PhotoIngest
from .io.recorder import Recorder
from .io.view import View
from .media import PHOTOS, Medium
from .records import DenseModel, DepthMap, Frame, Keyframe, MapUpdate, Pose, SparseModel, Tracks
from .system import System
from .workers import CORES, Stopwatch, Worker, in_order, read_ahead

FRAMES_AHEAD, MAPPING_BACKLOG, DENSE_BACKLOG = 16, 8, 64


@dataclass(frozen=True)
class Aids:
    """What is known beside the images. Poses are world from optical frame, in metres."""

    mask: np.ndarray | None = None
    poses: Trajectory | None = None
    odometry: Trajectory | None = None


@dataclass
class _Queued:
    """The dense mapper as a follower that works on its own thread.

    A file waits for it. A live camera cannot, so what it has no room for is left for the end.
    """

    dense: DenseMapper
    worker: Worker
    is_live: bool = False
    left: list[int] = field(default_factory=list)
    culled: list[int] = field(default_factory=list)

    @property
    def has_room(self) -> bool:
        return not (self.is_live and self.worker.is_full)

    def add_keyframe(self, keyframe: Keyframe) -> None:
        if self.has_room:
            self.worker.submit(self.dense.add_keyframe, keyframe)
        else:
            self.left.append(keyframe.id)

    def add_update(self, update: MapUpdate) -> None:
        self.culled += update.culled.tolist()
        if self.has_room:
            self.worker.submit(self.dense.start_update, replace(update, culled=np.array(self.culled, np.int32)))
            self.culled = []


class Pipeline:
    """One run over a video's frames or over photos."""

    def __init__(
        self,
        config: Config,
        aids: Aids,
        medium: Medium,
        dense: DenseMapper | None,
        recorder: Recorder,
        view: View | None,
        watch: Stopwatch,
    ) -> None:
        self.medium, self._has_odometry, self._recorder, self._view = medium, False, recorder, view
        self._mapping, self._fusing = Worker("mapping", MAPPING_BACKLOG), Worker("dense", DENSE_BACKLOG)
        state, ingest = recorder.file.state(), medium.ingest(config, aids.mask, recorder.file.next_keyframe())
        self._ingest = watch.stage("frame_ingest", ingest)
        self._system = System(config, medium.sfm(config, aids.poses, state), recorder, watch)
        self._sfm, self._dense = self._system.sfm, dense and _Queued(watch.stage("dense_mapper", dense), self._fusing)
        self._system.followers += [self._dense] if self._dense else []
        self.take_robot(aids.odometry, None)
        if state:
            self._system.resume(recorder.file.keyframes())

    @property
    def newest(self) -> Keyframe | None:
        return self._system.newest

    def take_robot(self, odometry: Trajectory | None, base_from_cam: np.ndarray | None) -> None:
        """What a bag holds of scale and level. Odometry that the user gave comes first."""
        if odometry and not self._has_odometry:
            self._has_odometry = True
            self._sfm.set_odometry(odometry)
        if base_from_cam is not None:
            self._sfm.set_mount(base_from_cam)

    def add(self, frame: Frame) -> Pose:
        return self._pose(*self._ingest.add(frame), wait=True)

    def run(self, frames: Iterator[Frame], live: bool) -> Generator[Pose, None, None]:
        """Like `add` for each frame, with ingest running ahead on the other cores."""
        seen: Generator[tuple[Tracks, Keyframe | None], None, None]
        ingest = self._ingest
        if self._dense:
            self._dense.is_live = live
        if self.medium is PHOTOS:
            photos = cast(PhotoIngest, ingest)
            described = in_order(lambda frame: (frame, photos.describe(frame)), lambda: next(frames, None), CORES + 1)
            seen = (photos.add(*photo) for photo in described)
        else:
            seen = read_ahead(map(ingest.add, frames), 1 if live else FRAMES_AHEAD)
        with closing(seen):
            for tracks, keyframe in seen:
                yield self._pose(tracks, keyframe, wait=not live)

    def finish(self) -> tuple[SparseModel, DenseModel | None, dict[int, tuple[DenseModel, list[DepthMap]]]]:
        """Adjust each map as a whole, pose every frame against it, and fuse the depth at those poses.

        Gives the maps, the surface of the largest, and the other maps' surfaces and depth by their ids.
        """
        self._mapping.wait()
        update, sparse = self._system.finish()
        if self._dense:
            update, self._dense.culled = replace(update, culled=np.array(self._dense.culled, np.int32)), []
            for keyframe in filter(None, map(self._recorder.keyframe, self._dense.left)):
                self._fusing.submit(self._dense.dense.add_keyframe, keyframe)
            others, self._dense.left = self._fusing.submit(self._dense.dense.finish_others, update), []
            fused = self._fusing.submit(self._dense.dense.finish, update)
        self._system.checkpoint(patient=True)
        self._fusing.wait()
        self._recorder.wait()
        return (sparse, fused.result(), others.result()) if self._dense else (sparse, None, {})

    def flush(self, patient: bool) -> None:
        """Bring the map file up to date, or raise the reason why not."""
        self._mapping.wait()
        with suppress(OSError):  # one more checkpoint may make up for it
            self._recorder.wait()
        if self._recorder.is_behind:
            self._system.checkpoint(patient)
            self._recorder.wait()

    def close(self) -> None:
        self._mapping.close()
        self._fusing.close()

    def _pose(self, tracks: Tracks, keyframe: Keyframe | None, wait: bool) -> Pose:
        if wait:
            self._mapping.wait()
        if tracks.frame == 0:
            self._system.begin_recording()
        pose = self._system.track(tracks)
        if keyframe:
            self._mapping.submit(self._map, keyframe)
        if self._recorder.is_due:
            self._recorder.is_due = False
            self._mapping.submit(self._system.checkpoint)
        if self._view:
            self._view.show_pose(pose)
        return pose

    def _map(self, keyframe: Keyframe) -> None:
        self._system.add_keyframe(keyframe)
        if self._view and self._view.show_keyframe(keyframe):
            self._view.show_sparse(self._sfm.model())
            if (queued := self._dense) and queued.has_room:
                self._fusing.submit(lambda view: view.show_dense(queued.dense.snapshot()), self._view)
