"""What each `acsfm` command does: read the user's files, run the pipeline, save, and say what came of it."""

import functools
import os
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from .config import Config
from .errors import InputError
from .geometry.camera import Camera
from .geometry.poses import fit_similarity, transform
from .io import Source, open_source
from .io.export.output import Output
from .io.export.reconstruction import Reconstruction
from .io.export.written import DENSE_FILES, GRID_FILES
from .io.formats.settings import read_config, read_mask
from .io.sources.arrays import ArraySource
from .io.tum import read_tum
from .io.view import View
from .reconstructor import Reconstructor

DEMO_FOLDER = Path("acsfm_demo")
DEMO_FRAMES = 300

_tell = functools.partial(tqdm.write, file=sys.stderr)
_progress: Any = functools.partial(tqdm, leave=False, disable=None, dynamic_ncols=True)


def reconstruct(options: Namespace) -> None:
    config = _config(options)
    if config.localize and not options.map:
        raise InputError("--localize needs --map FILE: the map to localise in")
    topic = options.odometry if options.odometry and _is_topic(options.odometry) else None
    odometry = read_tum(options.odometry) if options.odometry and not topic else None
    poses = read_tum(options.poses) if options.poses else None
    mask = read_mask(options.mask) if options.mask else None
    source = open_source(options.input, _camera(options), options.topic, topic)
    photos = options.kind and options.kind == "photos"
    _run(options, source, config, mask=mask, poses=poses, odometry=odometry, photos=photos)


def export(options: Namespace) -> None:
    config = _config(options)
    with closing(_output(options, config)) as output:
        with Reconstructor(config=config, map_path=options.map, read_only=True, notify=_tell) as reconstructor:
            result = reconstructor.finish()
        _summarise(result, result.write(output), options.output)


def demo(options: Namespace) -> None:
    from .synthetic import distance_to_surface, render_walk

    if options.output is None:  # a second demo keeps the first
        names = (Path(f"{DEMO_FOLDER}_{number}") if number > 1 else DEMO_FOLDER for number in range(1, sys.maxsize))
        options.output = next(name for name in names if options.overwrite or not name.exists())
    walk = render_walk(DEMO_FRAMES)
    _tell(f"Rendering and reconstructing a hand-held walk of {len(walk)} frames through a furnished room.")
    result = _run(options, ArraySource(None, walk), Config())
    found = result.trajectory.world_from_cam[:, :3, 3]
    true = walk.world_from_cam[np.searchsorted(walk.times, result.trajectory.times), :3, 3]
    true_from_found = fit_similarity(found, true)
    error_m = np.sqrt(((transform(true_from_found, found) - true) ** 2).sum(1).mean())
    length_m = np.linalg.norm(np.diff(true, axis=0), axis=1).sum()
    print(f"Trajectory error against the truth: {1000 * error_m:.1f} mm (RMS) on a path of {length_m:.1f} m")
    if result.dense and len(points := result.dense.points):
        off_m = distance_to_surface(walk.scene, transform(true_from_found, points[:: len(points) // 20_000 + 1]))
        print(f"Surface error against the truth: {1000 * np.median(np.abs(off_m)):.1f} mm (median)")


def build(options: Namespace) -> None:
    from .io.formats.anchor_files import build_database

    print(build_database(options.folder, options.output, _camera(options), options.overwrite, _progress))


def train(options: Namespace) -> None:
    from .io.formats.anchor_files import train_forest

    print(train_forest(options.folders, options.output, _camera(options), options.overwrite, _progress))


def _run(options: Namespace, source: Source, config: Config, **inputs: Any) -> Reconstruction:
    with ExitStack() as stack:
        output = stack.enter_context(closing(_output(options, config)))
        view = stack.enter_context(closing(View())) if options.view else None
        map_path = options.map if config.localize else stack.enter_context(output.working_map())
        reconstructor = Reconstructor(config=config, map_path=map_path, view=view, notify=_tell, **inputs)
        stack.enter_context(reconstructor)
        stack.enter_context(_stopping_on_signals(reconstructor, output))
        startup_s = time.perf_counter() - options.started
        if options.command != "demo":  # a log file or a pipe shows no progress bar
            extent = f"{source.length:,} frames" if source.length else "until it ends or Ctrl-C"
            print(f"Reading {source.name}: {extent}", flush=True)
        with _progress(total=source.length, unit=" frames") as bar:
            result = reconstructor.run(source, functools.partial(_advance, bar))
        result.facts["startup_s"] = round(startup_s, 3)
        report = result.write(output)
        _summarise(result, report, options.output, advise=options.command != "demo")  # it reads the working map
    return result


def _output(options: Namespace, config: Config) -> Output:
    given = vars(options)
    inputs = [given.get(name) for name in ("input", "poses", "odometry", "mask", "config")]
    inputs += [config.anchor_database, config.anchor_forest]
    optional = (*DENSE_FILES, *GRID_FILES) if config.dense and not config.localize else ()
    paths = [Path(name) for name in inputs if name]
    return Output(options.output, options.overwrite, optional, paths, given.get("map"), given.get("camera"))


def _advance(bar: tqdm) -> None:
    bar.update()
    if bar.n == bar.total:
        bar.set_description("Finishing")


def _summarise(result: Reconstruction, report: dict[str, Any], folder: Path, advise: bool = True) -> None:
    print(f"Done in {report['processing_s']:.1f} s:", ", ".join(result.summary()))
    print(f"Quality: {result.quality()}")
    for note in result.notes() if advise else ():
        print(f"Note: {note}")
    print(f"Saved in {folder}: look at preview.png first")


@contextmanager
def _stopping_on_signals(reconstructor: Reconstructor, output: Output) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM ends the input, and what was read is finished and saved. The second quits."""

    def stop(number: int, _: object) -> None:
        if reconstructor.stopped:
            os.write(2, f"\nacsfm: quit; {output.rescue()}\n".encode(errors="replace"))
            output.close()
            os._exit(128 + number)
        reconstructor.stop()
        os.write(2, b"\nStopping: finishing and saving what was read. Press Ctrl-C again to quit.\n")

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _config(options: Namespace) -> Config:
    """The settings file, with the options on top."""
    given = vars(options)
    config = read_config(options.config) if given.get("config") else Config()
    if given.get("camera_height") is not None:
        if not 0 < options.camera_height < np.inf:
            raise InputError(f"--camera-height must be a positive number of metres, not {options.camera_height:g}")
        config = replace(config, camera_height_m=options.camera_height)
    return replace(
        config,
        dense=config.dense and not options.no_dense,
        anchors=config.anchors and not options.no_anchors,
        anchor_database=str(options.anchors or config.anchor_database),
        localize=config.localize or given.get("localize", False),
    )


def _camera(options: Namespace) -> Camera | None:
    return Camera.from_file(options.camera) if options.camera else None


def _is_topic(name: str) -> bool:
    """A topic's name has no dot, and names no file."""
    return "." not in name and not os.path.isfile(name)
