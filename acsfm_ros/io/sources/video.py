"""Video files and camera devices, through PyAV."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from ...errors import InputError
from ...geometry.camera import Camera
from ...records import Frame
from ...records.frames import OwnColour
from .source import Source, check_size, halved

THREADED_MEGAPIXELS = 0.6
"""Below this, the decoder's own threads cost more than they gain."""
CUT_SHORT_S = 0.5
FULL_RANGE = 2  # FFmpeg's AVCOL_RANGE_JPEG
_PLANAR_LUMA = re.compile(r"(?:yuvj?4\d\dp|gray)(?:(\d+)le)?|nv12|nv21")
# Cameras write tags that are not UTF-8. PyAV 19 copes unasked, and no longer has the argument.
_ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
_TURNS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}


class VideoSource(Source):
    """Frames at their presentation times, turned upright as the file's tag says."""

    def __init__(self, path: Path, camera: Camera | None) -> None:
        super().__init__(str(path), camera)
        self._path = path
        with self._open() as container:
            stream = _video_stream(container)
            check_size(stream.codec_context.width, stream.codec_context.height)
            self.length = stream.frames or round(_duration_s(container, stream) * (stream.average_rate or 0)) or None

    def _open(self) -> Any:
        try:
            # An absolute path is never taken for a URL.
            return av.open(str(self._path.absolute()), **_ANY_METADATA)
        except av.FFmpegError as error:
            with self._path.open("rb") as file:
                if file.read(8)[4:] == b"ftyp":
                    raise InputError("the video has no index: its recording or copying was cut short") from None
            raise InputError(f"not a video, a bag or a folder of images ({error.strerror})") from None

    def _frames(self) -> Iterator[Frame]:
        camera_for = functools.cache(self._camera_for)
        with self._open() as container:
            stream = _video_stream(container)
            decoder = stream.codec_context
            large = decoder.width * decoder.height > THREADED_MEGAPIXELS * 1e6
            decoder.thread_type, decoder.thread_count = "AUTO", 0 if large and not self.live else 1
            period_s = 1 / float(stream.average_rate or stream.guessed_rate or 30)
            first, time, turns = None, -period_s, 0
            for picture in self._pictures(container, stream):
                time = time + period_s if picture.time is None else picture.time
                if first is None:  # a tag inside the stream may come with the first picture alone
                    first, turns = time, round(picture.rotation / 90) % 4
                size = (picture.height, picture.width) if turns % 2 else (picture.width, picture.height)
                grey = _grey(picture, self.megapixels)
                colour = OwnColour(_colour, picture, grey.shape, turns)
                yield Frame(time, _upright(grey, turns), colour, camera_for(size, turns))
            promised_s = _duration_s(container, stream)
            if first is not None and (found_s := time - first + period_s) < promised_s - CUT_SHORT_S:
                self.notes.append(f"the video is cut short: {found_s:.1f} s of {promised_s:.1f} s could be read")

    def _pictures(self, container: Any, stream: Any) -> Iterator[Any]:
        """All that can be decoded, past damaged packets and up to a cut."""
        try:
            for packet in container.demux(stream):
                try:
                    yield from packet.decode()
                except av.FFmpegError:
                    self.dropped["damaged"] += 1
        except av.FFmpegError as error:
            self.notes.append(f"reading stopped early: {error.strerror}")


class DeviceSource(VideoSource):
    """A Video4Linux camera in its current mode, which `v4l2-ctl` sets."""

    live = True

    def _open(self) -> Any:
        try:
            return av.open(str(self._path.absolute()), format="v4l2")
        except (av.FFmpegError, ValueError) as error:
            raise InputError(f"cannot be opened as a camera ({getattr(error, 'strerror', error)})") from None


def _video_stream(container: Any) -> Any:
    name = container.format.name
    if name == "image2" or name.endswith("_pipe"):
        raise InputError("a single image: give the folder that holds all the images")
    stream = container.streams.best("video")
    if stream is None or name == "tty":  # FFmpeg plays any text file as a terminal's screen
        raise InputError("holds no video")
    if stream.codec_context is None or not stream.codec_context.width:
        raise InputError("holds no frame that can be decoded")
    return stream


def _duration_s(container: Any, stream: Any) -> float:
    """Of the video alone, or 0: a sound track may run on after it."""
    if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):  # Matroska
        return 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3]) - (container.start_time or 0) / av.time_base
    return float(stream.duration * stream.time_base) if stream.duration else 0.0


def _grey(picture: Any, megapixels: float) -> np.ndarray:
    """The luma plane, stretched to 0..255, with no colour conversion."""
    name = picture.format.name
    if not (layout := _PLANAR_LUMA.fullmatch(name)):
        return halved(np.array(picture.to_ndarray(format="gray")), megapixels)
    bits, plane = int(layout[1] or 8), picture.planes[0]
    rows = np.frombuffer(plane, np.uint8 if bits == 8 else "<u2").reshape(picture.height, -1)
    luma = halved(rows[:, : picture.width], megapixels)
    full = picture.color_range == FULL_RANGE or name.startswith(("yuvj", "gray"))
    gain, black = (1.0, 0) if full else (255 / 219, 16)
    return cv2.addWeighted(luma, gain / 2 ** (bits - 8), luma, 0, -gain * black, dtype=cv2.CV_8U)


def _colour(picture: Any, shape: tuple[int, ...], turns: int) -> np.ndarray:
    image = picture.to_ndarray(format="bgr24", width=shape[1], height=shape[0], interpolation="AREA")
    return _upright(np.ascontiguousarray(image), turns)


def _upright(image: np.ndarray, turns: int) -> np.ndarray:
    return cv2.rotate(image, _TURNS[turns]) if turns else image
