"""Subscribing to a camera as it is really published: raw or compressed, with its own QoS, and its camera_info."""

import math
import time
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from ...geometry.camera import Camera
from ...io.formats.calibration import camera_from_info, fit_camera

INFO_WAIT_S, ADVERTISED_INFO_WAIT_S = 2.0, 5.0
"""How long images are held back for a camera_info, if its topic has no publisher and if it has one."""
_TYPES = {f"sensor_msgs/msg/{kind.__name__}": kind for kind in (Image, CompressedImage, CameraInfo)}


class MatchedSubscription:
    """Follows the first of its topics that has a publisher, with a QoS that suits all of that topic's publishers.

    A reliable subscriber hears nothing from a best-effort camera, and a best-effort one loses large frames.
    """

    def __init__(self, node: Node, topics: list[str], callback: Callable[[Any], None], latched: bool = False) -> None:
        self.topic, self.advertised = topics[0], False
        self._node, self._topics, self._callback, self._latched = node, topics, callback, latched
        self.missed = 0
        """Messages lost on the way or overwritten before they were taken. Humble's rclpy cannot tell."""
        self._newest: int | None = None
        self._subscription: Any = None
        self._choice: tuple[Any, ...] | None = None

    def match(self) -> None:
        for topic in self._topics:
            offers = [info for info in self._node.get_publishers_info_by_topic(topic) if info.topic_type in _TYPES]
            self.advertised = bool(offers)
            if offers:
                return self._subscribe(topic, _TYPES[offers[0].topic_type], [info.qos_profile for info in offers])

    def close(self) -> None:
        if self._subscription:
            self._node.destroy_subscription(self._subscription)
        self._subscription = self._choice = self._newest = None

    def _subscribe(self, topic: str, kind: type, offers: list[QoSProfile]) -> None:
        reliable = all(qos.reliability == ReliabilityPolicy.RELIABLE for qos in offers)
        latched = self._latched and all(qos.durability == DurabilityPolicy.TRANSIENT_LOCAL for qos in offers)
        if (choice := (topic, kind, reliable, latched)) != self._choice:
            self.close()
            qos = QoSProfile(
                depth=8,
                reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
                durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
            )
            can_count = hasattr(Subscription, "CallbackType") and len(offers) == 1
            callback: Any = self._count if can_count else self._callback
            self._subscription = self._node.create_subscription(kind, topic, callback, qos)
            self.topic, self._choice = topic, choice

    def _count(self, message: Any, info: dict[str, Any]) -> None:
        number = info.get("publication_sequence_number")
        if number and self._newest:
            self.missed += max(number - self._newest - 1, 0)
        self._newest = number
        self._callback(message)


class CameraTopics:
    """`image_raw` or `image_raw/compressed`, and `camera_info`. Those not remapped follow the one that is."""

    def __init__(self, node: Node, on_image: Callable[[Any], None], camera: Camera | None) -> None:
        def remapped(name: str) -> str | None:
            topic = node.resolve_topic_name(name)
            return topic if topic != node.resolve_topic_name(name, only_expand=True) else None

        raw, compressed = node.resolve_topic_name("image_raw"), remapped("image_raw/compressed")
        topics = [compressed] if compressed and not remapped("image_raw") else [raw, compressed or f"{raw}/compressed"]
        sibling = topics[0].removesuffix("/compressed").rpartition("/")[0] + "/camera_info"
        self.images = MatchedSubscription(node, topics, on_image)
        self.infos = MatchedSubscription(node, [remapped("camera_info") or sibling], self._on_info, latched=True)
        self.note = ""
        """What the user should know of the calibration."""
        self._given = camera
        self._info: CameraInfo | None = None
        self._camera: Camera | None = None
        self._first_image = math.inf

    def match(self) -> None:
        """Look for publishers. Once the calibration is known, its messages would only cost time."""
        if self._given or (self._camera and self._camera.calibrated):
            self.infos.close()
        else:
            self.infos.match()
        self.images.match()

    def camera(self, size: tuple[int, int]) -> Camera | None:
        """The camera of an image of this size; None while camera_info may still come."""
        if self._camera and self._camera.size != size:
            self._camera, self._info, self._first_image = None, None, math.inf
        if self._camera is None or (self._info and not self._camera.calibrated):
            self._camera = fit_camera(self._given, size) if self._given else self._from_topic(size)
        return self._camera

    def _from_topic(self, size: tuple[int, int]) -> Camera | None:
        self._first_image = min(self._first_image, time.monotonic())
        if info := self._info:
            camera = camera_from_info(info, size, self.images.topic)
            self.note = "" if camera else f"{self.infos.topic} holds no calibration (K is zero): self-calibrating"
            return camera or Camera.guess(*size)
        if time.monotonic() - self._first_image < (ADVERTISED_INFO_WAIT_S if self.infos.advertised else INFO_WAIT_S):
            return None
        self.note = f"nothing is published on {self.infos.topic}: self-calibrating"
        return Camera.guess(*size)

    def _on_info(self, info: CameraInfo) -> None:
        self._info = info
