"""Folders of RGB-D frames, whose depth is registered to their colour. Three layouts are known.

paired: rgb/NAME.jpg with depth/NAME.png in millimetres.
TUM RGB-D: rgb.txt and depth.txt list times and files; depth is in 1/5000 m.
7-Scenes and 3DMatch: NAME.color.png with NAME.depth.png in millimetres, here or in folders such as seq-01.
"""

import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ...arrays import evenly
from ...calibration import MAX_CALIBRATION_MB
from ...dense.anchors.database import RgbdFrame
from ...errors import InputError
from ...geometry.camera import Camera, UnsizedCamera
from ...text import PathLike, naming, read_text
from ..formats.calibration import fit_camera
from .folder import SUFFIXES, natural_order
from .images import read_header

MAX_FRAMES = 800
"""Search time grows with the database, so longer recordings are thinned evenly."""
MAX_LIST_MB = 64
SAME_TIME_S = 0.02
UNKNOWN_DEPTH = 2**16 - 1
ROOM_DEPTH_M = (0.45, 6.0)
"""A folder whose median depth lies outside this range is taken to be in another unit."""
KINECT_FOCAL_WIDTHS = 525 / 640

Pairs = list[tuple[Path, Path]]


def read_rgbd(
    path: PathLike, camera: Camera | None = None, progress: Callable[[Any], Iterable[Any]] = iter
) -> list[RgbdFrame]:
    """The frames in order. The camera is the one given, else the folder's, else a Kinect's."""
    folder = Path(path)
    with naming(folder):
        pairs, units_per_m, unit = _layout(folder)
        chosen = [pairs[i] for i in evenly(len(pairs), MAX_FRAMES)]
    camera = camera or _folder_camera(folder)
    frames, medians = [], {}
    for colour_file, depth_file in progress(chosen):
        frame = _read_frame(colour_file, depth_file, units_per_m, camera)
        if frame.inverse.any():
            frames.append(frame)
            medians[depth_file] = 1 / np.median(frame.inverse[frame.inverse > 0])
    if not frames:
        raise InputError(f"{chosen[0][1]}: this depth image and all the others are empty")
    middle = sorted(medians, key=medians.__getitem__)[len(medians) // 2]
    if not ROOM_DEPTH_M[0] <= medians[middle] <= ROOM_DEPTH_M[1]:
        raise InputError(
            f"{middle}: its median depth, typical of the folder, is {medians[middle]:.3g} m and not that of a room "
            f"({ROOM_DEPTH_M[0]:g} to {ROOM_DEPTH_M[1]:g} m): the unit of depth in this layout must be {unit}"
        )
    return frames


def _layout(folder: Path) -> tuple[Pairs, int, str]:
    """The colour and depth files, the depth's units per metre, and that unit's name."""
    names = {entry.name for entry in folder.iterdir()}
    if {"rgb.txt", "depth.txt"} <= names:
        return _pair_by_time(_listed(folder / "rgb.txt"), _listed(folder / "depth.txt")), 5000, "1/5000 m"
    if {"rgb", "depth"} <= names:
        colours = {file.stem: file for file in _images(folder / "rgb", "*")}
        depths = {file.stem: file for file in _images(folder / "depth", "*")}
    else:
        colours, depths = (
            {
                str(file).rsplit(".", 2)[0]: file
                for inner in ("", "*/")
                for file in _images(folder, f"{inner}*.{kind}.*")
            }
            for kind in ("color", "depth")
        )
    if not colours:
        raise InputError("no RGB-D frames: expected rgb/ and depth/, rgb.txt and depth.txt, or NAME.color.png files")
    if alone := [file for key, file in colours.items() if key not in depths]:
        raise InputError(f"{alone[0].relative_to(folder)} has no depth image of the same name")
    return [(file, depths[key]) for key, file in colours.items()], 1000, "the millimetre"


def _images(folder: Path, pattern: str) -> list[Path]:
    files = (file for file in folder.glob(pattern) if file.suffix.lower() in SUFFIXES and file.name[0] != ".")
    return sorted(files, key=lambda file: (file.parent, natural_order(file)))


def _listed(file: Path) -> list[tuple[float, Path]]:
    entries = []
    with naming(file.name):
        for number, line in enumerate(read_text(file, MAX_LIST_MB).split("\n"), 1):
            if line.strip() and not line.lstrip().startswith("#"):
                try:
                    time, name = line.split(maxsplit=1)
                    entries.append((float(time), file.parent / name.strip()))
                except ValueError:
                    raise InputError(f"line {number} is not `timestamp filename`") from None
        if not entries:
            raise InputError("lists no images")
    return sorted(entries)


def _pair_by_time(colours: list[tuple[float, Path]], depths: list[tuple[float, Path]]) -> Pairs:
    times = np.array([time for time, _ in depths])
    nearest = np.searchsorted((times[1:] + times[:-1]) / 2, [time for time, _ in colours])
    pairs = [(file, depths[i][1]) for (time, file), i in zip(colours, nearest) if abs(times[i] - time) <= SAME_TIME_S]
    if not pairs:
        raise InputError(f"no time in depth.txt lies within {SAME_TIME_S} s of one in rgb.txt")
    return pairs


def _folder_camera(folder: Path) -> Camera | None:
    if (folder / "camera.yaml").exists():
        return Camera.from_file(folder / "camera.yaml")
    for file in (folder / "camera-intrinsics.txt", folder.resolve().parent / "camera-intrinsics.txt"):
        if file.exists():
            with naming(file):
                cells = read_text(file, MAX_CALIBRATION_MB).split()
                try:
                    fx, _, cx, _, fy, cy, _, _, _ = map(float, cells)
                    size = math.ceil(2 * cx), math.ceil(2 * cy)
                except (ValueError, OverflowError):
                    raise InputError("not the nine numbers of a camera matrix") from None
                return UnsizedCamera(*size, fx, fy, cx, cy)
    return None


def _decode(file: Path, flags: int) -> np.ndarray:
    data = file.read_bytes()
    if read_header(data) is None or (image := cv2.imdecode(np.frombuffer(data, np.uint8), flags)) is None:
        raise InputError("the file is damaged or is not an image")
    return image


def _read_frame(colour_file: Path, depth_file: Path, units_per_m: int, camera: Camera | None) -> RgbdFrame:
    with naming(colour_file):
        image = _decode(colour_file, cv2.IMREAD_COLOR)
        height, width = image.shape[:2]
        camera = fit_camera(camera or Camera.guess(width, height, KINECT_FOCAL_WIDTHS * width), (width, height))
    with naming(depth_file):
        depth = _decode(depth_file, cv2.IMREAD_UNCHANGED)
        if depth.dtype != np.uint16 or depth.ndim != 2:
            raise InputError(
                f"depth must be one channel of uint16, not {np.atleast_3d(depth).shape[2]} of {depth.dtype}"
            )
        if depth.shape != (height, width):
            raise InputError(
                f"its size, {depth.shape[1]}x{depth.shape[0]}, is not that of {colour_file.name}, {width}x{height}: "
                "register the depth to the colour image"
            )
    return RgbdFrame.of(camera, image, np.where(depth == UNKNOWN_DEPTH, 0, depth) / np.float32(units_per_m))
