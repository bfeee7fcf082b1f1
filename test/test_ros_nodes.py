"""Real node processes on real DDS. Each test paces its frames on the nodes' progress, so a slow machine only waits."""

import itertools
import json
import signal
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import yaml

from acsfm_ros.geometry.poses import fit_similarity, transform
from acsfm_ros.io.map_file import MapFile
from acsfm_ros.io.sources.transforms import stamp_of
from acsfm_ros.io.tum import read_tum
from acsfm_ros.jit import cache_root

ROOT = Path(__file__).resolve().parents[1]
WARN, ERROR = 1, 2


def error_m(poses, clip):
    """Trajectory error after a similarity, as root mean square."""
    true = np.array([clip.truth.at(time, slack_s=0.05)[:3, 3] for time in poses.times])
    found = poses.world_from_cam[:, :3, 3]
    return np.sqrt(((transform(fit_similarity(found, true), found) - true) ** 2).sum(axis=1).mean())


def test_five_processes_map_a_camera_topic(ros, probe, clip, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "trajectory.tum").write_text("an earlier run")
    nodes = [probe.start(name, remap=["image_raw:=front/image"]) for name in ros.FIVE]
    probe.listen("tf", *ros.OUTPUTS)
    camera = ros.Player(probe, clip, "front/image", best_effort=True)
    assert not probe.call("save").success

    camera.play(range(70))
    probe.wait(lambda: probe.heard["dense_cloud"] and probe.heard["sparse_cloud"], "for the first clouds")
    first = {name: probe.heard[name][-1].width for name in ("dense_cloud", "sparse_cloud")}
    camera.play(range(70, 150))
    probe.wait(lambda: all(probe.heard[name][-1].width > first[name] for name in first), "for the clouds to grow")
    poses = ros.trajectory_in(probe.heard["pose"])
    assert len(poses) >= 120 and error_m(poses, clip) < 0.02
    assert set(poses.times) <= set(clip.times) and probe.heard["pose"][0].header.frame_id == "map"
    probe.wait(lambda: len(probe.heard["path"][-1].poses) > len(poses), "for the frames posed afterwards")
    probe.wait(lambda: probe.heard["mesh"] and probe.heard["mesh"][-1].markers[0].points, "for the mesh")
    assert probe.heard["pose_graph"][-1].markers[0].points and probe.heard["tracks_image"][-1].encoding == "bgr8"

    # With no source of scale, nothing claims metres.
    assert probe.said("incremental_sfm", "withheld")["metric"] == "False"
    assert not probe.heard["depth"] and not probe.heard["map"]
    assert {(link.header.frame_id, link.child_frame_id) for m in probe.heard["tf"] for link in m.transforms} == {
        ("map", "acsfm_camera")
    }

    displays = yaml.safe_load((ROOT / "config" / "acsfm.rviz").read_text())["Visualization Manager"]["Displays"]
    types = {"Pose": "PoseStamped", "Map": "OccupancyGrid"}
    for display in filter(lambda display: "Topic" in display, displays):
        topic, kind = display["Topic"], display["Class"].partition("/")[2]
        (offer,) = probe.node.get_publishers_info_by_topic(f"{probe.namespace}/{topic['Value']}")
        assert offer.topic_type.rpartition("/")[2] == types.get(kind, kind)
        assert offer.qos_profile.reliability.name == topic["Reliability Policy"].upper() == "RELIABLE"
        assert offer.qos_profile.durability.name == topic["Durability Policy"].upper().replace(" ", "_")

    saved, run = probe.call("save"), tmp_path / "out" / "run-2"
    assert saved.success and str(run) in saved.message
    assert (tmp_path / "out" / "trajectory.tum").read_text() == "an earlier run"
    report = json.loads((run / "report.json").read_text())
    assert report["posed"] >= 145 and report["dense_points"] > 5000 and not (run / "map.yaml").exists()
    assert error_m(read_tum(run / "trajectory.tum"), clip) < 0.01

    assert probe.call("pause", True).success
    probe.said("frame_ingest", "paused")
    camera.send(150)
    probe.wait(lambda: probe.count("frame_ingest", "dropped_paused") == 1)
    assert probe.call("pause", False).success
    probe.said("frame_ingest", "running")

    before_mb = [node.memory_mb() for node in nodes[3:]]
    assert probe.call("reset").success
    probe.wait(lambda: all(node.memory_mb() < mb for node, mb in zip(nodes[3:], before_mb)), "for memory to be freed")
    probe.wait(lambda: not any(probe.heard[name][-1].width for name in first), "for empty clouds")
    camera.play(range(150, 200))
    probe.wait(lambda: probe.heard["sparse_cloud"][-1].width, "for the new map")
    assert stamp_of(probe.heard["path"][-1].poses[0]) >= clip.times[150]
    assert len(MapFile(run / "map.acsfm", writable=False).online()) == len(poses)

    for node, number in zip(nodes, [signal.SIGINT, signal.SIGTERM] * 3):
        assert node.stop(number) == 0 and "Traceback" not in node.output()
    last = MapFile(tmp_path / "out" / "run-3" / "map.acsfm", writable=False).online().times[-1]
    assert last == stamp_of(probe.heard["pose"][-1])


