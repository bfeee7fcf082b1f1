"""TF without ROS: the tree of frames, and the camera's mount in it. Messages may come from rclpy or from a bag."""

import bisect
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...geometry.poses import BODY_FROM_OPTICAL, interpolate, invert, pose_from
from ..tum import rotation_of

HOLD_S = 0.5
"""A moving transform counts for this long before its first and after its last stamp."""


def stamp_of(message: Any) -> float:
    """A header's stamp in seconds."""
    return float(message.header.stamp.sec + message.header.stamp.nanosec / 1e9)


def frame_name(name: str) -> str:
    """Without the leading slash of ROS 1."""
    return name.lstrip("/")


def pose_numbers(position: Any, rotation: Any) -> tuple[float, ...] | None:
    """x y z qx qy qz qw, or None where a driver left the quaternion zero or sent NaN."""
    numbers = (position.x, position.y, position.z, rotation.x, rotation.y, rotation.z, rotation.w)
    return numbers if math.isfinite(sum(numbers)) and any(numbers[3:]) else None


def pose_of(numbers: Any) -> np.ndarray:
    """Poses (..., 4, 4) from rows (..., 7) of `pose_numbers`."""
    numbers = np.asarray(numbers, float)
    return pose_from(rotation_of(numbers[..., 3:]), numbers[..., :3])


@dataclass
class _Link:
    parent: str
    static: bool
    times: list[float] = field(default_factory=list)
    numbers: list[tuple[float, ...]] = field(default_factory=list)

    def at(self, time: float | None) -> np.ndarray | None:
        if self.static or time is None:
            return pose_of(self.numbers[-1])
        after = bisect.bisect_left(self.times, time)
        if after in (0, len(self.times)):
            end = -1 if after else 0
            return pose_of(self.numbers[end]) if abs(time - self.times[end]) <= HOLD_S else None
        share = (time - self.times[after - 1]) / (self.times[after] - self.times[after - 1])
        return interpolate(pose_of(self.numbers[after - 1]), pose_of(self.numbers[after]), share)


class TransformTree:
    """Each frame's parent, with the history of the moving ones over the last `history_s`."""

    def __init__(self, history_s: float = math.inf) -> None:
        self._history_s = history_s
        self._links: dict[str, _Link] = {}

    def add(self, transforms: Iterable[Any], static: bool) -> None:
        """The TransformStamped messages of one TFMessage."""
        for message in transforms:
            if (numbers := pose_numbers(message.transform.translation, message.transform.rotation)) is None:
                continue
            parent, child = frame_name(message.header.frame_id), frame_name(message.child_frame_id)
            link, time = self._links.get(child), stamp_of(message)
            if link is None or static or link.parent != parent or time < link.times[-1] - self._history_s:
                link = self._links[child] = _Link(parent, static)
            if not link.times or time > link.times[-1]:
                link.times.append(time)
                link.numbers.append(numbers)
            stale = bisect.bisect_left(link.times, link.times[-1] - self._history_s)
            del link.times[:stale], link.numbers[:stale]

    def ancestors(self, frame: str) -> list[str]:
        """The frame, its parent and so on, up to the root."""
        chain = [frame_name(frame)]
        while (link := self._links.get(chain[-1])) and link.parent not in chain:
            chain.append(link.parent)
        return chain

    def lookup(self, target: str, source: str, time: float | None = None) -> np.ndarray | None:
        """target_from_source at a time, or the newest. None if no chain joins them then: never a silent identity."""
        chains = self.ancestors(target), self.ancestors(source)
        if (common := next((frame for frame in chains[0] if frame in chains[1]), None)) is None:
            return None
        common_from = [np.eye(4), np.eye(4)]
        for side, chain in enumerate(chains):
            for frame in chain[: chain.index(common)]:
                if (step := self._links[frame].at(time)) is None:
                    return None
                common_from[side] = step @ common_from[side]
        return invert(common_from[0]) @ common_from[1]

    def optical(self, target: str, image_frame: str, time: float | None = None) -> np.ndarray | None:
        """target_from_optical for images stamped with `image_frame`, where `target` has z up.

        Simulators and simple drivers stamp images with the camera's body frame. One is known by a z axis that points
        up, in a frame that is not named optical.
        """
        pose = self.lookup(target, image_frame, time)
        if pose is not None and "optical" not in image_frame and pose[2, 2] > 0.5:
            return pose @ BODY_FROM_OPTICAL
        return pose

    def mount(self, image_frame: str) -> np.ndarray | None:
        """base_from_cam, if static transforms fix the camera to a robot's base, such as `base_link`.

        A hand-held camera's driver publishes TF too, but its root is not level as a robot's base is.
        """
        camera, *parents = self.ancestors(image_frame)
        bases = [frame for frame in parents if frame.rpartition("/")[2].startswith("base")]
        return self.optical(bases[-1], camera, -math.inf) if bases else None  # no moving link holds at that time
