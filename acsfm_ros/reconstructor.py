"""The Python interface to the pipeline: it checks the input, owns the map file and reports the result."""

import os
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from .config import Config
from .dense import DenseMapper
from .errors import ContradictedPoses, InputError, NoReconstruction
from .geometry.camera import Camera
from .geometry.poses import Trajectory
from .ingest import are_photos
from .io.export.reconstruction import Reconstruction, grid_of
from .io.export.written import OTHERS
from .io.formats.anchor_files import load_anchors
from .io.formats.calibration import same_shape
from .io.map_file import MapFile
from .io.recorder import Recorder
from .io.sources.arrays import ArraySource
from .io.sources.source import Source
from .io.undo import undone_if
from .io.view import View
from .media import PHOTOS, VIDEO, medium_of
from .pipeline import Aids, Pipeline
from .records import Frame, Pose, SparseModel
from .text import PathLike
from .warm_up import warm_up
from .workers import Stopwatch, read_ahead, reuse_freed_memory, serial_libraries

DECODED_AHEAD, LIVE_AHEAD = 8, 1
STOPPED = "stopped on request: later frames were not read"


class Reconstructor:
    """Frames in, each pose out at once, and a `Reconstruction` at the end.

    `mask` is 0 where images are to be ignored. `poses` and `odometry` are world from optical frame, in metres. The map
    is kept in `map_path`, and goes on from what is there. `photos` says that the images come in no order; `run` finds
    that out for a folder. `notify` is told when kernels must be compiled or the map file is locked.
    """

    def __init__(
        self,
        camera: Camera | None = None,
        config: Config | None = None,
        *,
        mask: np.ndarray | None = None,
        poses: Trajectory | None = None,
        odometry: Trajectory | None = None,
        map_path: PathLike | None = None,
        read_only: bool = False,
        photos: bool | None = None,
        view: View | None = None,
        notify: Callable[[str], object] | None = None,
    ) -> None:
        self._config = config = config or Config()
        if config.localize and map_path is None:
            raise InputError("the setting localize needs map_path: the map to localise in")
        mask = mask if mask is None or mask.ndim == 2 else mask.max(axis=2)
        self._aids, self._photos, self._view = Aids(mask, poses, odometry), photos, view
        self._arrays, self._watch = ArraySource(camera), Stopwatch()
        self._sources: list[Source] = [self._arrays]
        self._pipeline: Pipeline | None = None
        self._last: Pose | None = None
        self._started_at: float | None = None
        self.stopped = self._is_closed = False
        self._is_void = False
        """Whether what this run has written to the map file is to be taken out again."""
        anchors = None if config.localize else load_anchors(config)
        self._dense = DenseMapper(config, anchors, mask) if config.dense and not config.localize else None
        with ExitStack() as self._resources:
            self._file = MapFile(map_path, writable=not (config.localize or read_only))
            self._resources.callback(self._file.close)
            if not (stored := self._file.has_state()) and not self._file.writable:
                raise InputError(f"map {self._file.path}: nothing was saved in it")
            self._continues = stored and self._file.writable
            if self._continues or (poses is not None and self._file.writable):
                self._resources.enter_context(undone_if(lambda: self._is_void, self._file.path, is_empty=not stored))
            self._recorder = Recorder(self._file, self._watch, not config.localize, poses, notify)
            self._resources.callback(self._recorder.close)
            warm_up(notify, skip=() if self._dense else ("dense",))
            reuse_freed_memory()
            self._first_keyframe = self._file.next_keyframe()
            if stored:
                self._recorder.is_held = True
                self._photos = self._file.holds_photos()
                if read_only and not config.localize:
                    self._aids = Aids(poses=self._file.given() or None)
                self._start()
            self._resources = self._resources.pop_all()

    def __enter__(self) -> "Reconstructor":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            return self.close()
        with suppress(OSError):  # the first error is the one to tell
            self._close(patient=False)

    def add_frame(self, image: np.ndarray, time: float) -> np.ndarray | None:
        """world_from_cam (4, 4) of a uint8 image, BGR or grey, taken at `time` seconds; None while it has no pose."""
        if (frame := self._arrays.frame(image, time)) is None:
            return None
        pipeline = self._start()
        self._start_clock()
        with self._ending_on_wrong_poses():
            pose = self._note(pipeline.add(self._checked(frame))).world_from_cam
        return None if pose is None else pose.copy()

    def run(self, frames: Iterable[Frame], progress: Callable[[], object] = lambda: None) -> Reconstruction:
        """Add all frames, of `io.open_source` for one, and finish. It uses the cores better than `add_frame`."""
        if isinstance(frames, str | os.PathLike):
            raise InputError(f"run takes frames, not a path: give it acsfm_ros.io.open_source({str(frames)!r})")
        source = frames if isinstance(frames, Source) else ArraySource(self._arrays.camera, frames)
        source.camera = source.camera or self._arrays.camera
        self._sources.append(source)
        self._start_clock()
        if self._photos is None and self._pipeline is None:
            source.megapixels = VIDEO.ingest.source_megapixels(self._config)
            self._photos = are_photos(source.samples(), source.length)
        pipeline = self._start()
        pipeline.take_robot(source.odometry, source.mount)
        source.megapixels = pipeline.medium.ingest.source_megapixels(self._config)
        decoded = self._read(source)
        poses = pipeline.run(decoded, source.live)
        with serial_libraries():
            with self._ending_on_wrong_poses(), closing(decoded), closing(poses):
                for pose in poses:
                    self._note(pose)
                    progress()
            return self.finish()

    def stop(self) -> None:
        """Have `run` read no more frames, and finish with what it has. Any thread or signal handler may call this."""
        self.stopped = True

    def finish(self) -> Reconstruction:
        """The maps, each adjusted as a whole. Raises `NoReconstruction` if no frame of this run is in one."""
        pipeline = self._start()
        started_at = self._start_clock()
        with self._ending_on_wrong_poses(), serial_libraries():
            sparse, dense, others = pipeline.finish()
        processing_s = time.perf_counter() - started_at
        self._is_void = self._continues and not sparse.has_poses and not self._recorder.is_held
        if not sparse.has_poses:
            unchanged = f"; {self._file.path} is unchanged" * self._continues
            raise NoReconstruction(self._advice(sparse) + unchanged)
        notes = [note for source in self._sources for note in source.notes] + self._not_joined(sparse)
        notes += [STOPPED] * self.stopped + [_why_not_metric(sparse)] * (not sparse.metric)
        facts: dict[str, Any] = {"photos": pipeline.medium is PHOTOS, "processing_s": round(processing_s, 3)}
        facts["stage_s"] = {name: round(seconds, 3) for name, seconds in sorted(self._watch.seconds.items())}
        facts |= {"dropped": dict(sum((source.dropped for source in self._sources), Counter())), "notes": notes}
        depth_maps = self._dense.depth_maps() if self._dense else []
        if self._view:
            self._view.show_result(sparse, dense)
        grid, newest = grid_of(sparse, depth_maps), pipeline.newest
        models = {other.map_id: other for other in sparse.others}
        surfaces = {key: (surface, grid_of(models[key], depth)) for key, (surface, depth) in others.items()}
        inputs = tuple(Path(source.name).absolute() for source in self._sources if not isinstance(source, ArraySource))
        return Reconstruction(sparse, self._file, self._recorder.online(), dense, grid, facts, newest, surfaces, inputs)

    def close(self) -> None:
        """Save what has been posed and end the threads. `OSError` says that the map file lacks the last frames.

        A `Reconstruction` stays usable.
        """
        self._close(patient=True)

    def _close(self, patient: bool) -> None:
        was_open, self._is_closed = not self._is_closed, True
        with self._resources:
            if was_open and self._pipeline:
                self._pipeline.flush(patient)

    def _start(self) -> Pipeline:
        if self._is_closed:
            raise ValueError("the Reconstructor is closed")
        if self._pipeline is None:
            parts = self._dense, self._recorder, self._view, self._watch
            self._pipeline = Pipeline(self._config, self._aids, medium_of(bool(self._photos)), *parts)
            self._resources.callback(self._pipeline.close)
        return self._pipeline

    def _start_clock(self) -> float:
        self._started_at = self._started_at or time.perf_counter()
        return self._started_at

    def _read(self, source: Source) -> Generator[Frame, None, None]:
        frames = takewhile(lambda _: not self.stopped, map(self._checked, self._watch.items("input", source)))
        if source.live:
            return read_ahead(frames, LIVE_AHEAD, shed=lambda: source.dropped.update(["shed"]))
        return read_ahead(frames, DECODED_AHEAD)

    def _checked(self, frame: Frame) -> Frame:
        if (mask := self._aids.mask) is not None and frame.camera:
            (width, height), (rows, columns) = frame.camera.size, mask.shape[:2]
            if not same_shape((columns, rows), (width, height)):
                raise InputError(f"the mask is {columns}x{rows}, and frames of {width}x{height} have another shape")
        return frame

    def _note(self, pose: Pose) -> Pose:
        self._last = pose
        if pose.world_from_cam is not None:
            self._is_void = False
        return pose

    def _not_joined(self, sparse: SparseModel) -> list[str]:
        """A note, if a stored map was to be continued and this run's frames all lie in maps of their own."""
        maps = [sparse, *sparse.others]
        stored = [number for number, model in enumerate(maps) if (model.keyframes < self._first_keyframe).any()]
        if not stored or any(maps[number].trajectory for number in stored):
            return []
        own = next(number for number, model in enumerate(maps) if model.trajectory)
        ours, theirs = (f"{OTHERS}/{number}/" if number else "the main files" for number in (own, stored[0]))
        return [
            f"this recording never joined the stored map, so they share no frame or scale: its poses are in {ours}, "
            f"and the stored map is in {theirs}; film a place that both cover to join them"
        ]

    @contextmanager
    def _ending_on_wrong_poses(self) -> Iterator[None]:
        try:
            yield
        except ContradictedPoses:
            self._is_closed, self._is_void = True, self._file.writable
            with self._resources:
                raise

    def _advice(self, sparse: SparseModel) -> str:
        if self._last is None:
            return "no reconstruction: no frames were mapped"
        if self._config.localize:
            return "no frame was found in the map: film a place that it covers, from a similar viewpoint"
        frames = Counter[str]()
        for stretch in sparse.quality.unposed:
            frames[stretch.cause] += stretch.frames
        reason = max(frames, key=frames.__getitem__, default="too little texture or motion")
        return f"no reconstruction from {self._last.frame + 1} frame(s): {reason}"


def _why_not_metric(sparse: SparseModel) -> str:
    aids = {"odometry": "the odometry", "camera_height": "the camera's height"}
    causes = [f"{name} was {sparse.quality.aids[aid]}" for aid, name in aids.items() if aid in sparse.quality.aids]
    return "units are not metres, so there is no grid: " + (
        "; ".join(causes) or "give --odometry, --camera-height or --poses"
    )
