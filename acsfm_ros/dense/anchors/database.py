"""The RGB-D database: each frame's shape, and a short whitened descriptor for each of its windows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from ...geometry.camera import Camera
from ..views import pinhole_of
from .patches import describe, lattice

FRAME_SIZE = (160, 120)
SHAPE_SIZE = (80, 60)
DIMENSIONS = 48
UNIT = 127
"""The length of a stored descriptor."""
INVERSE_STEP = 1 / 4000
"""The unit of stored inverse depth, in 1/m."""
SEARCH_FRAMES = 16
"""Frames searched in one matrix product, whose result then stays in the CPU's cache."""


@dataclass(frozen=True)
class RgbdFrame:
    """An image and its depth, through an ideal camera of FRAME_SIZE."""

    camera: Camera
    image: np.ndarray
    """(h, w, 3) uint8 BGR."""
    inverse: np.ndarray
    """(h, w) float32 inverse depth in 1/m; 0 where unknown."""

    @classmethod
    def of(cls, camera: Camera, image: np.ndarray, depth_m: np.ndarray) -> "RgbdFrame":
        """From the middle of a frame of any lens and size, whose depth is 0 or NaN where unknown."""
        inverse = np.divide(1, depth_m, out=np.zeros(depth_m.shape, np.float32), where=depth_m > 0)
        camera, pixels = pinhole_of(camera)
        if pixels is not None:
            image, inverse = (cv2.remap(a, pixels[..., 0], pixels[..., 1], cv2.INTER_NEAREST) for a in (image, inverse))
        zoom = min(camera.width / FRAME_SIZE[0], camera.height / FRAME_SIZE[1])
        width, height = (round(side * zoom) for side in FRAME_SIZE)
        left, top = (camera.width - width) // 2, (camera.height - height) // 2
        camera = Camera.pinhole(width, height, camera.fx, camera.fy, camera.cx - left, camera.cy - top)
        middle = np.s_[top : top + height, left : left + width]
        image = cv2.resize(image[middle], FRAME_SIZE, interpolation=cv2.INTER_AREA)
        return cls(camera.resized(*FRAME_SIZE), image, _shrink(inverse[middle], FRAME_SIZE))


def _shrink(inverse: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The mean of the known values under each new pixel, where at least half are known."""
    total, share = (cv2.resize(a, size, interpolation=cv2.INTER_AREA) for a in (inverse, np.sign(inverse)))
    return np.divide(total, share, out=np.zeros_like(total), where=share >= 0.5)


def _smooth(inverse: np.ndarray) -> np.ndarray:
    """Remove a sensor's steps and noise, but not the edges of objects."""
    return np.exp(cv2.bilateralFilter(np.log(np.maximum(inverse, 1e-6)), 5, 0.03, 2)) * (inverse > 0)


@dataclass(frozen=True)
class AnchorDatabase:
    """f frames of w windows. A patch's number is frame * w + window."""

    shapes: np.ndarray
    """(f, 60, 80) uint16 inverse depth in INVERSE_STEP; 0 where unknown."""
    focals: np.ndarray
    """(f,) float32 focal length, in image widths."""
    descriptors: np.ndarray
    """(f, w, 48) int8; zero for a window that is never matched."""
    mean: np.ndarray
    """(288,) float32 mean HOG."""
    whitening: np.ndarray
    """(288, 48) float32."""

    @classmethod
    def build(cls, frames: Iterable[RgbdFrame]) -> "AnchorDatabase":
        rows = [(describe(f.image), _shrink(_smooth(f.inverse), SHAPE_SIZE), f.camera.fx) for f in frames]
        hog, inverse, focals = map(np.array, zip(*rows))
        mean = hog.mean((0, 1), dtype=float).astype(np.float32)
        centred = (hog - mean).reshape(-1, len(mean))
        variances, axes = np.linalg.eigh((centred.T @ centred).astype(float) / len(centred))
        whitening = (axes[:, -DIMENSIONS:] / np.sqrt(variances[-DIMENSIONS:] + 1e-3)).astype(np.float32)
        descriptors = np.rint(UNIT * _normalised((hog - mean) @ whitening)).astype(np.int8)
        for index, (left, top, width, height) in enumerate(np.rint(WINDOWS * np.tile(SHAPE_SIZE, 2)).astype(int)):
            descriptors[(inverse[:, top : top + height, left : left + width] > 0).mean((1, 2)) < 0.7, index] = 0
        shapes = np.rint(np.minimum(inverse / INVERSE_STEP, 2**16 - 1)).astype(np.uint16)
        return cls(shapes, (focals / FRAME_SIZE[0]).astype(np.float32), descriptors, mean, whitening)

    def only(self, frames: Sequence[int] | np.ndarray) -> "AnchorDatabase":
        return replace(
            self, shapes=self.shapes[frames], focals=self.focals[frames], descriptors=self.descriptors[frames]
        )

    @cached_property
    def inverse(self) -> np.ndarray:
        """`shapes` as float32 in 1/m, NaN where unknown."""
        return np.where(self.shapes > 0, self.shapes * np.float32(INVERSE_STEP), np.float32("nan"))

    @cached_property
    def vectors(self) -> np.ndarray:
        """(f * w, 48) float32 of length 1."""
        return self.descriptors.reshape(-1, DIMENSIONS) / np.float32(UNIT)

    def embed(self, image: np.ndarray) -> np.ndarray:
        """The unit descriptors (n, 48) of all windows of an image of grid size."""
        return _normalised((describe(image) - self.mean) @ self.whitening)

    def search(self, queries: np.ndarray, count: int) -> np.ndarray:
        """(n, count) patches for descriptors (n, 48), best first, each from another frame."""
        vectors = self.vectors.reshape(len(self.shapes), -1, DIMENSIONS)
        chunks = (vectors[start : start + SEARCH_FRAMES] for start in range(0, len(vectors), SEARCH_FRAMES))
        scores = ((c.reshape(-1, DIMENSIONS) @ queries.T).reshape(*c.shape[:2], len(queries)) for c in chunks)
        best = np.concatenate([chunk.max(1) for chunk in scores]).T
        frames = np.argpartition(-best, count - 1, axis=1)[:, :count]
        frames = np.take_along_axis(frames, np.argsort(-np.take_along_axis(best, frames, 1), 1), 1)
        return frames * len(WINDOWS) + (vectors[frames] @ queries[:, None, :, None])[..., 0].argmax(2)


def _normalised(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)


WINDOWS, NEIGHBOURS = lattice(FRAME_SIZE)
"""The windows of every frame of a database."""
