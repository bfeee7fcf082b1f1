"""`frame_ingest` for photos: every one is a keyframe, with SIFT features for wide baselines."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ..config import Config
from ..geometry.camera import Camera
from ..records import Frame, Keyframe, Tracks
from .sift import detect_and_describe

PHOTO_MEGAPIXELS = 2.0
"""Larger photos are reduced to this size."""
MOST_FEATURES = 4000


@dataclass(frozen=True)
class Described:
    """A photo at the working resolution, with its features."""

    image: np.ndarray
    pixels: np.ndarray
    descriptors: np.ndarray


class PhotoIngest:
    """Photos whose cameras are equal (size and calibration, or starting value) share one camera id."""

    def __init__(self, config: Config, mask: np.ndarray | None = None, first_keyframe: int = 0) -> None:
        """No feature is taken where `mask` (h, w), stretched to each photo, is zero."""
        self._mask = None if mask is None else (mask != 0).astype(np.uint8)
        self._megapixels = self.source_megapixels(config)
        self._first_keyframe = first_keyframe
        self._count = 0
        self._camera_ids: dict[Camera, int] = {}

    @staticmethod
    def source_megapixels(config: Config) -> float:
        return max(PHOTO_MEGAPIXELS, config.work_megapixels)

    def describe(self, frame: Frame) -> Described:
        """The costly part of `add`. It changes nothing, so threads may describe several photos at once."""
        grey, image = frame.grey, frame.colour()
        if (shrink := math.sqrt(self._megapixels * 1e6 / grey.size)) < 1:
            size = round(grey.shape[1] * shrink), round(grey.shape[0] * shrink)
            grey = cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
        if image.shape[:2] != grey.shape:
            image = cv2.resize(image, grey.shape[::-1], interpolation=cv2.INTER_AREA)
        mask = None if self._mask is None else cv2.resize(self._mask, grey.shape[::-1], interpolation=cv2.INTER_NEAREST)
        return Described(image, *detect_and_describe(grey, MOST_FEATURES, mask))

    def add(self, frame: Frame, described: Described | None = None) -> tuple[Tracks, Keyframe]:
        described = described or self.describe(frame)
        camera = frame.camera or Camera.guess(frame.grey.shape[1], frame.grey.shape[0])
        keyframe = Keyframe(
            id=self._first_keyframe + self._count,
            frame=self._count,
            time=frame.time,
            camera_id=self._camera_ids.setdefault(camera, self._first_keyframe + len(self._camera_ids)),
            camera=camera.resized(described.image.shape[1], described.image.shape[0]),
            input_size=camera.size,
            image=described.image,
            pixels=described.pixels,
            descriptors=described.descriptors,
            track_ids=np.full(len(described.pixels), -1, np.int64),
            is_photo=True,
            name=frame.name,
        )
        self._count += 1
        no_tracks = np.empty(0, np.int64), np.empty((0, 2), np.float32)
        return Tracks(keyframe.frame, frame.time, *no_tracks, keyframe.id), keyframe
