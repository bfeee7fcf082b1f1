"""Matching, retrieval, the scheduler and the estimator."""

from dataclasses import replace

import numpy as np
import pytest
from photo_scenes import CAMERA, Wall, update

from acsfm_ros import Camera
from acsfm_ros.config import Config
from acsfm_ros.geometry.poses import invert
from acsfm_ros.matching import Descriptors, shortlist
from acsfm_ros.pairs import PairScheduler
from acsfm_ros.pairs.belief import Belief
from acsfm_ros.pairs.retrieval import LookAlikes
from acsfm_ros.pairs.walks import NO_WALKS, ViewGraph
from acsfm_ros.records import Outcome, PairRequest
from acsfm_ros.twoview import PoseEstimator
from acsfm_ros.twoview.hashing import more_matches


class Stages:
    def __init__(self, *keyframes):
        self.scheduler, self.estimator = PairScheduler(Config()), PoseEstimator(Config())
        for keyframe in keyframes:
            self.add(keyframe)

    def add(self, keyframe):
        self.scheduler.add_keyframe(keyframe)
        self.estimator.add_keyframe(keyframe)

    def estimate(self, first, second, iterations=100, walks=NO_WALKS):
        return self.estimator.estimate(PairRequest(first, second, iterations, walks))

    def drain(self):
        results = []
        while request := self.scheduler.next_request():
            results.append(self.estimator.estimate(request))
            self.scheduler.add_result(results[-1])
        return results


def test_belief_follows_the_beta_update():
    belief, steps = Belief.from_prior(0.5), []
    for _ in range(3):
        batch = belief.batch
        belief = belief.after_failing(batch)
        steps.append((batch, round(belief.inlier_ratio, 4)))
    assert steps == [(146, 0.3547), (818, 0.2514), (4585, 0.1781)]


@pytest.mark.parametrize("count", [1, 3, 101])
def test_shortlist_holds_the_nearest_code(count):
    bits = np.random.default_rng(count).integers(0, 2, (count + 50, 256), dtype=np.uint8)
    codes = np.packbits(bits, axis=1).view(np.uint64)
    distances = (bits[:50, None] != bits[50:]).sum(axis=2)
    found = shortlist(codes[:50], codes[50:], 4)
    assert (np.take_along_axis(distances, found, axis=1).min(axis=1) == distances.min(axis=1)).all()


@pytest.mark.parametrize("is_photo", [True, False])
def test_matches_are_one_to_one_and_best_first(is_photo):
    wall = Wall(is_photo=is_photo)
    matches, ratios = Descriptors(wall.view(0, 0).descriptors).match(Descriptors(wall.view(1, 2).descriptors))
    right = wall.seen[0][matches[:, 0]] == wall.seen[1][matches[:, 1]]
    assert right.sum() >= 0.98 * len(np.intersect1d(wall.seen[0], wall.seen[1])) and right.mean() > 0.95
    assert len(set(matches[:, 0])) == len(set(matches[:, 1])) == len(matches) and (np.diff(ratios) >= 0).all()


def test_retrieval_survives_growth_and_removal():
    rng, index = np.random.default_rng(0), LookAlikes()
    codes = rng.integers(0, 256, (400, 100, 32), dtype=np.uint8)
    for keyframe in range(400):
        index.add(keyframe, codes[keyframe].view(np.uint64))
        if keyframe % 3 == 2:
            index.remove(keyframe - 1)
    for old in (0, 200, 399, 1):
        index.add(1000 + old, (codes[old] ^ np.packbits(rng.random((100, 256)) < 0.08, axis=1)).view(np.uint64))
        found = [keyframe for keyframe, _ in index.search(1000 + old, 5, set())]
        assert old not in found if old == 1 else found[0] == old
        assert old not in dict(index.search(1000 + old, 5, {old}))


