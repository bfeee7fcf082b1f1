"""What the dense stage keeps of a keyframe: a small image, seen through an ideal pinhole camera."""

import functools
import math
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import cv2
import numpy as np

from ..geometry.camera import Camera
from ..geometry.poses import invert
from ..records import OBSERVATION, DepthMap, Keyframe
from .observations import fit_to_points

VIDEO_PIXELS = 80_000
PHOTO_PIXELS = 400_000
"""Photos are few and sharp, and nobody waits on each."""
WIDEST_TAN = math.tan(math.radians(58))
"""A pinhole image stretches without limit, so a fisheye's is cut this far from its axis."""
FARTHEST = 1e4
"""In typical depths; within the range of float16."""
FOCAL_DRIFT = 0.03


@functools.lru_cache(maxsize=8)
def pixel_grid(width: int, height: int) -> np.ndarray:
    """(2, h, w) float32: each pixel's x and y. Shared, so never written to."""
    return np.array(np.meshgrid(np.arange(width), np.arange(height)), np.float32)


@functools.lru_cache(maxsize=8)
def pinhole_of(camera: Camera) -> tuple[Camera, np.ndarray | None]:
    """The ideal camera that stands in for a real one, and where (h, w, 2) its pixels lie in the real image."""
    width, height = camera.size
    if camera.model != "equidistant" and not any(camera.distortion):
        return Camera.pinhole(width, height, camera.fx, camera.fy, camera.cx, camera.cy), None
    rays = camera.bearings(np.array([[0, camera.cy], [camera.cx, 0], [width - 1, camera.cy], [camera.cx, height - 1]]))
    tangents = np.nan_to_num(rays[:, :2] / np.maximum(rays[:, 2:], 1e-6), nan=0)
    low = np.clip(tangents.min(0), -WIDEST_TAN, -0.01)
    high = np.clip(tangents.max(0), 0.01, WIDEST_TAN)
    focal = (np.array(camera.size) - 1) / (high - low)
    ideal = Camera.pinhole(width, height, *focal, *(-low * focal))
    x, y = pixel_grid(width, height).reshape(2, -1)
    pixels = camera.project(np.column_stack([(x - ideal.cx) / ideal.fx, (y - ideal.cy) / ideal.fy, np.ones_like(x)]))
    return ideal, pixels.reshape(height, width, 2).astype(np.float32)


@functools.lru_cache(maxsize=8)
def _lens_of(camera: Camera, width: int, height: int) -> tuple[Camera, np.ndarray | None, np.ndarray]:
    """`pinhole_of` at another size, and an image that is 255 where the real lens reaches."""
    ideal, pixels = pinhole_of(camera.resized(width, height))
    if pixels is None:
        return ideal, pixels, np.full((height, width), 255, np.uint8)
    return ideal, pixels, cv2.inRange(pixels, (-0.5, -0.5), (width - 0.5, height - 0.5))


def quadratic_terms(unit: np.ndarray) -> np.ndarray:
    """(..., 6): the monomials of a quadratic at places (..., 2) given as shares of the image's size."""
    x, y = 2 * unit[..., 0] - 1, 2 * unit[..., 1] - 1
    return np.stack([np.ones_like(x), x, y, x * x / 2, x * y / 2, y * y / 2], -1)


def smooth_field(coefficients: np.ndarray, width: int, height: int) -> np.ndarray:
    """The float32 image of a quadratic with coefficients (6,), or (6, channels)."""
    terms = quadratic_terms(np.moveaxis(pixel_grid(32, 32) + 0.5, 0, -1) / 32)
    return cv2.resize((terms @ coefficients).astype(np.float32), (width, height))


def projection(matrix: np.ndarray, other: np.ndarray, other_from_cam: np.ndarray) -> np.ndarray:
    """(..., 3, 4): takes (x, y, 1, 1/z) of one pinhole camera to (u, v, 1) * z'/z of another, given their matrices."""
    result = other @ other_from_cam[..., :3, :]
    result[..., :3] = result[..., :3] @ np.linalg.inv(matrix)
    return result


def stacked(maps: list[DepthMap]) -> tuple[np.ndarray, np.ndarray]:
    """The maps' camera matrices (n, 3, 3) and poses (n, 4, 4)."""
    matrices, poses = np.array([m.camera.matrix for m in maps]), np.array([m.world_from_cam for m in maps])
    return matrices.reshape(-1, 3, 3), poses.reshape(-1, 4, 4)


def only(depth_map: DepthMap, kept: np.ndarray) -> DepthMap:
    """Unknown wherever a mask (h, w) is false."""
    depth = np.where(kept, depth_map.depth, np.float32("nan"))
    return replace(depth_map, depth=depth, confidence=depth_map.confidence * kept, source=depth_map.source * kept)


class Layers(NamedTuple):
    """A depth map in four bytes a pixel: float16 depth, and uint8 confidence and origin."""

    depth: np.ndarray
    confidence: np.ndarray
    source: np.ndarray

    @classmethod
    def of(cls, depth: np.ndarray, confidence: np.ndarray, source: np.ndarray) -> "Layers":
        return cls(np.minimum(depth, FARTHEST).astype(np.float16), np.rint(255 * confidence).astype(np.uint8), source)


