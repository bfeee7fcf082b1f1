"""The video stages on real clips, loosely: the targets are in benchmarks/."""

from itertools import islice

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from video_scenes import run

from acsfm_ros import Camera, Config
from acsfm_ros.io import open_source
from acsfm_ros.io.tum import read_tum


@pytest.mark.parametrize(
    ("name", "most_ate_m"), [("tsukuba", 0.005), ("street", 0.18), ("kitchen", 0.007), ("lounge", 0.1)]
)
def test_every_frame_is_posed_near_the_truth(data, name, most_ate_m):
    result = run(open_source(data / name / "video.mp4", Camera.from_file(data / name / "camera.yaml")), Config())
    assert result.posed >= 0.99 and result.errors(read_tum(data / name / "groundtruth.tum"))[0] < most_ate_m


def test_a_road_with_one_turn_gives_the_focal_length(data):
    (found,) = run(open_source(data / "street" / "video.mp4"), Config()).model.cameras.values()
    assert found.fx == pytest.approx(Camera.from_file(data / "street" / "camera.yaml").fx, rel=0.03)


def test_an_uncalibrated_walk_round_corridors_closes_its_loop(data):
    result = run(open_source(data / "office_loop" / "video.mp4"), Config())
    centres = result.model.trajectory.world_from_cam[:, :3, 3]
    assert result.posed == 1 and result.model.loops >= 1
    assert np.linalg.norm(centres[12] - centres[236]) < 0.03 * np.linalg.norm(np.diff(centres, axis=0), axis=1).sum()


def test_a_start_on_the_wrong_one_of_a_planes_poses_is_undone(data):
    frames = open_source(data / "lounge" / "video.mp4", Camera.from_file(data / "lounge" / "camera.yaml"))
    assert run(islice(frames, 50), Config()).errors(read_tum(data / "lounge" / "groundtruth.tum"))[0] < 0.1


def test_a_swung_rolling_shutter_keeps_its_orientation(data):
    frames = open_source(data / "rotation" / "video.mp4", Camera.from_file(data / "rotation" / "camera.yaml"))
    result, truth = run(frames, Config()), read_tum(data / "rotation" / "groundtruth.tum")
    ours = result.model.trajectory
    turns = np.array([truth.at(time)[:3, :3] for time in ours.times]) @ ours.world_from_cam[:, :3, :3].swapaxes(1, 2)
    gaps = Rotation.from_matrix(turns)
    assert result.posed >= 0.95 and np.degrees(np.median((gaps * gaps.mean().inv()).magnitude())) < 2
