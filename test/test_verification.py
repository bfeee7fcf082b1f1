"""Frames, loops and stored maps are accepted only on evidence that could have failed."""

from itertools import islice, pairwise

import cv2
import numpy as np
import pytest
from scipy.stats import binom
from video_scenes import CONFIG, SMALL, painted, run

from acsfm_ros import Camera, Config, NoReconstruction, Reconstructor
from acsfm_ros.acransac import log10_binomial_tail
from acsfm_ros.geometry.poses import Trajectory, angle_of, invert, pose_from
from acsfm_ros.ingest import FrameIngest
from acsfm_ros.io import open_source
from acsfm_ros.io.tum import read_tum
from acsfm_ros.pairs import PairScheduler
from acsfm_ros.records import Frame, Outcome
from acsfm_ros.sfm import IncrementalSfm
from acsfm_ros.sfm.video import mapper, rebuild, review
from acsfm_ros.synthetic import STONE, Box, render_walk, walk_through
from acsfm_ros.twoview import PoseEstimator


def images_of(data, name, start, stop):
    return [frame.grey.copy() for frame in islice(open_source(data / name / "video.mp4"), start, stop)]


def frames_of(images, camera):
    return [Frame.from_image(np.ascontiguousarray(image), n / 30, camera) for n, image in enumerate(images)]


