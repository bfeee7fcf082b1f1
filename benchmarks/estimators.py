"""The estimators beside PoseLib and OpenCV's USAC, on one thread. The peers get their best threshold; ours get none.

python -m benchmarks.estimators [real] [grid] [noise] [unrelated]
"""

import itertools
import json
import os
import subprocess
import sys
import time

import cv2
import numpy as np
import poselib

import acsfm_ros
from acsfm_ros import Camera
from acsfm_ros.geometry.poses import pose_from, transform
from support.match_scenes import PINHOLE, make_scene, pose_error_deg, unrelated
from support.paths import DATA, ROOT

from .common import RUNS, TOOLS, print_table

CONFIDENCE, ITERATIONS = 0.999, 10_000
LENS = {"model": "PINHOLE", "width": 640, "height": 480, "params": [PINHOLE.fx, PINHOLE.fy, PINHOLE.cx, PINHOLE.cy]}
K = PINHOLE.matrix
FAILED_PX, FAILED_DEG = 5.0, 20.0


def options(threshold_px):
    limits = {"max_reproj_error": threshold_px, "max_epipolar_error": threshold_px}
    return limits | {"success_prob": CONFIDENCE, "min_iterations": 20, "max_iterations": ITERATIONS}


def usac_pose(scene, threshold_px):
    usac = cv2.UsacParams()
    usac.threshold, usac.confidence, usac.maxIterations = threshold_px, CONFIDENCE, ITERATIONS
    found, _, turn, shift, _ = cv2.solvePnPRansac(scene.points, scene.pixels2, K, None, params=usac)
    return pose_from(cv2.Rodrigues(turn)[0], shift.ravel()) if found else None


def transfer_px(matrix, scene):
    return np.linalg.norm(cv2.perspectiveTransform(scene.exact1[None], matrix)[0] - scene.exact2, axis=1).mean()


def epipolar_px(matrix, scene):
    lines = cv2.computeCorrespondEpilines(scene.exact1, 1, matrix).reshape(-1, 3)
    return abs((lines[:, :2] * scene.exact2).sum(1) + lines[:, 2]).mean()


def reprojection_px(pose, scene):
    return np.linalg.norm(PINHOLE.project(transform(pose, scene.points)) - scene.exact2, axis=1).mean()


def field(fit, name):
    return None if fit is None else getattr(fit, name)


# For each model: its error on the noise-free matches, then our estimator, PoseLib's and USAC's.
MODELS = {
    "homography": (
        transfer_px,
        lambda s, _: field(acsfm_ros.estimate_homography(s.pixels1, s.pixels2, (640, 480)), "matrix"),
        lambda s, px: poselib.estimate_homography(s.pixels1, s.pixels2, options(px), {})[0],
        lambda s, px: cv2.findHomography(s.pixels1, s.pixels2, cv2.USAC_MAGSAC, px, None, ITERATIONS, CONFIDENCE)[0],
    ),
    "fundamental": (
        epipolar_px,
        lambda s, _: field(acsfm_ros.estimate_fundamental(s.pixels1, s.pixels2, (640, 480)), "matrix"),
        lambda s, px: poselib.estimate_fundamental(s.pixels1, s.pixels2, options(px), {})[0],
        lambda s, px: cv2.findFundamentalMat(s.pixels1, s.pixels2, cv2.USAC_MAGSAC, px, CONFIDENCE, ITERATIONS)[0],
    ),
    "resection": (
        reprojection_px,
        lambda s, _: field(acsfm_ros.estimate_absolute_pose(s.pixels2, s.points, PINHOLE), "cam_from_world"),
        lambda s, px: poselib.estimate_absolute_pose(s.pixels2, s.points, LENS, options(px), {})[0].Rt,
        usac_pose,
    ),
}


def measure(solve, error, scenes, threshold_px):
    """The mean error, in which a failure counts as FAILED_PX, and the mean CPU time in ms."""
    solve(scenes[0], threshold_px)
    start = time.process_time()
    models = [solve(scene, threshold_px) for scene in scenes]
    spent_ms = (time.process_time() - start) * 1e3 / len(scenes)
    errors = [np.inf if model is None else error(model, scene) for model, scene in zip(models, scenes)]
    return float(np.fmin(errors, FAILED_PX).mean()), spent_ms


def peer_at_best(solve, error, scenes):
    return min(measure(solve, error, scenes, threshold_px) for threshold_px in (1.0, 2.0, 3.0))


def grid():
    rows = []
    for name, n, share in itertools.product(MODELS, (100, 1000, 10_000), (0.2, 0.5, 0.9)):
        error, ours, *peers = MODELS[name]
        trials = {100: 100, 1000: 24, 10_000: 6}[n]
        scenes = [make_scene(seed, n, share, planar=name == "homography") for seed in range(trials)]
        theirs = [peer_at_best(peer, error, scenes) for peer in peers]
        errors, times = zip(measure(ours, error, scenes, None), *theirs)
        rows.append([name, n, f"{share:.0%}", *errors, errors[0] / min(errors[1:]), *times, min(times[1:]) / times[0]])
    header = ["model", "matches", "inliers", "px", "PoseLib", "USAC", "ratio (<= 1)"]
    print_table("Noise of 0.5 px", [*header, "ms", "PoseLib", "USAC", "speed-up (>= 2)"], rows)


