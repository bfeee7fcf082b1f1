"""One clip in seven containers, the cost of reading and saving, and what a kill loses.

python -m benchmarks.inputs [containers] [saving] [kills]
"""

import itertools
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from acsfm_ros import Camera, Config, InputError, Reconstructor
from acsfm_ros.geometry.poses import fit_similarity, transform
from acsfm_ros.io import open_source
from acsfm_ros.io.map_file import MapFile
from acsfm_ros.io.tum import read_tum
from acsfm_ros.records import Frame
from support.containers import BagWriter, write_video
from support.paths import DATA, ROOT

from .common import print_table, reconstruct

KITCHEN = DATA / "kitchen"
CLIP_FRAMES, REPEATS, KILLS = 300, 5, 20

# Prints the time of each frame as it is posed, which the command line has no reason to do.
WITNESS = """
import os, sys
from acsfm_ros import cli, reconstructor
note = reconstructor.Reconstructor._note
def witness(self, pose):
    if pose.world_from_cam is not None:
        os.write(1, b"%f\\n" % pose.time)
    return note(self, pose)
reconstructor.Reconstructor._note = witness
sys.exit(cli.main())
"""


def write_containers(folder, images, times, camera):
    paths = {
        "MP4, H.264": write_video(folder / "clip.mp4", images, times),
        "MOV, turned 90°": write_video(folder / "clip.mov", images, times, clockwise_deg=90),
        "10-bit HEVC": write_video(folder / "hevc.mp4", images, times, "libx265", "yuv420p10le"),
        "JPEG folder": folder / "images",
    }
    paths["JPEG folder"].mkdir()
    for image, stamp in zip(images, times):
        cv2.imwrite(str(folder / "images" / f"{stamp:.6f}.jpg"), image)
    for name, kind in [("MCAP bag", "mcap"), ("SQLite bag", "sqlite"), ("ROS 1 bag", "ros1")]:
        paths[name] = folder / f"{kind}.bag"
        with BagWriter(paths[name], kind) as bag:
            bag.camera_info("/camera/camera_info", 0, camera)
            for image, stamp in zip(images, times):
                bag.image("/camera/image_raw", stamp, image)
    return paths


def run(frames, camera):
    with Reconstructor(camera, Config(dense=False)) as reconstructor:
        start = time.process_time()
        return reconstructor.run(frames).trajectory, time.process_time() - start


def decoding_s(path):
    """The time that the container's own library needs, with no work of ours on its output."""
    import av
    from rosbags import rosbag1, rosbag2

    start = time.process_time()
    if path.suffix == ".bag":
        with (rosbag2 if path.is_dir() else rosbag1).Reader(path) as reader:
            sum(1 for _ in reader.messages())
    elif path.is_dir():
        sum(1 for file in path.iterdir() if cv2.imread(str(file), cv2.IMREAD_GRAYSCALE) is not None)
    else:
        with av.open(str(path)) as container:
            container.streams.video[0].codec_context.thread_count = 1
            sum(1 for _ in container.decode(video=0))
    return time.process_time() - start


def aligned(trajectory, truth):
    """Camera centres by frame number, moved onto the truth."""
    centres = trajectory.world_from_cam[:, :3, 3]
    true = np.array([truth.at(stamp)[:3, 3] for stamp in trajectory.times])
    return dict(zip(np.rint(trajectory.times * 30), transform(fit_similarity(centres, true), centres)))


def containers(folder):
    camera, truth = Camera.from_file(KITCHEN / "camera.yaml"), read_tum(KITCHEN / "groundtruth.tum")
    images = [frame.colour() for frame in itertools.islice(open_source(KITCHEN / "video.mp4"), CLIP_FRAMES)]
    times = np.arange(CLIP_FRAMES) / 30
    in_memory = [Frame.from_image(image, stamp) for image, stamp in zip(images, times)]
    reference = aligned(run(in_memory, camera)[0], truth)
    rows = []
    for name, path in write_containers(folder, images, times, camera).items():
        seconds = []
        for _ in range(REPEATS):
            trajectory, run_s = run(open_source(path), camera)
            seconds.append([run(in_memory, camera)[1], decoding_s(path), run_s])
        memory_s, decode_s, run_s = np.min(seconds, axis=0)
        found = aligned(trajectory, truth)
        gap_m = np.sqrt(np.mean([np.sum((found[frame] - reference[frame]) ** 2) for frame in found.keys() & reference]))
        rows.append(
            [name, len(found), round(1000 * gap_m, 1), memory_s, decode_s, run_s, run_s / (memory_s + decode_s)]
        )
    header = ["Container", "Posed", "Gap, mm (≤ 10)", "From memory, s", "Decoding, s", "Run, s", "Ratio (≤ 1.25)"]
    print_table(
        f"{CLIP_FRAMES} frames of kitchen in seven containers, against the same from memory; CPU time", header, rows
    )


def saving(folder):
    rows = []
    for name, options in [("all stages", []), ("--no-dense", ["--no-dense"])]:
        report = reconstruct(KITCHEN / "video.mp4", folder / "run", "--camera", KITCHEN / "camera.yaml", *options)
        map_s, size_mb = report["stage_s"]["map_file"], (folder / "run" / "map.acsfm").stat().st_size / 1e6
        share = 100 * map_s / sum(report["stage_s"].values())
        rows.append([name, map_s, share, size_mb, report["startup_s"], report["export_s"]])
    header = ["Run", "Map file, CPU s", "% of the stages' CPU (< 5)", "MB", "Start-up, s (≤ 2)", "Export, s (≤ 2)"]
    print_table("Saving on kitchen", header, rows)


def kills(folder):
    random, rows = np.random.default_rng(0), []
    for number, count in [(signal.SIGKILL, KILLS), (signal.SIGINT, 1), (signal.SIGTERM, 1)]:
        lost_s, opened = [], 0
        for trial in range(count):
            out = folder / f"{number.name}-{trial}"
            options = [KITCHEN / "video.mp4", "--camera", KITCHEN / "camera.yaml", "--no-dense", "-o", out]
            command = [sys.executable, "-c", WITNESS, "reconstruct", *options]
            with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
                posed = list(itertools.islice(child.stdout, int(random.integers(150, 900))))
                time.sleep(random.uniform(0, 0.05))
                child.send_signal(number)
                posed += [line for line in child.stdout if b" " not in line]
            try:
                with Reconstructor(config=Config(dense=False), map_path=out / "map.acsfm", read_only=True) as stored:
                    saved = stored.finish().trajectory
                opened += len(list(MapFile(out / "map.acsfm", writable=False).keyframes())) > 0
                lost_s.append(float(posed[-1]) - saved.times[-1])
            except InputError as error:
                print(error)
        rows.append([number.name, count, opened, *np.abs(np.round([np.median(lost_s), max(lost_s)], 2))])
    print_table(
        "Signals at random moments of kitchen",
        ["Signal", "Runs", "Maps that open", "Median loss, s", "Worst (≤ 5)"],
        rows,
    )


if __name__ == "__main__":
    for part in (containers, saving, kills):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as name:
                part(Path(name))
