"""Agreement between the depth maps of different keyframes."""

from dataclasses import replace

import cv2
import numpy as np

from ...geometry.poses import invert
from ...jit import F32x2, F32x3, I32x1, kernel
from ...records import DepthMap, Origin
from ..views import only, projection, stacked

TOLERANCE, BEND_TOLERANCE = 0.013, 0.04
"""Shares of the depth within which two maps show the same surface: once they are bent together, and before."""
BEND_STRIDE, BEND_SIGMA = 4, 4.0
LEAST_SUPPORT, AMPLE_SUPPORT = 0.1, 0.3
"""Sums of the neighbours' confidence: to keep a depth at all, and to keep half of its own."""
LEAST_OBJECTION = 0.5
"""The confidence by which the witnesses that see through a guess must outvote those that confirm it."""
DOUBT = 1.3
"""What a neighbour that sees through a depth counts for, against one that confirms it."""


def bend(depth_map: DepthMap, neighbours: list[DepthMap]) -> DepthMap:
    """Bend a map smoothly towards its neighbours: what error the poses have shifts whole regions alike."""
    support, shift, _ = count_votes(depth_map, neighbours, BEND_TOLERANCE, BEND_STRIDE)
    own = depth_map.confidence[::BEND_STRIDE, ::BEND_STRIDE]
    shift, total = (cv2.GaussianBlur(own * sums, (0, 0), BEND_SIGMA) for sums in (shift, support + own))
    return replace(depth_map, depth=depth_map.depth * (1 + cv2.resize(shift / (total + 0.02), depth_map.camera.size)))


def agree(depth_map: DepthMap, neighbours: list[DepthMap]) -> DepthMap:
    """Keep the depths that the neighbours confirm more than they see through, moved to the mean of all who agree."""
    support, shift, against = count_votes(depth_map, neighbours, TOLERANCE, 1)
    own = depth_map.confidence
    keep = (support >= LEAST_SUPPORT) & (support + own > against) & (own > 0)
    depth = depth_map.depth * (1 + shift / (support + own + 1e-6))
    confidence = keep * own * support / (support + DOUBT * against + AMPLE_SUPPORT)
    return replace(depth_map, depth=np.where(keep, depth, np.float32("nan")), confidence=confidence)


def vetoed(depth_map: DepthMap, witnesses: list[DepthMap]) -> DepthMap:
    """Without the guessed surface that these maps see through. From further off, they do not share its mistakes."""
    support, _, against = count_votes(depth_map, witnesses, BEND_TOLERANCE, 2)
    objection = cv2.resize(cv2.blur(against - support, (3, 3)), depth_map.camera.size)
    return only(depth_map, (objection < LEAST_OBJECTION) | (depth_map.source == Origin.STEREO))


def count_votes(depth_map: DepthMap, neighbours: list[DepthMap], tolerance: float, stride: int) -> np.ndarray:
    """(3, h, w) at every `stride`th pixel: sums of confidence for, of that times the shift asked, and against."""
    depth = np.ascontiguousarray(depth_map.depth[::stride, ::stride])
    votes = np.zeros((3, *depth.shape), np.float32)
    work, places = np.empty((3, depth.shape[1]), np.float32), np.empty(depth.shape[1], np.int32)
    matrices, poses = stacked(neighbours)
    projections = projection(depth_map.camera.matrix, matrices, invert(poses) @ depth_map.world_from_cam)
    for other, p in zip(neighbours, (projections * [stride, stride, 1, 1]).astype(np.float32)):
        vote(depth, p, other.depth, other.confidence, tolerance, work, places, votes)
    return votes


@kernel
def vote(
    depth: F32x2, p: F32x2, other: F32x2, confidence: F32x2, tolerance: float, work: F32x2, places: I32x1, votes: F32x3
) -> None:
    """Add one map's votes; `p` projects into it. Look-ups have a loop to themselves, so the others vectorise."""
    zero, half, one, limit = np.float32(0), np.float32(0.5), np.float32(1), np.float32(tolerance)
    height, width = np.float32(other.shape[0]), np.float32(other.shape[1])
    p00, p10, p20, p03, p13, p23 = p[0, 0], p[1, 0], p[2, 0], p[0, 3], p[1, 3], p[2, 3]
    for y in range(depth.shape[0]):
        row = np.float32(y)
        a, b, c = p[0, 1] * row + p[0, 2], p[1, 1] * row + p[1, 2], p[2, 1] * row + p[2, 2]
        for x in range(depth.shape[1]):
            column, z = np.float32(np.int32(x)), depth[y, x]
            inverse = one / ((p20 * column + c) * z + p23)
            u, v = ((p00 * column + a) * z + p03) * inverse + half, ((p10 * column + b) * z + p13) * inverse + half
            inside = (inverse > zero) & (u >= zero) & (u < width) & (v >= zero) & (v < height)
            places[x] = np.int32(np.floor(v) * width + np.floor(u) if inside else zero)
            work[0, x] = inverse if inside else np.float32(np.nan)
        for x in range(depth.shape[1]):
            work[1, x], work[2, x] = other.flat[np.uint32(places[x])], confidence.flat[np.uint32(places[x])]
        for x in range(depth.shape[1]):
            gap, weight = work[1, x] * work[0, x] - one, work[2, x]
            votes[0, y, x] += weight if abs(gap) < limit else zero
            votes[1, y, x] += weight * gap if abs(gap) < limit else zero
            votes[2, y, x] += weight if gap >= limit else zero
