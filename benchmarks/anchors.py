"""What shape anchors add: `python -m benchmarks.anchors [forest] [lounge] [kitchen] [outdoors] [ablation]`.

Each sequence is mapped once, and its stereo is then completed and fused in each way, so that only the anchors differ.
"""

import functools
import sys
import time
from dataclasses import replace
from unittest import mock

import cv2
import numpy as np
from scipy.spatial import cKDTree

from acsfm_ros import Camera, Reconstructor, synthetic
from acsfm_ros.config import Config
from acsfm_ros.dense import DenseMapper
from acsfm_ros.dense.anchors import AnchorDatabase, Step
from acsfm_ros.dense.anchors.database import RgbdFrame
from acsfm_ros.dense.anchors.evidence import rays
from acsfm_ros.dense.anchors.matching import Query
from acsfm_ros.dense.anchors.shapes import sample_windows
from acsfm_ros.dense.anchors.training import RIGHT_M, imitate_stereo, mean_errors
from acsfm_ros.io import open_source
from acsfm_ros.io.formats.anchor_files import load_anchors
from acsfm_ros.io.formats.ply import write_ply
from acsfm_ros.io.sources.rgbd import read_rgbd
from acsfm_ros.io.tum import read_tum, write_tum
from acsfm_ros.records import Origin
from acsfm_ros.synthetic.stills import STILL_CAMERA
from support.paths import DATA

from .anchor_data import real_rooms
from .common import RUNS, print_table, score

FIGURES = ["f_score", "precision", "completeness", "accuracy_m", "thickness_m"]


@functools.cache
def anchors_of(name):
    built_in = load_anchors(Config())
    if name == "built-in":
        return built_in
    frames = read_rgbd(DATA / name) if name == "rgbd_rooms" else [floating_boxes(seed) for seed in range(180)]
    return replace(built_in, database=AnchorDatabase.build(frames))


def floating_boxes(seed):
    """A frame that is like no room."""
    random = np.random.default_rng(seed)
    centres, sizes = random.uniform((-3, 2, -3), (3, 6, 3), (150, 3)), random.uniform(0.2, 1, (150, 3))
    scene = [synthetic.Box(c, s, texture=i, yaw=random.uniform(0, 3)) for i, (c, s) in enumerate(zip(centres, sizes))]
    scene.append(synthetic.Box((0, 7, 0), (30, 1, 30)))
    view = synthetic.render(scene, synthetic.look_at((0, 0, 0), (0, 1, 0)), STILL_CAMERA)
    return RgbdFrame.of(STILL_CAMERA, *view)


class Mapped:
    """A sequence's stereo. It stands in for the dense mapper's anchors, and hands the work to any or none."""

    def __init__(self, sequence):
        self.sequence, self.anchors, self.neighbours = sequence, None, anchors_of("built-in").neighbours
        folder = DATA / sequence
        poses = read_tum(folder / "groundtruth.tum") if sequence == "lounge" else None
        source = open_source(folder / "video.mp4" if (folder / "video.mp4").exists() else folder / "images")
        with (
            mock.patch("acsfm_ros.reconstructor.load_anchors", return_value=self),
            mock.patch.object(DenseMapper, "finish", autospec=True, side_effect=DenseMapper.finish) as finish,
            Reconstructor(Camera.from_file(folder / "camera.yaml"), poses=poses) as reconstructor,
        ):
            result = reconstructor.run(source)
        self.mapper, self.update = finish.call_args.args
        self.trajectory, self.checked = result.trajectory, self.mapper.depth_maps()
        self.model = functools.cache(lambda *way: self._fuse(*way) if way else result.dense)
        self.score = functools.cache(self._score)

    def complete_all(self, maps, neighbours, run):
        self.maps, self.near, start = maps, neighbours, time.process_time()
        done = self.anchors.complete_all(maps, neighbours, run) if self.anchors else maps
        self.cpu_s = time.process_time() - start
        return done

    def _fuse(self, database, step=Step.OCCLUSION):
        self.anchors = replace(anchors_of(database), last_step=step)
        return self.mapper.finish(self.update)

    def _score(self, *way, origins=tuple(Origin)):
        model, run = self.model(*way), RUNS / f"anchors-{self.sequence}"
        run.mkdir(parents=True, exist_ok=True)
        kept = np.isin(model.source, origins)
        write_tum(run / "trajectory.tum", self.trajectory)
        write_ply(run / "dense.ply", model.points[kept], model.colours[kept])
        return score(self.sequence, run)

    def row(self, *way):
        return [self.score(*way)[name] for name in FIGURES]

    def sensed(self):
        """Each keyframe that has the sensor's depth, as its row in `maps` and that inverse depth."""
        for file in sorted((DATA / self.sequence / "depth").glob("*.png")):
            for row in [i for i, m in enumerate(self.maps) if abs(m.time - float(file.stem)) < 0.005]:
                depth = cv2.resize(cv2.imread(str(file), -1), self.maps[row].camera.size, interpolation=0) / 1000
                yield row, np.divide(1, depth, out=np.zeros_like(depth), where=(depth > 0) & (depth < 5))


mapped = functools.cache(Mapped)


def forest_row(queries):
    """The number of anchors; then precision and recall, theirs and those of each window's best match by HOG."""
    forest, counts, possible = anchors_of("built-in").forest, np.zeros((2, 2)), 0
    for query, truth in queries:
        found, anchors = query.search(), query.anchors(forest, propagations=0)[0]
        possible += len(np.unique(found.window[mean_errors(found, query.windows, truth) <= RIGHT_M]))
        for count, matches in zip(counts, [anchors, found[np.unique(found.window, return_index=True)[1]]]):
            errors = mean_errors(matches, query.windows, truth)
            count += (errors <= RIGHT_M).sum(), np.isfinite(errors).sum()
    return [int(counts[0, 1]), *(share for right, every in counts for share in (right / every, right / possible))]


