"""Real node processes and a probe that plays a camera to them. The ROS tests use it too."""

import itertools
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections import defaultdict

import cv2
import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import OccupancyGrid, Odometry, Path
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, PointCloud2
from std_msgs.msg import UInt8MultiArray
from std_srvs.srv import SetBool, Trigger
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import MarkerArray

from acsfm_ros.geometry.poses import Trajectory
from acsfm_ros.io.sources.transforms import pose_numbers, pose_of, stamp_of
from acsfm_ros.ros.main import NODES, apply_profile
from acsfm_ros.ros.node import LATCHED
from acsfm_ros.ros.publish import messages
from acsfm_ros.ros.transport import protocol, wire

from .paths import ROOT

FIVE = tuple(NODES)
OUTPUTS = {
    "pose": PoseStamped,
    "path": Path,
    "sparse_cloud": PointCloud2,
    "dense_cloud": PointCloud2,
    "mesh": MarkerArray,
    "pose_graph": MarkerArray,
    "depth": Image,
    "camera_info": CameraInfo,
    "map": OccupancyGrid,
    "tracks_image": Image,
}
STREAMS = ("pose", "depth", "camera_info", "tracks_image")
PATIENCE_S = float(os.environ.get("PATIENCE_S", 180))


def is_confined():
    """As root, DDS runs only in a network namespace such as `.ci/isolated` makes."""
    return os.geteuid() != 0 or [name for _, name in socket.if_nameindex()] == ["lo"]


def pose_in(message):
    """The matrix of a PoseStamped or a TransformStamped."""
    if isinstance(message, PoseStamped):
        return pose_of(pose_numbers(message.pose.position, message.pose.orientation))
    return pose_of(pose_numbers(message.transform.translation, message.transform.rotation))


def trajectory_in(poses):
    return Trajectory(np.array([stamp_of(pose) for pose in poses]), np.array([pose_in(pose) for pose in poses]))


class Process:
    """One executable, started as `ros2 run` would start it."""

    def __init__(self, name, log, namespace, parameters, remap=(), prefix=(), environment=None):
        self.log = log
        command = [*prefix, sys.executable, "-c", f"from acsfm_ros.ros.main import {name}; {name}()", "--ros-args"]
        command += [word for rule in (f"__ns:={namespace}", *remap) for word in ("-r", rule)]
        command += [word for key, value in parameters.items() for word in ("-p", f"{key}:={value}")]
        settings = os.environ | {"ROS_LOG_DIR": str(log.parent / "ros_log")} | (environment or {})
        settings = {key: value for key, value in settings.items() if value is not None}
        with open(log, "w") as file:
            self.child = subprocess.Popen(command, cwd=ROOT, env=settings, stdout=file, stderr=file)

    def output(self):
        return self.log.read_text()

    def stop(self, number=signal.SIGINT):
        self.child.send_signal(number)
        return self.child.wait(PATIENCE_S)

    def cpu_s(self):
        with open(f"/proc/{self.child.pid}/stat") as file:
            return sum(map(int, file.read().rpartition(")")[2].split()[11:13])) / os.sysconf("SC_CLK_TCK")

    def memory_mb(self):
        """Resident memory of its own: shared libraries and DDS's segments are left out."""
        with open(f"/proc/{self.child.pid}/status") as file:
            return next(int(line.split()[1]) for line in file if line.startswith("RssAnon")) / 1024


