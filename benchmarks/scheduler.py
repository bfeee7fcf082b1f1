"""The variants of Barath et al.'s table and our ratio gate, on three photo sets mixed with 100 views of two videos.

    python -m benchmarks.scheduler [LOOK_ALIKES_PER_IMAGE ...]

Every variant gets the same candidate pairs and the same matches, and none searches for more. Time is the CPU time of
scheduling, walks and estimation. Last comes the cost of both stages on video.
"""

import sys
import time
from collections import Counter
from dataclasses import replace
from unittest import mock

import numpy as np

from acsfm_ros import Camera
from acsfm_ros.config import Config
from acsfm_ros.geometry.poses import angle_of, invert
from acsfm_ros.ingest import FrameIngest
from acsfm_ros.io import open_source
from acsfm_ros.pairs import PairScheduler, proposals
from acsfm_ros.pairs.scheduler import PHOTO_BUDGET
from acsfm_ros.pairs.walks import NO_WALKS, ViewGraph
from acsfm_ros.records import PairRequest
from acsfm_ros.sfm import IncrementalSfm
from acsfm_ros.system import verified_pairs
from acsfm_ros.twoview import PoseEstimator, estimator
from support.paths import DATA
from support.photo_sets import PHOTO_SETS, build, error_mm, load

from .common import print_table

VARIANTS = {
    "baseline": (None, None, ""),
    "ratio gate alone": ("gate", None, ""),
    "gate, re-ordering": ("reorder", None, "8"),
    "A* without scale": (None, "unit", ""),
    "A* with scale": (None, "scaled", ""),
    "A* without scale, gate, re-ordering": ("reorder", "unit", ""),
    "A* with scale, gate, re-ordering": ("reorder", "scaled", "27"),
}


class UnitGraph(ViewGraph):
    def _baseline_in(self, view, pair, side):
        return 1.0


class Variant(PairScheduler):
    """The scheduler with parts switched off. Retrieval is done before the clock starts."""

    def __init__(self, photos, order, walks, only=None):
        super().__init__(Config())
        self.reorder, self.use_walks = order == "reorder", walks
        if not order:
            self._least_distinct_ratio = 0.0
        if walks == "unit":
            self._graph = UnitGraph()
        for photo in photos:
            self.add_keyframe(photo.keyframe)
        found = [row for row in self._proposals.take() if only is None or tuple(sorted(row[:2])) in only]
        self.pairs = {tuple(sorted(row[:2])) for row in found}
        self._proposals.take = lambda: (found.pop() for _ in range(len(found)))

    def _batch(self, candidate):
        return super()._batch(candidate) if self.reorder else PHOTO_BUDGET

    def _try_again(self, candidate, failure):
        return self.reorder and super()._try_again(candidate, failure)

    def _walks(self, first, second):
        return super()._walks(first, second) if self.use_walks else NO_WALKS

    def add_result(self, result):
        if not self.use_walks:
            self._graph.add_edge = lambda pair: None
        super().add_result(result)


class SameMatches(PoseEstimator):
    def _more(self, first, second, epipolar, threshold_px, inliers):
        return inliers[:0]


def verdict(photos, edge):
    """Correct: the rotation is within 5 degrees. Else false, unless most matches lie on their true epipolar lines."""
    first, second = photos[edge.first], photos[edge.second]
    truth = invert(second.world_from_cam) @ first.world_from_cam
    if first.scene != second.scene:
        return "false"
    if angle_of(truth @ invert(edge.second_from_first)) < np.radians(5):
        return "correct"
    a, b = (p.keyframe.camera.bearings(p.keyframe.pixels[m]) for p, m in zip((first, second), edge.matches.T))
    normals = np.cross(truth[:3, 3], a @ truth[:3, :3].T)
    gaps_rad = abs((normals * b).sum(axis=1)) / np.linalg.norm(normals, axis=1)
    return "imprecise" if np.median(gaps_rad) < np.radians(0.5) else "false"


def timed(scheduler, matcher):
    start = time.process_time()
    edges = list(verified_pairs(scheduler, matcher))
    return edges, time.process_time() - start


