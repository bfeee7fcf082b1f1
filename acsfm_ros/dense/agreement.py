"""Agreement between the depth maps of different keyframes."""

from dataclasses import replace

import numpy as np

from ..geometry.poses import invert
from ..jit import F32x2, F32x3, kernel
from ..records import DepthMap
from .views import projection


def agree(depth_map: DepthMap, neighbours: list[DepthMap], least: float) -> DepthMap:
    """Keep the depths that other keyframes confirm more than they see through, moved to their common mean."""
    votes = np.zeros((3, *depth_map.depth.shape), np.float32)
    for other in neighbours:
        matrix = projection(depth_map.camera, other.camera, invert(other.world_from_cam) @ depth_map.world_from_cam)
        vote(depth_map.depth, matrix.astype(np.float32), other.depth, other.confidence, 0.012, votes)
    support, shift, against = votes
    keep = (support >= least) & (support + depth_map.confidence > 1.0 * against) & (depth_map.confidence > 0)
    depth = depth_map.depth * (1 + 1.0 * shift / (support + depth_map.confidence + 1e-6))
    return replace(depth_map, depth=np.where(keep, depth, np.float32("nan")), confidence=depth_map.confidence * keep)


@kernel
def vote(depth: F32x2, p: F32x2, other: F32x2, confidence: F32x2, tolerance: float, votes: F32x3) -> None:
    """Add to each pixel the other map's confidence for it, the relative shift that it asks, and that against it."""
    height, width = other.shape
    for y in range(depth.shape[0]):
        for x in range(depth.shape[1]):
            z = depth[y, x]
            if not z > 0:
                continue
            there = (p[2, 0] * x + p[2, 1] * y + p[2, 2]) * z + p[2, 3]
            u = ((p[0, 0] * x + p[0, 1] * y + p[0, 2]) * z + p[0, 3]) / there + 0.5
            v = ((p[1, 0] * x + p[1, 1] * y + p[1, 2]) * z + p[1, 3]) / there + 0.5
            if there > 0 and 0 <= u < width and 0 <= v < height:
                gap, weight = other[int(v), int(u)] / there - 1, confidence[int(v), int(u)]
                if abs(gap) < tolerance:
                    votes[0, y, x] += weight
                    votes[1, y, x] += weight * gap
                elif gap > 0:
                    votes[2, y, x] += weight
