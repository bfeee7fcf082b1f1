"""SIFT, photo ingest and the SfM for photos."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from photo_scenes import Wall

from acsfm_ros import Camera
from acsfm_ros.config import Config
from acsfm_ros.geometry.poses import Trajectory, fit_similarity, invert, pose_from, scale_of, transform
from acsfm_ros.ingest.photos import PHOTO_MEGAPIXELS, PhotoIngest
from acsfm_ros.ingest.sift import detect_and_describe
from acsfm_ros.matching import Descriptors
from acsfm_ros.pairs import PairScheduler
from acsfm_ros.records import Frame
from acsfm_ros.sfm import PhotoSfm
from acsfm_ros.synthetic import CAMERA, render_walk
from acsfm_ros.system import verified_pairs
from acsfm_ros.twoview import PoseEstimator
from support.photo_sets import build, error_mm, load

FRAMES = [24, 0, 48, 12, 72, 36, 84, 60]


@pytest.fixture(scope="module")
def walk():
    return render_walk(100)


@pytest.fixture(scope="module")
def keyframes(walk):
    return ingested([(walk.image(index), walk.camera) for index in FRAMES])


def ingested(photos):
    ingest = PhotoIngest(Config())
    return [ingest.add(Frame.from_image(image, float(i), camera))[1] for i, (image, camera) in enumerate(photos)]


def pairs_of(keyframes):
    scheduler, estimator = PairScheduler(Config()), PoseEstimator(Config())
    for keyframe in keyframes:
        scheduler.add_keyframe(keyframe)
        estimator.add_keyframe(keyframe)
    return list(verified_pairs(scheduler, estimator))


def mapped(keyframes, config=None, odometry=(), **options):
    sfm = PhotoSfm(config or Config(), **options)
    sfm.begin_recording()
    for time, odom_from_cam in enumerate(odometry):
        sfm.add_odometry(float(time), odom_from_cam)
    return sfm, build(keyframes, pairs_of(keyframes), sfm)


def error_m(model, truth):
    found, truth = model.world_from_cam[:, :3, 3], np.array(truth)[model.keyframes, :3, 3]
    return np.linalg.norm(transform(fit_similarity(found, truth), found) - truth, axis=1).max()


def test_sift_finds_blobs_at_their_centres():
    y, x = np.mgrid[:200, :300]
    blobs = [(50.3, 60.7, 2), (140.6, 100.2, 4), (230.1, 90.5, 9)]
    image = 60 + sum(120 * np.exp(-((x - u) ** 2 + (y - v) ** 2) / (2 * sigma**2)) for u, v, sigma in blobs)
    pixels, _ = detect_and_describe(image.round().astype(np.uint8), 3)
    assert pixels == pytest.approx(np.array(blobs)[::-1, :2], abs=0.25)


def test_sift_matches_across_a_turn_a_zoom_and_a_change_of_light(keyframes):
    grey, warp = cv2.cvtColor(keyframes[0].image, cv2.COLOR_BGR2GRAY), cv2.getRotationMatrix2D((320, 240), 70, 1.5)
    other = cv2.convertScaleAbs(cv2.warpAffine(grey, warp, (640, 480)), alpha=0.7, beta=20)
    (pixels, looks), (moved, other_looks) = (detect_and_describe(image, 2000) for image in (grey, other))
    matches, _ = Descriptors(looks).match(Descriptors(other_looks))
    errors = np.linalg.norm(pixels[matches[:, 0]] @ warp[:, :2].T + warp[:, 2] - moved[matches[:, 1]], axis=1)
    assert (errors < 2).sum() > 200 and np.median(errors) < 0.4


def test_ingest_masks_reduces_and_tells_cameras_apart(keyframes):
    image, mask = keyframes[0].image, np.array([[0, 255]], np.uint8)
    ingest, large = PhotoIngest(Config(), mask, first_keyframe=7), cv2.resize(image, (2400, 1800))
    small, big, again = (ingest.add(Frame.from_image(photo, 0.0))[1] for photo in (image, large, image))
    assert [small.id, big.id, again.id] == [7, 8, 9] and small.camera_id == again.camera_id != big.camera_id
    assert big.input_size == (2400, 1800) and big.image.shape[1::-1] == big.camera.size
    assert np.prod(big.camera.size) == pytest.approx(PHOTO_MEGAPIXELS * 1e6, rel=0.01)
    assert len(small.pixels) > 100 and small.pixels[:, 0].min() > 319 and big.pixels[:, 0].min() > big.camera.cx - 1


def test_unordered_photos_give_a_level_map_and_repeat_exactly(walk, keyframes):
    truth = walk.trajectory.world_from_cam[FRAMES]
    sfm, update = mapped(keyframes)
    model = sfm.model()
    assert len(model.trajectory) == model.frames == 8 and model.maps == 1 and not model.metric
    assert error_m(model, truth) < 0.003 and (truth[0] @ invert(model.world_from_cam[0]))[2, 2] > 0.99
    own = model.observations[model.observations["keyframe"] == 3]
    points = transform(invert(model.world_from_cam[3]), model.points[own["point"]])
    assert np.median(np.linalg.norm(walk.camera.project(points) - own["pixel"], axis=1)) < 0.2
    assert own["depth"] == pytest.approx(points[:, 2], rel=1e-4)
    shared = np.isin(own["point"], model.observations["point"][model.observations["keyframe"] == 0]).sum()
    assert [0, 3, shared] in update.covisible.tolist()
    assert np.array_equal(mapped(keyframes)[1].world_from_cam, update.world_from_cam)


@pytest.mark.parametrize("factor", [0.5, 2])
def test_the_focal_length_is_found(walk, keyframes, factor):
    guess = Camera.guess(*CAMERA.size, factor * CAMERA.fx)
    model = mapped([replace(keyframe, camera=guess) for keyframe in keyframes])[0].model()
    assert model.cameras[0].fx == pytest.approx(CAMERA.fx, rel=0.02) and len(model.keyframes) == 8
    assert error_m(model, walk.trajectory.world_from_cam[FRAMES]) < 0.01


@pytest.mark.parametrize(
    "other",
    [
        Camera.pinhole(400, 560, 620, 620, 199.5, 279.5),
        Camera(640, 480, 330, 330, 319.5, 239.5, "equidistant", (0.02, 0, 0, 0)),
    ],
    ids=["uncalibrated", "fisheye"],
)
def test_a_second_camera_joins(walk, other):
    second = render_walk(100, camera=other)
    known = other if other.model == "equidistant" else None
    photos = [(walk.image(i), walk.camera) if n % 3 else (second.image(i), known) for n, i in enumerate(FRAMES)]
    model = mapped(ingested(photos))[0].model()
    assert len(model.keyframes) == 8 and error_m(model, walk.trajectory.world_from_cam[FRAMES]) < 0.01
    assert model.cameras[0].fx == pytest.approx(other.fx, rel=0.02)


def test_unrelated_scenes_become_separate_maps():
    wall, other = Wall(), Wall(seed=1)
    sfm, update = mapped([(wall if i % 3 else other).view(i, i / 2) for i in range(10)])
    assert sfm.model().maps == 2 and sfm.model().keyframes.tolist() == [1, 2, 4, 5, 7, 8]
    assert update.keyframes[update.map_ids != update.active_map].tolist() == [0, 3, 6, 9]


def test_two_photos_are_enough_but_blank_repeated_or_panned_ones_are_not(keyframes):
    wall, blank = Wall(), [np.zeros((480, 640, 3), np.uint8), np.zeros((4, 4, 3), np.uint8)]
    assert len(mapped([wall.view(0, 0), wall.view(1, 1)])[0].model().points) > 100
    panned, repeated = [wall.view(i, 0, towards=i) for i in range(3)], ingested([(keyframes[0].image, None)] * 3)
    for useless in [], ingested([(image, None) for image in blank]), panned, repeated:
        sfm, update = mapped(useless)
        assert not len(update.keyframes) and not len(sfm.model().points) and sfm.model().maps == 0


@pytest.mark.parametrize("calibrated", [True, False])
def test_given_poses_keep_their_frame_and_pose_the_rest(walk, keyframes, calibrated):
    truth = walk.trajectory.world_from_cam[FRAMES]
    camera = walk.camera if calibrated else Camera.guess(*CAMERA.size, 700)
    sfm, _ = mapped([replace(k, camera=camera) for k in keyframes], poses=Trajectory(np.arange(6.0), truth[:6]))
    model = sfm.model()
    assert model.metric and np.array_equal(model.world_from_cam[:6], truth[:6]) and len(model.points) > 1000
    assert model.world_from_cam[6:] == pytest.approx(truth[6:], abs=0.005)


@pytest.mark.parametrize("source", ["odometry", "height"])
def test_odometry_or_the_height_gives_metres(walk, keyframes, source):
    truth = walk.trajectory.world_from_cam[FRAMES]
    aid = (
        {"odometry": truth}
        if source == "odometry"
        else {"config": Config(camera_height_m=truth[:, 2, 3].mean().item())}
    )
    model = mapped(keyframes, **aid)[0].model()
    assert model.metric
    assert scale_of(fit_similarity(model.world_from_cam[:, :3, 3], truth[:, :3, 3])) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("localize", [False, True])
def test_a_stored_map_takes_more_photos(walk, keyframes, localize):
    first, _ = mapped(keyframes[:6])
    before = first.model()
    assert np.array_equal(PhotoSfm(Config(), state=first.state()).model().points, before.points)
    after = mapped(keyframes, Config(localize=localize), state=first.state())[0].model()
    assert after.trajectory.times.tolist() == [6, 7] and error_m(after, walk.trajectory.world_from_cam[FRAMES]) < 0.005
    assert np.array_equal(after.points, before.points) if localize else len(after.points) > len(before.points)
    assert after.world_from_cam[:6] == pytest.approx(before.world_from_cam, abs=0.02)


def test_later_photos_bridge_two_maps():
    wall = Wall(length=20)
    keyframes = [wall.view(i, x) for i, x in enumerate([0, 1, 2, 3, 14, 15, 16, 5, 7, 9, 11, 12.5])]
    first, _ = mapped(keyframes[:7])
    model = mapped(keyframes, state=first.state())[0].model()
    assert (first.model().maps, model.maps, len(model.keyframes)) == (2, 1, 12)
    assert error_m(model, list(wall.poses.values())) < 0.05


def test_given_poses_need_no_features():
    poses = Trajectory(np.arange(2.0), pose_from(np.tile(np.eye(3), (2, 1, 1)), np.eye(3)[:2]))
    model = mapped(ingested([(np.zeros((48, 64), np.uint8), None)] * 2), poses=poses)[0].model()
    assert np.array_equal(model.trajectory.world_from_cam, poses.world_from_cam) and not len(model.points)


@pytest.mark.parametrize("count", [1, 2])
def test_given_poses_from_one_spot_give_no_points(walk, keyframes, count):
    poses = Trajectory(np.arange(2.0), walk.world_from_cam[[0, 0]])
    model = mapped([replace(keyframes[0], id=n, time=n) for n in range(count)], poses=poses)[0].model()
    assert len(model.trajectory) == count and not len(model.points)


def test_given_poses_take_no_points_from_a_stored_map_in_another_frame(walk, keyframes):
    guessed = [replace(keyframe, camera=Camera.guess(*CAMERA.size)) for keyframe in keyframes]
    poses = Trajectory(np.arange(4.0, 8), walk.world_from_cam[FRAMES[4:]])
    sfm = mapped(guessed, poses=poses, state=mapped(guessed[:4])[0].state())[0]
    given, stored = (sfm._world.points_of(np.arange(first, first + 4)) for first in (4, 0))
    assert np.array_equal(sfm.model().world_from_cam, poses.world_from_cam) and not np.isin(given, stored).any()


def test_a_drifted_ring_is_closed():
    """Photos round a courtyard, with a focal length 2% off: the ends of the ring miss each other."""
    wall, count, keyframes = Wall(density=250), 60, []
    turn, radius = wall.rng.uniform(0, 2 * np.pi, len(wall.points)), wall.rng.uniform(13, 16, len(wall.points))
    ring, truth = np.c_[radius * np.sin(turn), radius * np.cos(turn), wall.points[:, 2]], []
    for index in range(count):
        turned = pose_from(cv2.Rodrigues(np.array([0, 0, 2 * np.pi * index / count]))[0], np.zeros(3))
        wall.points = transform(invert(turned), ring) - [0, 9, 0]
        keyframe = wall.view(index, 0)
        keyframes.append(replace(keyframe, camera=replace(keyframe.camera, fx=510, fy=510)))
        truth.append(turned @ pose_from(np.eye(3), [0, 9, 0]))
    model = mapped(keyframes)[0].model()
    assert len(model.keyframes) == count and model.loops == 1 and error_m(model, truth) < 0.1


def test_surveyed_photos(data):
    photos = load(["fountain", "herzjesu"])
    keyframes = [photo.keyframe for photo in photos]
    update = build(keyframes, pairs_of(keyframes))
    (fountain, fountain_mm), (church, church_mm) = (error_mm(photos, update, name) for name in ("castle", "herzjesu"))
    assert (fountain, church, len(set(update.map_ids))) == (11, 8, 2) and fountain_mm < 2.8 and church_mm < 4.6
