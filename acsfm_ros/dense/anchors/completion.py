"""Completing a depth map."""

from dataclasses import replace

import cv2
import numpy as np

from ...records import DepthMap, Origin
from .database import AnchorDatabase
from .forest import Forest
from .matching import Matches, Query
from .patches import grid_size
from .shapes import SIDE


class ShapeAnchors:
    """Fills what stereo left unknown with shapes from a database."""

    def __init__(self, database: AnchorDatabase, forest: Forest) -> None:
        self.database, self.forest = database, forest

    def complete(self, depth_map: DepthMap, neighbours: list[DepthMap]) -> DepthMap:
        windows, anchors, probability = self._anchors(depth_map)
        sums = np.zeros((3, *depth_map.depth.shape), np.float32)
        boxes = np.rint(windows[anchors.window] * (depth_map.camera.size * 2)).astype(int)
        for (left, top, width, height), inverse, weight in zip(boxes, anchors.inverse, probability):
            part = sums[:, top : top + height, left : left + width]
            shape = cv2.resize(inverse.reshape(SIDE, SIDE), part.shape[:0:-1])
            part += weight * np.array([shape > 0, shape, shape**2])
        mean, square = sums[1:] / (sums[0] + 1e-9)
        fill = np.isnan(depth_map.depth) & (sums[0] > 2) & (square - mean**2 < (0.01 * mean) ** 2)
        return replace(
            depth_map,
            depth=np.where(fill, 1 / (mean + 1e-9), depth_map.depth),
            confidence=np.where(fill, np.float32(0.3), depth_map.confidence),
            source=np.where(fill, np.uint8(Origin.ANCHOR), depth_map.source),
        )

    def metres_per_unit(self, depth_maps: list[DepthMap]) -> float | None:
        """The map's approximate scale, from the sizes of its anchors; None without any."""
        votes = [self._anchors(m)[1].metres_per_unit for m in depth_maps[:: len(depth_maps) // 12 + 1]]
        return float(np.median(np.concatenate(votes))) if sum(map(len, votes)) else None

    def _anchors(self, depth_map: DepthMap) -> tuple[np.ndarray, Matches, np.ndarray]:
        size = grid_size(*depth_map.camera.size)
        known = depth_map.depth > 0
        inverse, weight = (
            cv2.resize(np.where(known, values, np.float32(0)), size, interpolation=cv2.INTER_NEAREST)
            for values in (1 / np.where(known, depth_map.depth, np.float32(1)), depth_map.confidence)
        )
        image = cv2.resize(depth_map.image, size, interpolation=cv2.INTER_AREA)
        query = Query(self.database, depth_map.camera.resized(*size), image, inverse, weight)
        return query.windows, *query.anchors(self.forest)
