"""Situations that lose or fool monocular SfM."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from video_scenes import SMALL, painted, run

from acsfm_ros.geometry.poses import Trajectory, angle_of, invert
from acsfm_ros.records import State
from acsfm_ros.synthetic import FABRIC, POSTER, STONE, Box, furnished_room, look_at, render_walk, walk_through


def filmed(eyes, targets, frames, scene=None):
    return render_walk(camera=SMALL, scene=scene, trajectory=walk_through(eyes, targets, frames))


def test_a_still_camera_gives_no_map():
    result = run(filmed([[-1, 0, 1.4]], [[2, 0, 1]], 70))
    assert not len(result.model.trajectory) and not len(result.model.points)
    assert all(pose.world_from_cam is None and "move sideways" in pose.reason for pose in result.poses)


def test_an_opening_pan_invents_no_depth_and_is_posed_afterwards():
    eyes = [[-1, 0, 1.4]] * 3 + [[-1, 0.6, 1.4]]
    walk = filmed(eyes, [[2, 2, 1], [2, 2, 1], [2, -1, 1], [2, -0.6, 1]], 121)
    result = run(walk)
    assert all(pose.state == State.INITIALISING and "move sideways" in pose.reason for pose in result.poses[:80])
    ate_m, worst_deg, _ = result.errors(walk.trajectory)
    assert result.posed == 1 and ate_m < 0.01 and worst_deg < 0.7


def test_a_turn_on_the_spot_into_unseen_space_is_tracked():
    heading = np.interp(np.arange(150), [0, 45, 100, 149], np.radians([0, 0, 110, 110]))
    ground = [np.interp(np.arange(150), [0, 45, 100, 149], v) for v in ([-1, -1, -1, -0.3], [-0.7, 0, 0, 0.2])]
    eyes = np.column_stack([*ground, np.full(150, 1.4)])
    poses = look_at(eyes, eyes + np.column_stack([np.cos(heading), np.sin(heading), np.full(150, -0.2)]))
    result = run(render_walk(camera=SMALL, trajectory=Trajectory(np.arange(150) / 30, poses)))
    assert result.posed == 1 and result.model.maps == 1
    assert State.ROTATION_ONLY in {pose.state for pose in result.poses[70:100]}
    ours = result.model.trajectory.world_from_cam
    assert np.degrees(angle_of(invert(invert(ours[0]) @ ours) @ invert(poses[0]) @ poses).max()) < 1.5
    assert np.ptp(ours[47:98, :3, 3], axis=0).max() < 0.05 * np.linalg.norm(ours[45, :3, 3] - ours[0, :3, 3])


def test_a_covered_lens_starts_a_submap_that_merges_on_the_way_back():
    eyes = [[-1, -0.8, 1.4], [-1, 0, 1.4], [-1, 0.1, 1.4], [-0.4, 0.4, 1.4], [-0.8, 0, 1.4], [-1, -0.5, 1.4]]
    targets = [[2, -0.8, 1], [2, 0, 1], [-1, 2.4, 1], [-0.2, 2.4, 1], [2, 0.5, 1], [2, -0.5, 1]]
    walk = filmed(eyes, targets, 300)
    result = run(painted(f, lambda image: image.fill(8)) if 60 <= i < 120 else f for i, f in enumerate(walk))
    assert all(pose.world_from_cam is None for pose in result.poses[60:120])
    assert result.poses[170].map_id not in (-1, result.poses[50].map_id)
    assert result.poses[-1].map_id == result.poses[50].map_id and result.model.maps == 1
    assert len(result.model.trajectory) == 240 and result.errors(walk.trajectory)[0] < 0.01


@pytest.mark.parametrize(
    ("plane", "eyes", "targets"),
    [
        (Box((2, 0, 1), (0.1, 9, 9)), [[0, -0.4, 1], [0.1, 0.4, 1.1]], [[2, -0.4, 1], [2, 0.4, 1]]),
        (Box((2, 0, 1), (0.1, 9, 9)), [[0, -0.3, 1], [0.6, 0.1, 1]], [[2, 0.3, 1], [2, 0.5, 1]]),
        (Box((0, 0, 0), (20, 20, 0.1), STONE), [[0, 0, 1.2], [1, 0.1, 1.2]], [[0.8, 0, 0], [1.8, 0.1, 0]]),
    ],
    ids=["past a poster", "toward a poster", "over a floor"],
)
def test_a_lone_plane_gets_the_right_one_of_its_two_poses(plane, eyes, targets):
    walk = filmed(eyes, targets, 60, [plane])
    result = run(walk)
    ate_m, worst_deg, _ = result.errors(walk.trajectory)
    assert result.posed == 1 and ate_m < 0.005 and worst_deg < 1


def test_the_same_poster_twice_closes_no_loop():
    posters = [Box((1.9, y, 1.2), (0.05, 1.6, 1.4), POSTER, texture=7) for y in (0, 4)]
    walk = filmed(
        [[0, -0.6, 1.2], [0, 4.5, 1.2]],
        [[2, -0.6, 1.2], [2, 4.5, 1.2]],
        120,
        [*posters, Box((2.3, 2, 1), (0.1, 12, 6), STONE)],
    )
    result = run(walk)
    assert result.posed == 1 and result.model.loops == 0 and result.errors(walk.trajectory)[0] < 0.02


def test_a_passer_by_and_a_burnt_in_clock_leave_the_pose_alone():
    person = Box((-1.8, 0.9, 0.85), (0.5, 0.3, 1.7), FABRIC, velocity=(0.9, 0, 0))
    walk = render_walk(120, camera=SMALL, scene=[*furnished_room(0), person])

    def with_clock(frame):
        text = f"2027-01-02 10:15:{frame.time:05.2f}"
        return painted(frame, lambda image: cv2.putText(image, text, (10, 30), 0, 0.8, (255, 255, 255), 2))

    result = run(map(with_clock, walk))
    ate_m, worst_deg, _ = result.errors(walk.trajectory)
    assert result.posed == 1 and ate_m < 0.006 and worst_deg < 0.5


@pytest.mark.parametrize("masked", [False, True])
def test_the_robots_own_body_in_view(masked):
    walk = render_walk(90, camera=SMALL)
    body, mask = walk.image(0)[40:120].copy(), np.full((150, 200), 255, np.uint8)
    mask[110:] = 0
    result = run((painted(f, lambda image: np.copyto(image[220:], body)) for f in walk), mask=mask if masked else None)
    assert result.posed == 1 and result.errors(walk.trajectory)[0] < 0.006
    assert not masked or max(keyframe.pixels[:, 1].max() for keyframe in result.keyframes) < 220


def test_a_short_baseline_through_a_long_lens_does_not_reverse_the_depths():
    path = walk_through([[-1, -0.1, 1.4], [-1, 0.1, 1.4]], [[2, -0.8, 1], [2, 0.8, 1]], 60)
    result = run(render_walk(camera=replace(SMALL, fx=800, fy=800), trajectory=path))
    poses = result.model.trajectory.world_from_cam
    assert (invert(poses[0]) @ poses[-1])[0, 3] < 0 and result.errors(path)[1] < 1