def test_walks_recover_scale_along_a_straight_line():
    wall, graph = Wall(), ViewGraph()
    keyframes = [wall.view(i, x, towards) for i, (x, towards) in enumerate([(0, 1), (0.4, 0), (2, -1), (2.7, 0)])]
    keyframes.append(wall.view(4, 3))
    stages = Stages(*keyframes)
    for keyframe in keyframes:
        graph.add_view(keyframe.id, len(keyframe.pixels))
    for pair in (0, 1), (2, 3), (1, 2):
        graph.add_edge(stages.estimate(*pair))
    baselines = [np.linalg.norm(graph._compose(walk)[:3, 3]) for walk in [(1, 0), (2, 1, 0), (3, 2, 1, 0)]]
    assert np.divide(baselines, baselines[0]) == pytest.approx([1, 2 / 0.4, 2.7 / 0.4], rel=0.05)
    walks = graph.walks(0, 3, {})
    assert wall.error_deg(0, 3, walks[0]) < 1.5 and not len(graph.walks(0, 4, {}))
    result = stages.estimate(0, 3, 0, walks)
    assert result.by_walk and wall.error_deg(0, 3, result.second_from_first) < 0.5
    graph.remove_view(1)
    assert not len(graph.walks(0, 3, {}))


def test_a_wrong_walk_is_refused_and_sampling_goes_on():
    wall = Wall()
    stages = Stages(wall.view(0, 0), wall.view(1, 2))
    wrong = np.array([[[1.0, 0, 0, 0], [0, 0.8, -0.6, 1], [0, 0.6, 0.8, 0], [0, 0, 0, 1]]])
    assert stages.estimate(0, 1, 0, wrong).outcome == Outcome.NONE_YET
    result = stages.estimate(0, 1, 50, wrong)
    assert not result.by_walk and wall.error_deg(0, 1, result.second_from_first) < 0.5


@pytest.mark.parametrize("direction", [(1, 0, 0), (0, 0, 1)], ids=["epipole at infinity", "epipole in view"])
def test_hashing_separates_twins_that_matching_cannot(direction):
    rng = np.random.default_rng(0)
    points = rng.uniform((-3, -2, 5), (3, 2, 8), (402, 3))
    looks = np.tile(rng.integers(0, 256, (201, 32), dtype=np.uint8), (2, 1))
    assert not len(Descriptors(looks).match(Descriptors(looks))[0])
    rays = tuple(p / np.linalg.norm(p, axis=1, keepdims=True) for p in (points, points + direction))
    known = np.stack([np.arange(20)] * 2, axis=1).astype(np.int32)
    more = more_matches(np.cross(direction, np.eye(3)).T, 1 / 500, rays, (looks, looks), known)
    assert len(more) > 340 and (more[:, 0] == more[:, 1]).all() and more.min() >= 20


def test_outcomes_are_named():
    wall = Wall()
    stages = Stages(wall.view(0, 0), wall.view(1, 1), wall.view(2, 0, towards=1), Wall(seed=1).view(3, 0))
    stages.add(replace(wall.view(4, 0), pixels=np.empty((0, 2), np.float32), descriptors=np.empty((0, 128), np.uint8)))
    outcomes = [stages.estimate(0, other).outcome for other in (1, 2, 3, 4, 99)]
    assert outcomes == [Outcome.GENERAL, Outcome.ROTATION_ONLY, *[Outcome.NONE_YET] * 3]


@pytest.mark.parametrize("is_photo", [True, False])
@pytest.mark.parametrize("focal_px", [250, 1000])
def test_pairs_verify_with_a_wrong_focal_length(is_photo, focal_px):
    wall, camera = Wall(is_photo=is_photo), Camera.guess(*CAMERA.size, focal_px)
    result = Stages(*(replace(wall.view(i, 2 * i, -2 * i), camera=camera) for i in (0, 1))).estimate(0, 1)
    assert (
        len(result.matches) > 0.8 * len(np.intersect1d(wall.seen[0], wall.seen[1])) and wall.share_right(result) > 0.98
    )


def test_photos_get_a_linear_number_of_pairs_and_no_false_one():
    wall, other = Wall(length=30), Wall(seed=1)
    places = np.random.default_rng(0).permutation(30)
    stages = Stages(*(wall.view(i, x) for i, x in enumerate(places)), *(other.view(30 + i, i) for i in range(3)))
    results = stages.drain()
    edges = {(r.first, r.second): r for r in results if r.outcome}
    assert len({(r.first, r.second) for r in results}) <= 8 * 33
    assert {tuple(sorted(pair)) for pair in zip(np.argsort(places), np.argsort(places)[1:])} <= set(edges)
    assert all((first < 30) == (second < 30) for first, second in edges)
    assert sum(edge.by_walk for edge in edges.values()) > len(edges) / 2
    assert results[0].inlier_ratio > 0.9 and results[-1].outcome == Outcome.NONE_YET