def test_bad_input_is_named_and_counted_and_the_map_goes_on(ros, probe, clip, tmp_path):
    from sensor_msgs.msg import Image

    nowhere = str(Path(__file__) / "home")
    homeless = {"HOME": nowhere, "ROS_LOG_DIR": None, "ROS_HOME": None, "TMPDIR": str(tmp_path)}
    homeless["NUMBA_CACHE_DIR"] = str(cache_root().parent)  # test_warm_up.py tries the kernels without a home
    node = probe.start("all_nodes", environment=homeless, output_dir=None, use_sim_time=True, dense=False)
    probe.listen("pose", "path")
    assert "nothing is published on /clock" in probe.said("frame_ingest", "/image_raw: nobody publishes")["message"]

    camera = ros.Player(probe, clip, "image_raw/compressed", info=False)
    camera.play(range(1))
    assert probe.said("frame_ingest", "/camera_info: self-calibrating")["level"] == WARN
    assert "/camera_info: self-calibrating" in node.output() and "/clock" in node.output()

    info = ros.messages.info_message(ros.header(0), clip.camera)
    info.k[4] = 1
    probe.publisher(type(info), "camera_info", ros.LATCHED).publish(info)
    probe.wait(lambda: camera.send(0) or "fy = 1" in probe.diagnostics["frame_ingest"]["message"], "for the refusal")
    probe.send_info(clip.camera)
    camera.play(range(1, 80))

    late = probe.wait(lambda: probe.diagnostics["frame_ingest"]["level"] < ERROR and probe.diagnostics["frame_ingest"])
    camera.send(77)
    probe.wait(lambda: probe.count("frame_ingest", "dropped_late") == int(late["dropped_late"]) + 1)

    # The camera's driver comes back with raw images, the first two of them unusable.
    probe.node.destroy_publisher(probe.publisher(None, "image_raw/compressed"))
    camera = ros.Player(probe, clip, "image_raw", info=False, connect=False)
    image = ros.messages.image_message(ros.header(clip.times[80]), clip.images[80], "bgr8")
    image.height += 1
    probe.publisher(Image, "image_raw").publish(image)
    probe.wait(lambda: probe.count("frame_ingest", "dropped_damaged") == 1)
    image.encoding = "32FC1"
    probe.publisher(Image, "image_raw").publish(image)
    assert probe.said("frame_ingest", "'32FC1' is not supported")["level"] == ERROR
    camera.play(range(80, 100))
    probe.wait(lambda: stamp_of(probe.heard["pose"][-1]) == clip.times[99], "for the newest pose")

    # The lens is covered: no stale pose. Then the bag loops, and the camera is found in the same map.
    before = probe.heard["pose"][:]
    for time in clip.times[100:105]:
        camera.wait_until_posed(camera.send_image(np.zeros_like(clip.images[0]), time))
    assert probe.said("incremental_sfm", "lost")["level"] == WARN and len(probe.heard["pose"]) == len(before)
    camera.play(range(20, 90))
    again = probe.wait(lambda: stamp_of(probe.heard["pose"][-1]) == clip.times[89] and probe.heard["pose"][-1])
    path = probe.wait(lambda: len(poses := probe.heard["path"][-1].poses) > 160 and ros.trajectory_in(poses))
    start, end = (path.at(clip.times[index])[:3, 3] for index in (20, 89))
    assert np.linalg.norm(ros.pose_in(again)[:3, 3] - end) < 0.03 * np.linalg.norm(end - start)
    assert probe.call("save").message.startswith(f"saved in {tmp_path}/acsfm")


