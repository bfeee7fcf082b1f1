"""One camera for every lens. Pixel centres lie at whole numbers, as in OpenCV and ROS."""

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..calibration import read_calibration
from ..errors import InputError
from ..text import PathLike, naming
from .lens import CY, FX, K1, LENS_SIZE, project_points, unproject_pixels

COEFFICIENTS = {"plumb_bob": 5, "rational_polynomial": 8, "equidistant": 4}
_MODELS = {
    "": ("plumbbob", "radtan", "radialtangential", "brownconrady", "none"),
    "rational_polynomial": ("rationalpolynomial",),
    "equidistant": ("equidistant", "equi", "fisheye", "kannalabrandt", "kannalabrandt4"),
}


@dataclass(frozen=True)
class Camera:
    """Image size, focal lengths and principal point in pixels, and a distortion model named as in ROS."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    model: str = "plumb_bob"
    distortion: tuple[float, ...] = ()
    calibrated: bool = True
    """False for a starting value, whose focal length and radial distortion the SfM estimates."""

    def __post_init__(self) -> None:
        if self.model not in COEFFICIENTS:
            raise InputError(f"distortion model {self.model!r} is not one of {', '.join(COEFFICIENTS)}")
        count = COEFFICIENTS[self.model]
        if any(self.distortion[count:]) or not all(map(math.isfinite, self.distortion)):
            raise InputError(f"distortion of model {self.model} must be at most {count} finite numbers")
        object.__setattr__(self, "distortion", tuple(map(float, (*self.distortion, *[0] * count)[:count])))
        side = max(self.width, self.height)
        limits = {"width": (0, 1e5), "height": (0, 1e5), "fx": (side / 20, side * 100)}
        limits |= {"fy": (self.fx / 4, self.fx * 4), "cx": (-side, 2 * side), "cy": (-side, 2 * side)}
        for name, (low, high) in limits.items():
            if not low < (value := getattr(self, name)) < high:
                raise InputError(f"{name} = {value:g} makes no sense for a {self.width}x{self.height} camera")
            object.__setattr__(self, name, int(value) if name in ("width", "height") else float(value))

    @classmethod
    def pinhole(cls, width: int, height: int, fx: float, fy: float, cx: float, cy: float) -> "Camera":
        return cls(width, height, fx, fy, cx, cy)

    @classmethod
    def guess(cls, width: int, height: int, focal_px: float | None = None) -> "Camera":
        """A starting value for self-calibration: by default, 64 degrees across the longer side."""
        focal_px = focal_px or 0.8 * max(width, height)
        return cls(width, height, focal_px, focal_px, (width - 1) / 2, (height - 1) / 2, calibrated=False)

    @classmethod
    def from_file(cls, path: PathLike) -> "Camera":
        """Read a ROS (YAML or INI), Kalibr, EuRoC or OpenCV calibration file."""
        with naming(f"calibration {path}"):
            return stated_camera(*read_calibration(path))

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def focal_px(self) -> float:
        return (self.fx + self.fy) / 2

    @property
    def matrix(self) -> np.ndarray:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    @cached_property
    def lens(self) -> np.ndarray:
        """The numbers that kernels take: see `lens.py`."""
        values = [self.model == "equidistant", self.fx, self.fy, self.cx, self.cy, *self.distortion]
        return np.array(values + [0.0] * (LENS_SIZE - len(values)))

    def with_lens(self, lens: np.ndarray) -> "Camera":
        fx, fy, cx, cy = lens[FX : CY + 1]
        return replace(self, fx=fx, fy=fy, cx=cx, cy=cy, distortion=tuple(lens[K1:]))

    def resized(self, width: int, height: int) -> "Camera":
        """The camera of the same view resampled to another size."""
        if (width, height) == self.size:
            return self
        sx, sy = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * sx - 0.5, (self.cy + 0.5) * sy - 0.5
        return replace(self, width=width, height=height, fx=self.fx * sx, fy=self.fy * sy, cx=cx, cy=cy)

    def project(self, points: np.ndarray) -> np.ndarray:
        """Pixels (n, 2) of points (n, 3) in the optical frame; NaN behind the camera."""
        return project_points(self.lens, np.require(points, np.float64, "CW"))

    def bearings(self, pixels: np.ndarray) -> np.ndarray:
        """Unit rays (n, 3) in the optical frame through pixels (n, 2)."""
        return unproject_pixels(self.lens, np.require(pixels, np.float64, "CW"))


class UnsizedCamera(Camera):
    """From a file that names no image size: twice the principal point stands in until an image tells."""


def stated_camera(size: tuple[int, int] | None, matrix: np.ndarray, model: str, distortion: np.ndarray) -> Camera:
    """From what a file or a message states."""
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