def test_a_failing_pair_gets_longer_batches_and_is_dropped():
    wall = Wall()
    first, second = wall.view(0, 0), wall.view(1, 0.5)
    stages = Stages(first, replace(second, pixels=wall.rng.permutation(second.pixels)))
    results = stages.drain()
    assert len(results) > 2 and not any(result.outcome for result in results) and results[-1].spent <= 5000
    assert results[1].spent > 2 * results[0].spent


def test_answers_may_be_late_repeated_or_from_another_estimator():
    wall = Wall()
    keyframes = [wall.view(i, i) for i in range(4)]
    keyframes[3] = replace(keyframes[3], pixels=wall.rng.permutation(keyframes[3].pixels))
    stages, other, asked = Stages(*keyframes), Stages(*keyframes).estimator, []
    results = []
    while requests := list(iter(stages.scheduler.next_request, None)):
        asked += [(r.first, r.second, r.spent, r.iterations) for r in requests]
        for request in requests:
            results.append(stages.estimator.estimate(request))
            assert np.array_equal(other.estimate(request).matches, results[-1].matches)
        for result in results[::-1]:
            stages.scheduler.add_result(result)
    assert len(asked) == len(set(asked)) and {(r.first, r.second) for r in results if r.outcome} == {
        (0, 1),
        (0, 2),
        (1, 2),
    }


def video(places, breaks=()):
    """The verified pairs of each keyframe. At a break, every track gets a new id."""
    wall, stages, found = Wall(length=20, is_photo=False), Stages(), {}
    for keyframe, x in enumerate(places):
        stages.add(wall.view(keyframe, x, tracks_from=10_000 * sum(keyframe >= at for at in breaks)))
        found[keyframe] = {result.first for result in stages.drain() if result.outcome}
    return wall, stages, found


def test_video_pairs_bridge_a_break_and_find_a_revisit():
    _, _, found = video([0, 1, 2, 3, 4, 5, 17, 18, 0.2], breaks=(4, 6, 8))
    assert not found[1] | found[2] | found[3] and {2, 3} <= found[4] and 0 in found[8]


@pytest.mark.parametrize("news", [{"covisible": [(0, 4, 80)], "keyframes": range(5)}, {"culled": [0, 1]}])
def test_tied_or_culled_keyframes_are_not_proposed(news):
    wall, stages, _ = video([0, 1, 17, 18], breaks=(2,))
    stages.add(wall.view(4, 0.3, tracks_from=50_000))
    stages.scheduler.add_update(update(**news))
    assert not {0, 1} & {result.first for result in stages.drain()}


def test_depths_are_in_baselines():
    wall = Wall()
    result = Stages(wall.view(0, 0), wall.view(1, 2)).estimate(0, 1)
    points = wall.points[wall.seen[0][result.matches[:, 0]]]
    assert np.nanmedian(abs(2 * result.depths[:, 1] / np.linalg.norm(points - wall.poses[1][:3, 3], axis=1) - 1)) < 0.01
    assert np.allclose(invert(result.second_from_first)[:3, 3], [1, 0, 0], atol=0.01)


def test_a_revisit_in_one_map_is_verified_by_the_walk_along_its_tracked_edges():
    wall, stages, _ = video([0, 1, 17, 18], breaks=(2,))
    stages.add(wall.view(4, 0.3, tracks_from=50_000))
    drifted = np.array(list(wall.poses.values()))
    drifted[4, :3, 3] += 0.01
    stages.scheduler.add_update(replace(update(range(5)), world_from_cam=drifted))
    found = [result for result in stages.drain() if result.outcome]
    assert found and all(pair.by_walk and wall.error_deg(pair.first, 4, pair.second_from_first) < 1 for pair in found)
