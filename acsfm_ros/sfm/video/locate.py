"""A frame's pose from points whose depths are known well, badly or not at all.

Each point's inverse distance is eliminated under its own information. A well-measured point thus gives the usual
reprojection error and a new one only its distance to the epipolar line, so tracking goes on through a turn on the spot.
"""

import math
from dataclasses import dataclass

import numpy as np

from ...acransac import adaptive_threshold, estimate_absolute_pose
from ...geometry.camera import Camera
from ...geometry.lens import in_front
from ...geometry.poses import invert
from ...geometry.rays import FARTHEST_RHO, RHO, marks_of, pose_row, positions, sight, step_pose, weighted_error
from ...geometry.skyline import row_origins, solve
from ...jit import Bool1, F32x2, F64x1, F64x2, F64x3, kernel
from ...optimise.reprojection import BEHIND_PX
from ..map.storage import FEWEST_INLIERS, MEASURED_PX

JOINING = 3.0
"""A point with no measured depth helps a pose only if it fits within so many times the scale of the errors."""
FLOW_WINDOW = 0.04
"""A wrong track ends within about this share of the image's diagonal from the right place."""


@dataclass(frozen=True)
class Located:
    world_from_cam: np.ndarray
    rho: np.ndarray
    """Each point's inverse distance, with this view taken into account."""
    errors_px: np.ndarray
    threshold_px: float
    log10_nfa: float

    @property
    def inliers(self) -> np.ndarray:
        return self.errors_px <= self.threshold_px


def flow_window_px(camera: Camera) -> float:
    return FLOW_WINDOW * math.hypot(*camera.size)


def refine_pose(
    camera: Camera,
    start: np.ndarray,
    rays: np.ndarray,
    information: np.ndarray,
    pixels: np.ndarray,
    iterations: int = 12,
) -> Located | None:
    """The pose nearest to `start`, if it is meaningful. With no iterations the pose is held and only judged."""
    pose, rays, errors = start[None].copy(), np.array(rays, order="C"), np.empty(len(rays))
    trusted = _is_measured(rays, information)
    if np.count_nonzero(trusted) < max(3 * FEWEST_INLIERS, len(rays) / 5):
        trusted[:] = True
    _refine(camera.lens, pose, rays, information, marks_of(pixels), trusted, iterations, errors)
    threshold_px, log10_nfa = adaptive_threshold(
        errors[trusted], area_px2=math.pi * flow_window_px(camera) ** 2, sample_size=3
    )
    located = Located(pose[0], rays[:, RHO], errors, threshold_px, log10_nfa)
    return located if log10_nfa < 0 and np.count_nonzero(located.inliers) >= FEWEST_INLIERS else None


def _is_measured(rays: np.ndarray, information: np.ndarray) -> np.ndarray:
    return information * rays[:, RHO] ** 2 > MEASURED_PX**2


def is_doubtful(located: Located | None, camera: Camera) -> bool:
    """Whether another starting pose might do better."""
    return located is None or located.inliers.mean() < 0.7 or located.threshold_px > 0.15 * flow_window_px(camera)


def best_of(candidates: list[Located | None]) -> Located | None:
    return min(filter(None, candidates), key=lambda located: located.log10_nfa, default=None)


def locate(
    camera: Camera, start: np.ndarray, rays: np.ndarray, information: np.ndarray, pixels: np.ndarray
) -> Located | None:
    """Refine from `start` and, if that leaves doubt, from an AC resection of the measured points."""
    located = refine_pose(camera, start, rays, information, pixels)
    if is_doubtful(located, camera):
        measured = _is_measured(rays, information)
        fit = estimate_absolute_pose(
            pixels[measured, :2], positions(rays[measured]), camera, max_iterations=200, hold_focal=True
        )
        if fit:
            return best_of([located, refine_pose(camera, invert(fit.cam_from_world), rays, information, pixels)])
    return located


@kernel
def _refine(
    lens: F64x1,
    pose: F64x3,
    rays: F64x2,
    information: F64x1,
    pixels: F32x2,
    trusted: Bool1,
    iterations: int,
    errors: F64x1,
) -> None:
    """Gauss-Newton under Cauchy's loss, whose scale follows the errors' geometric mean down.

    The trusted points settle the pose and the scale before the others join: something that moves can pass for new
    points at any depth.
    """
    count = len(rays)
    known, rows = np.empty(count), np.zeros((3, 7, count))  # per point: u, v and the eliminated depth; J then r
    weights, step, matrix, first = np.empty(count), np.zeros(6), np.empty(36), np.zeros(1, np.int64)
    origins, settled, waiting = row_origins(first), False, 0
    for i in range(count):
        known[i], waiting = rays[i, RHO], waiting + (not trusted[i])
    judges, scale = max(count - waiting, 1), 1.0
    for iteration in range(max(iterations, 2) + 1):
        log_sum = 0.0
        for i in range(count):
            x, y, z, bx, by, bz = sight(pose, 0, rays, i)
            errors[i], rho = BEHIND_PX, rays[i, RHO]
            if in_front(lens, x, y, z):
                du, dv, ux, uy, uz, vx, vy, vz = weighted_error(lens, x, y, z, pixels, i)
                ju, jv = ux * bx + uy * by + uz * bz, vx * bx + vy * by + vz * bz
                inverse = 1 / (ju * ju + jv * jv + information[i])
                wanted = rho + (ju * du + jv * dv + information[i] * (known[i] - rho)) * inverse
                rays[i, RHO] = max(wanted, 1e-2 * known[i], FARTHEST_RHO)
                du, dv = du - ju * (rays[i, RHO] - rho), dv - jv * (rays[i, RHO] - rho)
                errors[i] = min(
                    math.sqrt(du * du + dv * dv + information[i] * (rays[i, RHO] - known[i]) ** 2), BEHIND_PX
                )
                row_u, row_v = pose_row(x, y, z, rho, ux, uy, uz), pose_row(x, y, z, rho, vx, vy, vz)
                give = math.sqrt(inverse) if wanted == rays[i, RHO] else 0.0
                for c in range(6):
                    rows[0, c, i], rows[1, c, i], rows[2, c, i] = (
                        row_u[c],
                        row_v[c],
                        give * (ju * row_u[c] + jv * row_v[c]),
                    )
                rows[0, 6, i], rows[1, 6, i] = du, dv
            log_sum += trusted[i] * math.log(errors[i] + 0.1)
        if iterations == 0:
            continue
        if (settled and not waiting) or iteration == iterations:
            break
        waiting *= not settled
        scale = 2 * math.exp(log_sum / judges) if waiting or judges == count else scale
        for i in range(count):
            weights[i] = (errors[i] < (BEHIND_PX if trusted[i] else 0 if waiting else JOINING * scale)) / (
                1 + (errors[i] / scale) ** 2
            )
        for r in range(7):
            for c in range(min(r + 1, 6)):
                total = 0.0
                for i in range(count):
                    total += weights[i] * (
                        rows[0, r, i] * rows[0, c, i] + rows[1, r, i] * rows[1, c, i] - rows[2, r, i] * rows[2, c, i]
                    )
                if r == 6:
                    step[c] = total
                else:
                    matrix[6 * r + c] = total * (1 + 1e-6 * (r == c))
        gradient = step.copy()
        if not solve(matrix, origins, first, step):
            break
        step_pose(pose, 0, step, 0)
        gain = 0.0
        for c in range(6):
            gain += gradient[c] * step[c]
        settled = gain < 2e-4 * count * scale * scale
