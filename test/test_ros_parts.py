"""The parts of the ROS host that need no running node."""

import ast
import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import acsfm_ros
from acsfm_ros import Camera
from acsfm_ros.geometry.poses import Trajectory, pose_from
from acsfm_ros.io.tum import rotation_of
from acsfm_ros.records import OBSERVATION, Keyframe, MapUpdate, Outcome, PairRequest, TwoView
from acsfm_ros.ros.nodes import runs
from acsfm_ros.ros.transport import wire
from acsfm_ros.ros.transport.journal import RECENT_KEYFRAMES, Journal
from acsfm_ros.ros.transport.leases import LEASE_S, Leases
from acsfm_ros.ros.transport.protocol import Answer, Bulletin, Cursor, Step

CAMERA = Camera(64, 48, 50, 51, 31.5, 23.5, "equidistant", (0.1, 0, 0, 0), calibrated=False)
RANDOM = np.random.default_rng(0)


def keyframe(key):
    image, pixels = RANDOM.integers(0, 255, (48, 64, 3), np.uint8), RANDOM.random((2, 9), np.float32).T
    return Keyframe(np.int64(key), key, key / 3, 0, CAMERA, (128, 96), image, pixels, image[0], np.arange(9), name="é")


def update(keyframes, touched=(), depth=1.0, culled=()):
    observations = np.array([(key, 7, (1, 2), depth) for key in touched], OBSERVATION)
    keys, poses = np.array(keyframes, np.int32), RANDOM.random((len(keyframes), 4, 4))
    covisible = np.array([[keys[0], keys[-1], 50]], np.int32)
    return MapUpdate(
        {0: CAMERA}, keys, poses, 0 * keys, 0, observations, covisible, np.array(culled, np.int32), False, 0
    )


def assert_same(ours, theirs):
    if dataclasses.is_dataclass(ours):
        assert type(ours) is type(theirs)
        for field in dataclasses.fields(ours):
            assert_same(getattr(ours, field.name), getattr(theirs, field.name))
    elif isinstance(ours, tuple):
        for one, other in zip(ours, theirs, strict=True):
            assert_same(one, other)
    elif isinstance(ours, np.ndarray):
        assert theirs.dtype == ours.dtype and np.array_equal(ours, theirs)
        assert theirs.flags.c_contiguous and theirs.flags.writeable  # as kernels need them
    else:
        assert ours == theirs and (isinstance(ours, np.generic) or type(ours) is type(theirs))


