"""Dense mapping: quality beside OpenCV's SGBM, and the stage's own cost.

python -m benchmarks.dense [quality] [cost]
"""

import sys
import time
from unittest import mock

import numpy as np

from acsfm_ros import Camera, Reconstructor
from acsfm_ros.config import Config
from acsfm_ros.dense import DenseMapper
from acsfm_ros.dense.fusion.surface import empty_model
from acsfm_ros.io import open_source
from support.paths import DATA

from .common import RUNS, peer, print_table, reconstruct, score

CASES = [
    ("kitchen", "own", True, "F >= 0.72, accuracy <= 1.5 cm"),
    ("kitchen", "own", False, ""),
    ("lounge", "true", True, "F >= 0.55"),
    ("lounge", "true", False, "F >= 0.40"),
]


def _figures(result):
    shares = [result[name] for name in ("f_score", "precision", "completeness")]
    return [*shares, 100 * result["accuracy_m"], 1000 * result["thickness_m"]]


def quality():
    rows = []
    for sequence, poses, anchors, target in CASES:
        folder, run = DATA / sequence, RUNS / f"dense-{sequence}-{'anchors' if anchors else 'stereo'}"
        options = ["--poses", folder / "groundtruth.tum"] * (poses == "true") + ["--no-anchors"] * (not anchors)
        report = reconstruct(folder / "video.mp4", run, "--camera", folder / "camera.yaml", *options)
        costs = report["processing_s"], report["cpu_s"], round(report["peak_mb"])
        rows.append([sequence, poses, "ours" if anchors else "stereo", *_figures(score(sequence, run)), *costs, target])
        if not anchors and (theirs := peer("sgbm", sequence)):
            rows.append(
                [sequence, "true", "SGBM", *_figures(theirs), theirs["wall_s"], theirs["cpu_s"], theirs["peak_mb"], ""]
            )
    header = ["sequence", "poses", "system", "F", "precision", "completeness", "accuracy cm", "thickness mm"]
    print_table(
        "Quality (thickness <= 6 mm; our times are of all stages)", [*header, "s", "CPU s", "MB", "target"], rows
    )


def _timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def cost():
    """Replay to the stage alone what the pipeline gives it on the kitchen."""
    camera, config = Camera.from_file(DATA / "kitchen" / "camera.yaml"), Config(anchors=False)
    spy = mock.Mock(**{"finish.return_value": empty_model(), "depth_maps.return_value": []})
    with mock.patch("acsfm_ros.reconstructor.DenseMapper", return_value=spy), Reconstructor(camera, config) as run:
        run.run(open_source(DATA / "kitchen" / "video.mp4", camera))
    mapper, stereo_s, snapshots_s, delays_s, now = DenseMapper(config), 0, [], [], 0
    steps = {"add_keyframe": mapper.add_keyframe, "start_update": mapper.add_update}
    for name, arguments, _ in spy.method_calls:
        if name not in steps:
            continue
        maps, spent_s = _timed(steps[name], *arguments)
        now, stereo_s = getattr(arguments[0], "time", now), stereo_s + spent_s
        if maps:
            snapshots_s.append(_timed(mapper.snapshot, False)[1])
            delays_s += [now - depth_map.time + spent_s + snapshots_s[-1] for depth_map in maps]
    finish_s = _timed(mapper.finish, *spy.finish.call_args.args)[1]
    rows = [
        ["depth maps", len(mapper.depth_maps()), ""],
        ["stereo, CPU s", stereo_s, ""],
        ["finish, CPU s", finish_s, ""],
        ["snapshot of the cloud, CPU s: median", np.median(snapshots_s), ""],
        ["snapshot of the cloud, CPU s: worst", max(snapshots_s), ""],
        ["keyframe to snapshot, video time plus this stage's work, s: median", np.median(delays_s), "<= 1"],
        ["share of keyframes within 1 s", np.mean(np.less_equal(delays_s, 1)), ""],
    ]
    print_table("The stage alone on the kitchen, without anchors", ["figure", "measured", "target"], rows)


if __name__ == "__main__":
    parts = {"quality": quality, "cost": cost}
    for part in sys.argv[1:] or parts:
        parts[part]()
