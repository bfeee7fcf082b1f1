"""The `frame_ingest` stage for video: follow corners in every frame, and describe only keyframes."""

import math

import cv2
import numpy as np

from ..config import Config
from ..errors import InputError
from ..geometry.camera import Camera
from ..records import Frame, Keyframe, Tracks
from .corners import describe, detect
from .flow import Flow, Pyramid
from .movers import Movers
from .shutter import Shutter

KEPT_SHARE = 0.75
"""A keyframe is due when a smaller share of the last one's corners is left,"""
PARALLAX_RAD = 0.012
"""or when their median motion that no rotation explains is larger (twice, in the very next frame),"""
TURN_SHARE = 0.15
"""or when they have moved by this share of the image's width,"""
LONGEST_GAP = 30
"""or after this many frames."""
STUCK_PX, STUCK_RADIUS_PX, STUCK_KEYFRAMES = 0.3, 16, 10
"""Around a corner that has moved less than this, so wide a disc is avoided for so many keyframes."""
FEWEST_CORNERS = 20
SMALLEST_SIDE_PX = 64


class FrameIngest:
    """`mask` is an image of any size in which 0 marks pixels to ignore. Keyframe ids count from `first_keyframe`."""

    def __init__(self, config: Config, mask: np.ndarray | None = None, first_keyframe: int = 0) -> None:
        self._config, self._mask = config, mask
        self._frame, self._keyframe, self._camera_id = 0, first_keyframe, first_keyframe
        self._given: Camera | None = None
        self._last: Keyframe | None = None
        self._sharpness, self._fresh_starts = 0.0, 0

    @staticmethod
    def source_megapixels(config: Config) -> float:
        """A source may halve its frames while they stay above this. The stage halves them to below the setting."""
        return config.work_megapixels / 4

    def add(self, frame: Frame) -> tuple[Tracks, Keyframe | None]:
        given = frame.camera or Camera.guess(*frame.grey.shape[::-1])
        if given != self._given:
            self._start(given, frame)
        else:
            before = self._flow.follow(Pyramid(self._reduced(frame.grey)), self._movers.holds(self._flow.ids))
            still = ~self._movers.holds(self._flow.ids)
            self._shutter.follow(before[still], self._flow.pixels[still])
            self._drop_stuck()
        ids, pixels = self._scene()
        keyframe = None
        if self._is_keyframe_due(ids, pixels):
            keyframe = self._make_keyframe(frame, given)
            ids, pixels = (keyframe.track_ids, keyframe.pixels) if keyframe else self._scene()
        shown = len(ids) if self._last else 0
        tracks = Tracks(
            self._frame, frame.time, ids[:shown], np.float32(pixels[:shown]), keyframe.id if keyframe else -1
        )
        self._frame += 1
        return tracks, keyframe

    def _start(self, given: Camera, frame: Frame) -> None:
        if min(given.size) < SMALLEST_SIDE_PX:
            raise InputError(f"frames of {given.width}x{given.height} are too small: the least is {SMALLEST_SIDE_PX}")
        size = given.size
        while size[0] * size[1] > self._config.work_megapixels * 1e6:
            size = size[0] // 2, size[1] // 2
        self._given, self._camera, self._camera_id, self._last = given, given.resized(*size), self._keyframe, None
        pyramid = Pyramid(self._reduced(frame.grey))
        self._allowed = np.ones_like(pyramid.images[1])
        if self._mask is not None:
            kept = cv2.resize(np.float32(self._mask > 0), self._allowed.shape[::-1], interpolation=cv2.INTER_AREA)
            self._allowed = cv2.erode((kept > 0.999).astype(np.uint8), np.ones((9, 9), np.uint8))
        self._flow, self._stuck = Flow(pyramid, self._allowed), np.zeros_like(self._allowed)
        self._shutter, self._movers = Shutter(size), Movers(self._camera)

    def _scene(self) -> tuple[np.ndarray, np.ndarray]:
        """The ids and pixels of the tracks that are not on a mover."""
        still = ~self._movers.holds(self._flow.ids)
        return self._flow.ids[still], self._shutter.straighten(self._flow.pixels[still])

    def _reduced(self, image: np.ndarray) -> np.ndarray:
        if image.shape[1::-1] == self._camera.size:
            return image
        return cv2.resize(image, self._camera.size, interpolation=cv2.INTER_AREA)

    def _drop_stuck(self) -> None:
        """Corners that stay put while the scene moves belong to the camera: a robot's body, a burnt-in clock."""
        if self._last is None or not len(self._flow.ids):
            return
        pixels = self._flow.pixels
        moved_px = np.hypot(*(pixels - self._last_pixels[np.searchsorted(self._last_ids, self._flow.ids)]).T)
        is_held = self._movers.holds(self._flow.ids)  # a mover that pauses must stay known
        stuck = (moved_px < STUCK_PX) & ~is_held
        if stuck.any() and np.count_nonzero(moved_px > 10 * STUCK_PX) > len(pixels) / 2:
            for x, y in pixels[stuck] / 2:
                cv2.circle(self._stuck, (round(x), round(y)), STUCK_RADIUS_PX // 2, STUCK_KEYFRAMES, cv2.FILLED)
            self._flow.keep(is_held | (self._stuck[pixels[:, 1].astype(int) // 2, pixels[:, 0].astype(int) // 2] == 0))

    def _is_keyframe_due(self, ids: np.ndarray, pixels: np.ndarray) -> bool:
        last, flow = self._last, self._flow
        if last is None or len(ids) < FEWEST_CORNERS:
            return True
        kept = np.searchsorted(last.track_ids, ids)
        age = self._frame - last.frame
        urgency = max(
            (1 - len(ids) / len(last.track_ids)) / (1 - KEPT_SHARE),
            _parallax_rad(self._last_bearings[kept], self._camera.bearings(pixels)) / PARALLAX_RAD * min(age / 2, 1),
            np.abs((pixels - last.pixels[kept]).mean(axis=0)).sum() / (TURN_SHARE * self._camera.width),
            age / LONGEST_GAP,
        )
        sharpness = cv2.norm(flow.pyramid.images[1][1:, 1:], flow.pyramid.images[1][:-1, :-1], cv2.NORM_L2)
        is_sharp, self._sharpness = sharpness >= self._sharpness, 0.7 * self._sharpness + 0.3 * sharpness
        return urgency >= (1 if is_sharp else 1.3)

    def _make_keyframe(self, frame: Frame, given: Camera) -> Keyframe | None:
        flow, most = self._flow, self._config.max_tracks
        spacing_px = 0.5 * math.sqrt(self._camera.width * self._camera.height / most)
        self._stuck -= self._stuck > 0
        allowed = self._allowed * (self._stuck == 0)
        flow.keep(self._movers.review(flow.ids, self._shutter.straighten(flow.pixels), allowed))
        if self._movers.has_new:
            self._shutter.forget()
        count = np.count_nonzero(~self._movers.holds(flow.ids))
        corners = detect(flow.pyramid.images[1], flow.pixels, most - count, spacing_px, allowed)
        if count + len(corners) < FEWEST_CORNERS:
            self._last = None
            return None
        self._fresh_starts = self._fresh_starts + 1 if count < FEWEST_CORNERS else 0
        flow.add(max(self._keyframe << 20, flow.ids.max(initial=-1) + 1) + np.arange(len(corners)), corners)
        if self._fresh_starts > 2:  # the noise of a covered lens has corners too: wait until some can be followed
            self._last = None
            flow.ids = (self._keyframe << 20) + np.arange(len(flow.ids))
            return None
        pixels = self._shutter.straighten(flow.pixels)
        flow.keep(inside := ((pixels > 1) & (pixels < np.subtract(self._camera.size, 2))).all(axis=1))
        self._movers.remember(flow.ids, pixels[inside])
        still = ~self._movers.holds(flow.ids)
        pixels = pixels[inside][still]
        self._last_ids, self._last_pixels, self._last_bearings = flow.ids, flow.pixels, self._camera.bearings(pixels)
        self._last = Keyframe(
            self._keyframe, self._frame, frame.time, self._camera_id, self._camera, given.size,
            self._shutter.straighten_image(self._reduced(frame.colour())), pixels.astype(np.float32),
            describe(flow.pyramid.packed[1], flow.pixels[still], True), flow.ids[still],
            name=frame.name, moving_ids=self._movers.found,
        )  # fmt: skip
        self._keyframe += 1
        return self._last


def _parallax_rad(before: np.ndarray, after: np.ndarray) -> float:
    u, _, vt = np.linalg.svd(before.T @ after)
    squared = np.square(before @ (u @ vt) - after).sum(axis=1)
    return math.sqrt(np.partition(squared, len(squared) // 2)[len(squared) // 2])