def compare(photos, matcher, partners):
    pairs = Variant(photos, None, None).pairs
    for pair in pairs:
        matcher.estimate(PairRequest(*pair, 1, np.eye(4)[None]))  # fills the cache of matches, and loads the kernels
    rows, overlapping = [], set()
    for name, (order, walks, target) in VARIANTS.items():
        edges, seconds = timed(Variant(photos, order, walks), matcher)
        verdicts = [verdict(photos, edge) for edge in edges]
        overlapping |= {(edge.first, edge.second) for edge, word in zip(edges, verdicts) if word == "correct"}
        update, counts = build([photo.keyframe for photo in photos], edges), Counter(verdicts)
        errors = ["{} at {:.1f}".format(*error_mm(photos, update, s)) for s in ("castle", "herzjesu", "kitchen")]
        rows.append(
            [name, seconds, (rows[0][1] if rows else seconds) / seconds, target, counts["correct"], counts["imprecise"],
             counts["false"], sum(edge.by_walk for edge in edges), sum(len(edge.matches) for edge in edges), *errors]
        )  # fmt: skip
    header = ["variant", "s", "gain", "target", "correct", "imprecise", "false", "by walk", "inliers"]
    header += ["castle+fountain, mm", "herzjesu, mm", "kitchen, mm"]
    print_table(f"{len(pairs)} candidate pairs: {partners} look-alikes of each of {len(photos)} images", header, rows)

    rows = []
    for name, (order, walks, _) in VARIANTS.items():
        edges, seconds = timed(Variant(photos, order, walks, overlapping), matcher)
        correct = sum(verdict(photos, edge) == "correct" for edge in edges)
        rows.append([name, seconds, (rows[0][1] if rows else seconds) / seconds, correct])
    title = f"Only the {len(overlapping)} pairs that some variant solved"
    print_table(title, ["variant", "s", "gain", "correct"], rows)


def video(laps=10):
    """Later laps replay the first with new ids, 4% of bits flipped and no map: every keyframe is a revisit."""
    folder, config, steps = DATA / "campus_loop", Config(), []
    ingest, sfm = FrameIngest(config), IncrementalSfm(config)
    for frame in open_source(folder / "video.mp4", Camera.from_file(folder / "camera.yaml")):
        tracks, keyframe = ingest.add(frame)
        sfm.track(tracks)
        if keyframe:
            steps.append((replace(keyframe, image=None), sfm.add_keyframe(keyframe)))
    stages, rows, rng = (PairScheduler(config), PoseEstimator(config)), [], np.random.default_rng(0)
    for lap in range(laps):
        flips = [np.packbits(rng.random((len(k.pixels), 256)) < 0.04 * (lap > 0), axis=1) for k, _ in steps]
        start, edges = time.process_time(), 0
        for (keyframe, update), flip in zip(steps, flips):
            seen = replace(keyframe, id=keyframe.id + lap * len(steps), descriptors=keyframe.descriptors ^ flip)
            for stage in stages:
                stage.add_keyframe(seen)
                if not lap:
                    stage.add_update(update)
            edges += len(list(verified_pairs(*stages)))
        rows.append([(lap + 1) * len(steps), edges, 1e3 * (time.process_time() - start) / len(steps)])
    print_table("Video", ["keyframes", "pairs verified in the lap", "ms per keyframe (aim 3)"], rows[:2] + rows[-1:])


def main(partner_counts):
    photos, matcher = load([*PHOTO_SETS, "kitchen", "lounge"]), SameMatches(Config())
    for photo in photos:
        matcher.add_keyframe(photo.keyframe)
    for partners in partner_counts:
        with (
            mock.patch.multiple(proposals, PHOTO_PARTNERS=partners, RANKED=max(partners, proposals.RANKED)),
            mock.patch.object(estimator, "CACHED_PAIRS", len(photos) ** 2),
        ):
            compare(photos, matcher, partners)


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]] or [proposals.PHOTO_PARTNERS, 32])
    video()
