"""Photo collections through the command line, beside openMVG.

    python -m benchmarks.photos [peers] [uncalibrated] [mixed] [thresholds] [scale]

`scale` renders 1,100 photos the first time, which takes a minute; `colmap` adds that peer to `peers`, and two minutes.
"""

import contextlib
import shutil
import sys
from unittest import mock

import cv2
import numpy as np

from acsfm_ros import Camera
from acsfm_ros.acransac.nfa import fixed_threshold
from acsfm_ros.config import Config
from acsfm_ros.geometry.poses import fit_similarity, transform
from acsfm_ros.io.formats.calibration import write_calibration
from acsfm_ros.io.tum import read_tum
from acsfm_ros.pairs import PairScheduler
from acsfm_ros.sfm.map import adjustment
from acsfm_ros.sfm.photos import polish, tracks
from acsfm_ros.synthetic import render_building_walk
from acsfm_ros.system import verified_pairs
from acsfm_ros.twoview import PoseEstimator
from support.paths import DATA
from support.photo_sets import PHOTO_SETS, build, error_mm, load

from .common import RUNS, peer, print_table, reconstruct, score

TARGET_MM = {"fountain": 2.8, "herzjesu": 3.7, "castle": 65.0}
FRAMES_APART = 10


def run_set(name, *options):
    run = RUNS / f"photos-{name}"
    return reconstruct(DATA / name / "images", run, "--no-dense", *options) | score(name, run), run


def peers(names=("openmvg",)):
    rows = []
    for name in PHOTO_SETS:
        ours = run_set(name, "--camera", DATA / name / "camera.yaml")[0]
        figures = [
            ours["posed"],
            1e3 * ours["ate_m"],
            TARGET_MM[name],
            ours["processing_s"],
            "",
            round(ours["peak_mb"]),
        ]
        rows.append([name, "acsfm", *figures, sum(ours["stage_s"].values())])
        for other in names:
            if theirs := peer(other, name):
                times = [theirs["wall_s"], theirs["wall_s"] / ours["processing_s"], theirs["peak_mb"], theirs["cpu_s"]]
                rows.append([name, other, theirs["posed"], 1e3 * theirs["ate_m"], "", *times])
    header = ["set", "system", "posed", "ATE mm", "target mm", "s", "our speed (target 2, aim 4)", "MB (target 1000)"]
    print_table("Calibrated photo sets", [*header, "CPU s"], rows)


def uncalibrated():
    rows = []
    for name in PHOTO_SETS:
        ours, run = run_set(name)
        found, true = (Camera.from_file(folder / "camera.yaml").focal_px for folder in (run, DATA / name))
        rows.append([name, ours["posed"], 1e3 * ours["ate_m"], 100 * abs(found / true - 1)])
    print_table("Without calibration", ["set", "posed", "ATE mm (target: at most doubled)", "focal % (target 2)"], rows)


def mixed():
    folder = RUNS / "photos-mixed-input"
    folder.mkdir(parents=True, exist_ok=True)
    files = [file for name in PHOTO_SETS for file in sorted((DATA / name / "images").iterdir())]
    for number, index in enumerate(np.random.default_rng(0).permutation(len(files))):
        shutil.copyfile(files[index], folder / f"photo{number}.jpg")
    ours = reconstruct(folder, RUNS / "photos-mixed", "--no-dense")
    header = ["photos", "maps (two scenes)", "posed in the largest (30)", "s"]
    print_table("The three sets shuffled", header, [[ours[key] for key in ("frames", "maps", "posed", "processing_s")]])


def thresholds():
    """A fixed threshold serves the pairs, the resections and the adjustment's outliers alike, with no slack."""
    sets, rows = {name: load([name], 100) for name in (*PHOTO_SETS, "kitchen", "lounge")}, []
    for threshold_px in (None, 1, 4, 12):
        rows.append([f"{threshold_px} px" if threshold_px else "adaptive"])
        for photos in sets.values():
            keyframes = [photo.keyframe for photo in photos]
            scheduler, estimator = PairScheduler(Config()), PoseEstimator(Config())
            for keyframe in keyframes:
                scheduler.add_keyframe(keyframe)
                estimator.add_keyframe(keyframe)
            with contextlib.ExitStack() as stack:
                if threshold_px:
                    stack.enter_context(fixed_threshold(threshold_px))
                    for module, slack in (adjustment, "PATIENCE"), (polish, "LINKING"), (tracks, "LINKING"):
                        stack.enter_context(mock.patch.object(module, slack, 1.0))
                update = build(keyframes, list(verified_pairs(scheduler, estimator)))
            rows[-1].append("{} at {:.1f}".format(*error_mm(photos, update, photos[0].scene)))
    print_table("Photos posed in one map, and their ATE in mm", ["threshold", *sets], rows)


def scale():
    rows = []
    for count in (100, 1000):
        walk, folder = render_building_walk(FRAMES_APART * count), RUNS / f"photos-{count}-input"
        shuffled = FRAMES_APART * np.random.default_rng(0).permutation(count)
        if not (folder / "camera.yaml").exists():
            folder.mkdir(parents=True, exist_ok=True)
            for number, index in enumerate(shuffled):
                cv2.imwrite(str(folder / f"photo{number}.jpg"), walk.image(index))
            write_calibration(folder / "camera.yaml", walk.camera)
        ours = reconstruct(folder, run := RUNS / f"photos-{count}", "--no-dense", "--camera", folder / "camera.yaml")
        found = read_tum(run / "trajectory.tum")
        centres = found.world_from_cam[:, :3, 3]
        truth = walk.trajectory.world_from_cam[shuffled[found.times.round().astype(int)], :3, 3]
        ate_m = np.sqrt(((transform(fit_similarity(centres, truth), centres) - truth) ** 2).sum(axis=1).mean())
        seconds = ours["processing_s"]
        ratio = seconds / (rows[0][3] if rows else seconds)
        rows.append(
            [count, ours["posed"], 1e3 * ate_m, seconds, ratio, sum(ours["stage_s"].values()), round(ours["peak_mb"])]
        )
    header = ["photos", "posed", "ATE mm", "s", "ratio (target 15)", "CPU s", "MB"]
    print_table("Rendered rooms, in random order", header, rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (peers, uncalibrated, mixed, thresholds, scale)}
    for word in sys.argv[1:] or list(parts):
        peers(("openmvg", "colmap")) if word == "colmap" else parts[word]()