def poselib_essential(scene, threshold_px):
    return poselib.estimate_relative_pose(scene.pixels1, scene.pixels2, LENS, LENS, options(threshold_px), {})[0].Rt


def noise(trials=100):
    """Relative pose from 300 matches, 60% of them right. Draws the plot."""
    import matplotlib.pyplot as plt

    rows = []
    for noise_px in (0.2, 0.5, 1.0, 2.0, 4.0):
        scenes = [make_scene(seed, 300, 0.6, noise_px) for seed in range(trials)]
        fits = [acsfm_ros.estimate_essential(s.pixels1, s.pixels2, PINHOLE) for s in scenes]

        def mean_error(poses, scenes=scenes):
            errors = [
                pose_error_deg(pose, s.second_from_first) if pose is not None else np.inf
                for pose, s in zip(poses, scenes)
            ]
            return float(np.fmin(errors, FAILED_DEG).mean())

        ours = mean_error([field(fit, "second_from_first") for fit in fits])
        theirs, best_px = min(
            (mean_error([poselib_essential(s, k * noise_px) for s in scenes]), k * noise_px) for k in (1.5, 2, 3, 4, 6)
        )
        at_one = mean_error([poselib_essential(s, 1.0) for s in scenes])
        thresholds = np.percentile([fit.threshold_px for fit in fits if fit], (10, 50, 90))
        rows.append([noise_px, *map(float, thresholds), ours, theirs, best_px, ours / theirs, at_one])
    header = [
        "noise px",
        "threshold px: 10%",
        "median",
        "90%",
        "error deg",
        "PoseLib",
        "at px",
        "ratio (<= 1.1)",
        "PoseLib at 1 px",
    ]
    print_table("Relative pose against noise", header, rows)

    sigma, low, median, high, ours, theirs, _, _, at_one = np.transpose(rows)
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    left.fill_between(sigma, low, high, alpha=0.25, label="10th to 90th percentile")
    left.plot(sigma, median, "o-", label="median")
    right.plot(sigma, ours, "o-", label="acsfm_ros, no threshold")
    right.plot(sigma, theirs, "s--", label="PoseLib, best threshold for each level")
    right.plot(sigma, at_one, "^:", label="PoseLib, 1 px")
    for axes, label in ((left, "chosen threshold (px)"), (right, "mean pose error (degrees)")):
        axes.set(xlabel="noise in each coordinate (px)", ylabel=label, xlim=0, ylim=0)
        axes.legend()
    RUNS.mkdir(exist_ok=True)
    figure.savefig(RUNS / "threshold_against_noise.png", dpi=100)


def unrelated_matches(trials=300):
    guess = Camera.guess(640, 480)
    estimators = {
        "essential": lambda a, b, _: acsfm_ros.estimate_essential(a, b, PINHOLE),
        "fundamental": lambda a, b, _: acsfm_ros.estimate_fundamental(a, b, (640, 480)),
        "homography": lambda a, b, _: acsfm_ros.estimate_homography(a, b, (640, 480)),
        "rotation": lambda a, b, _: acsfm_ros.estimate_rotation(a, b, PINHOLE),
        "resection": lambda _, b, points: acsfm_ros.estimate_absolute_pose(b, points, PINHOLE),
        "with focal": lambda _, b, points: acsfm_ros.estimate_absolute_pose(b, points, guess),
    }
    rows = []
    for layout in ("uniform", "clustered", "duplicated"):
        sets = [unrelated(seed, layout, n=(30, 100, 100, 1000)[seed % 4]) for seed in range(trials)]
        rows.append([layout, *(sum(solve(*matches) is not None for matches in sets) for solve in estimators.values())])
    print_table(
        f"Models found in {trials} sets of unrelated matches (<= {trials // 100})", ["layout", *estimators], rows
    )


def real():
    RUNS.mkdir(exist_ok=True)
    sequences = [DATA / name for name in ("fountain", "herzjesu", "castle", "kitchen", "lounge", "street")]
    command = [sys.executable, TOOLS / "relative_pose.py", *sequences, "--quick", "--json", RUNS / "relative_pose.json"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"PYTHONPATH": str(ROOT)})
    table = json.loads((RUNS / "relative_pose.json").read_text())
    rows = [[name, *row.values(), table["PoseLib"]["mean_ms"] / row["mean_ms"]] for name, row in table.items()]
    header = ["", "threshold px", "AUC to 5 deg (>= PoseLib's)", "median deg", "ms", "speed-up (>= 4, aim 8)"]
    print_table("Relative pose from real SIFT matches", header, rows)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    parts = {"real": real, "grid": grid, "noise": noise, "unrelated": unrelated_matches}
    for part in sys.argv[1:] or parts:
        parts[part]()