def noise(grain_px, count, size=(640, 480)):
    small = np.random.default_rng(grain_px).integers(0, 256, (count, size[1] // grain_px, size[0] // grain_px), "u1")
    return [cv2.resize(image, size, interpolation=cv2.INTER_CUBIC) for image in small]


@pytest.fixture(scope="module")
def kitchen(data):
    return images_of(data, "kitchen", 0, 300), Camera.from_file(data / "kitchen" / "camera.yaml")


@pytest.mark.parametrize(("hits", "tries", "chance"), [(0, 10, 0.3), (5, 10, 0.5), (40, 340, 0.02), (600, 600, 0.1)])
def test_the_binomial_tail(hits, tries, chance):
    expected = np.logaddexp.reduce(binom.logpmf(np.arange(hits, tries + 1), tries, chance)) / np.log(10)
    assert log10_binomial_tail(hits, tries, chance) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("grain_px", [4, 8, 16, 32])
def test_no_track_leads_from_one_frame_of_noise_to_the_next(grain_px):
    ingest = FrameIngest(Config())
    seen = [ingest.add(frame) for frame in frames_of(noise(grain_px, 8), None)]
    assert len(seen[0][0].ids) > 100
    assert not any(np.isin(after.ids, before.ids).any() for (before, _), (after, _) in pairwise(seen))


def test_noise_gives_no_reconstruction_and_leaves_a_stored_map_alone(tmp_path):
    with Reconstructor(SMALL, Config(dense=False), map_path=(path := tmp_path / "map.acsfm")) as reconstructor:
        reconstructor.run(render_walk(60, camera=SMALL))
    stored = path.read_bytes()
    with pytest.raises(NoReconstruction), Reconstructor(SMALL, Config(dense=False), map_path=path) as reconstructor:
        reconstructor.run(frames_of(noise(8, 40, SMALL.size), SMALL))
    assert path.read_bytes() == stored


def test_a_hard_cut_gives_separate_maps(data):
    result = run(open_source(data / "cut" / "video.mp4", Camera.from_file(data / "cut" / "camera.yaml")), Config())
    (first,) = result.model.others
    assert len(first.trajectory) == 60 and len(result.model.trajectory) == 150 and result.model.loops == 0
    assert first.trajectory.times.max() < result.model.trajectory.times.min()
    assert {pose.map_id for pose in result.poses[:60]} & {pose.map_id for pose in result.poses[60:]} == {-1}


def test_no_track_crosses_a_cut_between_two_places(data, kitchen):
    for before, after in zip(kitchen[0][::10], images_of(data, "tsukuba", 0, 150)[::5]):
        ingest = FrameIngest(Config())
        first, second = (ingest.add(frame)[0] for frame in frames_of([before, after], kitchen[1]))
        assert len(first.ids) > 100 and not np.isin(second.ids, first.ids).any()


def test_a_cut_within_one_place_is_crossed_rightly_or_not_at_all(data):
    """A fifth of the corners can be followed across it, on shelves of like books."""
    images, order = images_of(data, "tsukuba", 0, 102), [*range(101, 62, -1), *range(30, 4, -1)]
    model = run(frames_of([images[i] for i in order], Camera.from_file(data / "tsukuba/camera.yaml")), Config()).model
    truth = read_tum(data / "tsukuba" / "groundtruth.tum").world_from_cam[order]
    for each in model, *model.others:
        ours, true = each.trajectory.world_from_cam, truth[np.rint(30 * each.trajectory.times).astype(int)]
        assert np.degrees(angle_of(invert(invert(ours[0]) @ ours[-1]) @ invert(true[0]) @ true[-1])) < 2


def test_a_mirrored_room_is_not_found_in_the_map_and_the_room_itself_is(kitchen):
    (images, camera), config = kitchen, Config(localize=True)
    stored = run(frames_of(images, camera), Config())

    def posed(images):
        sfm = IncrementalSfm(config, state=stored.sfm.state())
        poses = run(frames_of(images, camera), config, sfm=sfm, stored=stored.keyframes).poses
        return sum(pose.world_from_cam is not None for pose in poses)

    assert posed([image[:, ::-1] for image in images]) == 0
    assert posed(images[100:160]) >= 58


@pytest.mark.parametrize(("remembered", "merges"), [(mapper.REMEMBERED, True), (1, False)])
def test_a_late_pair_is_verified_or_ignored(monkeypatch, remembered, merges):
    """The answers come only after the last of many keyframes."""
    monkeypatch.setattr(mapper, "REMEMBERED", remembered)
    walk = render_walk(240, camera=SMALL)
    images = [*map(walk.image, range(0, 90, 3)), np.zeros_like(walk.image(0)), *map(walk.image, range(30, 240, 3))]
    ingest, sfm, pairs = FrameIngest(CONFIG), IncrementalSfm(CONFIG), []
    scheduler, estimator = PairScheduler(CONFIG), PoseEstimator(CONFIG)
    for tracks, keyframe in map(ingest.add, frames_of(images, SMALL)):
        sfm.track(tracks)
        if keyframe:
            update, newest = sfm.add_keyframe(keyframe), keyframe.id
            for stage in (scheduler, estimator):
                stage.add_keyframe(keyframe)
                stage.add_update(update)
            while request := scheduler.next_request():
                scheduler.add_result(pair := estimator.estimate(request))
                pairs.append(pair)
    late = [pair for pair in pairs if pair.outcome != Outcome.NONE_YET and pair.second < newest - 7]
    assert late and sfm.model().maps == 2
    for pair in late:
        sfm.add_pair(pair)
    assert sfm.model().maps == (1 if merges else 2)


def test_the_scene_is_followed_and_not_a_picture_that_slides_over_it(data, kitchen):
    picture = cv2.imread(str(data / "fountain/images/0003.jpg"), cv2.IMREAD_GRAYSCALE)[300:600, 500:800]
    images = [image.copy() for image in kitchen[0]]
    for i, image in enumerate(images):
        x, y = int(170 + 160 * np.sin(i / 35)), int(90 + 80 * np.sin(i / 23))
        image[y : y + 300, x : x + 300] = picture
    result = run(frames_of(images, kitchen[1]), Config())
    assert result.posed >= 0.95 and result.errors(read_tum(data / "kitchen" / "groundtruth.tum"))[0] < 0.015


@pytest.mark.parametrize("first", [0, 50], ids=["from the start", "entering later"])
def test_a_mover_with_most_of_the_contrast_leaves_the_pose_alone(first):
    walk, (texture,) = render_walk(120, camera=SMALL), noise(5, 1, (170, 170))

    def with_mover(number, frame):
        x, y = int(115 + 100 * np.sin(number / 25)), int(65 + 55 * np.cos(number / 17))
        return painted(frame, lambda image: np.copyto(image[y : y + 170, x : x + 170], texture[..., None]))

    result = run(frame if number < first else with_mover(number, frame) for number, frame in enumerate(walk))
    ate_m, worst_deg, _ = result.errors(walk.trajectory)
    assert result.posed == 1 and ate_m < 0.01 and worst_deg < 1


def test_a_slow_mover_does_not_make_the_flow_lose_a_fast_scene():
    walk, (texture,) = render_walk(480, camera=SMALL), noise(5, 1, (170, 170))

    def with_mover(number, frame):
        return painted(frame, lambda image: np.copyto(image[60:230, 20 + 3 * number :][:, :170], texture[..., None]))

    result = run(with_mover(number, frame) for number, frame in enumerate(islice(walk, 0, None, 8)))
    ate_m, worst_deg, _ = result.errors(walk.trajectory)
    assert result.posed >= 0.95 and ate_m < 0.03 and worst_deg < 3


def test_a_map_of_nothing_but_a_mover_is_withheld():
    """Behind it no corner can be followed, so nothing shows that it moves."""
    (texture,), images = noise(5, 1, (160, 160)), noise(8, 60, SMALL.size)
    for number, image in enumerate(images):
        side = 120 + number // 2
        image[70 : 70 + side, 20 + 3 * number :][:, :side] = cv2.resize(texture, (side, side))
    with (
        pytest.raises(NoReconstruction, match="small part"),
        Reconstructor(SMALL, Config(dense=False)) as reconstructor,
    ):
        reconstructor.run(frames_of(images, SMALL))


def test_the_barrel_distortion_of_an_unknown_lens_is_not_taken_for_a_mover(data):
    ingest = FrameIngest(Config())
    keyframes = [ingest.add(frame)[1] for frame in frames_of(images_of(data, "office_walk", 0, 330), None)]
    assert not any(len(keyframe.moving_ids) for keyframe in keyframes if keyframe)


def test_a_rival_version_of_a_sound_map_is_built_and_rejected(monkeypatch):
    path = walk_through([[0, 0, 1.2], [0.8, 0.1, 1.2], [1, 0.9, 1.2]], [[0.8, 0, 0], [1.6, 0.1, 0], [1.8, 0.9, 0]], 70)
    sfm = run(render_walk(camera=SMALL, scene=[Box((0, 0, 0), (20, 20, 0.1), STONE)], trajectory=path)).sfm
    world, rows = sfm._world, np.arange(sfm._world.count)
    before = invert(world.poses[0]) @ world.poses[-1]

    def turned_deg():
        return np.degrees(angle_of(invert(before) @ invert(world.poses[0]) @ world.poses[-1]))

    monkeypatch.setattr(rebuild, "CONTENDING", np.inf)
    assert not rebuild.try_rebuilt(world, sfm._frames, rows, settled=False) and turned_deg() < 0.1
    monkeypatch.setattr(rebuild, "BETTER", np.inf)
    monkeypatch.setattr(rebuild, "STEPS", 0)
    assert rebuild.try_rebuilt(world, sfm._frames, rows, settled=False) and turned_deg() > 3


def test_first_keyframes_that_were_left_on_a_wrong_start_are_withheld():
    walk = render_walk(150, camera=SMALL)
    sfm = run(walk).sfm
    world = sfm._world
    review.contest_contradicted(world, rows := np.arange(world.count), sfm._frames.track_ids, np.empty(0, int))
    assert not world.contested
    world.set_keyframes(0, pose=world.poses[0] @ pose_from(cv2.Rodrigues(np.array([0.15, 0, 0]))[0], np.zeros(3)))
    review.contest_contradicted(world, rows, sfm._frames.track_ids, np.empty(0, int))
    assert world.contested_among(rows).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "first", "second"), [("machine_hall", (65, 90), (227, 259)), ("street_imu", (50, 86), (39, 66))]
)
def test_a_few_corners_followed_across_a_cut_give_no_wrong_step(data, name, first, second):
    order = [*reversed(range(*first)), *reversed(range(*second))]
    images, truth = images_of(data, name, 0, max(order) + 1), read_tum(data / name / "groundtruth.tum").world_from_cam
    result = run(frames_of([images[i] for i in order], Camera.from_file(data / name / "camera.yaml")))
    true = Trajectory(np.array([pose.time for pose in result.poses]), truth[order])
    assert result.posed > 0.4 and result.errors(true)[0] < 0.1 * np.sqrt(truth[order, :3, 3].var(axis=0).sum())
