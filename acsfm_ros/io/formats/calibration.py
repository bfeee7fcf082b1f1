"""Calibration files of ROS (YAML and INI), Kalibr, EuRoC and OpenCV (YAML, XML and JSON), and `camera_info`."""

import re
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml

from ...errors import InputError
from ...geometry.camera import Camera
from ..text import PathLike, naming, parse_yaml, read_text

MAX_CALIBRATION_MB = 4
ROUNDING_PX = 2
"""Encoders round a scaled side to an even number."""
OFF_CENTRE = 0.12
"""How far from the middle, as a share of the side, a principal point still tells the size that it was found at."""

_MODELS = {
    "": ("plumbbob", "radtan", "radialtangential", "brownconrady", "none"),
    "rational_polynomial": ("rationalpolynomial",),
    "equidistant": ("equidistant", "equi", "fisheye", "kannalabrandt", "kannalabrandt4"),
}


class UnsizedCamera(Camera):
    """From a file that names no image size: twice the principal point stands in until an image tells."""


def read_calibration(path: PathLike) -> Camera:
    with naming(f"calibration {path}"):
        text = read_text(path, MAX_CALIBRATION_MB)
        if re.search(r"^\s*\[image\]", text, re.MULTILINE):
            return _camera_from_fields(_ini_fields(text))
        if text.lstrip().startswith("<"):
            return _camera_from_fields(_xml_fields(text))
        # OpenCV's first line is not YAML. The base loader ignores its tags and leaves numbers such as 1e-05 to us.
        return _camera_from_fields(parse_yaml(re.sub(r"\A\s*%YAML.*", "", text), yaml.BaseLoader))


def write_calibration(path: PathLike, camera: Camera) -> None:
    """In the YAML format of ROS's camera_calibration_parsers."""

    def matrix(values: Any) -> dict[str, Any]:
        rows, columns = np.shape(values)
        return {"rows": rows, "cols": columns, "data": np.ravel(values).tolist()}

    fields = {
        "image_width": camera.width,
        "image_height": camera.height,
        "camera_name": "camera",
        "camera_matrix": matrix(camera.matrix),
        "distortion_model": camera.model,
        "distortion_coefficients": matrix([camera.distortion]),
        "rectification_matrix": matrix(np.eye(3)),
        "projection_matrix": matrix(camera.matrix @ np.eye(3, 4)),
    }
    Path(path).write_text(yaml.safe_dump(fields, sort_keys=False, default_flow_style=None, width=200))


def fit_camera(camera: Camera, size: tuple[int, int], turns: int = 0) -> Camera:
    """The calibration for upright images of `size`, which were stored `turns` quarter turns clockwise of upright.

    A calibration is of the upright image, unless only the stored one has its shape.
    """
    width, height = size
    if turns % 2 and width != height and (camera.width > camera.height) != (width > height):
        camera = fit_camera(camera, (height, width))
        for _ in range(turns % 4):
            camera = _turned_left(camera)
    if isinstance(camera, UnsizedCamera):
        if max(abs(camera.cx / width - 0.5), abs(camera.cy / height - 0.5)) > OFF_CENTRE:
            raise InputError(
                f"the calibration names no image size, and its principal point ({camera.cx:g}, {camera.cy:g}) "
                f"is far from the middle of {width}x{height} images: add image_width and image_height to it"
            )
        return Camera(width, height, *astuple(camera)[2:])
    if not same_shape(size, camera.size):
        raise InputError(
            f"the calibration is for {camera.width}x{camera.height} images, and {width}x{height} has another shape: "
            "calibrate at this size, or give no calibration"
        )
    return camera.resized(width, height)


