"""What every input has in common: upright frames in order of time, each with its camera."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator

import cv2
import numpy as np

from ...errors import InputError
from ...geometry.camera import Camera
from ...geometry.poses import Trajectory
from ...records import Frame
from ...records.frames import OwnColour
from ...text import naming
from ..formats.calibration import fit_camera

MAX_MEGAPIXELS = 120
RESTART_S = 1.0
"""A stamp this far behind the newest is a clock that started again, not a late frame."""


class Clock:
    """Keeps times increasing: late frames are refused, and after a jump back time runs on from where it was."""

    def __init__(self, newest: float = -math.inf) -> None:
        self.newest = newest
        self.offset_s = 0.0
        """What is added to stamps since the last jump back."""
        self.restarts = 0

    def admit(self, stamp: float) -> float | None:
        """The frame's time, or None for a frame to drop."""
        if stamp + self.offset_s < self.newest - RESTART_S:
            self.offset_s = self.newest + RESTART_S - stamp
            self.restarts += 1
        if not self.newest < stamp + self.offset_s < math.inf:
            return None
        self.newest = stamp + self.offset_s
        return self.newest


class Source(ABC):
    """An iterable of `Frame`. What could not be used is counted in `dropped`, by cause."""

    live = False
    """Whether frames come at their own pace, read or not."""

    def __init__(self, name: str, camera: Camera | None) -> None:
        self.name = name
        self.camera = camera
        """As the user gave it. Each frame carries it adapted to the image."""
        self.length: int | None = None
        """The number of frames to expect."""
        self.megapixels = math.inf
        """Frames are halved for as long as that leaves more than this."""
        self.odometry: Trajectory | None = None
        """odom_from_cam in metres, if the input holds it."""
        self.mount: np.ndarray | None = None
        """base_from_cam, if the input holds the camera's fixed place on a robot."""
        self.dropped: Counter[str] = Counter()
        self.notes: list[str] = []
        """What the user should know of the input."""

    def __iter__(self) -> Iterator[Frame]:
        clock, count = Clock(), 0
        with naming(self.name):
            for frame in self._frames():
                if (time := clock.admit(frame.time)) is None:
                    self.dropped["late"] += 1
                    continue
                count += 1
                yield Frame(time, frame.grey, frame.colour, frame.camera, frame.name)
            if not count:
                raise InputError("holds no frame that can be decoded")
        if clock.restarts:
            self.notes.append(f"time jumped back {clock.restarts} time(s); later frames were timed to follow on")

    def samples(self) -> list[tuple[Frame, Frame]]:
        """Pairs of neighbours to tell photos from video by; none if the input is surely a video."""
        return []

    @abstractmethod
    def _frames(self) -> Iterator[Frame]:
        """Every frame that can be decoded, with its own stamp."""

    def _camera_for(self, size: tuple[int, int], turns: int = 0, focal_px: float | None = None) -> Camera:
        check_size(*size)
        return fit_camera(self.camera, size, turns) if self.camera else Camera.guess(*size, focal_px)

    def _frame(
        self, time: float, grey: np.ndarray, colour: Callable[[], np.ndarray], camera: Camera, name: str = ""
    ) -> Frame:
        small_colour = OwnColour(lambda: halved(colour(), self.megapixels))
        return Frame(time, halved(grey, self.megapixels), small_colour, camera, name)


def check_size(width: int, height: int) -> None:
    if width * height > MAX_MEGAPIXELS * 1e6:
        raise InputError(f"images of {width}x{height} are larger than the limit of {MAX_MEGAPIXELS} megapixels")


def halved(image: np.ndarray, megapixels: float) -> np.ndarray:
    """Averaging 2x2 pixels is OpenCV's fastest reduction, and adds no aliasing."""
    while (size := image.shape[1::-1])[0] * size[1] > 4e6 * megapixels and not (size[0] % 2 or size[1] % 2):
        image = cv2.resize(image, (size[0] // 2, size[1] // 2), interpolation=cv2.INTER_AREA)
    return image