def test_nodes_may_start_late_and_restart(ros, probe, clip):
    nodes = {name: probe.start(name) for name in ros.FIVE if name != "dense_mapper"}
    probe.listen("pose", "path", "dense_cloud")
    camera = ros.Player(probe, clip)
    camera.play(range(80))
    dense = probe.start("dense_mapper")
    probe.wait(lambda: probe.heard["dense_cloud"] and probe.heard["dense_cloud"][-1].width, "for it to catch up")

    def restart(name, witness):
        nodes[name].stop(signal.SIGKILL)
        assert probe.said(witness, f"{name} has stopped")["level"] == ERROR
        assert f"{name} has stopped" in nodes[witness].output()
        nodes[name] = probe.start(name)

    def assert_goes_on(frames):
        camera.connect(frames[0])
        camera.play(frames)
        newest = clip.times[frames[-1]]

        def whole_path():  # the pair that merges the new frames with the old map may be verified a little later
            poses = probe.heard["path"][-1].poses
            return stamp_of(poses[0]) < clip.times[10] and stamp_of(poses[-1]) == newest and poses

        path = probe.wait(whole_path, "for one path from the first frames to the newest")
        assert error_m(ros.trajectory_in(path), clip) < 0.02

    nodes["pair_scheduler"].stop(signal.SIGKILL)
    probe.start("pair_scheduler")
    restart("frame_ingest", "incremental_sfm")
    assert_goes_on(range(80, 140))
    restart("incremental_sfm", "frame_ingest")
    assert_goes_on(range(140, 200))
    assert "continuing the map" in nodes["incremental_sfm"].output()

    # Fusing a large map silences the dense node for seconds. A save must wait for it.
    probe.wait(lambda: "dense_mapper" not in probe.diagnostics["incremental_sfm"]["message"])
    dense.child.send_signal(signal.SIGSTOP)
    probe.said("incremental_sfm", "dense_mapper has stopped")
    threading.Timer(2, dense.child.send_signal, [signal.SIGCONT]).start()
    assert "dense points" in probe.call("save").message


def test_frames_are_shed_and_counted_while_the_sfm_cannot_keep_up(ros, probe, clip):
    *_, sfm = [probe.start(name, dense=False) for name in ros.FIVE[:4]]
    probe.listen("pose")
    camera = ros.Player(probe, clip)
    camera.play(range(40))
    probe.wait(lambda: "frame_ingest" in probe.diagnostics, "for its first diagnostics")
    sfm.child.send_signal(signal.SIGSTOP)
    stamps = itertools.count(clip.times[40], 1e-5)

    def has_shed():
        camera.send_image(clip.images[40], next(stamps))
        status = probe.diagnostics["frame_ingest"]
        return int(status["dropped_shed"]) >= 20 and "overloaded" in status["message"] and status["level"] == WARN

    probe.wait(has_shed, "for frames to be shed")
    assert probe.observed[-1][1] - probe.progress.frame <= 16 and probe.count("frame_ingest", "queue") <= 3
    sfm.child.send_signal(signal.SIGCONT)
    probe.wait(lambda: probe.progress.frame > probe.observed[-1][1] - 4, "for the SfM to catch up")
    probe.said("frame_ingest", "no images")
    camera.play(range(45, 70))
    probe.wait(lambda: stamp_of(probe.heard["pose"][-1]) == clip.times[69], "for the newest pose")


def test_a_reader_of_the_map_and_an_interrupted_save_cost_no_pose(ros, probe, clip, tmp_path):
    node, path = probe.start("all_nodes", dense=False), tmp_path / "out" / "map.acsfm"
    probe.listen("pose")
    camera = ros.Player(probe, clip)
    with closing(sqlite3.connect(path, timeout=ros.PATIENCE_S)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM arrays").fetchall()
        camera.play(range(70))
        probe.said("incremental_sfm", "locked by another program")
        probe.wait(lambda: stamp_of(probe.heard["pose"][-1]) == clip.times[69], "for the last pose")
        assert not probe.call("reset").success
        probe.ask("save")
        probe.wait(lambda: "saving" in node.output(), "for the save to begin")
        node.child.send_signal(signal.SIGINT)
        probe.wait(lambda: "waiting for that" in node.output() or node.child.poll() is not None)
    assert node.child.wait(ros.PATIENCE_S) == 0 and not list(path.parent.glob(".*"))
    assert len(MapFile(path, writable=False).online()) == len(probe.heard["pose"]) > 40
    assert (path.parent / "report.json").exists() or f"acsfm export {path}" in node.output()


def test_a_folder_of_photos_as_the_source(ros, probe, data, tmp_path):
    photos = data / "herzjesu"
    parameters = {"source": photos / "images", "camera_file": photos / "camera.yaml", "dense": False}
    *_, sfm = [probe.start(name, **parameters) for name in ros.FIVE[:4]]
    probe.wait(lambda: "saved" in sfm.output(), "for the end of the source")
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert report["posed"] == 8 and report["photos"] and report["processing_s"] > 0


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("pose_estimator", {"max_track": 5}, "the nearest valid one is 'max_tracks'"),
        ("frame_ingest", {"source": "missing.mp4", "camera_height_m": 1}, "missing.mp4"),
        ("incremental_sfm", {"localize": True}, "map_file"),
    ],
)
def test_an_unusable_parameter_gives_one_line_and_status_2(probe, name, parameters, message):
    node = probe.start(name, **parameters)
    assert node.child.wait(120) == 2
    assert message in node.output() and len(node.output().splitlines()) == 1
