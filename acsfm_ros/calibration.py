"""What a calibration file states: those of ROS (YAML and INI), Kalibr, EuRoC and OpenCV (YAML, XML and JSON)."""

import re
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml

from .errors import InputError
from .text import PathLike, parse_yaml, read_text

MAX_CALIBRATION_MB = 4
Calibration = tuple[tuple[int, int] | None, np.ndarray, str, np.ndarray]
"""The image size if it is named, the camera matrix, the distortion model as it is spelled, and its coefficients."""


def read_calibration(path: PathLike) -> Calibration:
    text = read_text(path, MAX_CALIBRATION_MB)
    if re.search(r"^\s*\[image\]", text, re.MULTILINE):
        return _from_fields(_ini_fields(text))
    if text.lstrip().startswith("<"):
        return _from_fields(_xml_fields(text))
    # OpenCV's first line is not YAML. The base loader ignores its tags and leaves numbers such as 1e-05 to us.
    return _from_fields(parse_yaml(re.sub(r"\A\s*%YAML.*", "", text), yaml.BaseLoader))


def _from_fields(fields: Any) -> Calibration:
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
    return _size(fields), matrix, model, distortion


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