class Probe:
    """A node in a namespace of its own that starts nodes there, feeds them and keeps what they publish."""

    def __init__(self, folder, discovery="LOCALHOST"):
        assert is_confined() or discovery == "SUBNET", "run it through .ci/isolated"
        os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = discovery
        apply_profile()
        self.folder, self.namespace = folder, f"/probe_{uuid.uuid4().hex[:8]}"
        self.processes, self.observed = [], None
        self._epoch, self._progress = "", defaultdict(protocol.Progress)
        self.heard, self.arrived = defaultdict(list), defaultdict(list)
        self.diagnostics, self.reports = {}, []
        self._publishers, self._changed = {}, threading.Condition()
        self._context = rclpy.Context()
        rclpy.init(args=[], context=self._context, signal_handler_options=SignalHandlerOptions.NO)
        self.node = rclpy.create_node("probe", namespace=self.namespace, context=self._context)
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 50)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._spinner = threading.Thread(target=self._executor.spin, daemon=True)
        self._spinner.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.child.terminate()
        for process in self.processes:
            try:
                process.child.wait(10)
            except subprocess.TimeoutExpired:
                process.stop(signal.SIGKILL)
        self._executor.shutdown()
        self._spinner.join()
        self.node.destroy_node()
        rclpy.shutdown(context=self._context)

    def start(self, name, remap=(), prefix=(), environment=None, **parameters):
        log = self.folder / f"{name}-{len(self.processes)}.log"
        parameters = {"output_dir": self.folder / "out"} | parameters
        parameters = {key: value for key, value in parameters.items() if value is not None}
        self.processes.append(Process(name, log, self.namespace, parameters, remap, prefix, environment))
        return self.processes[-1]

    def listen(self, *names, keep=lambda message: message):
        for name in names:
            kind, topic = (TFMessage, "/tf") if name == "tf" else (OUTPUTS[name], f"acsfm/{name}")
            qos = 1000 if name in (*STREAMS, "tf") else LATCHED
            self.node.create_subscription(kind, topic, lambda message, name=name: self._keep(name, keep(message)), qos)

    def watch_progress(self):
        """Keep each ingested frame's stamp, number and keyframe in `observed`, and the SfM's `progress` with them."""

        def receive(message):
            epoch, record = wire.decode(message.data)
            if isinstance(record, protocol.Observation):
                self._epoch = epoch
                self.observed.append((record.stamp_ns, record.tracks.frame, record.tracks.keyframe))
            elif isinstance(record, protocol.Progress):
                self._progress[epoch] = record
            self._keep("progress", None)

        if self.observed is None:
            self.observed = []
            topics = {protocol.FRAMES: 100, protocol.PROGRESS: LATCHED}
            self.watching = [
                self.node.create_subscription(UInt8MultiArray, t, receive, qos) for t, qos in topics.items()
            ]

    @property
    def progress(self):
        """In the newest frame's epoch: a restarted SfM may be heard by ingest before the probe has discovered it."""
        return self._progress[self._epoch]

    def wait(self, condition, what="", timeout_s=PATIENCE_S):
        """Until `condition` gives something true, which is returned. A node that crashes ends the wait."""
        deadline = time.monotonic() + timeout_s
        while not (result := condition()):
            crashed = [p for p in self.processes if (p.child.poll() or 0) > 0]
            if crashed or time.monotonic() > deadline:
                logs = "\n".join(f"--- {p.log.name}\n{p.output()[-3000:]}" for p in crashed or self.processes)
                raise AssertionError(f"waited in vain {what}\n{self.diagnostics}\n{logs}")
            with self._changed:
                self._changed.wait(0.05)
        return result

    def said(self, role, text):
        """Wait until a node's newest diagnostics hold a text."""
        self.wait(lambda: text in self.diagnostics.get(role, {}).get("message", ""), f"for {role} to say {text!r}")
        return self.diagnostics[role]

    def count(self, role, key):
        return float(self.diagnostics.get(role, {}).get(key, 0))

    def ask(self, service, data=None):
        kind = Trigger if data is None else SetBool
        client = self.node.create_client(kind, f"acsfm/{service}")
        self.wait(client.service_is_ready, f"for the service {service}")
        return client.call_async(Trigger.Request() if data is None else SetBool.Request(data=data))

    def call(self, service, data=None):
        future = self.ask(service, data)
        self.wait(future.done, f"for the answer of {service}")
        return future.result()

    def publisher(self, kind, topic, qos=10, matched=True):
        """Made on first use."""
        if topic not in self._publishers:
            self._publishers[topic] = self.node.create_publisher(kind, topic, qos)
            self.wait(lambda: not matched or self._publishers[topic].get_subscription_count(), f"for {topic}")
        return self._publishers[topic]

    def send_info(self, camera, topic="camera_info", qos=LATCHED):
        self.publisher(CameraInfo, topic, qos).publish(messages.info_message(header(0), camera))

    def send_image(self, image, stamp, topic="image_raw", qos=10):
        if topic.endswith("/compressed"):
            message = CompressedImage(header=header(stamp), format="bgr8; jpeg compressed bgr8")
            message.data.frombytes(cv2.imencode(".jpg", image)[1].tobytes())
        else:
            message = messages.image_message(header(stamp), image, "bgr8")
        self.publisher(type(message), topic, qos).publish(message)

    def send_odometry(self, odom_from_base, stamp):
        message = Odometry(header=header(stamp, "odom"), child_frame_id="base_link")
        message.pose.pose = messages.pose_message(message.header, odom_from_base).pose
        self.publisher(Odometry, "odom").publish(message)

    def send_transform(self, parent, child, pose, stamp=None):
        link = messages.transform_message(messages.pose_message(header(stamp or 0, parent), pose), child)
        static = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        topic, qos = ("/tf_static", static) if stamp is None else ("/tf", 100)
        self.publisher(TFMessage, topic, qos).publish(TFMessage(transforms=[link]))

    def transforms(self, child):
        return [link for message in self.heard["tf"][:] for link in message.transforms if link.child_frame_id == child]

    def _keep(self, name, message):
        self.arrived[name].append(time.perf_counter())
        self.heard[name].append(message)
        with self._changed:
            self._changed.notify_all()

    def _on_diagnostics(self, message):
        for status in message.status:
            if status.name.startswith(self.namespace[1:]):
                values = {pair.key: pair.value for pair in status.values}
                role = status.name.rpartition("/")[2]
                self.diagnostics[role] = values | {"level": ord(status.level), "message": status.message}
                self.reports.append((role, self.diagnostics[role]))


