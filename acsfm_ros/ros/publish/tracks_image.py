"""The topic that shows what ingest follows."""

import math
import time

import cv2
import numpy as np
from sensor_msgs.msg import Image

from ...records import Keyframe, Tracks
from ..node import StageNode
from .messages import header_of, image_message

PERIOD_S = 0.1


class TracksImage:
    def __init__(self, node: StageNode) -> None:
        self._publisher = node.create_publisher(Image, "acsfm/tracks_image", 2)
        self._frame_name, self._drawn = node.settings.camera_frame, -math.inf
        self._tracks: Tracks | None = None
        self._size: tuple[int, int] | None = None
        """The working resolution, which the tracks are in."""

    def add(self, grey: np.ndarray, stamp_ns: int, tracks: Tracks, keyframe: Keyframe | None) -> None:
        """Every frame. It is drawn only if somebody listens."""
        before, self._tracks = self._tracks or tracks, tracks
        self._size = keyframe.camera.size if keyframe else self._size
        if self._publisher.get_subscription_count() and time.monotonic() - self._drawn > PERIOD_S:
            self._drawn = time.monotonic()
            picture = _draw(cv2.resize(grey, self._size or grey.shape[::-1]), before, tracks)
            self._publisher.publish(image_message(header_of(self._frame_name, stamp_ns), picture, "bgr8"))


def _draw(grey: np.ndarray, before: Tracks, now: Tracks) -> np.ndarray:
    """BGR: each followed corner in green, with its move since the frame before."""
    picture = cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)
    _, old, new = np.intersect1d(before.ids, now.ids, return_indices=True)
    for start, end, width in ((before.pixels[old], now.pixels[new], 1), (now.pixels, now.pixels, 4)):
        cv2.polylines(picture, list(np.stack([start, end], axis=1).round().astype(np.int32)), False, (0, 255, 0), width)
    return picture
