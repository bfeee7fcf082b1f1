from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest

from acsfm_ros import synthetic
from acsfm_ros.config import Config
from acsfm_ros.dense.anchors import AnchorDatabase, Step, shapes
from acsfm_ros.dense.anchors.database import WINDOWS, RgbdFrame
from acsfm_ros.dense.anchors.evidence import pool
from acsfm_ros.dense.anchors.matching import Query
from acsfm_ros.dense.anchors.segments import Segments
from acsfm_ros.dense.anchors.training import RIGHT_M, forest_of, imitate_stereo, mean_errors
from acsfm_ros.geometry.camera import Camera
from acsfm_ros.geometry.poses import move_cameras, pose_from
from acsfm_ros.io.formats.anchor_files import load_anchors
from acsfm_ros.records import DepthMap, Origin
from acsfm_ros.synthetic import BLANK, PLANKS, STONE, Box
from acsfm_ros.synthetic.stills import STILL_CAMERA, render_stills

CAMERA = Camera.pinhole(320, 240, 250, 250, 159.5, 119.5)


@pytest.fixture(scope="module")
def anchors():
    return load_anchors(Config())


@pytest.fixture(scope="module")
def stills():
    return [RgbdFrame.of(STILL_CAMERA, *still) for still in render_stills(16, first_seed=50)]


def textured_stereo(scene, poses, camera=CAMERA):
    """Depth maps that know only textured pixels, to 0.3%; and the truth."""
    random, maps, truths = np.random.default_rng(0), [], []
    for key, pose in enumerate(poses):
        image, truth = synthetic.render(scene, pose, camera)
        grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        known = (cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((5, 5))) > 12) & (truth > 0)
        depth = np.where(known, truth * random.normal(1, 0.003, truth.shape), np.nan).astype(np.float32)
        maps.append(DepthMap(key, key, 0, camera, pose, depth, known.astype("f4"), np.zeros_like(grey), image))
        truths.append(truth)
    return maps, np.array(truths)


def completed(anchors, maps, run=map):
    done = anchors.complete_all(maps, [[other for other in maps if other is not own] for own in maps], run)
    return np.array([m.depth for m in done]), np.array([m.source for m in done])


@pytest.fixture(scope="module")
def bare_room():
    poses = synthetic.render_walk(80).world_from_cam[::10]
    return textured_stereo(synthetic.furnished_room(1, bare=True), poses)


@pytest.mark.parametrize("step", Step)
def test_blank_walls_are_filled_rightly(anchors, bare_room, step):
    maps, truth = bare_room
    depth, source = completed(replace(anchors, last_step=step), maps)
    holes = np.isnan([m.depth for m in maps])
    filled = holes & (depth > 0)
    assert filled.sum() > (0.8 if step >= Step.PLANES else 0.3) * holes.sum()
    assert (np.abs(depth - truth)[filled] < 0.05).mean() > 0.85
    assert (source[filled] != Origin.STEREO).all() and (source == Origin.PLANE).any() == (step >= Step.PLANES)
    assert (source[~holes] == Origin.STEREO).mean() > 0.95
    assert (np.abs(depth - truth)[~holes] < 0.05).mean() > 0.95


def test_one_map_is_completed_without_a_batch(anchors, bare_room):
    maps, truth = bare_room
    done = anchors.complete(maps[3], maps[:3] + maps[4:])
    added = done.source != Origin.STEREO
    assert added.mean() > 0.5 * np.isnan(maps[3].depth).mean()
    assert np.median(np.abs(done.depth - truth[3])[added]) < 0.03
    assert done.depth.dtype == done.confidence.dtype == np.float32 and 0 <= done.confidence.min() <= 1


@pytest.mark.parametrize("scale", [1e-2, 1e3])
def test_the_frame_and_unit_of_the_world_do_not_matter(anchors, bare_room, scale):
    maps, _ = bare_room
    moved = pose_from(scale * cv2.Rodrigues(np.array([0.3, -1.1, 2.0]))[0], scale * np.array([4e5, 5e6, 100]))
    others = [replace(m, world_from_cam=move_cameras(moved, m.world_from_cam), depth=m.depth * scale) for m in maps]
    depth, expected = completed(anchors, others)[0], completed(anchors, maps)[0]
    assert np.isclose(depth / scale, expected, rtol=0.01, equal_nan=True).mean() > 0.95


def test_threads_give_the_same_result(anchors, bare_room):
    with ThreadPoolExecutor(2) as threads:
        np.testing.assert_array_equal(completed(anchors, bare_room[0], threads.map), completed(anchors, bare_room[0]))


@pytest.mark.parametrize("sky", [None, (255, 255, 255), (170, 170, 170)], ids=["blue", "blown out", "grey"])
def test_no_surface_is_put_in_the_sky(anchors, sky):
    scene = [Box((0, 0, -0.5), (60, 17, 1), PLANKS), Box((0, 8, 1.5), (30, 1, 3), STONE)]
    poses = [synthetic.look_at((x, 0, 1.5), (x, 8, 2.5)) for x in np.linspace(-1, 1, 6)]
    maps, truth = textured_stereo(scene, poses)
    is_sky = np.isnan(truth)
    if sky:
        for depth_map, mask in zip(maps, is_sky):
            depth_map.image[mask] = sky
    rows_from_the_wall = 10 if sky == (170, 170, 170) else 4
    open_sky = np.array([cv2.erode(mask.view(np.uint8), np.ones((2 * rows_from_the_wall + 1, 1))) for mask in is_sky])
    assert open_sky.mean() > 0.25 and np.isnan(completed(anchors, maps)[0][open_sky > 0]).all()


