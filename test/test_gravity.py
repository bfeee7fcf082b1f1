"""Which way is up, for cameras that are not held upright."""

from itertools import islice

import cv2
import numpy as np
import pytest
from test_photos import ingested, mapped
from video_scenes import CONFIG, SMALL, run

from acsfm_ros import Camera, Config
from acsfm_ros.geometry.poses import Trajectory, pose_from
from acsfm_ros.io import open_source
from acsfm_ros.io.tum import read_tum
from acsfm_ros.sfm import IncrementalSfm, PhotoSfm
from acsfm_ros.sfm.gravity import find_segments, from_scene
from acsfm_ros.synthetic import CAMERA, Box, corridor, furnished_room, look_at, render, render_walk
from acsfm_ros.synthetic.materials import Layer

Z, NO_POINTS = np.array([0.0, 0, 1]), np.empty((0, 7))


def sweep(pitch_deg, roll_deg, count, turn_rad=1.0):
    """Sideways through a room while turning."""
    steps, pitch = np.linspace(-0.5, 0.5, count), np.radians(pitch_deg)
    eyes, yaws = np.outer(steps, [-0.4, 0.9, 0]) + np.array([-0.3, 0, 1.5]), 0.4 - turn_rad * steps
    ahead = np.column_stack([np.cos(yaws), np.sin(yaws), np.full(count, np.tan(pitch))])
    return look_at(eyes, eyes + ahead) @ pose_from(cv2.Rodrigues(np.radians(roll_deg) * Z)[0], np.zeros(3))


def gravity_in(scene, poses, bars_px=0):
    """From rendered stills, with the true depth of their corners."""
    segments, rays = {}, []
    for view, pose in enumerate(poses):
        image, depth = render(scene, pose, SMALL)
        image[:bars_px] = image[:, :bars_px] = image[SMALL.height - bars_px :] = image[:, SMALL.width - bars_px :] = 0
        segments[view] = SMALL, find_segments(image)
        pixels = cv2.goodFeaturesToTrack(image[..., 1].copy(), 150, 0.01, 8)[:, 0]
        bearings, (columns, rows) = SMALL.bearings(pixels), pixels.astype(int).T
        origins = np.tile(pose[:3, 3], (len(pixels), 1))
        rays.append(np.column_stack([origins, bearings @ pose[:3, :3].T, bearings[:, 2] / depth[rows, columns]]))
    rays = np.vstack(rays)
    return from_scene(poses, segments, rays[np.isfinite(rays[:, 6])])


def tilt_deg(ours, truth):
    """The worst, of poses whose worlds should both have z up."""
    return np.degrees(np.arccos((ours[..., 2, :3] * truth[..., 2, :3]).sum(-1).min().clip(-1, 1)))


@pytest.mark.parametrize("angle_deg", [0, 7, 44, 46, 90, 123])
def test_an_edge_gives_one_segment_along_it(angle_deg):
    y, x = np.mgrid[:480, :640]
    normal = np.array([np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))])
    image = 100 + 40 * np.tanh((x - 300.3) * normal[0] + (y - 250.6) * normal[1])
    (ends,) = find_segments(image.round().astype(np.uint8))
    assert abs((ends - [300.3, 250.6]) @ normal).max() < 0.3 and np.linalg.norm(ends[1] - ends[0]) > 400


@pytest.mark.parametrize("shape", [(1, 1), (9, 2000), (2000, 9), (240, 320)])
def test_blank_and_tiny_images_have_no_segments(shape):
    assert find_segments(np.zeros(shape, np.uint8)).shape == (0, 2, 2)


@pytest.mark.parametrize(("pitch", "roll"), [(-10, 0), (-45, 0), (-70, 0), (-88, 0), (30, 0), (-20, 30)])
def test_up_is_found_however_the_camera_is_held(pitch, roll):
    assert gravity_in(furnished_room(), sweep(pitch, roll, 5)).up @ Z > np.cos(np.radians(2))