def same_shape(size: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Whether one image size is the other, scaled evenly."""
    return abs(size[0] * other[1] - size[1] * other[0]) <= ROUNDING_PX * max(*size, *other)


def camera_from_info(info: Any, size: tuple[int, int], topic: str = "") -> Camera | None:
    """The camera of images of `size` on `topic`, from a CameraInfo message of ROS 1 or 2. None if uncalibrated."""
    k, d, p = (np.asarray(getattr(info, name if hasattr(info, name) else name.upper()), float) for name in "kdp")
    if not k[:6].any():
        return None
    with naming("camera_info"):
        full = (info.width, info.height) if info.width and info.height else size
        if re.search(r"(^|[/_])rect(ified)?($|[/_])", topic):
            camera = _camera(full, p.reshape(3, 4)[:, :3] if p[0] else k, "", np.zeros(0))
        else:
            camera = _camera(full, k, info.distortion_model, d)
        roi = info.roi
        if roi.width and roi.height and size != full:  # in unbinned pixels; binning is then an even scaling
            cx, cy = camera.cx - roi.x_offset, camera.cy - roi.y_offset
            camera = replace(camera, width=roi.width, height=roi.height, cx=cx, cy=cy)
        if size == (camera.width // max(info.binning_x, 1), camera.height // max(info.binning_y, 1)):
            return camera.resized(*size)
        return fit_camera(camera, size)


def _turned_left(camera: Camera) -> Camera:
    """After a quarter turn of the image counter-clockwise: (u, v) becomes (v, width - 1 - u)."""
    d = camera.distortion
    d = d if camera.model == "equidistant" else (*d[:2], -d[3], d[2], *d[4:])
    cx, cy = camera.cy, camera.width - 1 - camera.cx
    return Camera(camera.height, camera.width, camera.fy, camera.fx, cx, cy, camera.model, d, camera.calibrated)


def _camera(size: tuple[int, int] | None, matrix: np.ndarray, model: str, distortion: np.ndarray) -> Camera:
    fx, _, cx, _, fy, cy = matrix.ravel()[:6].tolist()
    spelling = re.sub(r"[^a-z0-9]", "", model.lower())
    if spelling and distortion.any():
        model = next((name for name, spellings in _MODELS.items() if spelling in spellings), model)
    else:
        model = "equidistant" if spelling in _MODELS["equidistant"] else ""
    model = model or ("rational_polynomial" if distortion[5:].any() else "plumb_bob")
    for name, value, side in zip(("cx", "cy"), (cx, cy), size or (1e4, 1e4)):
        if not 1 < value < side - 1:
            raise InputError(f"{name} = {value:g} makes no sense: the principal point must lie inside the image")
    width, height = size or (round(2 * cx), round(2 * cy))
    return (Camera if size else UnsizedCamera)(width, height, fx, fy, cx, cy, model, tuple(distortion))


def _camera_from_fields(fields: Any) -> Camera:
    if not isinstance(fields, dict):
        raise InputError("not a calibration in the format of ROS, Kalibr, EuRoC or OpenCV" if fields else "empty")
    if isinstance(fields.get("cam0"), dict):
        if "cam1" in fields:
            raise InputError("holds several cameras: keep only the one that took the images, as cam0")
        fields = fields["cam0"]
    fields = {str(key).lower().replace("_", "").replace(" ", ""): value for key, value in fields.items()}
    if (projection := str(fields.get("cameramodel", "pinhole")).lower()) != "pinhole":
        raise InputError(
            f"camera_model {projection!r:.40} is not supported: calibrate as pinhole, radtan or equidistant"
        )

    if (intrinsics := _numbers(fields, ["intrinsics"], 4)) is not None:
        matrix = np.array([intrinsics[0], 0, intrinsics[2], 0, intrinsics[1], intrinsics[3]])
    elif (found := _numbers(fields, ["camera_matrix", "K"], 9)) is not None:
        matrix = found
    else:
        raise InputError("has neither camera_matrix nor intrinsics")
    if not matrix[:6].any():
        raise InputError("camera_matrix is zero, which means uncalibrated: give no calibration, and it is estimated")

    names = ["distortion_coefficients", "distortion_coeffs", "dist_coeffs", "distortion", "D"]
    if (distortion := _numbers(fields, names)) is None:
        raise InputError("has no distortion_coefficients: write zeros if the lens has no distortion")
    model = "fisheye" if fields.get("fisheyemodel") in ("1", ["1"]) else str(fields.get("distortionmodel", ""))[:40]
    return _camera(_size(fields), matrix, model, distortion)


def _size(fields: dict[str, Any]) -> tuple[int, int] | None:
    size = _numbers(fields, ["resolution", "image_size", "cameraResolution"], 2)
    if size is None:
        sides = [_numbers(fields, [f"image_{side}", side], 1) for side in ("width", "height")]
        if sides[0] is None or sides[1] is None:
            return None
        size = np.append(sides[0], sides[1])
    if (size < 1).any() or (size % 1).any():
        raise InputError(f"the image size {size[0]:g}x{size[1]:g} makes no sense")
    return int(size[0]), int(size[1])


def _numbers(fields: dict[str, Any], names: list[str], count: int | None = None) -> np.ndarray | None:
    """The flat contents of the first of these fields that exists: a number, a list, rows or a matrix with `data`."""
    for name in names:
        if (value := fields.get(name.lower().replace("_", ""))) is not None:
            value = value.get("data") if isinstance(value, dict) else value
            rows: list[Any] = value if isinstance(value, list) else [value]
            try:
                numbers = np.array([float(x) for row in rows[:99] for x in (row if isinstance(row, list) else [row])])
            except (TypeError, ValueError):
                raise InputError(f"{name} must hold only numbers, with a point for decimals") from None
            if not np.isfinite(numbers).all() or count not in (None, len(numbers)):
                raise InputError(f"{name} must hold {count or 'only'} finite number{'' if count == 1 else 's'}")
            return numbers
    return None


def _ini_fields(text: str) -> dict[str, Any]:
    """ROS's Videre format: a name on one line and its numbers on the next."""
    fields: dict[str, list[str]] = {}
    values: list[str] = []
    for line in text.splitlines():
        line = re.split("[#;]", line)[0].strip()
        if line == "camera matrix" and line in fields:
            raise InputError("holds several cameras: keep only the one that took the images")
        if line[:1].isalpha():
            values = fields[line] = []
        elif not line.startswith("["):
            values += line.split()
    return fields


def _xml_fields(text: str) -> dict[str, Any]:
    try:
        return {node.tag: (node.findtext("data") or node.text or "").split() for node in ElementTree.fromstring(text)}
    except ElementTree.ParseError as error:
        raise InputError(f"not valid XML: {error}") from None
