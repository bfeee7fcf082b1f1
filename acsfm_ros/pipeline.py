"""The stages of `system.py` on threads, for the command line and Python.

A pose leaves before its keyframe is mapped. Unless the input is live, the next frame waits for that mapping, so runs on
a file repeat exactly. Reading, ingest, dense work and saving depend on no timing, and run beside the rest.
"""

from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import cast

import numpy as np

from .config import Config
from .dense import DenseMapper
from .geometry.poses import Trajectory
from .ingest.photos import PhotoIngest
from .io.recorder import Recorder
from .io.view import View
from .records import DenseModel, DepthMap, Frame, Keyframe, MapUpdate, Pose, SparseModel, Tracks
from .sfm import IncrementalSfm
from .sfm.photos.stage import PhotoSfm
from .system import System
from .workers import CORES, Stopwatch, Worker, in_order, read_ahead

FRAMES_AHEAD, MAPPING_BACKLOG, DENSE_BACKLOG = 16, 8, 64


@dataclass(frozen=True)
class Aids:
    """What is known beside the images. Poses are world from optical frame, in metres."""

    mask: np.ndarray | None = None
    poses: Trajectory | None = None
    odometry: Trajectory | None = None


@dataclass(frozen=True)
class _Queued:
    """The dense mapper as a follower that works on its own thread."""

    dense: DenseMapper
    worker: Worker

    def add_keyframe(self, keyframe: Keyframe) -> None:
        self.worker.submit(self.dense.add_keyframe, keyframe)

    def add_update(self, update: MapUpdate) -> None:
        self.worker.submit(self.dense.start_update, update)


class Pipeline:
    """One run over a video's frames or, with `photos`, over images in no order."""

    def __init__(
        self,
        config: Config,
        aids: Aids,
        photos: bool,
        dense: DenseMapper | None,
        recorder: Recorder,
        view: View | None,
        watch: Stopwatch,
    ) -> None:
        self.photos, self._has_odometry = photos, False
        self._recorder, self._view = recorder, view
        self._mapping, self._fusing = Worker("mapping", MAPPING_BACKLOG), Worker("dense", DENSE_BACKLOG)
        state, first = recorder.file.state(), recorder.file.next_keyframe()
        sfm = PhotoSfm(config, aids.poses, state) if photos else IncrementalSfm(config, aids.poses, state)
        self._system = System(config, sfm, aids.mask, first, watch)
        self._sfm, self._state = self._system.sfm, watch.stage("map_file", sfm).state
        self._dense = dense and watch.stage("dense_mapper", dense)
        if self._dense:
            self._system.followers.append(_Queued(self._dense, self._fusing))
        self.take_robot(aids.odometry, None)
        if state:
            self._system.resume(recorder.file.keyframes())
        self._system.followers.append(recorder)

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
        return self._pose(*self._system.ingest.add(frame), wait=True)

    def run(self, frames: Iterator[Frame], live: bool) -> Generator[Pose, None, None]:
        """Like `add` for each frame, with ingest running ahead on the other cores."""
        seen: Generator[tuple[Tracks, Keyframe | None], None, None]
        ingest = self._system.ingest
        if self.photos:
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
        self.save()
        update = self._system.finish()
        others = self._dense and self._fusing.submit(self._dense.finish_others, update)
        fused = self._dense and self._fusing.submit(self._dense.finish, update)
        sparse = self._sfm.model()
        self._recorder.is_held &= not sparse.has_poses
        if self.photos:
            self._recorder.set_online(sparse.trajectory)
        self._recorder.add_update(update)
        self.save(patient=True)
        self._fusing.wait()
        self._recorder.wait()
        return sparse, fused.result() if fused else None, others.result() if others else {}

    def save(self, patient: bool = False) -> None:
        """Start a checkpoint of all that has been posed."""
        self._mapping.wait()
        self._checkpoint(patient)

    def flush(self, patient: bool) -> None:
        """Bring the map file up to date, or raise the reason why not."""
        self._mapping.wait()
        with suppress(OSError):  # one more checkpoint may make up for it
            self._recorder.wait()
        if self._recorder.is_behind:
            self.save(patient)
            self._recorder.wait()

    def close(self) -> None:
        self._mapping.close()
        self._fusing.close()

    def _pose(self, tracks: Tracks, keyframe: Keyframe | None, wait: bool) -> Pose:
        if wait:
            self._mapping.wait()
        if tracks.frame == 0:
            self._sfm.begin_recording()
        pose = self._sfm.track(tracks)
        if keyframe:
            self._mapping.submit(self._map, keyframe)
        if self._recorder.add_pose(pose):
            self._mapping.submit(self._checkpoint)
        if self._view:
            self._view.show_pose(pose)
        return pose

    def _map(self, keyframe: Keyframe) -> None:
        self._system.add_keyframe(keyframe)
        if self._view and self._view.show_keyframe(keyframe):
            self._view.show_sparse(self._sfm.model())
            if dense := self._dense:
                self._fusing.submit(lambda view: view.show_dense(dense.snapshot()), self._view)

    def _checkpoint(self, patient: bool = False) -> None:
        self._recorder.checkpoint(self._state, patient)