FOREST_COLUMNS = ["anchors", "within 10 cm", "recall", "best match alone: within 10 cm", "recall"]


def forest():
    (known, unseen), random = real_rooms(), np.random.default_rng(1)
    database = AnchorDatabase.build(known)
    queries = ((Query(database, f.camera, f.image, *imitate_stereo(f, random)), f.inverse) for f in unseen)
    print_table("The forest on unseen rooms (target: 0.85 within 10 cm)", FOREST_COLUMNS, [forest_row(queries)])


def gains(sequence, databases, target):
    run = mapped(sequence)
    rows = [["none", *run.row(), 0.0]] + [[name, *run.row(name), run.cpu_s] for name in databases]
    print_table(f"{sequence} ({target})", ["database", *FIGURES, "anchors' CPU s"], rows)


def lounge():
    gains("lounge", ["built-in", "rgbd_rooms"], "target: F +0.05 and completeness +0.082 with rgbd_rooms; OpenMVS 0.37")


def kitchen():
    gains("kitchen", ["built-in"], "target: a higher F; OpenMVS 0.58 at the true poses")


def could_be_sky(image):
    """Smooth, bright regions that touch the top, less their rims. Pale walls are among them."""
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    smooth = (cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((7, 7))) < 12) & (grey > 140)
    labels = cv2.connectedComponents(smooth.view(np.uint8))[1]
    return smooth & np.isin(labels, labels[0])


def outdoors():
    rows = []
    for sequence in ("street", "fountain"):
        run = Mapped(sequence)
        run.model("built-in")
        maps = run.mapper.depth_maps()
        added, sky = [(m.depth > 0) & (m.source != Origin.STEREO) for m in maps], [could_be_sky(m.image) for m in maps]
        rows.append([sequence, int(np.sum(added)), int(np.sum(sky)), int(np.logical_and(added, sky).sum())])
        worst = np.argsort(-np.logical_and(added, sky).sum((1, 2)))[:4]
        marked = [
            np.where(added[i][..., None], maps[i].image // 2 + np.uint8([0, 0, 127]), maps[i].image) for i in worst
        ]
        RUNS.mkdir(exist_ok=True)
        cv2.imwrite(str(RUNS / f"anchors-{sequence}.png"), np.vstack(marked))
    header = ["sequence", "pixels transferred", "pixels that could be sky", "both"]
    print_table("Outdoors (target: none in the sky; the worst views are in runs/anchors-*.png)", header, rows)


def window_rows(run, anchors):
    """The paper's figures inside anchors' windows: the median distance to the truth, and the truth within 3 cm."""
    distances = {"anchors": ([], []), "stereo": ([], [])}
    for row, truth in run.sensed():
        query = anchors.query(run.maps[row], run.near[row])
        found = query.anchors(anchors.forest)[0]
        windows, grid = query.windows[found.window], rays(run.maps[row].camera).reshape(3, *truth.shape)
        directions = np.stack([sample_windows(axis, windows) for axis in grid], -1)
        true, stereo = (sample_windows(values, windows) for values in (truth, 1 / run.checked[row].depth))
        for (errors, gaps), shapes in zip(distances.values(), (found.inverse, stereo)):
            for ray, sensed, shape in zip(directions, true, shapes):
                real, own = (
                    ray[k] / q[k, None] for q, k in [(sensed, sensed > 0), (shape, (shape > 0) & (sensed > 0))]
                )
                errors.extend(cKDTree(real).query(own)[0])
                gaps.extend(cKDTree(own).query(real)[0])
    return [[name, np.median(errors), np.mean(np.array(gaps) < 0.03)] for name, (errors, gaps) in distances.items()]


def ablation():
    run = mapped("lounge")
    steps = [[f"+ {step.name.lower()}", *run.row("rgbd_rooms", step)] for step in list(Step)[:-1]]
    rows = [["stereo", *run.row()], *steps, ["+ occlusion", *run.row("rgbd_rooms")]]
    print_table("lounge, step by step, with rgbd_rooms", ["steps", *FIGURES], rows)

    header = ["points", "median error m", "truth within 3 cm"]
    print_table("Windows (published: 0.038, 0.634; 0.021, 0.442)", header, window_rows(run, anchors_of("rgbd_rooms")))
    scores = {"transferred": run.score("rgbd_rooms", origins=(Origin.ANCHOR, Origin.PLANE))}
    scores |= {"stereo": run.score(), "combined": run.score("rgbd_rooms")}
    rows = [[name, figures["accuracy_m"], figures["completeness"]] for name, figures in scores.items()]
    print_table("Whole scene (published: 0.018, 0.216; 0.016, 0.274; 0.018, 0.356)", header, rows)

    rows = []
    for name in ("rgbd_rooms", "built-in", "floating boxes"):
        queries = ((anchors_of(name).query(run.maps[i], run.near[i]), truth) for i, truth in run.sensed())
        rows.append([name, *forest_row(queries), run.score(name, Step.PROPAGATION)["f_score"]])
    print_table("lounge, by database", ["database", *FOREST_COLUMNS, "F without planes"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (forest, lounge, kitchen, outdoors, ablation)}
    for name in sys.argv[1:] or ["forest", "lounge", "kitchen"]:
        parts[name]()
