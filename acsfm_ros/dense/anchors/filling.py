"""Writing anchors and planes into a depth map."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ...geometry.poses import transform
from ...records import DepthMap, Origin
from .evidence import TOLERANCE, Evidence, rays
from .layout import Layout
from .planes import Cells, assign
from .segments import Segments

PLANE_TOLERANCE = 6.0
"""In multiples of the noise. It is wide because a map's planes are truer than one view's evidence."""
MEASURED = 0.2
"""The confidence from which a pixel's stereo counts as a measurement."""
BLANK_BELOW = 0.5
"""Where trust in stereo is below this, any plane overrides it."""
LEAST_ANCHOR_WEIGHT = 0.2
ANCHOR_CONFIDENCE = 0.7
BEND_STRIDE, BEND_SHARE, MOST_BEND = 4, 0.125, 0.08
"""A view's bend is smoothed over this share of its width."""


@dataclass(frozen=True)
class Surface:
    """Transferred geometry at a depth map's size."""

    inverse: np.ndarray
    confidence: np.ndarray
    """0 where there is none."""
    overrides: np.ndarray
    """Where it is to be trusted above measured depth."""

    def depth(self) -> np.ndarray:
        return 1 / np.where(self.confidence > 0, self.inverse, np.float32("nan"))

    def where(self, kept: np.ndarray) -> "Surface":
        return Surface(self.inverse, self.confidence * kept, self.overrides & kept)


def enlarge(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if values.dtype == bool:
        return enlarge(values.view(np.uint8), size).view(bool)
    return cv2.resize(values, size, interpolation=cv2.INTER_NEAREST)


def anchor_surface(depth_map: DepthMap, inverse: np.ndarray, weight: np.ndarray) -> Surface:
    """From the blended anchors of a view."""
    inverse, weight = (cv2.resize(values, depth_map.camera.size) for values in (inverse, weight))
    confidence = ANCHOR_CONFIDENCE * weight * (weight > LEAST_ANCHOR_WEIGHT)
    return Surface(inverse, confidence, confidence > depth_map.confidence)


def plane_surface(
    depth_map: DepthMap, evidence: Evidence, segments: Segments, layout: Layout, map_from_cam: np.ndarray
) -> Surface | None:
    """The map's planes, on the segments of this view that lie on them."""
    cells, size = Cells(evidence), depth_map.camera.size
    known = np.flatnonzero(cells.weight > 0.01)[::7]
    rows, planes = layout.facing(map_from_cam, (cells.rays[:, known] / cells.inverse[known]).T)
    closeness = cells.closeness(planes, PLANE_TOLERANCE)
    choice, share = assign(segments, cells.weight, closeness, layout.sizes[rows], segments.links())
    if choice.max() < 0:
        return None
    which = choice[segments.cells]
    inverse = np.einsum("nk,kn->n", planes[which], cells.rays)
    points = transform(map_from_cam, (cells.rays / np.maximum(inverse, 1e-9)).T)
    bounded = enlarge(layout.holds(rows[which], points).reshape(evidence.inverse.shape), size)

    labels = enlarge(segments.labels, size)
    table = np.column_stack(
        [planes[choice] * (choice >= 0)[:, None], share * (choice >= 0), layout.is_main[rows[choice]]]
    ).astype(np.float32)
    a, b, c, confidence, is_main = table.T.take(labels, axis=1)
    x, y, _ = rays(depth_map.camera).reshape(3, *labels.shape)
    inverse = a * x + b * y + c
    blank = enlarge(evidence.trust < BLANK_BELOW, size)
    return Surface(inverse, confidence, ((is_main > 0) | blank) & (confidence > 0)).where(bounded & (inverse > 0))


def straightened(depth_map: DepthMap, stereo: DepthMap, planes: Surface) -> DepthMap:
    """A map without the smooth error that its stereo shows on the main planes."""
    few = np.s_[::BEND_STRIDE, ::BEND_STRIDE]
    gap = np.nan_to_num(stereo.depth[few] * planes.inverse[few]) - 1
    weight = stereo.confidence[few] * (planes.overrides[few] & (np.abs(gap) < MOST_BEND))
    shift, total = (cv2.GaussianBlur(sums, (0, 0), BEND_SHARE * gap.shape[1]) for sums in (weight * gap, weight))
    return replace(depth_map, depth=depth_map.depth / (1 + cv2.resize(shift / (total + 0.02), depth_map.camera.size)))


def filled(depth_map: DepthMap, surface: Surface, origin: Origin, noise: float) -> DepthMap:
    """With the surface where stereo is weak or overridden. A measurement that moves within its noise stays STEREO."""
    measured = depth_map.confidence >= MEASURED
    taken = (surface.confidence > 0) & (surface.overrides | ~measured)
    same = measured & (np.abs(depth_map.depth * surface.inverse - 1) < TOLERANCE * noise)
    return replace(
        depth_map,
        depth=np.where(taken, surface.depth(), depth_map.depth),
        confidence=np.where(taken, surface.confidence, depth_map.confidence),
        source=np.where(taken & ~same, np.uint8(origin), depth_map.source),
    )
