"""Ten thousand frames, large frames, and each interface on unseen scenes: `python -m benchmarks.long_runs [PART ...]`.

Inputs are encoded once into runs/, which takes some minutes.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import islice

import cv2
import numpy as np

from acsfm_ros import Camera, Config, Reconstructor
from acsfm_ros.geometry.poses import Trajectory
from acsfm_ros.io import open_source
from acsfm_ros.io.formats.calibration import write_calibration
from acsfm_ros.io.sources.arrays import ArraySource
from acsfm_ros.io.tum import read_tum, write_tum
from acsfm_ros.synthetic import CAMERA, render_building_walk, render_walk
from support.containers import write_video
from support.paths import DATA, ROOT

from .common import RUNS, peer, print_table, reconstruct, score

FRAMES = 10_000
RENDERED = {
    "small": (90, CAMERA.resized(320, 240)),
    "large": (900, CAMERA),
    "1080p": (300, Camera.pinhole(1920, 1080, 1400, 1400, 959.5, 539.5)),
}
"""Frames and camera of walks that nothing was tuned on."""
REVERSED = {"tsukuba_reversed": ("tsukuba", (320, 240)), "kitchen_reversed": ("kitchen", (1280, 960))}
"""Real clips, and the size that they are scaled to."""
INPUTS = [*RENDERED, *REVERSED]


def sequence(name, make):
    """A folder laid out as the real sequences are. `make` gives the images, the truth and the camera."""
    folder = RUNS / name
    if not (folder / "camera.yaml").exists():
        folder.mkdir(parents=True, exist_ok=True)
        images, truth, camera = make()
        write_video(folder / "video.mp4", images, truth.times, crf=20)
        write_tum(folder / "groundtruth.tum", truth)
        write_calibration(folder / "camera.yaml", camera)
    return folder


def rendered(walk):
    return map(walk.image, range(len(walk))), walk.trajectory, walk.camera


def replayed(clip, order, size):
    """A real clip's frames at 30 Hz, in the order that this function gives to their numbers."""
    images = [frame.colour() for frame in open_source(DATA / clip / "video.mp4")]
    order, poses = order(list(range(len(images)))), read_tum(DATA / clip / "groundtruth.tum").world_from_cam
    camera = Camera.from_file(DATA / clip / "camera.yaml").resized(*size)
    return (cv2.resize(images[i], size) for i in order), Trajectory(np.arange(len(order)) / 30, poses[order]), camera


def unseen(name):
    if name in REVERSED:
        return sequence(name, lambda: replayed(REVERSED[name][0], lambda all_: all_[::-1], REVERSED[name][1]))
    return sequence(name, lambda: rendered(render_walk(RENDERED[name][0], seed=21, camera=RENDERED[name][1])))


def building_walk():
    return sequence("building", lambda: rendered(render_building_walk(FRAMES, seed=11)))


def run(folder, *options):
    report = reconstruct(folder / "video.mp4", RUNS / "long", "--camera", folder / "camera.yaml", *options)
    return report | {"ate_mm": 1000 * score(folder, RUNS / "long")["ate_m"]}


def forth_and_back():
    orders = {"kitchen_once": list, "kitchen_often": lambda all_: (all_ + all_[::-1]) * 5}
    folders = [sequence(name, partial(replayed, "kitchen", order, CAMERA.size)) for name, order in orders.items()]
    rows = []
    for options in ([], ["--no-dense"]):
        once, often = (run(folder, *options) for folder in folders)
        ratios = [often[key] / once[key] for key in ("processing_s", "peak_mb")]
        rows.append(
            [
                *(options or ["all stages"]),
                often["posed"],
                often["ate_mm"],
                once["keyframes"],
                often["keyframes"],
                *ratios,
            ]
        )
    header = ["Run", "Posed", "ATE, mm", "Keyframes, once", "Keyframes", "Time ratio (≤ 10)", "Memory ratio (≤ 1.5)"]
    print_table("kitchen forth and back to 10,000 frames, against one pass", header, rows)


