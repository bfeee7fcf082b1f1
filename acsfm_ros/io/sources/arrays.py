"""Frames that a Python program holds already."""

import math
from collections.abc import Iterable, Iterator, Sized
from dataclasses import replace

import numpy as np

from ...errors import InputError
from ...geometry.camera import Camera
from ...records import Frame
from .source import Clock, Source


class ArraySource(Source):
    """Iterates over `frames`, or makes frames one by one, under the same rules of time and calibration as a file."""

    def __init__(self, camera: Camera | None, frames: Iterable[Frame] = ()) -> None:
        super().__init__("frames", camera)
        self.length = len(frames) if isinstance(frames, Sized) else None
        self._given, self._clock = frames, Clock()

    def frame(self, image: np.ndarray, time: float) -> Frame | None:
        """None if it is late."""
        image = np.asarray(image)
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,)) or not image.size:
            raise InputError(f"image must be uint8 of shape (h, w) or (h, w, 3), not {image.dtype} of {image.shape}")
        if not math.isfinite(time):
            raise InputError(f"time must be a finite number of seconds, not {time}")
        camera = self._camera_for((image.shape[1], image.shape[0]))
        if (admitted := self._clock.admit(float(time))) is None:
            self.dropped["late"] += 1
            return None
        return Frame.from_image(image, admitted, camera)

    def _frames(self) -> Iterator[Frame]:
        for frame in self._given:
            if not isinstance(frame, Frame):
                raise InputError(
                    f"frames must come from open_source or Frame.from_image, not be {type(frame).__name__}"
                )
            frame = frame.detached()  # frames are read ahead of their use
            yield frame if frame.camera else replace(frame, camera=self._camera_for(frame.grey.shape[::-1]))