def test_a_camera_on_its_side_is_doubted_until_it_has_turned_far():
    """A short turn of it looks like an upright camera that tilts as it rises."""
    short, far = (gravity_in(furnished_room(), sweep(-20, 90, 8, turn_rad)) for turn_rad in (1, 3))
    assert np.degrees(np.arccos(short.up @ Z)) < 3 * short.error_deg(short.up) and far.up @ Z > np.cos(np.radians(2))


def test_a_climbing_path_is_not_taken_for_level():
    eyes = np.linspace([0, 0, 0.3], [3, 0, 2.3], 5)
    assert gravity_in(corridor(), look_at(eyes, eyes + np.array([1, 0, 0]))).up @ Z > np.cos(np.radians(2))


def test_black_bars_round_a_view_of_bare_ground_are_not_the_scenes_lines():
    ground = [Box((0, 0, -0.05), (30, 30, 0.1), (Layer(0.03, 0.03, 0.4, 1, 0.7), Layer(0.04, 0.04, 1.1, 1, 0.7)))]
    assert gravity_in(ground, sweep(-50, 0, 5, turn_rad=0), bars_px=30).up @ Z > np.cos(np.radians(2))


def test_habit_alone_admits_its_doubt():
    gravity = from_scene(sweep(-40, 0, 5, turn_rad=0), {}, NO_POINTS)
    assert 10 < np.degrees(np.arccos(gravity.up @ Z)) < 3 * gravity.error_deg(gravity.up)


def test_a_steep_video_is_level_early_and_its_stored_map_keeps_axes_and_doubt():
    walk = render_walk(camera=SMALL, trajectory=Trajectory(np.arange(70) / 30, sweep(-55, 8, 70, turn_rad=0.3)))
    result = run(walk)
    model, state = result.model, result.sfm.state()
    assert tilt_deg(model.trajectory.world_from_cam, walk.world_from_cam) < 2 and model.quality.gravity_deg < 3
    assert tilt_deg(np.array([pose.world_from_cam for pose in result.poses[35:]]), walk.world_from_cam[35:]) < 3
    stored = IncrementalSfm(CONFIG, state=state)
    stored.finish()
    assert np.array_equal(stored.model().world_from_cam, model.world_from_cam)
    assert stored.model().quality.gravity_deg == model.quality.gravity_deg

    leaning = IncrementalSfm(CONFIG, state={name: state[name] for name in state.keys() - {"gravity", "floor"}})
    leaning._world.move(np.arange(len(model.keyframes)), pose_from(cv2.Rodrigues(np.array([0.5, 0, 0]))[0], 0 * Z))
    assert leaning.model().quality.gravity_deg > 15


def test_photos_that_are_partly_sideways_are_level():
    walk, turns, frames = render_walk(100), [1, 0, 3, 1, 0, 3], [0, 12, 24, 36, 48, 60]
    cameras = CAMERA, Camera.pinhole(CAMERA.height, CAMERA.width, CAMERA.fy, CAMERA.fx, CAMERA.cy, CAMERA.cx)
    photos = [(np.rot90(walk.image(frame), turn).copy(), cameras[turn % 2]) for frame, turn in zip(frames, turns)]
    sfm = mapped(ingested(photos))[0]
    model = sfm.model()
    assert len(model.keyframes) == 6 and tilt_deg(model.world_from_cam[1], walk.world_from_cam[12]) < 2
    assert PhotoSfm(Config(), state=sfm.state()).model().quality.gravity_deg == model.quality.gravity_deg < 3


def test_a_real_camera_that_looks_down_at_a_pallet_is_level(data):
    folder = data / "machine_hall"
    model = run(
        islice(open_source(folder / "video.mp4", Camera.from_file(folder / "camera.yaml")), 100), Config()
    ).model
    truth = read_tum(folder / "groundtruth.tum")
    assert tilt_deg(model.trajectory.world_from_cam[-1], truth.at(model.trajectory.times[-1])) < 3
