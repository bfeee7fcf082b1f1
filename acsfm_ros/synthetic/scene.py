"""A scene is a list of solid boxes, in metres, with z up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .materials import POSTER, Material

Triple = tuple[float, float, float]


@dataclass(frozen=True)
class Box:
    """Two boxes of equal size, material, texture and colour look exactly alike."""

    centre: Triple
    size: Triple
    material: Material = POSTER
    texture: int = 0
    """Seeds the material's pattern."""
    colour: Triple = (150, 150, 150)
    """Mean RGB."""
    yaw: float = 0.0
    """Its turn about z, in radians."""
    velocity: Triple = (0, 0, 0)
    """In m/s: at time t the box is at centre + t velocity."""


def _overshoot(box: Box, points: np.ndarray) -> np.ndarray:
    """How far points (n, 3) lie beyond the box along each of its axes; negative within."""
    cos, sin = np.cos(box.yaw), np.sin(box.yaw)
    local = (points - box.centre) @ np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    return np.abs(local) - np.array(box.size) / 2


def distance_to_surface(scene: Sequence[Box], points: np.ndarray) -> np.ndarray:
    """The distance (n,) from points (n, 3) to the nearest box at time 0; negative inside one."""
    nearest = np.full(len(points), np.inf)
    for box in scene:
        beyond = _overshoot(box, points)
        nearest = np.minimum(nearest, np.linalg.norm(np.maximum(beyond, 0), axis=1) + np.minimum(beyond.max(1), 0))
    return nearest


def footprint(
    scene: Sequence[Box], xy: np.ndarray, low_m: float = 0.1, high_m: float = 1.8, margin_m: float = 0.0
) -> np.ndarray:
    """Which ground positions (n, 2) have a box between two heights. A negative margin shrinks every box."""
    points = np.column_stack([xy, np.zeros(len(xy))])
    covered = np.zeros(len(xy), bool)
    for box in scene:
        if box.centre[2] + box.size[2] / 2 > low_m and box.centre[2] - box.size[2] / 2 < high_m:
            covered |= _overshoot(box, points)[:, :2].max(1) <= margin_m
    return covered
