"""Out of `dense_mapper`."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ..geometry.camera import Camera


class Origin(IntEnum):
    """Where a depth came from: the `source` field of a dense cloud."""

    STEREO = 0
    ANCHOR = 1
    PLANE = 2


@dataclass(frozen=True)
class DepthMap:
    """What one keyframe sees, through an ideal pinhole camera at the keyframe's pose."""

    keyframe: int
    time: float
    map_id: int
    camera: Camera
    world_from_cam: np.ndarray
    depth: np.ndarray
    """(h, w) float32 along optical z, NaN where unknown."""
    confidence: np.ndarray
    """(h, w) float32 from 0 to 1."""
    source: np.ndarray
    """(h, w) uint8 `Origin`."""
    image: np.ndarray
    """(h, w, 3) uint8 BGR."""


@dataclass(frozen=True)
class DenseModel:
    """The fused surface of one map. Colours are uint8 RGB."""

    points: np.ndarray
    normals: np.ndarray
    colours: np.ndarray
    source: np.ndarray
    vertices: np.ndarray
    vertex_colours: np.ndarray
    triangles: np.ndarray
