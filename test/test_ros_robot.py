"""The nodes as part of a robot: metres, TF, the grid, stored maps, a full disk and a second host."""

import contextlib
import json
import os
import subprocess

import numpy as np
import pytest

from acsfm_ros.geometry.poses import BODY_FROM_OPTICAL, invert, pose_from
from acsfm_ros.io.map_file import MapFile
from acsfm_ros.io.sources.transforms import stamp_of
from acsfm_ros.io.tum import read_tum
from acsfm_ros.synthetic import render_walk

WARN, ERROR = 1, 2


@pytest.fixture(scope="module")
def robot(ros):
    from support.robot_run import RobotRun

    return RobotRun()  # at 480x360, a blank wall near a sofa has too few pixels for the grid's target


@pytest.fixture(scope="module")
def bag(robot, tmp_path_factory):
    return robot.write(tmp_path_factory.mktemp("robot") / "bag")


@pytest.fixture
def root():
    if os.geteuid():
        pytest.skip("only root can make network namespaces and mounts")


def test_a_played_bag_gives_metres_tf_and_a_grid(ros, probe, robot, bag, tmp_path):
    probe.start("all_nodes")
    probe.listen("tf", "pose", "map", "depth", "camera_info")
    robot.play(probe, bag)
    last = robot.clip.times[-1]
    probe.wait(lambda: probe.transforms("odom") and stamp_of(probe.transforms("odom")[-1]) > last, "for map→odom")
    corrections = probe.transforms("odom")
    drift_m = np.linalg.norm((robot.odom_from_base - robot.start_from_base)[-1, :3, 3])
    assert robot.errors_m(corrections).max() < 0.05 < drift_m
    assert probe.heard["tf"][0].transforms[0].child_frame_id == "acsfm_camera"  # nothing before the first pose
    assert {link.header.frame_id for message in probe.heard["tf"] for link in message.transforms} == {"map"}

    probe.wait(
        lambda: "the metre" in probe.diagnostics["incremental_sfm"]["quality"], "for the uncertainty of the scale"
    )

    occupied, inside = robot.grid_shares(robot.last_grid(probe))
    assert occupied >= 0.9 and inside < 0.005

    depth = probe.wait(lambda: probe.heard["depth"])[-1]
    true = robot.walk.depth(robot.clip.times.tolist().index(stamp_of(depth)))
    info = probe.wait(lambda: [info for info in probe.heard["camera_info"] if info.header == depth.header])[0]
    assert (depth.encoding, depth.header.frame_id, depth.width) == ("32FC1", "acsfm_camera", info.width)
    v, u = np.nonzero(np.isfinite(metres := np.frombuffer(depth.data, "f4").reshape(depth.height, -1)))
    rays = np.column_stack([u, v, np.ones_like(u)]) @ np.linalg.inv(info.k.reshape(3, 3)).T
    columns, rows = robot.clip.camera.project(rays).round().astype(int).clip(0, (639, 479)).T
    assert np.median(metres[v, u] / true[rows, columns]) == pytest.approx(1, abs=0.03)

    # With no more images the odometry carries the robot on, also while the mapping is busy with a save.
    probe.send_odometry(robot.odom_from_base[-1], last + 1)
    assert probe.call("save").success and (tmp_path / "out" / "map.yaml").is_file()
    fresh = probe.wait(lambda: [link for link in probe.transforms("odom") if stamp_of(link) > last + 1])[0]
    assert np.allclose(ros.pose_in(fresh), ros.pose_in(corrections[-1]), atol=0.01)

    probe.send_transform("map", "odom", np.eye(4))
    probe.said("incremental_sfm", "another node publishes map→odom")
    count = len(probe.transforms("odom"))
    probe.send_odometry(robot.odom_from_base[-1], last + 2)
    assert probe.call("pause", True).success and len(probe.transforms("odom")) == count


def test_late_odometry_and_a_new_room_after_darkness_move_neither_the_robot_nor_the_grid(ros, probe, robot, tmp_path):
    probe.start("all_nodes", anchors=False)
    probe.listen("tf", "pose", "path", "map", "depth")
    probe.send_transform("base_link", "camera_optical", robot.base_from_cam)
    times, late, dark, new = robot.clip.times, range(50, 70), range(70, 75), range(75, 140)
    player = ros.Player(probe, robot.clip)

    def send_odometry(*indices):
        for index in indices:
            probe.send_odometry(robot.odom_from_base[index], times[index])
            if probe.transforms("odom"):
                probe.wait(lambda index=index: stamp_of(probe.transforms("odom")[-1]) > times[index] + 0.15)

    player.before_each = send_odometry
    player.play(range(late[0]))
    player.before_each = lambda index: None
    player.play(late)
    assert probe.said("incremental_sfm", "the odometry is late")["level"] == WARN
    send_odometry(*late)

    other_room = render_walk(seed=1, trajectory=robot.walk.trajectory)
    for index in [*dark, *new]:
        send_odometry(index)
        image = other_room.image(index) if index in new else np.zeros_like(robot.clip.images[0])
        player.wait_until_posed(player.send_image(image, times[index]))
    assert probe.said("incremental_sfm", "not joined")["level"] == WARN
    corrections = probe.transforms("odom")
    held = [ros.pose_in(link) for link in corrections if stamp_of(link) > times[new[0]] + 0.2]
    assert len(held) > 50 and not np.ptp(held, axis=0).any()
    assert robot.errors_m([link for link in corrections if stamp_of(link) < times[new[0]]]).max() < 0.05

    assert probe.call("save").success
    assert read_tum(tmp_path / "out" / "trajectory.tum").times[-1] < times[dark[0]]
    assert (tmp_path / "out" / "other_maps" / "1" / "dense.ply").stat().st_size > 10_000
    grid = probe.wait(lambda: stamp_of(probe.heard["map"][-1]) > times[new[10]] and probe.heard["map"][-1])
    before = [grid for grid in probe.heard["map"] if stamp_of(grid) < times[dark[0]]][-1]
    assert robot.grid_shares(grid)[1] < 0.005 and grid.data.count(0) >= 0.9 * before.data.count(0) > 0
    stamped = [*probe.heard["pose"], *probe.heard["depth"], *probe.transforms("acsfm_camera")]
    assert max(map(stamp_of, [*stamped, *probe.heard["path"][-1].poses])) == times[late[-1]]


