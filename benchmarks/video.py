"""Video through the command line, beside ORB-SLAM3: `python -m benchmarks.video [PART ...]`."""

import sys
from dataclasses import replace

import cv2
import matplotlib.pyplot as plt
import numpy as np

from acsfm_ros import Camera, Config, NoReconstruction, Reconstructor
from acsfm_ros.geometry.poses import Trajectory, pose_from
from acsfm_ros.io import open_source
from acsfm_ros.io.tum import read_tum, write_tum
from acsfm_ros.records import Frame
from support.paths import DATA

from .common import RUNS, peer, print_table, reconstruct, score

TARGETS = {
    "kitchen": "≥ 99%, ≤ 6.7 mm",
    "tsukuba": "≥ 99%, ≤ 5 mm",
    "street": "≥ 99%, ≤ 300 mm",
    "rotation": "≥ 95%, ≤ 2.5°",
    "lounge": "≥ 90%, ≤ 150 mm",
}
SAME_PLACE = {"campus_loop": (12, 467), "office_loop": (12, 236)}
REPEATS = 3


def ours(name, *options, calibrated=True):
    run, camera = RUNS / f"acsfm-{name}", DATA / name / "camera.yaml"
    given = ["--camera", camera] if calibrated and camera.exists() else []
    return reconstruct(DATA / name / "video.mp4", run, *given, *options), run


def error(name, figures):
    return figures.get("rotation_deg", np.nan) if name == "rotation" else 1000 * figures.get("ate_m", np.nan)


def whole():
    rows = []
    for name in ("kitchen", "tsukuba", "street"):
        report, run = ours(name)
        figures = score(name, run)
        dense = [
            figures.get("f_score", ""),
            *(1000 * figures.get(key, np.nan) for key in ("accuracy_m", "thickness_m")),
        ]
        costs = [report[key] for key in ("startup_s", "processing_s", "export_s", "wall_s")]
        rows.append([name, figures["posed"], error(name, figures), *dense, *costs, round(report["peak_mb"])])
    header = ["Clip", "Posed", "ATE, mm", "F", "Accuracy, mm", "Thickness, mm", "Start-up, s", "Processing, s"]
    title = "All five stages (kitchen: F ≥ 0.72, ≤ 15 mm, ≤ 6 mm thick, processing ≤ 16.7 s, ≤ 1,500 MB)"
    print_table(title, [*header, "Export, s", "Whole run, s", "Peak MB"], rows)


def tracking():
    rows = []
    for name, target in TARGETS.items():
        reports, theirs, files = [], [], set()
        for _ in range(REPEATS):
            report, run = ours(name, "--no-dense")
            reports.append(report)
            files.add((run / "trajectory.tum").read_bytes())
            theirs += filter(None, [peer("orbslam3", name)])
        final, online = score(name, run), score(name, run, "--trajectory", "trajectory_online.tum")
        seconds = np.median([report["processing_s"] for report in reports])
        peer_s = np.median([each["wall_s"] for each in theirs] or [np.nan])
        best = max(theirs, key=lambda each: (round(each["posed"], 2), -error(name, each)), default={"posed": 0.0})
        rows.append(
            [name, target, final["posed"], error(name, final), error(name, online), best["posed"], error(name, best),
             seconds, peer_s, peer_s / seconds, round(report["peak_mb"]), len(files) == 1]
        )  # fmt: skip
    header = ["Clip", "Target", "Posed", "Error", "As published", "ORB posed", "ORB error", "s", "ORB s", "Speed (≥ 2)"]
    title = f"--no-dense beside ORB-SLAM3: median times and its best result of {REPEATS} runs"
    print_table(title, [*header, "Peak MB", "Repeats exactly"], rows)
    plot_tracking(rows)


