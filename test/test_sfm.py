"""The SfM on rendered walks: lenses, calibration, loops, stored maps, metres and level."""

from dataclasses import replace

import numpy as np
import pytest
from video_scenes import CONFIG, SMALL, run, uncalibrated

from acsfm_ros import Camera, InputError
from acsfm_ros.geometry.poses import BODY_FROM_OPTICAL, fit_similarity, invert, pose_from, transform
from acsfm_ros.pairs import PairScheduler
from acsfm_ros.records import Frame, State
from acsfm_ros.sfm import IncrementalSfm
from acsfm_ros.sfm.video import frames as video_frames
from acsfm_ros.synthetic import Effects, corridor, distance_to_surface, render_walk, walk_through


@pytest.fixture(scope="module")
def walk():
    return render_walk(180, camera=SMALL)


@pytest.fixture(scope="module")
def frames(walk):
    return list(walk)


@pytest.fixture(scope="module")
def mapped(frames):
    return run(frames)


@pytest.fixture(scope="module")
def drive():
    """Straight down a corridor, 0.8 m above the floor and pitched 20 degrees down."""
    eyes = np.array([[0, 0, 0.8], [5, 0, 0.8]])
    path = walk_through(eyes, eyes + np.array([1, 0, -np.tan(np.radians(20))]), 120)
    walk = render_walk(camera=SMALL, scene=corridor(), trajectory=path)
    return walk, list(walk)


def test_poses_and_points_match_the_truth(walk, mapped):
    ate_m, worst_deg, _ = mapped.errors(walk.trajectory)
    assert mapped.posed == 1 and ate_m < 0.004 and worst_deg < 0.4
    assert not mapped.model.metric
    true_from_ours = fit_similarity(mapped.model.trajectory.world_from_cam[:, :3, 3], walk.world_from_cam[:, :3, 3])
    assert np.median(abs(distance_to_surface(walk.scene, transform(true_from_ours, mapped.model.points)))) < 0.015


def test_up_is_found_from_the_scene(walk, mapped):
    ups = mapped.model.trajectory.world_from_cam[:, 2, :3]
    assert np.degrees(np.arccos((ups * walk.world_from_cam[:, 2, :3]).sum(1).min())) < 1.5


def test_two_runs_are_identical(frames, mapped):
    np.testing.assert_array_equal(run(frames).model.trajectory.world_from_cam, mapped.model.trajectory.world_from_cam)


@pytest.mark.parametrize(
    "camera",
    [
        Camera(400, 300, 310, 312, 203, 148, "plumb_bob", (-0.28, 0.08, 0.001, -0.001)),
        Camera(400, 300, 300, 300, 198, 151, "rational_polynomial", (0.5, -0.1, 0, 0.001, 0.02, 0.8, -0.05, 0.03)),
        Camera(400, 300, 150, 150, 200, 150, "equidistant", (0.02, -0.01, 0.003, 0)),
    ],
    ids=lambda camera: camera.model,
)
def test_lenses(camera):
    walk = render_walk(80, camera=camera, seed=1)
    result = run(walk)
    assert result.posed == 1 and result.errors(walk.trajectory)[0] < 0.004
    assert list(result.model.cameras.values()) == [camera]


def test_self_calibration():
    walk = render_walk(180, camera=Camera(400, 300, 270, 270, 199.5, 149.5, "plumb_bob", (-0.12,)), seed=2)
    result = run(uncalibrated(walk))
    (found,) = result.model.cameras.values()
    assert found.fx == pytest.approx(270, rel=0.02) and found.distortion[0] == pytest.approx(-0.12, abs=0.03)
    assert result.errors(walk.trajectory)[0] < 0.008


def test_distortion_that_a_calibration_omits_is_found_and_none_is_invented(mapped):
    assert list(mapped.model.cameras.values()) == [SMALL]
    walk = render_walk(120, camera=replace(SMALL, distortion=(-0.06,)), seed=2)
    (found,) = run(replace(frame, camera=SMALL) for frame in walk).model.cameras.values()
    assert found.fx == SMALL.fx and found.distortion[0] == pytest.approx(-0.06, abs=0.02)


def test_blur_exposure_and_rolling_shutter():
    effects = Effects(blur_s=0.02, rolling_shutter_s=0.02, exposure_stops=0.7, noise=2.0)
    walk = render_walk(90, camera=SMALL, effects=effects, seed=3)
    result = run(walk)
    assert result.posed == 1 and result.errors(walk.trajectory)[0] < 0.015


def test_frames_far_apart(walk, frames):
    result = run(frames[::15])
    assert result.posed == 1 and result.errors(walk.trajectory)[0] < 0.015


@pytest.mark.parametrize("pairs", [True, False], ids=["with pairs", "by the pose alone"])
def test_a_loop_removes_the_drift_of_a_wrong_focal_length(monkeypatch, pairs):
    if not pairs:
        monkeypatch.setattr(PairScheduler, "next_request", lambda scheduler: None)
    lap = render_walk(600, camera=SMALL, seed=1)
    camera = replace(SMALL, fx=1.03 * SMALL.fx, fy=1.03 * SMALL.fy, distortion=(1e-6,))
    frames = (Frame.from_image(lap.image(i), lap.times[i], camera) for i in range(0, 600, 4))
    result = run(frames)
    trajectory, metres = result.model.trajectory, result.errors(lap.trajectory)[2]
    ours, theirs = (invert(each.at(0.0)) @ each.at(18.0) for each in (trajectory, lap.trajectory))
    assert result.model.loops >= 1 and np.linalg.norm(metres * ours[:3, 3] - theirs[:3, 3]) < 0.02


