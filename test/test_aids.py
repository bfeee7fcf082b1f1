"""Given poses and odometry are checked against the images: wrong ones are named, and imperfect ones pass."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from test_photos import FRAMES, ingested, pairs_of
from video_scenes import CONFIG, SMALL

from acsfm_ros import Camera, InputError, Reconstructor
from acsfm_ros.cli import main
from acsfm_ros.geometry.poses import Trajectory, pose_from, turn_from, vector_of
from acsfm_ros.ingest import FrameIngest
from acsfm_ros.io.formats.calibration import write_calibration
from acsfm_ros.io.tum import write_tum
from acsfm_ros.sfm import IncrementalSfm
from acsfm_ros.sfm.aids.legs import Legs
from acsfm_ros.sfm.aids.odometry import Odometry
from acsfm_ros.sfm.aids.units import unit_fault
from acsfm_ros.synthetic import corridor, render_walk, walk_through
from acsfm_ros.synthetic.walks import building_walk
from support.containers import write_video
from support.faults import OPENGL, motion, odometry_aids, placed, pose_aids
from support.replays import Clip, Photos, errors

SPARSE = replace(CONFIG, dense=False)
WALK = render_walk(180, camera=SMALL)
ELSEWHERE = building_walk(180, 0)[0].world_from_cam
POSES, ODOMETRY = (aids(WALK.trajectory, ELSEWHERE, 3.0) for aids in (pose_aids, odometry_aids))
PHOTOGRAPHED = Trajectory(np.arange(float(len(FRAMES))), WALK.world_from_cam[FRAMES])
PHOTO_POSES, PHOTO_ODOMETRY = (aids(PHOTOGRAPHED, ELSEWHERE[::20], 4, True) for aids in (pose_aids, odometry_aids))


def tracked(frames, config=CONFIG):
    ingest = FrameIngest(config)
    return Clip("rendered", [ingest.add(frame) for frame in frames], config)


@pytest.fixture(scope="module")
def frames():
    return list(WALK)


@pytest.fixture(scope="module")
def clip(frames):
    return tracked(frames)


@pytest.fixture(scope="module")
def alone(clip):
    return clip.map(Trajectory())[0]


@pytest.fixture(scope="module")
def drive():
    """Straight down a corridor at a constant speed, 0.8 m above the floor."""
    eyes = np.array([[0, 0, 0.8], [4, 0, 0.8]])
    path = walk_through(eyes, eyes + np.array([1, 0, -0.35]), 90)
    centres = np.linspace(*eyes, 90)
    path = Trajectory(path.times, placed(path.world_from_cam, centres))
    return path, tracked(render_walk(camera=SMALL, scene=corridor(), trajectory=path))


@pytest.fixture(scope="module")
def photos(frames):
    keyframes = ingested([(frames[index].colour(), SMALL) for index in FRAMES])
    return Photos("rendered", keyframes, pairs_of(keyframes))


def assert_names(refusal, cause):
    assert bool(refusal) == bool(cause) and re.search(cause, refusal), refusal


def test_sampling_a_trajectory_equals_at_and_knows_its_gaps():
    times = np.array([-0.1, 0, 0.01, 1.234, WALK.times[-1], 99])
    for time, pose in zip(times, WALK.trajectory.sample(times)):
        one = WALK.trajectory.at(time)
        assert np.isnan(pose).all() if one is None else pose == pytest.approx(one, abs=1e-7)
    sparse = Trajectory(WALK.times[[0, 90]], WALK.world_from_cam[[0, 90]])
    assert np.isnan(sparse.sample(np.array([0, 1.0, 3]), longest_gap_s=1)[:, 0, 0]).tolist() == [False, True, False]
    assert vector_of(turn_from(np.array([0.3, -2, 1]))) == pytest.approx([0.3, -2, 1])


@pytest.mark.parametrize("name", POSES)
def test_wrong_poses_are_named_and_sound_ones_pass(clip, name):
    assert_names(clip.check(POSES[name].trajectory)[0], POSES[name].cause)


@pytest.mark.parametrize("name", ["true", "w first", "millimetres", "another recording", "numbered from one"])
def test_the_poses_of_photos_are_checked(photos, name):
    assert_names(photos.check(PHOTO_POSES[name].trajectory)[0], PHOTO_POSES[name].cause)


def test_one_wrong_photo_is_found(photos):
    poses = PHOTOGRAPHED.world_from_cam.copy()
    poses[3] = poses[3] @ motion((0.2, 0, 0))
    assert_names(photos.check(replace(PHOTOGRAPHED, world_from_cam=poses))[0], "contradict")


@pytest.mark.parametrize("name", ["true", "OpenGL"])
def test_poses_are_judged_through_an_unknown_lens(clip, name):
    guess = Camera.guess(*SMALL.size, 1.6 * SMALL.fx)
    seen = [(tracks, keyframe and replace(keyframe, camera=guess)) for tracks, keyframe in clip.seen]
    assert_names(replace(clip, seen=seen).check(POSES[name].trajectory)[0], POSES[name].cause)


def test_poses_that_wait_out_a_still_start_pass(frames):
    order = np.maximum(np.arange(-70, 80), 0)
    still = tracked(replace(frames[index], time=time) for index, time in zip(order, WALK.times))
    assert not still.check(Trajectory(WALK.times[:150], WALK.world_from_cam[order]))[0]


def test_a_straight_drive_shows_no_delay_and_needs_none(drive):
    path, clip = drive
    late = replace(path, times=path.times + 0.5)
    assert not clip.check(path)[0] and not clip.check(late)[0]
    assert_names(clip.check(replace(path, times=path.times * 1e9))[0], "nanoseconds")
    model, metric_s = clip.map(late)
    assert model.metric and metric_s < 2 and errors(model, path)[1] < 1


def test_refused_poses_end_the_run_early_and_leave_the_map_as_it_was(frames, tmp_path):
    path = tmp_path / "room.acsfm"
    with Reconstructor(config=SPARSE, poses=WALK.trajectory, map_path=path) as reconstructor:
        assert reconstructor.run(frames[:40]).sparse.quality.aids["poses"].startswith("used")
    before, posed = path.read_bytes(), []
    wrong = Trajectory(WALK.times, WALK.world_from_cam @ OPENGL)
    with pytest.raises(InputError, match="OpenGL"):
        Reconstructor(config=SPARSE, poses=wrong, map_path=path).run(frames, lambda: posed.append(1))
    assert 60 < len(posed) < len(frames)  # so a checkpoint was written
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_the_command_refuses_poses_and_goes_on_without_odometry(frames, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_video(Path("walk.mp4"), [frame.colour() for frame in frames[:120]], WALK.times)
    write_calibration("camera.yaml", SMALL)
    write_tum("aid.tum", POSES["millimetres"].trajectory)
    line = ["reconstruct", "walk.mp4", "--camera", "camera.yaml", "--no-dense", "-o", "out"]
    assert main([*line, "--poses", "aid.tum"]) == 2 and not list(Path("out").glob("*"))
    assert re.fullmatch("acsfm: .*millimetres.*\n", capsys.readouterr().err)
    assert main([*line, "--odometry", "aid.tum"]) == 0
    assert re.search("not metres.*odometry was left out: .*millimetres", capsys.readouterr().out)
    assert not json.loads(Path("out/report.json").read_text())["metric"]


@pytest.mark.parametrize("name", ODOMETRY)
def test_wrong_odometry_is_left_out_and_sound_odometry_gives_metres(clip, alone, name):
    aid = ODOMETRY[name]
    model, metric_s = clip.map(aid.trajectory)
    said, (ate, percent) = model.quality.aids["odometry"], errors(model, WALK.trajectory)
    if aid.cause:
        assert re.match(f"left out: .*{aid.cause}", said) and not model.metric and model.quality.scale_percent is None
        assert ate < 1.1 * errors(alone, WALK.trajectory)[0]
    else:
        assert said.startswith("used") and model.metric and metric_s < 4
        assert percent < 2 and percent < 4 * model.quality.scale_percent
    assert ("0.5 s" in name) == bool(re.search(rf"0\.(4[7-9]|5[0-3]) s {name.split()[-1]}", said))


@pytest.mark.parametrize("name", ["noisy", "millimetres", "another stretch"])
def test_the_odometry_of_photos_is_checked(photos, name):
    model = photos.map(PHOTO_ODOMETRY[name].trajectory)[0]
    assert_names("" if model.metric else model.quality.aids["odometry"], PHOTO_ODOMETRY[name].cause)
    assert not model.metric or errors(model, PHOTOGRAPHED)[1] < 2


@pytest.mark.parametrize("hz", [1, 2])
def test_sparse_odometry_does_not_cut_the_corners_of_a_shaken_path(hz):
    def shaken(times):
        centres = np.column_stack([0.1 * times, 0.2 * np.sin(4 * times), 0.2 * np.cos(3 * times)])
        return pose_from(np.array([turn_from(np.array([0, 0, 0.3 * time])) for time in times]), centres)

    times, stamps, odometry = np.arange(0, 15, 0.1), np.arange(0.03, 15, 1 / hz), Odometry(timed=True)
    odometry.add(stamps, shaken(stamps))
    legs = Legs.along(times, shaken(times), np.full(len(times), 1.5))
    odometry.calibrate(legs)
    verdict = odometry.judge(legs)
    assert verdict.is_verified and verdict.metres_per_unit == pytest.approx(1, abs=0.02)
    assert "too far apart" in odometry.judge(Legs.along(times[:15], shaken(times[:15]), np.ones(15))).fault


def test_centimetres_show_in_a_hand_that_rests_between_its_swings():
    times = np.arange(30.0).reshape(10, 3)
    steady = times[..., None] * [20, 0, 0]
    swung = steady.copy()
    swung[::3, 1, 1] = 10
    assert not unit_fault(200, times, steady) and "centimetres" in unit_fault(200, times, swung)


def test_odometry_may_arrive_after_its_frames(clip):
    sfm, late = IncrementalSfm(CONFIG), ODOMETRY["0.5 s late"].trajectory
    for number, (tracks, keyframe) in enumerate(clip.seen):
        pose = sfm.track(tracks)
        if keyframe:
            sfm.add_keyframe(keyframe)
        if number >= 36:
            sfm.add_odometry(late.times[number - 36], late.world_from_cam[number - 36])
    sfm.finish()
    assert pose.metric and errors(sfm.model(), WALK.trajectory)[1] < 2
    stored = IncrementalSfm(CONFIG, state=sfm.state()).model().quality
    assert stored.aids == sfm.model().quality.aids and "late" in stored.aids["odometry"]


def test_metres_are_withdrawn_when_the_odometry_goes_astray(drive):
    path, clip = drive
    centres = path.world_from_cam[:, :3, 3].copy()
    centres[30:, 1] += 0.4 * np.sin(np.arange(60) / 3)
    model, metric_s = clip.map(Trajectory(path.times, placed(path.world_from_cam, centres)))
    assert metric_s < 1.2 and not model.metric and model.quality.aids["odometry"].startswith("left out")


def test_the_camera_height_stands_in_for_odometry_that_is_left_out(drive):
    path, clip = drive
    millimetres = Trajectory(path.times, placed(path.world_from_cam, 1000 * path.world_from_cam[:, :3, 3]))
    model = replace(clip, config=replace(CONFIG, camera_height_m=0.8)).map(millimetres)[0]
    assert model.metric and errors(model, path)[1] < 5 and "millimetres" in model.quality.aids["odometry"]


def test_odometry_in_feet_does_not_rescale_a_metric_map(frames, tmp_path):
    feet = Trajectory(WALK.times, placed(WALK.world_from_cam, WALK.world_from_cam[:, :3, 3] / 0.3048))
    for odometry, part in ((WALK.trajectory, frames[:90]), (feet, frames[70:])):
        with Reconstructor(config=SPARSE, odometry=odometry, map_path=tmp_path / "room.acsfm") as reconstructor:
            model = reconstructor.run(part).sparse
    assert model.metric and errors(model, WALK.trajectory)[1] < 2
    assert re.match(r"left out: its distances are 3\.[23]\d times", model.quality.aids["odometry"])