def test_only_the_ros_package_imports_ros():
    package = Path(acsfm_ros.__file__).parent
    for file in set(package.rglob("*.py")) - set((package / "ros").rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name in [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]:
                    top = name.partition(".")[0]
                    assert top not in ("rclpy", "ros") and not top.endswith("_msgs"), file


@pytest.mark.parametrize(
    "record",
    [
        Step(Cursor(), Cursor(3, 1), (keyframe(3),), (1_798_000_000_123_456_789,), update([1, 3], [3]), False),
        Answer(1, TwoView(0, 1, Outcome.PLANAR, np.eye(4), np.empty((0, 2), np.int32), np.float32(0.5), -np.inf)),
        Bulletin(),
    ],
)
def test_records_travel_unchanged(record):
    epoch, copy = wire.decode(wire.encode("epoch", record))
    assert epoch == "epoch"
    assert_same(record, copy)


@pytest.mark.parametrize("data", [b"", b"\xff\n", b'[2, "", null]\n', b'[1, "", ["Path"]]\n', b'[1, "", ["array"]]\n'])
def test_unreadable_messages_are_refused(data):
    with pytest.raises(ValueError, match="same version"):
        wire.decode(data)


def test_a_late_follower_is_given_every_kept_keyframe_with_its_newest_observations():
    count, asked = RECENT_KEYFRAMES + 5, []
    journal = Journal([], lambda key: asked.append(key) or keyframe(key))
    for key in range(count):
        journal.add(update(range(key + 1), range(max(key - 2, 0), key + 1), depth=key), keyframe(key), 1000 + key)
    journal.add(update([key for key in range(count) if key != 2], culled=[2]))
    cursor, steps = Cursor(), []
    while step := journal.step(cursor):
        steps.append(step)
        cursor = step.end
    assert [one.id for step in steps for one in step.keyframes] == [key for key in range(count) if key != 2]
    assert asked == [0, 1, 3, 4] and [step.more for step in steps] == [True] * (count - 2) + [False]
    for step in steps:
        key = step.keyframes[0].id
        assert step.update.keyframes[-1] == key and step.stamps_ns == (1000 + key,) and not len(step.update.culled)
        assert step.update.observations[["keyframe", "depth"]].tolist() == [(key, min(key + 2, count - 1))]
    batch = journal.step(Cursor(), most=3)
    assert [one.id for one in batch.keyframes] == batch.update.covisible[:, 1].tolist() == [0, 1, 3]


def test_a_slow_follower_misses_no_change():
    journal = Journal([], keyframe)
    for key in range(4):
        journal.add(update(range(key + 1), [key]), keyframe(key))
    cursor = journal.end
    journal.add(update([0, 1, 3], [0], depth=5, culled=[2]))
    journal.add(last := update([0, 1, 3], [3], depth=6))
    step = journal.step(cursor)
    assert not step.keyframes and step.update.culled.tolist() == [2]
    assert step.update.observations[["keyframe", "depth"]].tolist() == [(0, 5), (3, 6)]
    assert np.array_equal(step.update.world_from_cam, last.world_from_cam) and journal.step(step.end) is None


def test_a_request_goes_to_a_worker_with_its_keyframes_and_to_another_when_the_lease_ends():
    leases, requests = Leases(), iter([PairRequest(0, second, 10, np.empty((0, 4, 4))) for second in (1, 5, 5, 5)])

    def grant(now):
        return [(lease.worker, lease.request.second) for lease in leases.grant(lambda: next(requests, None), now)]

    assert grant(0) == []
    leases.hear("behind", 1, 0)
    assert grant(0) == [("behind", 1)]
    leases.settle(0)
    leases.hear("doomed", 5, 0)
    assert grant(0) == [("doomed", 5)] * 2
    leases.hear("behind", 5, LEASE_S)
    assert grant(LEASE_S + 0.1) == [("behind", 5)] * 2
    assert (leases.reissued, leases.outstanding, leases.workers) == (2, 3, 1)


def test_runs_keep_out_of_each_others_folders(tmp_path):
    assert runs.free_folder(tmp_path) == tmp_path
    (tmp_path / "trajectory.tum").touch()
    second = runs.free_folder(tmp_path) / "map.acsfm"
    second.touch()
    assert second.parent.name == "run-2" and runs.free_folder(tmp_path).name == "run-3"
    assert runs.map_of_epoch(tmp_path, runs.new_epoch(second)) == second
    assert runs.map_of_epoch(tmp_path, runs.new_epoch(tmp_path / "elsewhere" / "map.acsfm")) is None


def test_nodes_that_start_at_once_get_a_folder_each(tmp_path):
    together = threading.Barrier(8)

    def reserve(_):
        together.wait()
        return runs.reserve_folder(tmp_path)

    with ThreadPoolExecutor(together.parties) as pool:
        assert len(set(pool.map(reserve, range(together.parties)))) == together.parties


@pytest.mark.parametrize("frame", ["m", "map", "odom", "world", "robot_1/map", "a/very/long/frame"])
@pytest.mark.parametrize("count", [0, 1, 6])
def test_what_numpy_serialises_is_what_rclpy_reads(ros, frame, count):
    from nav_msgs.msg import Path
    from rclpy.serialization import deserialize_message
    from visualization_msgs.msg import Marker, MarkerArray

    header, points, rgb = ros.header(12.5, frame), RANDOM.random((count, 3)), RANDOM.integers(0, 256, (count, 3))
    trajectory = Trajectory(100 + np.arange(count) / 4, pose_from(rotation_of(RANDOM.normal(size=(count, 4))), points))
    path = deserialize_message(ros.messages.path_bytes(header, trajectory), Path)
    assert path.header == header and [pose.header for pose in path.poses] == [
        ros.header(t, frame) for t in trajectory.times
    ]
    assert np.allclose(np.reshape([ros.pose_in(pose) for pose in path.poses], (-1, 4, 4)), trajectory.world_from_cam)

    data = ros.messages.marker_bytes(header, "lines", Marker.LINE_LIST, points, rgb, 0.25)
    (marker,) = deserialize_message(data, MarkerArray).markers
    assert (marker.header, marker.scale.x, marker.action) == (header, 0.25, Marker.ADD if count else Marker.DELETE)
    assert [[point.x, point.y, point.z] for point in marker.points] == points.tolist()
    assert [[round(255 * part) for part in (c.r, c.g, c.b)] for c in marker.colors] == rgb.tolist()
    assert (marker.text, marker.mesh_resource, marker.mesh_use_embedded_materials) == ("", "", False)


def test_a_cloud_is_bounded_and_coloured_as_rviz_reads_it(ros):
    count = ros.messages.MAX_POINTS + 7
    rgb = np.broadcast_to(np.array([255, 2, 3], np.uint8), (count, 3))
    cloud = ros.messages.cloud_message(ros.header(0), np.ones((count, 3)), rgb)
    assert cloud.width == ros.messages.MAX_POINTS and len(cloud.data) == cloud.row_step == 16 * cloud.width
    assert np.frombuffer(cloud.data, "<u4")[cloud.fields[3].offset // 4] == 0xFF0203