def test_a_doorway_is_not_walled_up(anchors):
    walls = [Box((x, 3, 1.3), (3, 0.1, 2.6), STONE, texture=x + 2) for x in (-2, 2)]
    scene = [*walls, Box((0, 5, -0.5), (12, 12, 1), PLANKS), Box((0, 6, 1.3), (12, 0.1, 6), BLANK)]
    maps, truth = textured_stereo(scene, [synthetic.look_at((x, 0, 1.3), (0, 3, 1)) for x in np.linspace(-1, 1, 8)])
    beyond = np.array([cv2.erode((t > 4.5).view(np.uint8), np.ones((9, 9))) for t in truth]) > 0
    assert beyond.mean() > 0.05 and (completed(anchors, maps)[0][beyond] < 4).mean() < 0.02


@pytest.mark.parametrize("size", [(320, 240), (160, 288), (512, 96), (48, 32)])
def test_nothing_comes_of_nothing(anchors, size):
    camera = Camera.guess(*size)
    maps, _ = textured_stereo([Box((0, 3, 0), (50, 1, 50), BLANK)], [synthetic.look_at((0, 0, 0), (0, 1, 0))], camera)
    assert np.isnan(anchors.complete(maps[0], []).depth).all()
    assert anchors.complete_all([], []) == []


def test_the_consensus_outvotes_a_bent_map(bare_room):
    maps, truth = bare_room
    bent = replace(maps[3], depth=maps[3].depth * 1.1)
    evidence = pool(bent, maps[:3] + maps[4:], cv2.resize(bent.image, (160, 120)))
    sure = evidence.weight > 0.2
    assert sure.sum() > 200 and np.median((evidence.inverse * truth[3, 2::4, 2::4])[sure]) == pytest.approx(1, abs=0.01)


def test_a_frame_finds_its_own_patches_and_propagation_their_neighbours(stills):
    database, frame = AnchorDatabase.build(stills), stills[5]
    query = Query(database, frame.camera, frame.image, frame.inverse, np.ones_like(frame.inverse))
    found = query.search()
    first = found[np.unique(found.window, return_index=True)[1]]
    assert (first.patch == 5 * len(WINDOWS) + first.window).mean() > 0.9
    seed = first[np.array([30])]
    grown = query.propagate(seed, seed)
    assert len(grown) == 4 and (grown.patch - grown.window == seed.patch - seed.window).all()
    assert mean_errors(grown, query.windows, frame.inverse).max() < RIGHT_M


def test_the_built_in_forest_accepts_right_matches_in_new_rooms(anchors, stills):
    random, errors = np.random.default_rng(0), []
    for frame in stills:
        query = Query(anchors.database, frame.camera, frame.image, *imitate_stereo(frame, random))
        errors.extend(mean_errors(query.anchors(anchors.forest)[0], query.windows, frame.inverse))
    assert len(errors) > 300 and np.mean(np.array(errors) <= RIGHT_M) >= 0.85


@pytest.mark.parametrize("seed", range(3))
def test_alignment_finds_scale_and_tilt_among_outliers(seed):
    random = np.random.default_rng(seed)
    shape = 0.85 + 0.6 * np.abs(shapes.ACROSS - 0.5)
    truth = 0.9 * shape + 0.1 + random.uniform(-0.1, 0.1) * (2 * shapes.DOWN - 1)
    stereo = np.where(random.random(shapes.SAMPLES) < 0.25, random.uniform(0.5, 2, shapes.SAMPLES), truth)
    weights = random.random(shapes.SAMPLES) < 0.4
    fitted, _ = shapes.align(*(a[None].astype(np.float32) for a in (shape, stereo, weights)))
    assert np.abs(fitted - truth).max() < 0.01


def test_distance_histograms_match_a_slow_reference():
    random = np.random.default_rng(0)
    shape, stereo = random.uniform(0.8, 1.2, (2, 1, shapes.SAMPLES)).astype(np.float32)
    weights = (random.random((1, shapes.SAMPLES)) < 0.3).astype(np.float32)
    histograms = np.zeros((1, 3, shapes.BINS), np.float32)
    shapes.distance_histograms(shape, stereo, weights, np.array([[-0.1, 0.1, 0.4, 0.3]], np.float32), histograms)
    rays = np.column_stack([0.4 * shapes.ACROSS - 0.1, 0.3 * shapes.DOWN + 0.1, np.ones(shapes.SAMPLES)])
    used = (weights[0] > 0) & (np.arange(shapes.SAMPLES) % 3 == 0)
    distances = np.linalg.norm((rays / stereo.T)[used, None] - rays / shape.T, axis=2)
    edges = [0, *shapes.FIRST_BIN * 2 ** np.arange(shapes.BINS - 1), np.inf]
    expected = distances.min(1), distances.min(0), np.abs(1 / stereo - 1 / shape)[weights > 0]
    np.testing.assert_array_equal(histograms[0], [np.histogram(values, edges)[0] for values in expected])


def test_the_forest_predicts_as_scikit_learn_does():
    from sklearn.ensemble import RandomForestClassifier

    x = np.random.default_rng(0).normal(size=(600, 6)).astype(np.float32)
    model = RandomForestClassifier(7, min_samples_leaf=5, random_state=0).fit(x[:400], x[:400, 0] * x[:400, 1] > 0)
    np.testing.assert_allclose(forest_of(model).predict(x[400:]), model.predict_proba(x[400:])[:, 1], atol=1e-6)


def test_segments_follow_edges_but_not_shading():
    image = np.tile(np.linspace(90, 170, 160).astype(np.uint8)[:, None], (120, 1, 3))
    image[30:70, 40:100] = (30, 30, 200)
    labels = Segments.of(image).labels
    assert labels[5, 5] == labels[115, 155] != labels[50, 70] == labels[33, 43]
