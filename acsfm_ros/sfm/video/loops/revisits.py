"""Places that the camera has seen before, by its pose, though drift keeps projection from finding their points.

Each old point's patch is warped to the view that the pose predicts, so changes of scale and angle that defeat the
descriptors do not matter, and is compared with the corners near where it should be.
"""

import math
from dataclasses import dataclass

import numpy as np

from ....acransac import estimate_absolute_pose
from ....geometry.patches import SIDE, Packed, cut, find, normalised, pack, upright
from ....geometry.poses import invert
from ....geometry.rays import positions
from ....jit import F32x2, F64x2, kernel
from ...map import Map
from ...map.covisibility import covisibility_of
from ...map.storage import FEWEST_SHARED
from ..projection import is_anchored, overlapping, predict

RECENT, OLD_KEYFRAMES, MOST_POINTS = 12, 8, 600
DRIFT, NEAR = 0.22, 0.02
"""How far from its predicted place a point is looked for, as a share of the image's diagonal: from the keyframe's own
pose, and then from the pose that those matches give."""
LIKELY, SAME_PATCH, SAME_CORNER_PX = 0.5, 0.88, 3.0
"""Correlations before and after alignment, and how far that may lead from the corner."""
FEWEST_MATCHES, ITERATIONS = 12, 600
SPREAD = 0.075
"""Matches that spread less in some direction, as a share of the diagonal, give too loose a pose."""


@dataclass(frozen=True)
class Revisit:
    """Old points that seem to be a keyframe's features, best first, and the pose that they were looked for from."""

    world_from_cam: np.ndarray
    points: np.ndarray
    slots: np.ndarray
    pixels: np.ndarray


def revisit(world: Map, row: int, image: Packed) -> Revisit | None:
    if is_anchored(world, row):
        return None
    near = overlapping(world, row)
    near = near[near < row - RECENT]
    old = near[covisibility_of(world, row)[near] < FEWEST_SHARED][:OLD_KEYFRAMES] if len(near) else near
    if not len(old):
        return None
    points, camera = np.setdiff1d(world.points_of(old), world.points_of(row), assume_unique=True), world.camera_of(row)
    diagonal_px = math.hypot(*camera.size)
    rough = _match(world, row, image, points, world.poses[row], DRIFT * diagonal_px)
    fit = rough and estimate_absolute_pose(
        rough.pixels, positions(world.points["ray"][rough.points]), camera,
        best_first=True, max_iterations=ITERATIONS, hold_focal=True,
    )  # fmt: skip
    fine = _match(world, row, image, points, invert(fit.cam_from_world), NEAR * diagonal_px) if fit else None
    return fine if fine and np.linalg.eigvalsh(np.cov(fine.pixels.T))[0] > (SPREAD * diagonal_px) ** 2 else None


def _match(
    world: Map, row: int, image: Packed, points: np.ndarray, pose: np.ndarray, reach_px: float
) -> Revisit | None:
    points, warps = predict(world, row, pose, points, MOST_POINTS)
    if len(points) < FEWEST_SHARED:
        return None
    corners = world.pixels[row, : world.keyframes["features"][row], :2].astype(float)
    unwarps = upright(np.column_stack([np.zeros(len(points)), SIDE * np.arange(len(points))]) + (SIDE - 1) / 2)
    unwarps[:, 2:] = np.linalg.inv(warps[:, 2:].reshape(-1, 2, 2)).reshape(-1, 4)
    expected = cut(pack(world.patches[points].reshape(-1, SIDE)), unwarps)
    slots = _best_near(normalised(expected), warps, normalised(cut(image, upright(corners))), corners, reach_px)
    likely = slots >= 0
    points, slots, warps = points[likely], slots[likely], warps[likely]
    warps[:, :2] = corners[slots]
    scores = find(image, world.patches[points], warps)
    scores *= np.hypot(*(warps[:, :2] - corners[slots]).T) < SAME_CORNER_PX
    best = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > SAME_PATCH)]
    best = best[np.sort(np.unique(slots[best], return_index=True)[1])]
    if len(best) < FEWEST_MATCHES:
        return None
    return Revisit(pose, points[best], slots[best], warps[best, :2])


@kernel
def _best_near(patches: F32x2, warps: F64x2, others: F32x2, corners: F64x2, reach_px: float) -> np.ndarray:
    """For each patch, the corner within reach of its warp whose own patch is most like it; -1 if none is likely."""
    slots = np.full(len(patches), -1)
    for i in range(len(patches)):
        best = LIKELY
        for j in range(len(corners)):
            if (warps[i, 0] - corners[j, 0]) ** 2 + (warps[i, 1] - corners[j, 1]) ** 2 <= reach_px**2:
                score = np.float32(0)
                for k in range(patches.shape[1]):
                    score += patches[i, k] * others[j, k]
                if score > best:
                    slots[i], best = j, score
    return slots
