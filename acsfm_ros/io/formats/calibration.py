"""Calibrations from `camera_info`, fitted to the images that they are used for, and written as ROS does."""

import re
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ...errors import InputError
from ...geometry.camera import Camera, UnsizedCamera, stated_camera
from ...text import PathLike, naming

ROUNDING_PX = 2
"""Encoders round a scaled side to an even number."""
OFF_CENTRE = 0.12
"""How far from the middle, as a share of the side, a principal point still tells the size that it was found at."""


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
            camera = stated_camera(full, p.reshape(3, 4)[:, :3] if p[0] else k, "", np.zeros(0))
        else:
            camera = stated_camera(full, k, info.distortion_model, d)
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
