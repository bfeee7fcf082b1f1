"""The camera's height gives metres only over what is shown to be the floor."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from video_scenes import CONFIG, SMALL, run

from acsfm_ros import Camera, Config
from acsfm_ros.geometry.poses import pose_from
from acsfm_ros.io import open_source
from acsfm_ros.io.tum import read_tum
from acsfm_ros.sfm import IncrementalSfm
from acsfm_ros.sfm.scale.ground import judge
from acsfm_ros.synthetic import PLANKS, Box, corridor, render_walk, walk_through

Z = np.array([0.0, 0, 1])
PATH = np.linspace([0, -0.6, 1.4], [0, 0.6, 1.4], 12)


def cloud(low, high, count):
    random = np.random.default_rng(count)
    return random.uniform(low, high, (count, 3)) + random.normal(0, 0.004, (count, 3))


FLOOR, WALL = cloud([0.8, -2.5, 0], [4, 2.5, 0], 200), cloud([4, -2.5, 0], [4, 2.5, 2.4], 300)
TABLE, SHELF = cloud([0.3, -0.8, 0.75], [1.1, 0.8, 0.75], 800), cloud([1.1, -0.8, 0.75], [1.1, 0.8, 1.5], 150)
PICTURES = np.vstack([cloud([3, -4, 0.9], [3, 4, 0.9], 60), cloud([-3, -4, 0.9], [-3, 4, 0.9], 61)])


def test_the_floor_is_preferred_to_a_table_with_more_points():
    verdict = judge(PATH / 3, np.vstack([FLOOR, WALL, TABLE]) / 3, Z, 1, 1.4)
    assert not verdict.fault and verdict.metres_per_unit == pytest.approx(3, rel=0.01) and verdict.percent < 2


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        ([TABLE], "from a table"),
        ([TABLE, SHELF], "from a table"),
        ([TABLE, WALL], "beneath"),
        ([PICTURES, PICTURES + 0.5 * Z], "from a table"),
        ([WALL + Z], "no floor"),
    ],
)
def test_what_may_not_be_the_floor_gives_no_metres(points, cause):
    assert cause in judge(PATH, np.vstack(points), Z, 1, 1.4).fault


def test_a_changing_height_or_a_doubtful_up_gives_no_metres():
    room, crouching = np.vstack([FLOOR, WALL]), PATH - np.outer(np.linspace(0, 0.6, len(PATH)), Z)
    assert "varies" in judge(crouching, room, Z, 1, 1.4).fault and "way is up" in judge(PATH, room, Z, 60, 1.4).fault


def test_metres_from_a_platform_are_withdrawn_or_corrected_when_the_floor_shows_beyond_it():
    eyes = np.array([[0, 0, 1.3], [6, 0, 1.3]])
    path = walk_through(eyes, eyes + np.array([1, 0, -np.tan(np.radians(25))]), 150)
    platform = Box((1.5, 0, 0.35), (5, 2.2, 0.7), PLANKS, colour=(170, 140, 110))
    screen = Box((4, 0, 1.35), (0.05, 2.2, 2.7))
    walks = [
        render_walk(camera=SMALL, scene=[*corridor(), platform, *more], trajectory=path) for more in ([screen], [])
    ]
    frames = [*islice(walks[0], 50), *list(walks[1])[50:]]
    result = run(frames, replace(CONFIG, camera_height_m=1.3))
    assert result.poses[49].metric
    assert not result.model.metric or result.errors(path)[2] == pytest.approx(1, abs=0.05)
    assert result.model.metric == (result.model.quality.aids["camera_height"] == "used")
    assert IncrementalSfm(CONFIG, state=result.sfm.state()).model().quality == result.model.quality


def test_a_real_table_that_fills_the_view_gives_no_false_metres(data):
    folder = data / "kitchen"
    frames = open_source(folder / "video.mp4", Camera.from_file(folder / "camera.yaml"))
    result = run(islice(frames, 450, 750), Config(camera_height_m=1.42))
    assert not any(pose.metric for pose in result.poses) and not result.model.metric
    assert result.model.quality.aids["camera_height"].startswith("left out: ")


def test_a_real_road_gives_metres_and_their_error(data):
    folder = data / "street"
    frames = open_source(folder / "video.mp4", Camera.from_file(folder / "camera.yaml"))
    result = run(islice(frames, 60), Config(camera_height_m=1.65))
    off_percent = 100 * abs(result.errors(read_tum(folder / "groundtruth.tum"))[2] - 1)
    assert result.poses[30].metric and result.model.quality.aids == {"camera_height": "used"}
    assert off_percent < 2 * result.model.quality.scale_percent < 6


def test_a_piece_of_a_map_does_not_inherit_metres_across_a_change_of_scale():
    walk = render_walk(240, camera=SMALL)
    height_m = float(walk.world_from_cam[:, 2, 3].mean())
    sfm = run(islice(walk, 0, None, 2), Config(camera_height_m=height_m)).sfm
    world, rows = sfm._world, np.arange(sfm._world.count)
    pieces = np.split(rows, [len(rows) // 3])
    assert world.keyframes["metric"].all()
    sfm._alignment.floor.correction(rows, True, pieces)
    assert world.keyframes["metric"].all()
    growth = pose_from(1.3 * np.eye(3), -0.3 * world.poses[pieces[0][-1], :3, 3])
    world.move(pieces[0], growth)
    sfm._alignment.floor.correction(rows, True, pieces)
    assert not world.keyframes["metric"].any() and "different scales" in sfm.model().quality.aids["camera_height"]