def plot_tracking(rows):
    names, _, posed, errors, _, their_posed, their_errors, seconds, their_seconds, *_ = zip(*rows)
    figure, axes = plt.subplots(1, 3, figsize=(10, 2.8), sharey=True, layout="constrained")
    panels = {
        "Seconds": (seconds, their_seconds),
        "Frames posed, %": (np.multiply(posed, 100), np.multiply(their_posed, 100)),
        "Error, mm (rotation: °)": (errors, their_errors),
    }
    for axis, (title, pair) in zip(axes, panels.items()):
        for label, values, shift, colour in zip(("acsfm", "ORB-SLAM3"), pair, (-0.2, 0.2), ("C0", "0.65")):
            axis.bar_label(axis.barh(np.arange(len(names)) + shift, values, 0.4, color=colour, label=label), fmt="%.3g")
        axis.set(title=title, yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
        axis.spines[["top", "right"]].set_visible(False)
    axes[2].set_xscale("log")
    axes[0].legend(frameon=False, loc=(0.55, 0.5))
    figure.savefig(RUNS / "tracking.png", dpi=90)


def loops():
    rows, (figure, axes) = [], plt.subplots(1, 2, figsize=(9, 3.5), layout="tight")
    for axis, (name, frames) in zip(axes, SAME_PLACE.items()):
        report, run = ours(name, "--no-dense")
        trajectory = read_tum(run / "trajectory.tum")
        centres, ends = trajectory.world_from_cam[:, :3, 3], np.array([trajectory.at(i / 5)[:3, 3] for i in frames])
        gap = np.linalg.norm(ends[0] - ends[1]) / np.linalg.norm(np.diff(centres, axis=0), axis=1).sum()
        rows.append([name, report["posed"] / report["frames"], report["loops"], 100 * gap, report["processing_s"]])
        axis.plot(*centres[:, :2].T, "-", *ends[:, :2].T, "o")
        axis.set(title=name, aspect="equal")
    figure.savefig(RUNS / "loops.png")
    print_table("Loops (plot: runs/loops.png)", ["Clip", "Posed (≥ 0.95)", "Loops", "Gap, % of path (≤ 3)", "s"], rows)


def calibration():
    _, run = ours("kitchen", "--no-dense", calibrated=False)
    found, true = (Camera.from_file(folder / "camera.yaml").focal_px for folder in (run, DATA / "kitchen"))
    figures = score("kitchen", run)
    row = [figures["posed"], error("kitchen", figures), 100 * abs(found / true - 1)]
    print_table("kitchen without calibration", ["Posed", "ATE, mm (at most doubled)", "Focal error, % (≤ 2)"], [row])


def metres():
    """Odometry whose every step is off by 5% of its length, and whose every reading jitters by 5 mm."""
    rng, rows = np.random.default_rng(0), []
    for name in ("street", "kitchen"):
        truth = read_tum(DATA / name / "groundtruth.tum")
        steps = np.diff(truth.world_from_cam[:, :3, 3], axis=0, prepend=0)
        steps += 0.05 * np.linalg.norm(steps, axis=1, keepdims=True) * rng.normal(size=steps.shape)
        centres = np.cumsum(steps, axis=0) + rng.normal(0, 0.005, steps.shape)
        write_tum(RUNS / "odometry.tum", Trajectory(truth.times, pose_from(truth.world_from_cam[:, :3, :3], centres)))
        report, run = ours(name, "--no-dense", "--odometry", RUNS / "odometry.tum")
        figures = score(name, run)
        off = 100 * abs(figures["metres_per_unit"] - 1)
        rows.append([name, report["metric"], off, 2, error(name, figures)])
    print_table("Scale from odometry", ["Clip", "Metric", "Scale error, %", "Target, %", "ATE, mm"], rows)


def altered(name):
    """The clip reversed, mirrored, cropped and from a later start, as (label, images, camera, truth)."""
    images = [frame.grey.copy() for frame in open_source(DATA / name / "video.mp4")]
    camera, truth = Camera.from_file(DATA / name / "camera.yaml"), read_tum(DATA / name / "groundtruth.tum")
    times, poses, flip = truth.times, truth.world_from_cam, np.diag([-1.0, 1, 1, 1])
    yield "reversed", images[::-1], camera, Trajectory(times, poses[::-1])
    distortion = np.multiply(camera.distortion, [1, 1, 1, -1, 1])
    mirror = replace(camera, cx=camera.width - 1 - camera.cx, distortion=tuple(distortion))
    yield "mirrored", [cv2.flip(image, 1) for image in images], mirror, Trajectory(times, flip @ poses @ flip)
    left, top = camera.width // 12, camera.height // 12
    size = {"width": camera.width - 2 * left, "height": camera.height - 2 * top}
    crop = replace(camera, **size, cx=camera.cx - left, cy=camera.cy - top)
    yield "cropped", [image[top:-top, left:-left].copy() for image in images], crop, truth
    start = len(images) // 5
    yield "later start", images[start:], camera, Trajectory(times[start:], poses[start:])


def variants():
    rows, run = [], RUNS / "variant"
    run.mkdir(exist_ok=True)
    for name, target in TARGETS.items():
        rows.append([name, target])
        for _, images, camera, truth in altered(name):
            write_tum(run / "groundtruth.tum", truth)
            with Reconstructor(camera, Config(dense=False)) as reconstructor:
                try:
                    trajectory = reconstructor.run(map(Frame.from_image, images, truth.times)).trajectory
                except NoReconstruction:
                    trajectory = Trajectory()
            write_tum(run / "trajectory.tum", trajectory)
            figures = score(run, run)
            rows[-1].append(f"{figures['posed']:.0%}, {error(name, figures):.3g}")
    print_table(
        "Altered clips: posed, error", ["Clip", "Target", "Reversed", "Mirrored", "Cropped", "Later start"], rows
    )


def localising():
    camera, path = Camera.from_file(DATA / "kitchen" / "camera.yaml"), RUNS / "half.acsfm"
    frames = [Frame.from_image(frame.grey.copy(), frame.time) for frame in open_source(DATA / "kitchen" / "video.mp4")]
    path.unlink(missing_ok=True)
    with Reconstructor(camera, Config(dense=False), map_path=path) as reconstructor:
        reconstructor.run(frames[:500])
    with Reconstructor(camera, Config(localize=True), map_path=path) as reconstructor:
        online = reconstructor.run(frames[500:]).online
    write_tum(RUNS / "localised.tum", online)
    ate_m = score("kitchen", RUNS, "--trajectory", "localised.tum")["ate_m"]
    header = ["Posed", "First pose after, s (≤ 1)", "ATE as published, mm (≤ 20)"]
    row = [len(online) / 500, online.times[0] - frames[500].time, 1000 * ate_m]
    print_table("kitchen's second half, localised in a map of its first", header, [row])


if __name__ == "__main__":
    RUNS.mkdir(exist_ok=True)
    for part in sys.argv[1:] or ["whole", "tracking", "loops", "calibration", "metres", "variants", "localising"]:
        globals()[part]()
