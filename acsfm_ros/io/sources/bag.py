"""A bag's camera: its images, its `camera_info`, and its odometry carried to the optical frame by TF."""

import functools
import re
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ...errors import InputError
from ...geometry.camera import Camera
from ...geometry.poses import Trajectory
from ...records import Frame
from ..formats.calibration import camera_from_info
from ..tum import trajectory_of
from .bag_files import TRANSFORMS, Bag
from .images import ImageDecoder, is_camera_encoding
from .source import Source
from .transforms import TransformTree, frame_name, pose_numbers, pose_of, stamp_of

IMAGES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
USUAL_ODOMETRY = ("odometry/filtered", "odom")


class BagSource(Source):
    """One image topic's frames at their stamps."""

    def __init__(
        self, path: Path, parts: list[Path], camera: Camera | None, topic: str | None, odometry_topic: str | None
    ) -> None:
        super().__init__(str(path), camera)
        self._bag = Bag(parts)
        topics = self._bag.topics(*IMAGES)
        self.topic = _named(topic, topics, "image") if topic else self._only_camera(topics)
        self.length = self._bag.counts[self.topic]
        first = self._first(self.topic, 2)
        self._stamped = any(map(stamp_of, first))
        if not self._stamped:
            self.notes.append("the images have no stamps: the times of recording are used")
        self._info = None if camera else self._find_info()
        image_frame, self._static = first[0].header.frame_id if first else "", self._tree(moving=False)
        self.odometry = self._find_odometry(odometry_topic, image_frame)
        self.mount = self._static.mount(image_frame)

    def _frames(self) -> Iterator[Frame]:
        decoder, camera_for = ImageDecoder(), functools.cache(self._adapted_camera)
        for _, recorded_s, message in self._bag.messages([self.topic]):
            if message is None or (picture := decoder.message(message)) is None:
                self.dropped["damaged"] += 1
                continue
            time = stamp_of(message) if self._stamped else recorded_s
            yield self._frame(time, picture.grey, picture.colour, camera_for(picture.grey.shape[::-1]))
        if self._bag.damage:
            self.notes.append(f"the bag is cut short or damaged: {self._bag.damage}")

    def _adapted_camera(self, size: tuple[int, int]) -> Camera:
        return (self._info and camera_from_info(self._info, size, self.topic)) or self._camera_for(size)

    def _first(self, topic: str, count: int) -> list[Any]:
        with closing(self._bag.messages([topic])) as messages:
            return list(islice((message.content for message in messages if message.content), count))

    def _only_camera(self, topics: list[str]) -> str:
        """Depth is no camera, and a compressed copy of a topic is not a second one."""
        cameras = [name for name in topics if name.removesuffix("/compressed") not in set(topics) - {name}]
        if len(cameras) > 1:
            cameras = [name for name in cameras if self._is_camera(name)] or cameras
        if not cameras:
            raise InputError("the bag holds no Image or CompressedImage message")
        if len(cameras) > 1:
            raise InputError(f"the bag holds several cameras: choose with --topic from {', '.join(cameras)}")
        return cameras[0]

    def _is_camera(self, topic: str) -> bool:
        encodings = [getattr(message, "encoding", "bgr8") for message in self._first(topic, 1)]
        if re.search("depth", topic, re.IGNORECASE):  # a depth camera's namespace may hold its colour images too
            return not topic.endswith("Depth") and any(name.startswith(("rgb", "bgr")) for name in encodings)
        return any(map(is_camera_encoding, encodings))

    def _find_info(self) -> Any:
        """From the sibling topic, or the one in the nearest namespace; never from another camera's."""

        def nearness(a: str, b: str) -> int:
            return len(set(PurePosixPath(a).parents) & set(PurePosixPath(b).parents))

        infos = self._bag.topics("sensor_msgs/msg/CameraInfo")
        sibling = re.sub("[^/]*$", "camera_info", self.topic.removesuffix("/compressed"), count=1)
        others = [name for name in self._bag.topics(*IMAGES) if not name.startswith(self.topic)]
        ours = [info for info in infos if all(nearness(info, self.topic) > nearness(info, name) for name in others)]
        for info in [sibling] if sibling in infos else ours if len(ours) == 1 else []:
            return next(iter(self._first(info, 1)), None)
        self.notes.append(f"the bag has no {sibling}: the calibration is estimated")
        return None

    def _find_odometry(self, wanted: str | None, image_frame: str) -> Trajectory | None:
        topics = self._bag.topics("nav_msgs/msg/Odometry")
        if wanted:
            topics = [_named(wanted, topics, "odometry")]
        topics = next(([name] for end in USUAL_ODOMETRY for name in topics if name.lstrip("/") == end), topics)
        try:
            if len(topics) > 1:
                raise InputError(f"choose with --odometry from {', '.join(topics)}")
            return self._odometry_from_topic(topics[0], image_frame) if topics else self._odometry_from_tf(image_frame)
        except InputError as error:
            if wanted:
                raise
            self.notes.append(f"the odometry is not used: {error}")
            return None

    def _odometry_from_topic(self, topic: str, image_frame: str) -> Trajectory:
        rows, base = [], ""
        for _, recorded_s, message in self._bag.messages([topic]):
            if message and (numbers := pose_numbers(message.pose.pose.position, message.pose.pose.orientation)):
                rows.append((stamp_of(message) if self._stamped else recorded_s, *numbers))
                base = frame_name(message.child_frame_id) or "base_link"
        if len(rows) < 2:
            raise InputError(f"{topic} holds fewer than two valid poses")
        body = trajectory_of(np.array(rows)[:, 0], pose_of(np.array(rows)[:, 1:]))
        if (mount := self._static.optical(base, image_frame)) is not None:
            return Trajectory(body.times, body.world_from_cam @ mount)
        if mounts := _sampled(self._tree(moving=True), base, image_frame, body.times):
            odom_from_base = body.world_from_cam[np.isin(body.times, mounts.times)]
            return Trajectory(mounts.times, odom_from_base @ mounts.world_from_cam)
        raise InputError(f"no transform in /tf_static or /tf joins {base!r} of {topic} to the images' {image_frame!r}")

    def _odometry_from_tf(self, image_frame: str) -> Trajectory | None:
        """With no Odometry topic, from the frame that REP-105 calls odom."""
        tree = self._tree(moving=True)
        odom = next((frame for frame in tree.ancestors(image_frame) if re.search("(^|/)odom$", frame)), None)
        if odom is None:
            return None
        times = [stamp_of(message.content) for message in self._bag.messages([self.topic]) if message.content]
        return _sampled(tree, odom, image_frame, np.array(times)) or None

    def _tree(self, moving: bool) -> TransformTree:
        tree = TransformTree()
        topics = [name for name in self._bag.topics(TRANSFORMS) if moving or name.endswith("tf_static")]
        for topic, _, message in self._bag.messages(topics):
            tree.add(message.transforms if message else [], static=topic.endswith("tf_static"))
        return tree


def _sampled(tree: TransformTree, target: str, image_frame: str, times: np.ndarray) -> Trajectory:
    poses = {time: pose for time in times if (pose := tree.optical(target, image_frame, time)) is not None}
    return trajectory_of(np.array(list(poses)), np.array(list(poses.values())))


def _named(wanted: str, topics: list[str], kind: str) -> str:
    for name in (wanted, f"{wanted}/compressed"):
        for topic in topics:
            if topic.lstrip("/") == name.lstrip("/"):
                return topic
    raise InputError(f"the bag has no {kind} topic {wanted}; it has {', '.join(topics) or 'none'}")
