"""Image files and the image messages of ROS, as grey at once and as colour on demand."""

import functools
import re
from collections.abc import Callable
from io import BytesIO
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from ...errors import InputError
from .source import MAX_MEGAPIXELS, check_size

# Channels, then OpenCV's conversions to grey and to BGR. OpenCV names a Bayer pattern by its second row.
_LAYOUTS: dict[str, tuple[float, int | None, int | None]] = {
    "mono": (1, None, cv2.COLOR_GRAY2BGR),
    "bgr": (3, cv2.COLOR_BGR2GRAY, None),
    "rgb": (3, cv2.COLOR_RGB2GRAY, cv2.COLOR_RGB2BGR),
    "bgra": (4, cv2.COLOR_BGRA2GRAY, cv2.COLOR_BGRA2BGR),
    "rgba": (4, cv2.COLOR_RGBA2GRAY, cv2.COLOR_RGBA2BGR),
    "bayer_rggb": (1, cv2.COLOR_BayerBG2GRAY, cv2.COLOR_BayerBG2BGR),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2GRAY, cv2.COLOR_BayerRG2BGR),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2GRAY, cv2.COLOR_BayerGR2BGR),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2GRAY, cv2.COLOR_BayerGB2BGR),
    "uyvy": (2, cv2.COLOR_YUV2GRAY_UYVY, cv2.COLOR_YUV2BGR_UYVY),
    "yuyv": (2, cv2.COLOR_YUV2GRAY_YUY2, cv2.COLOR_YUV2BGR_YUY2),
    "nv21": (1.5, cv2.COLOR_YUV2GRAY_NV21, cv2.COLOR_YUV2BGR_NV21),
    "nv12": (1.5, cv2.COLOR_YUV2GRAY_NV12, cv2.COLOR_YUV2BGR_NV12),
}
_ALIASES = {"8uc1": "mono8", "8uc3": "bgr8", "8uc4": "bgra8", "yuv422": "uyvy", "yuv422_yuy2": "yuyv"}


class Picture(NamedTuple):
    """The `grey` and `colour` of a `Frame`."""

    grey: np.ndarray
    colour: Callable[[], np.ndarray]


class ImageDecoder:
    """Decodes the images of one camera. A damaged image gives None, and one of an unknown kind `InputError`."""

    def __init__(self) -> None:
        self._bits = 8

    def message(self, message: Any) -> Picture | None:
        """A sensor_msgs Image or CompressedImage, from rclpy or from a bag."""
        if not hasattr(message, "format"):
            return self._raw(message)
        kind = message.format.lower()
        if re.search("depth|h26[45]|hevc|theora|zstd|vp[89]|av1", kind):
            raise InputError(f"compressed images of format {message.format!r} are not supported: use JPEG or PNG")
        picture = self.compressed(bytes(message.data))
        if picture and (bayer := re.match(r"bayer_[rgb]{4}", kind)):  # the mosaic, compressed as if it were grey
            return _picture(picture.grey, bayer[0])
        return picture

    def compressed(self, data: bytes) -> Picture | None:
        """The contents of an image file, turned upright as its EXIF block says."""
        if (header := read_header(data)) is None:
            return None
        buffer = np.frombuffer(data, np.uint8)
        if header.format in ("JPEG", "MPO"):  # its luma alone decodes in half the time
            grey = cv2.imdecode(buffer, cv2.IMREAD_GRAYSCALE)
            colour: Any = functools.partial(cv2.imdecode, buffer, cv2.IMREAD_COLOR)
            return None if grey is None else Picture(grey, colour)
        image = cv2.imdecode(buffer, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
        if image is None or image.dtype.kind != "u":
            return None
        return _picture(self._eight_bit(image), "mono" if image.ndim == 2 else "bgr")

    def _raw(self, message: Any) -> Picture | None:
        layout, dtype = _parse_encoding(message.encoding, message.is_bigendian)
        width, height, step, channels = message.width, message.height, message.step, _LAYOUTS[layout][0]
        if not width or not height:
            return None
        check_size(width, height)
        data = np.frombuffer(message.data, np.uint8)
        if channels == 1.5:  # half as many rows of chroma follow the luma; some drivers count them in `step`
            height, channels = height * 3 // 2, 1
            step = width if len(data) == width * height else step
        row = width * int(channels) * dtype.itemsize
        odd = layout in ("uyvy", "yuyv", "nv21", "nv12") and (width % 2 or (channels == 1 and message.height % 2))
        if step < row or len(data) < step * (height - 1) + row or odd:
            return None
        rows = np.ascontiguousarray(np.lib.stride_tricks.as_strided(data, (height, row), (step, 1))).view(dtype)
        return _picture(self._eight_bit(rows if channels == 1 else rows.reshape(height, width, -1)), layout)

    def _eight_bit(self, image: np.ndarray) -> np.ndarray:
        """Sensors of 10, 12 or 14 bits often fill only the low bits: keep the top eight of those seen in use."""
        if image.itemsize == 1:
            return image
        self._bits = max(self._bits, (int(image.max()).bit_length() + 1) // 2 * 2)
        return (image >> (self._bits - 8)).astype(np.uint8)


def read_header(data: bytes) -> Image.Image | None:
    """An image file's size, format and tags, found without decoding it. An image beyond the limits is refused."""
    try:
        header = Image.open(BytesIO(data))
    except Image.DecompressionBombError:
        raise InputError(f"the image is larger than the limit of {MAX_MEGAPIXELS} megapixels") from None
    except (OSError, SyntaxError, ValueError):
        return None
    check_size(*header.size)
    return header


def is_camera_encoding(encoding: str) -> bool:
    """False for depth and other images that no camera's frames come as."""
    try:
        return bool(_parse_encoding(encoding, False))
    except InputError:
        return False


def _parse_encoding(encoding: str, big_endian: bool) -> tuple[str, np.dtype]:
    name = _ALIASES.get(encoding.lower(), encoding.lower())
    layout = name.removesuffix("8").removesuffix("16")
    if layout not in _LAYOUTS:
        raise InputError(
            f"image encoding {encoding!r} is not supported: use mono, rgb(a), bgr(a) or Bayer in 8 or 16 bits, "
            "8UC1, 8UC3, uyvy, yuyv, nv12 or nv21"
        )
    return layout, np.dtype((">u2" if big_endian else "<u2") if name.endswith("16") else "u1")


def _picture(image: np.ndarray, layout: str) -> Picture:
    """`image` may lie in a message's read-only buffer. Only what is asked for is copied out of it."""
    _, to_grey, to_bgr = _LAYOUTS[layout]
    grey = image.copy() if to_grey is None else cv2.cvtColor(image, to_grey)
    return Picture(grey, lambda: image.copy() if to_bgr is None else cv2.cvtColor(image, to_bgr))
