"""The robot around the camera: odometry and TF in, and the map's transforms out, as REP-105 asks."""

import math
import time
from collections import deque
from collections.abc import Callable

import numpy as np
from geometry_msgs.msg import PoseStamped, TransformStamped
from nav_msgs.msg import Odometry
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from tf2_msgs.msg import TFMessage

from ...geometry.poses import invert
from ...io.sources.transforms import TransformTree, frame_name, pose_numbers
from ...records import Pose, State
from ...sfm.aids.verdict import TOO_SHORT, UNSETTLED
from ..settings import Parameters
from ..transport.protocol import SILENT_S
from .correction import Correction, Fix, MapChanges
from .messages import header_of, pose_message, stamp_ns_of, transform_message
from .pairing import HISTORY_S, Pairing

CORRECTION_PERIOD_NS = 50_000_000
NO_SCALE = "the scale is unknown, so map→odom, depth and the grid are withheld"
LEFT_OUT = "left out: "


def odometry_fault(aids: dict[str, str]) -> str:
    """What the images have against the odometry, by `Quality.aids`. Too little motion so far is no fault."""
    cause = aids.get("odometry", "").partition(LEFT_OUT)[2]
    return f"the odometry is {LEFT_OUT}{cause}" if cause and not cause.startswith((TOO_SHORT, UNSETTLED)) else ""