def test_odometry_that_the_images_contradict_is_named_and_ties_no_robot(ros, probe, clip):
    probe.start("all_nodes", dense=False)
    probe.listen("tf")
    probe.send_transform("base_link", "camera_optical", BODY_FROM_OPTICAL)
    player = ros.Player(probe, clip)
    player.before_each = lambda i: probe.send_odometry(pose_from(np.eye(3), [0.02 * i, 0, 0]), clip.times[i])
    player.play(range(150))
    status = probe.said("incremental_sfm", "the odometry is left out")
    assert status["level"] == WARN and "far enough" not in status["message"]
    assert "odometry was left out" in status["quality"] and not probe.transforms("odom")


def test_a_refuted_scale_unties_the_robot_and_empties_the_grid(ros, probe, robot):
    probe.start("all_nodes", anchors=False)
    probe.listen("tf", "map")
    probe.send_transform("base_link", "camera_optical", robot.base_from_cam)
    times, odometry = robot.clip.times, robot.odom_from_base.copy()
    odometry[45:, 1, 3] += 0.4 * np.sin(np.arange(len(times) - 45) / 3)
    player = ros.Player(probe, robot.clip)
    player.before_each = lambda index: probe.send_odometry(odometry[index], times[index])
    player.play(range(45))
    probe.wait(lambda: probe.transforms("odom") and probe.heard["map"], "for metres")
    player.play(range(45, 150))
    assert probe.said("incremental_sfm", "the odometry is left out")["level"] == WARN
    probe.wait(lambda: list(probe.heard["map"][-1].data) == [-1], "for an empty grid")
    player.play(range(150, 160))
    probe.wait(lambda: stamp_of(probe.transforms("acsfm_camera")[-1]) == times[159], "for the last pose")
    assert stamp_of(probe.transforms("odom")[-1]) < times[155]


def test_a_source_is_read_whole_and_saved_and_then_localised_in(ros, probe, robot, bag, tmp_path):
    node = probe.start("all_nodes", source=bag, source_speed=0, dense=False)
    probe.wait(lambda: "saved in" in node.output(), "for the end of the source")
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert report["frames"] == len(robot.clip.times) and report["posed"] >= 150 and report["metric"]
    assert node.stop() == 0

    # This robot has its odometry in TF alone, and is switched on halfway along the path.
    stored = tmp_path / "out" / "map.acsfm"
    before, first = stored.read_bytes(), 60
    node = probe.start("all_nodes", map_file=stored, localize=True, dense=False)
    probe.listen("tf")
    probe.send_transform("base_link", "camera_optical", robot.base_from_cam)
    robot_odometry = invert(robot.odom_from_base[first]) @ robot.odom_from_base
    player = ros.Player(probe, robot.clip, connect=False)
    player.before_each = lambda i: probe.send_transform("odom", "base_link", robot_odometry[i], robot.clip.times[i])
    player.connect(first)
    player.play(range(first, 120))
    link = probe.wait(lambda: [link for link in probe.transforms("odom") if stamp_of(link) > robot.clip.times[119]])[-1]
    assert np.linalg.norm((ros.pose_in(link) @ robot_odometry[119] - robot.start_from_base[119])[:3, 3]) < 0.05
    assert node.stop() == 0 and stored.read_bytes() == before


def test_poses_go_on_when_the_disk_is_full_and_the_map_is_saved_when_there_is_room(root, ros, probe, clip, tmp_path):
    (disk := tmp_path / "out").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=300k", "tmpfs", disk], check=True)
    try:
        node = probe.start("all_nodes", dense=False)
        probe.listen("pose")
        player = ros.Player(probe, clip)
        player.play(range(90))
        assert probe.said("incremental_sfm", "the map is not being saved")["level"] == ERROR
        assert not probe.call("save").success and not probe.call("reset").success
        MapFile(disk / "map.acsfm", writable=False).state()
        subprocess.run(["mount", "-o", "remount,size=50m", disk], check=True)
        player.play(range(90, 100))
        probe.wait(lambda: stamp_of(probe.heard["pose"][-1]) == clip.times[99], "for the last pose")
        assert node.stop() == 0
        assert len(MapFile(disk / "map.acsfm", writable=False).online()) == len(probe.heard["pose"]) > 70

        # The disk is still full at the end.
        node = probe.start("all_nodes", dense=False, map_file=disk / "map.acsfm")
        player.connect(100)
        with contextlib.suppress(OSError):
            (disk / "filler").write_bytes(bytes(50 * 2**20))
        player.play(range(100, 110))
        probe.wait(lambda: stamp_of(probe.heard["pose"][-1]) == clip.times[109], "for a pose to lose")
        assert node.stop() == 1 and "since its last checkpoint are lost" in node.output()
        assert "Traceback" not in node.output()
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_workers_on_another_host_may_be_cut_off_or_killed(root, ros, tmp_path):
    from support import two_hosts

    figures = two_hosts.run(tmp_path)
    assert figures["posed_while_cut"] == figures["posed_while_dead"] == 1
    assert "dense points" in figures["saved"]
