"""Into and out of `frame_ingest`. Its output is at the working resolution, which may be below the input's."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from ..geometry.camera import Camera


class OwnColour(functools.partial[np.ndarray]):
    """A frame's `colour` that draws on no buffer of the caller's, so that it can wait until it is needed."""


@dataclass(frozen=True)
class Frame:
    """One upright image of the input."""

    time: float
    grey: np.ndarray
    """(h, w) uint8."""
    colour: Callable[[], np.ndarray]
    """Gives (h, w, 3) uint8 BGR. Only keyframes pay for the conversion."""
    camera: Camera | None = None
    """What is known of the camera. Its size is the input's, to which `grey` may have been reduced evenly."""
    name: str = ""
    """The file's name, for a frame of a folder."""

    @classmethod
    def from_image(cls, image: np.ndarray, time: float, camera: Camera | None = None, name: str = "") -> "Frame":
        """From a uint8 image, grey or BGR. It is copied, as drivers use their buffers again."""
        image = np.array(image, order="C")
        if image.ndim == 2:
            return cls(time, image, OwnColour(cv2.cvtColor, image, cv2.COLOR_GRAY2BGR), camera, name)
        return cls(time, cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), OwnColour(np.asarray, image), camera, name)

    def detached(self) -> "Frame":
        """The same frame, safe from whatever its maker does to its buffers afterwards."""
        colour = self.colour if isinstance(self.colour, OwnColour) else OwnColour(np.asarray, self.colour().copy())
        return replace(self, grey=self.grey.copy(), colour=colour)


@dataclass(frozen=True)
class Tracks:
    """Where the followed corners are in one frame."""

    frame: int
    time: float
    ids: np.ndarray
    """(n,) int64, increasing."""
    pixels: np.ndarray
    """(n, 2) float32."""
    keyframe: int = -1
    """The id of the keyframe made from this frame, if any."""


@dataclass(frozen=True)
class Keyframe:
    """A frame with its image and described features. Ids increase."""

    id: int
    frame: int
    time: float
    camera_id: int
    camera: Camera
    """At the size of `image`. If it is not calibrated, map updates bring better values."""
    input_size: tuple[int, int]
    image: np.ndarray
    """(h, w, 3) uint8 BGR."""
    pixels: np.ndarray
    """(n, 2) float32."""
    descriptors: np.ndarray
    """uint8: (n, 32) bit strings for video, (n, 128) RootSIFT for photos."""
    track_ids: np.ndarray
    """(n,) int64: the track that each feature belongs to. A photo's features have none: -1."""
    is_photo: bool = False
    name: str = ""
    moving_ids: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """Tracks of earlier keyframes that have now turned out to lie on something that moves."""