class Robot:
    """Lives on the executor's thread. `on_odometry` gets a frame's time and odom_from_cam."""

    def __init__(self, node: Node, settings: Parameters, on_odometry: Callable[[float, np.ndarray], None]) -> None:
        self._settings, self._on_odometry = settings, on_odometry
        self._tf, self._wheels = TransformTree(HISTORY_S), TransformTree(HISTORY_S)
        self._image_frame, self._odom_frame, self._base_frame = "", settings.odom_frame, ""
        self._odometry_ns: int | None = None
        self._pairing, self._guard = Pairing[tuple[int, Pose, MapChanges]](), Correction()
        self._time = 0.0
        """Of the newest frame that has met its odometry."""
        self._correction: tuple[str, np.ndarray] | None = None
        """The root of the robot's tree, and map_from_root."""
        self._corrected_ns, self._own_stamps_ns = 0, deque[int](maxlen=200)
        self._taken_until: dict[str, float] = {}
        """The frames to which another node gives `map_frame` as parent."""
        self._publisher = node.create_publisher(TFMessage, "/tf", 100)
        any_publisher = QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT)
        static = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        node.create_subscription(TFMessage, "/tf", lambda message: self._on_tf(message, False), any_publisher)
        node.create_subscription(TFMessage, "/tf_static", lambda message: self._on_tf(message, True), static)
        node.create_subscription(Odometry, "odom", self._on_odom, any_publisher)

    @property
    def lag_s(self) -> float:
        return self._pairing.lag_s

    def reset(self) -> None:
        self._pairing.clear()
        self._correction, self._guard = None, Correction()

    def untie(self) -> None:
        """The map has no scale. If it had one, that has been refuted."""
        if self._correction:
            self.reset()

    def warnings(self) -> list[str]:
        return list(filter(None, [self._pairing.warning, self._guard.warning(self._time)]))

    def publish_camera(self, pose: PoseStamped) -> None:
        self._publisher.publish(TFMessage(transforms=[transform_message(pose, self._settings.camera_frame)]))

    def add_frame(self, stamp_ns: int, image_frame: str, pose: Pose, changes: MapChanges) -> None:
        """Every frame, posed or not, with the map's changes before it."""
        self._image_frame = frame_name(image_frame)
        if pose.world_from_cam is not None and not pose.metric:
            self.untie()
        if self._image_frame not in ("", self._settings.camera_frame):
            self._pairing.add_frame(stamp_ns / 1e9, (stamp_ns, pose, changes))
            self._advance()

    def mount(self) -> np.ndarray | None:
        return self._tf.mount(self._image_frame)

    def withheld(self, metric: bool, aids: dict[str, str]) -> str:
        """Why the robot's frames are not tied to the map; empty if they are."""
        if not metric and self._odometry_ns is None and self._settings.camera_height_m:
            cause = aids.get("camera_height", "").partition(LEFT_OUT)[2]
            return f"{NO_SCALE} until enough of the floor has been seen" + f" (so far, {cause})" * bool(cause)
        if not metric and self._odometry_ns is None:
            return f"{NO_SCALE}: give odometry or camera_height_m"
        if not metric and self._image_frame and self._odom_from_cam(None) is None:
            return f"{NO_SCALE}: no transform joins {self._base_frame or self._odom_frame} to {self._image_frame}"
        if not metric:
            return NO_SCALE if odometry_fault(aids) else f"{NO_SCALE} until the robot has moved far enough"
        if self._is_taken(root := self._root()):
            return f"another node publishes {self._settings.map_frame}→{root}, so this one does not"
        return ""

    def _on_tf(self, message: TFMessage, static: bool) -> None:
        others = []
        for link in message.transforms:
            parent, stamp_ns = frame_name(link.header.frame_id), stamp_ns_of(link.header)
            if parent != self._settings.map_frame:
                others.append(link)
            elif link.child_frame_id != self._settings.camera_frame and stamp_ns not in self._own_stamps_ns:
                self._taken_until[frame_name(link.child_frame_id)] = math.inf if static else time.monotonic() + SILENT_S
        if others:
            self._tf.add(others, static)
            chain = [] if static else self._tf.ancestors(self._image_frame)
            for link in others:
                if frame_name(link.header.frame_id) == self._odom_frame and frame_name(link.child_frame_id) in chain:
                    self._hear_odometry(link)
            self._advance()

    def _on_odom(self, message: Odometry) -> None:
        self._odom_frame = frame_name(message.header.frame_id) or self._settings.odom_frame
        self._base_frame = frame_name(message.child_frame_id) or "base_link"
        if not self._odometry_is_in_tf():
            pose = PoseStamped(header=header_of(self._odom_frame, stamp_ns_of(message.header)), pose=message.pose.pose)
            link: TransformStamped = transform_message(pose, self._base_frame)
            self._wheels.add([link], static=False)
            self._hear_odometry(link)
            self._advance()

    def _hear_odometry(self, link: TransformStamped) -> None:
        self._odometry_ns = stamp_ns_of(link.header)
        if pose_numbers(link.transform.translation, link.transform.rotation):
            self._pairing.add_odometry(self._odometry_ns / 1e9)

    def _odometry_is_in_tf(self) -> bool:
        """Then TF is used rather than the topic, since map→odom will be composed with it."""
        return self._odom_frame in self._tf.ancestors(self._image_frame)

    def _odom_from_cam(self, stamp: float | None) -> np.ndarray | None:
        if self._odometry_is_in_tf():
            return self._tf.optical(self._odom_frame, self._image_frame, stamp)
        body = self._wheels.lookup(self._odom_frame, self._base_frame, stamp)
        mount = self._tf.optical(self._base_frame, self._image_frame, stamp)
        return None if body is None or mount is None else body @ mount

    def _root(self) -> str:
        return self._tf.ancestors(self._image_frame if self._odometry_ns is None else self._odom_frame)[-1]

    def _is_taken(self, frame: str) -> bool:
        return time.monotonic() < self._taken_until.get(frame, 0)

    def _advance(self) -> None:
        """Tie each frame to the odometry once that has caught up with it."""
        for frame in self._pairing.ready():
            self._tie(*frame)
        # The odometry carries the robot on while the camera is lost or the mapping is busy.
        if self._odometry_ns is not None and abs(self._odometry_ns - self._corrected_ns) >= CORRECTION_PERIOD_NS:
            self._corrected_ns = self._odometry_ns
            self._publish_correction(self._odometry_ns + round(self._settings.transform_tolerance_s * 1e9))

    def _tie(self, stamp_ns: int, pose: Pose, changes: MapChanges) -> None:
        stamp, root, self._time = stamp_ns / 1e9, self._root(), pose.time
        if self._odometry_ns is None:
            root_from_cam = self._tf.optical(root, self._image_frame, stamp) if root != self._image_frame else np.eye(4)
        elif (odom_from_cam := self._odom_from_cam(stamp)) is None:
            return
        else:
            self._on_odometry(pose.time, odom_from_cam)
            root_from_odom = self._tf.lookup(root, self._odom_frame, stamp)
            root_from_cam = None if root_from_odom is None else root_from_odom @ odom_from_cam
        if not pose.metric or pose.state != State.TRACKING or pose.world_from_cam is None or root_from_cam is None:
            return
        if self._odometry_ns is None:
            self._correction = root, pose.world_from_cam @ invert(root_from_cam)
            self._publish_correction(stamp_ns)
            return
        if self._correction and self._correction[0] != root:
            self._correction, self._guard = None, Correction()
        self._guard.add(Fix(pose.time, pose.world_from_cam, root_from_cam, changes))
        if self._guard.taken:
            self._correction = root, self._guard.taken.map_from_odom

    def _publish_correction(self, stamp_ns: int) -> None:
        if self._correction and (root := self._correction[0]) == self._root() and not self._is_taken(root):
            self._own_stamps_ns.append(stamp_ns)
            pose = pose_message(header_of(self._settings.map_frame, stamp_ns), self._correction[1])
            self._publisher.publish(TFMessage(transforms=[transform_message(pose, root)]))