def building():
    folder, stamps = building_walk(), []
    report = run(folder)
    with Reconstructor(Camera.from_file(folder / "camera.yaml")) as reconstructor:
        reconstructor.run(open_source(folder / "video.mp4"), lambda: stamps.append(time.perf_counter()))
    tenths_ms = 1000 * np.diff(stamps, prepend=stamps[0]).reshape(10, -1).mean(axis=1)
    row = [report[key] for key in ("posed", "ate_mm", "loops", "processing_s")]
    header = [
        "Posed",
        "ATE, mm",
        "Loops",
        "s",
        "Peak MB (≤ 4,000)",
        "Last / first tenth (≤ 1.5)",
        "ms a frame, by tenth",
    ]
    row += [round(report["peak_mb"]), tenths_ms[-1] / tenths_ms[0], " ".join(f"{ms:.1f}" for ms in tenths_ms)]
    print_table("A rendered walk of 10,000 frames through new rooms, all stages, from a file", header, [row])


def live_loop():
    """The walk's last loop closes near frame 9,620. `add_frame` waits for mapping, and a live source does not."""
    folder, calls, sent, waits = building_walk(), [], [], []
    camera = Camera.from_file(folder / "camera.yaml")
    frames = iter(open_source(folder / "video.mp4"))

    def paced():
        start = time.perf_counter()
        for number, frame in enumerate(frames):
            time.sleep(max(start + number / 30 - time.perf_counter(), 0))
            sent.append(time.perf_counter())
            yield frame

    with Reconstructor(camera, Config(dense=False)) as reconstructor:
        for frame in islice(frames, 9_400):
            start = time.perf_counter()
            reconstructor.add_frame(frame.grey, frame.time)
            calls.append(time.perf_counter() - start)
        source = ArraySource(camera, paced())
        source.live = True
        result = reconstructor.run(source, lambda: waits.append(time.perf_counter() - sent[len(waits)]))
    header = ["Loops", "Shed frames", "Image to pose, median ms", "Longest, ms (≤ 100)", "Longest add_frame before, ms"]
    row = [result.sparse.loops, len(sent) - len(waits), 1000 * np.median(waits), 1000 * max(waits), 1000 * max(calls)]
    print_table("The same walk's last 600 frames, with its last loop, arriving live at 30 Hz", header, [row])


def interfaces():
    rows = []
    for name in INPUTS:
        folder = unseen(name)
        whole, sparse, theirs = run(folder), run(folder, "--no-dense"), peer("orbslam3", folder) or {}
        with Reconstructor(Camera.from_file(folder / "camera.yaml"), Config(dense=False)) as reconstructor:
            start = time.perf_counter()
            for frame in open_source(folder / "video.mp4"):
                reconstructor.add_frame(frame.grey, frame.time)
            reconstructor.finish()
            calls_s = time.perf_counter() - start
        times = [
            whole["frames"] / 30,
            whole["processing_s"],
            sparse["processing_s"],
            calls_s,
            theirs.get("wall_s", np.nan),
        ]
        errors = [
            sparse["posed"] / sparse["frames"],
            sparse["ate_mm"],
            theirs.get("posed", 0.0),
            1000 * theirs.get("ate_m", np.nan),
        ]
        rows.append([name, *times, *errors])
    header = ["Input", "Video, s", "All stages, s", "--no-dense, s", "add_frame, no dense, s", "ORB-SLAM3, s"]
    print_table("Inputs not used for tuning", [*header, "Posed", "ATE, mm", "ORB posed", "ORB ATE, mm"], rows)


def first_run():
    cache, seconds = tempfile.mkdtemp(), []
    for _ in range(2):
        start = time.perf_counter()
        command = ["env", f"XDG_CACHE_HOME={cache}", sys.executable, "-m", "acsfm_ros.warm_up"]
        subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
        seconds.append(time.perf_counter() - start)
    shutil.rmtree(cache)
    print_table("Making every kernel ready", ["First run, s (≤ 60)", "Later, s (≤ 2)"], [seconds])


if __name__ == "__main__":
    for part in sys.argv[1:] or ["first_run", "interfaces", "forth_and_back", "building", "live_loop"]:
        globals()[part]()
