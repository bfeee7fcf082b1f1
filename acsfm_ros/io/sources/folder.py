"""A folder of images: the frames of a video, or photos."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from ...errors import InputError
from ...geometry.camera import Camera
from ...records import Frame
from ...text import naming, natural_order
from ..export.written import written_files
from .images import ImageDecoder, read_header
from .source import Source

SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}
UNREADABLE_SUFFIXES = {".heic", ".heif", ".dng", ".cr2", ".cr3", ".nef", ".arw"}
MOST_SAMPLES = 9
FILM_DIAGONAL_MM = math.hypot(36, 24)
# EXIF tags
ORIENTATION, DETAILS, FOCAL_MM, FOCAL_35_MM = 0x0112, 0x8769, 0x920A, 0xA405
FULL_WIDTH, FULL_HEIGHT, SENSOR_RESOLUTION, SENSOR_UNIT = 0xA002, 0xA003, 0xA20E, 0xA210


class FolderSource(Source):
    """Upright images in the order of the timestamps that name them, or else in natural name order."""

    def __init__(self, path: Path, camera: Camera | None) -> None:
        super().__init__(str(path), camera)
        visible = sorted((file for file in path.iterdir() if not file.name.startswith(".")), key=natural_order)
        ours = written_files(path, ["preview.png", "map.pgm"])
        files = [
            file for file in visible if file.suffix.lower() in SUFFIXES and file.is_file() and file.name not in ours
        ]
        if foreign := [file.name for file in visible if file.suffix.lower() in UNREADABLE_SUFFIXES]:
            self.notes.append(f"{len(foreign)} file(s) such as {foreign[0]} cannot be read: convert them to JPEG")
        if not files:
            inner = [file for file in visible if file.suffix.lower() in (".mp4", ".mov")]
            inner += [file for file in visible if file.is_dir()]
            hints = self.notes or [f"did you mean {file}?" for file in inner[:1]]
            raise InputError("; ".join(["the folder holds no images", *hints]))
        self._entries = sorted(zip(file_times([file.stem for file in files]), files))
        self.length = len(files)
        self._decoder = ImageDecoder()

    def samples(self) -> list[tuple[Frame, Frame]]:
        """From start to end. Images stamped less than half a second apart are a video's."""
        last = len(self._entries) - 1
        if not last or np.median(np.diff([time for time, _ in self._entries])) < 0.5:
            return []
        starts = np.unique(np.linspace(0, last - 1, min(3 + last // 40, MOST_SAMPLES)).astype(int))
        with naming(self.name):
            pairs = [[self._read(*entry) for entry in self._entries[start : start + 2]] for start in starts]
        return [(first, second) for first, second in pairs if first and second]

    def _frames(self) -> Iterator[Frame]:
        for time, file in self._entries:
            if frame := self._read(time, file):
                yield frame
            else:
                self.dropped["damaged"] += 1
                if self.dropped["damaged"] == 1:
                    self.notes.append(f"{file.name} cannot be decoded")

    def _read(self, time: float, file: Path) -> Frame | None:
        with naming(file.name):
            data = file.read_bytes()
            if (header := read_header(data)) is None or (picture := self._decoder.compressed(data)) is None:
                return None
            exif = Image.Image.getexif(header)  # the override for PNG decodes the whole image
            turns = {8: 1, 3: 2, 6: 3}.get(exif.get(ORIENTATION, 1), 0)
            focal_px = _exif_focal_px(exif, header.size)
            camera = self._camera_for(picture.grey.shape[::-1], turns, focal_px)
            return self._frame(time, picture.grey, picture.colour, camera, file.name)


def file_times(stems: list[str]) -> list[float]:
    """Seconds, if every name is a timestamp and no two are the same; else the indices."""
    times = [time for stem in stems if (time := _timestamp(stem)) is not None]
    return times if len(set(times)) == len(stems) else [float(index) for index in range(len(stems))]


def _timestamp(stem: str) -> float | None:
    """Seconds with decimals, or Unix time in s, ms, µs or ns, which may follow a word."""
    if re.fullmatch(r"\d+\.\d+", stem):
        return float(stem)
    if unix := re.fullmatch(r"\D*([12]\d{9})(?:\.(\d+)|_(\d{9})|((?:\d{3}){0,3}))", stem):
        return float(f"{unix[1]}.{unix[2] or unix[3] or unix[4]}")
    return None


def _exif_focal_px(exif: Image.Exif, size: tuple[int, int]) -> float | None:
    details = exif.get_ifd(DETAILS)
    try:
        if details.get(FOCAL_35_MM):
            focal_px = float(details[FOCAL_35_MM]) / FILM_DIAGONAL_MM * math.hypot(*size)
        else:
            pixels_per_mm = float(details[SENSOR_RESOLUTION]) / {2: 25.4, 3: 10, 4: 1}[details.get(SENSOR_UNIT, 2)]
            shrink = max(size) / max(details.get(FULL_WIDTH, size[0]), details.get(FULL_HEIGHT, size[1]))
            focal_px = float(details[FOCAL_MM]) * pixels_per_mm * shrink
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        return None
    return focal_px if 0.2 < focal_px / max(size) < 30 else None