def header(stamp, frame="camera_optical"):
    return messages.header_of(frame, round(stamp * 1e9))


class Clip:
    """Images in memory, with their camera and true poses, stamped as a real camera would stamp them."""

    def __init__(self, images, camera, truth, start=1_700_000_000):
        self.images, self.camera = list(images), camera
        self.times = np.array([stamp_of(PoseStamped(header=header(start + time))) for time in truth.times])
        self.truth = Trajectory(self.times, truth.world_from_cam)


class Player:
    """Publishes a clip as fast as the nodes take it: each frame waits for the one before and its mapping."""

    def __init__(self, probe, clip, topic="image_raw", best_effort=False, info=True, connect=True, paced=True):
        self.probe, self.clip, self.topic = probe, clip, topic
        self.qos = qos_profile_sensor_data if best_effort else 10
        self.info = info and f"{topic.removesuffix('/compressed').rpartition('/')[0]}/camera_info".lstrip("/")
        self.before_each = lambda index: None
        probe.watch_progress()
        if connect:
            self.connect(0)
        if not paced:  # a benchmark must not pay for the probe's copy of every keyframe
            for subscription in probe.watching:
                probe.node.destroy_subscription(subscription)

    def connect(self, index):
        """Repeat an image, stamped a little early, until ingest begins a new stream of frames with it."""
        probe, start = self.probe, len(self.probe.observed)
        stamps = itertools.count(self.clip.times[index] - 0.03, 5e-6)

        def has_begun():
            self.send_image(self.clip.images[index], next(stamps))
            time.sleep(0.1)
            return any(frame == 0 for _, frame, _ in probe.observed[start:])

        probe.wait(has_begun, "for the first frame")

    def send(self, index):
        self.before_each(index)
        self.send_image(self.clip.images[index], self.clip.times[index])

    def send_image(self, image, stamp):
        if self.info:
            info = self.probe.publisher(CameraInfo, self.info, self.qos, matched=False)
            info.publish(messages.info_message(header(stamp), self.clip.camera))
        self.probe.send_image(image, stamp, self.topic, self.qos)
        return header(stamp)

    def wait_until_posed(self, sent):
        """Progress is reported only now and then, so this waits for ingest, and for all work on a keyframe."""
        probe, stamp_ns = self.probe, messages.stamp_ns_of(sent)
        probe.wait(lambda: probe.observed[-1][0] == stamp_ns, f"for the frame stamped {stamp_ns}")
        _, frame, keyframe = probe.observed[-1]
        probe.wait(lambda: probe.progress.paired >= keyframe and probe.progress.frame > frame - 8, "for the SfM")

    def play(self, indices):
        for index in indices:
            self.send(index)
            self.wait_until_posed(header(self.clip.times[index]))