def test_going_over_the_same_ground_adds_few_keyframes(frames, mapped):
    order = [*range(180), *range(179, 0, -1), *range(180)]
    result = run(replace(frames[i], time=n / 30) for n, i in enumerate(order))
    assert result.posed == 1 and len(result.model.keyframes) < 1.3 * len(mapped.model.keyframes) + 12


def test_localising_leaves_the_map_as_it_was(frames, mapped):
    config, state = replace(CONFIG, localize=True), mapped.sfm.state()
    result = run(frames[95:150], config, sfm=IncrementalSfm(config, state=state), stored=mapped.keyframes)
    assert result.poses[2].state == State.TRACKING and result.posed == 1
    for pose in result.poses[2:]:
        assert abs(pose.world_from_cam - mapped.model.trajectory.at(pose.time)).max() < 0.01
    np.testing.assert_array_equal(result.model.world_from_cam[: len(state["keyframes"])], state["keyframes"]["pose"])


def test_mapping_goes_on_from_a_stored_state(walk, frames):
    first = run(frames[:100])
    second = run(frames[100:], sfm=IncrementalSfm(CONFIG, state=first.sfm.state()), stored=first.keyframes)
    assert len(second.model.trajectory) == 180 and second.model.maps == 1
    assert second.errors(walk.trajectory)[0] < 0.006


def test_given_poses_keep_their_frame(walk, frames):
    result = run(frames[:90], sfm=IncrementalSfm(CONFIG, poses=walk.trajectory))
    np.testing.assert_allclose(result.model.trajectory.world_from_cam, walk.world_from_cam[:90], atol=1e-9)
    assert result.model.metric and np.median(abs(distance_to_surface(walk.scene, result.model.points))) < 0.015


def test_noisy_odometry_in_any_frame_gives_metres(walk, frames):
    rng, sfm = np.random.default_rng(0), IncrementalSfm(CONFIG)
    errors = np.cumsum(rng.normal(0, 0.001, (180, 3)), axis=0) + rng.normal(0, 0.005, (180, 3))
    errors[120:] += 5  # a reset
    for time, pose, error in zip(walk.times, walk.world_from_cam, errors):
        sfm.add_odometry(time, BODY_FROM_OPTICAL @ pose_from(np.eye(3), error) @ pose)
    result = run(frames, sfm=sfm)
    assert result.model.metric and result.poses[-1].metric and not result.poses[10].metric
    assert result.errors(walk.trajectory)[2] == pytest.approx(1, abs=0.02)


def test_camera_height_gives_metres_and_a_straight_drive_is_level(drive):
    result = run(drive[1], replace(CONFIG, camera_height_m=0.8))
    assert result.model.metric
    np.testing.assert_allclose(result.model.trajectory.world_from_cam[-1, :3, 3], [5, 0, 0], atol=0.15)


def test_a_mounted_camera_puts_the_base_at_the_origin(drive):
    (walk, frames), sfm = drive, IncrementalSfm(CONFIG)
    sfm.set_mount(walk.world_from_cam[0])
    for time, pose in zip(walk.times, walk.world_from_cam):
        sfm.add_odometry(time, pose)
    np.testing.assert_allclose(run(frames, sfm=sfm).model.trajectory.world_from_cam, walk.world_from_cam, atol=0.03)


def test_a_corridor_starts_and_the_unobservable_focal_length_is_held(drive):
    walk, frames = drive
    result = run(uncalibrated(frames))
    (found,) = result.model.cameras.values()
    assert result.posed == 1 and result.errors(walk.trajectory)[0] < 0.02
    assert found.fx == pytest.approx(Camera.guess(*SMALL.size).fx, rel=0.05)


def test_a_stored_map_survives_a_run_that_never_joins_it(frames, mapped):
    black = (Frame.from_image(np.zeros_like(frame.grey), frame.time, SMALL) for frame in frames[:10])
    result = run(black, sfm=IncrementalSfm(CONFIG, state=mapped.sfm.state()), stored=mapped.keyframes)
    assert len(result.model.trajectory) == result.model.frames == 180


def test_an_unknown_camera_localises_with_the_stored_lens():
    frames = list(render_walk(90, camera=Camera.pinhole(400, 300, 250, 250, 199.5, 149.5)))
    first, config = run(frames), replace(CONFIG, localize=True)
    sfm = IncrementalSfm(config, state=first.sfm.state())
    for pose in run(uncalibrated(frames[30:]), config, sfm=sfm, stored=first.keyframes).poses[2:]:
        assert abs(pose.world_from_cam - first.model.trajectory.at(pose.time)).max() < 0.01


def test_given_poses_are_refused_for_a_map_in_another_frame(walk, mapped):
    with pytest.raises(InputError, match="made without given poses"):
        IncrementalSfm(CONFIG, walk.trajectory, mapped.sfm.state())


def test_odometry_that_freezes_does_not_shrink_the_map(walk, frames):
    sfm = IncrementalSfm(CONFIG)
    for number, time in enumerate(walk.times):
        sfm.add_odometry(time, walk.world_from_cam[min(number, 110)])
    assert run(frames, sfm=sfm).errors(walk.trajectory)[2] == pytest.approx(1, abs=0.01)


def test_old_frames_give_up_their_tracks_and_keep_their_poses(walk, frames, monkeypatch):
    monkeypatch.setattr(video_frames, "MOST_TRACKED", 60)
    result = run(frames)
    assert 30 <= sum(map(len, result.sfm._frames.tracks.values())) <= 60
    assert result.posed == 1 and result.errors(walk.trajectory)[0] < 0.004


def test_localisation_keeps_no_odometry(walk, mapped):
    sfm = IncrementalSfm(replace(CONFIG, localize=True), state=mapped.sfm.state())
    sfm.set_odometry(walk.trajectory)
    assert not len(sfm._alignment.scale._odometry)