@dataclass(eq=False)
class View:
    """A keyframe at the resolution of stereo."""

    id: int
    time: float
    camera_id: int
    camera: Camera
    """The real lens, at the keyframe's own resolution."""
    image: np.ndarray
    """(h, w, 3) uint8 BGR, reduced but still distorted: self-calibration may yet change the lens."""
    is_photo: bool
    mask: np.ndarray | None = None
    """(h, w) uint8, like `image`: 255 where it is to be used."""
    map_id: int = -1
    """Negative until it has a pose."""
    world_from_cam: np.ndarray = field(default_factory=lambda: np.eye(4))
    observations: np.ndarray = field(default_factory=lambda: np.empty(0, OBSERVATION))
    typical_depth: float = 1.0
    """The median depth of its observations."""
    sources: list[int] = field(default_factory=list)
    """The keyframes that it was matched against; none until it is measured."""
    is_adjusted: bool = False
    """Whether the SfM has moved it. Given poses stay put, and the points fit them less well than stereo does."""
    is_spare: bool = False
    """Whether it was passed over because measured views already cover what it sees."""
    scale: float = 1.0
    """The map's length of one unit of the stored depth."""
    checked: Layers | None = None
    """For streaming: its depth as its neighbours confirmed and anchors completed it, once a snapshot has asked."""
    carrier: int = field(init=False)
    """The keyframe that it moves with: its own, as long as the SfM poses that."""
    ideal: Camera = field(init=False)
    _pixels: np.ndarray | None = field(init=False)
    _reach: np.ndarray = field(init=False)
    _measured: Future[Layers] = field(init=False)
    _focal_px: float = field(init=False)

    def __post_init__(self) -> None:
        self.carrier = self.id
        self.set_camera(self.camera)

    @classmethod
    def of(cls, keyframe: Keyframe, mask: np.ndarray | None = None) -> "View":
        """`mask` is uint8 of any size, and 255 where the keyframe is to be used."""
        height, width = keyframe.image.shape[:2]
        shrink = min(1, math.sqrt((PHOTO_PIXELS if keyframe.is_photo else VIDEO_PIXELS) / (width * height)))
        size = [max(16, 16 * round(side * shrink / 16)) for side in (width, height)]
        image = cv2.resize(keyframe.image, size, interpolation=cv2.INTER_AREA)
        if mask is not None:
            mask = cv2.inRange(cv2.resize(mask, size, interpolation=cv2.INTER_AREA), 255, 255)
        return cls(keyframe.id, keyframe.time, keyframe.camera_id, keyframe.camera, image, keyframe.is_photo, mask)

    @property
    def centre(self) -> np.ndarray:
        return self.world_from_cam[:3, 3]

    def set_camera(self, camera: Camera) -> None:
        self.camera = camera
        self.ideal, self._pixels, self._reach = _lens_of(camera, *self.image.shape[1::-1])

    def colour(self) -> np.ndarray:
        """The ideal camera's image; 0 where the lens does not reach or the mask hides it."""
        return self._undistort(self.image)

    def grey(self) -> np.ndarray:
        """The same in grey, where 0 means nothing else."""
        return self._undistort(np.maximum(cv2.cvtColor(self.image, cv2.COLOR_BGR2GRAY), 1))

    def points(self) -> np.ndarray:
        """(n, 3) in the optical frame: the map's points that it sees."""
        rays = self.camera.bearings(self.observations["pixel"])
        ahead = rays[:, 2] > 0.1
        return rays[ahead] * (self.observations["depth"][ahead] / rays[ahead, 2])[:, None]

    def expect(self, measured: Future[Layers]) -> None:
        """Keep what stereo is measuring, in units of the typical depth. Whoever reads it waits for it."""
        self._measured, self.scale, self._focal_px, self.checked = (
            measured,
            self.typical_depth,
            self.ideal.focal_px,
            None,
        )

    def projection_to(self, other: "View", unit: float) -> np.ndarray:
        """`projection` into another view, for depths counted in `unit`."""
        other_from_cam = invert(other.world_from_cam) @ self.world_from_cam
        return projection(self.ideal.matrix, other.ideal.matrix, other_from_cam) / [1, 1, 1, unit]

    def is_outdated(self) -> bool:
        """Whether self-calibration has changed the lens too much since it was measured."""
        return abs(self.ideal.focal_px / self._focal_px - 1) > FOCAL_DRIFT

    def depth_map(self, layers: Layers | None = None) -> DepthMap:
        """Packed depth at the current pose and scale: by default what stereo measured, unchecked."""
        depth, confidence, source = layers or self._measured.result()
        depth, confidence = depth.astype(np.float32) * np.float32(self.scale), confidence / np.float32(255)
        if self.is_adjusted:
            depth = fit_to_points(depth, confidence, self.ideal, self.points())
        return DepthMap(
            self.id, self.time, self.map_id, self.ideal, self.world_from_cam, depth, confidence, source, self.colour()
        )

    def cleared(self, depth_map: DepthMap) -> DepthMap:
        """Without what was guessed for pixels that it does not see."""
        return depth_map if (seen := self._seen() > 0).all() else only(depth_map, seen)

    def _seen(self) -> np.ndarray:
        return self._reach if self.mask is None else self._reach & cv2.inRange(self._remap(self.mask), 255, 255)

    def _remap(self, image: np.ndarray) -> np.ndarray:
        if self._pixels is None:
            return image
        return cv2.remap(image, self._pixels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def _undistort(self, image: np.ndarray) -> np.ndarray:
        image = self._remap(image)
        return image if self._pixels is None and self.mask is None else cv2.copyTo(image, self._seen())
