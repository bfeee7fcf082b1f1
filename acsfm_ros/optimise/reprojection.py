"""The errors of a bundle's observations, and the normal equations that they give.

A view's observations go through in chunks. A chunk is a table on the stack with one column for each quantity, so the
arithmetic runs in vectors. A point's three unknowns are two turns of its ray, and rho.
"""

import math

import numba
import numpy as np

from ..geometry.lens import CX, CY, FISHEYE, FX, FY, K1, K2, LENS_SIZE, in_front
from ..geometry.rays import RHO, into_camera, marks_of, pose_row, sight, tangents, weighted_error
from ..geometry.skyline import U
from ..geometry.solvers.memory import Pointer, past, stack
from ..jit import Bool1, F32x2, F64x1, F64x2, F64x3, I32x1, I32x2, I64x1, helper, inline, kernel

BEHIND_PX = 1e3
"""The error of a point behind its camera."""

CHUNK, LANES = 80, 8
"""A power of two would put a row's entries in one set of the cache."""
# A chunk's columns. ERROR and the Jacobians hold u's entries and then v's, times the root of the robust weight.
RAY, MARK, LENGTH, ROOT, RADIUS, ERROR, POINT, POSE, LENS, COLUMNS = 0, 7, 12, 13, 14, 15, 17, 23, 35, 47
TABLE = CHUNK * COLUMNS


class Reprojection:
    """Observation i says that the pose views[i] sees the ray points[i] at pixels[i], which may be marks.

    The cost is  sum s^2 log(1 + |projection - pixel|^2 / s^2) + sum w (rho - rho0)^2.  `scales_px` holds s for each
    pose, and `depth_priors` rho0 and w for each ray, to hold the depths that no parallax measures. `points` must not
    decrease.
    """

    def __init__(
        self, views: np.ndarray, points: np.ndarray, pixels: np.ndarray,
        lens_of_view: np.ndarray, scales_px: np.ndarray, depth_priors: np.ndarray,
    ) -> None:  # fmt: skip
        self.views, self.points = np.asarray(views, np.int32), np.asarray(points, np.int32)
        self.marks, self.lens_of_view = marks_of(pixels), lens_of_view
        self.scales_px, self.depth_priors = scales_px, depth_priors


@kernel
def measure(
    poses: F64x3, rays: F64x2, lenses: F64x2, pose_blocks: I64x1, lens_blocks: I64x1,
    lens_of: I64x1, scales: F64x1, parts: Bool1, view_starts: I64x1, order: I32x1, points: I32x1, pixels: F32x2,
    priors: F64x2, coupling_of: I32x2, errors: F64x1,
    linearise: bool, matrix: F64x1, origins: I64x1, rhs: F64x1, couplings: F64x3, own: F64x2,
) -> float:  # fmt: skip
    """Gives the robust cost and fills `errors`. `order` lists the observations by view, from `view_starts`.

    With `linearise` it fills the free blocks' `matrix` and `rhs`, each point's `own` lower triangle and gradient,
    and the `couplings` (3, 6) of a point and a block, which `coupling_of` names for an observation's pose and lens.
    """
    room, lens, pose = stack(TABLE, np.float64), stack(LENS_SIZE, np.float64), stack(16, np.float64)
    table, cost = numba.farray(room, (CHUNK, COLUMNS)), 0.0
    if linearise:
        for total in (matrix, rhs, own.reshape(-1)):
            _clear(total)
        for block in lens_blocks:  # a pose's couplings have one observation each, and are only overwritten
            if block >= 0:
                _clear(couplings.reshape(-1))
                break
    for view in range(len(poses)):
        if view_starts[view] == view_starts[view + 1]:
            continue
        for c in range(LENS_SIZE):
            lens[c] = lenses[lens_of[view], c]
        for c in range(16):
            pose[c] = poses[view, c // 4, c % 4]
        pose_block, lens_block = pose_blocks[view], lens_blocks[lens_of[view]]
        product, softness = 1.0, scales[view] ** 2
        for begin in range(view_starts[view], view_starts[view + 1], CHUNK):
            chunk = order[begin : min(begin + CHUNK, view_starts[view + 1])]
            count, lanes = len(chunk), (len(chunk) + LANES - 1) // LANES * LANES
            for k in range(lanes):
                i = U(chunk[min(k, count - 1)])
                for c in range(7):
                    table[k, RAY + c] = rays[U(points[i]), c]
                for c in range(5):
                    table[k, MARK + c] = pixels[i, c]
            if lens[FISHEYE]:
                _project(lens, pose, softness, room, count, lanes)
            else:
                lens[FISHEYE] = 0  # a constant takes the fisheye's arctangent out of this copy of the loop
                _project(lens, pose, softness, room, count, lanes)
            for k in range(count):  # the terms are multiplied together, as a logarithm costs more than a projection
                errors[U(chunk[k])] = table[k, LENGTH]
                product *= 1 + table[k, LENGTH] ** 2 / softness
                if product > 1e200:
                    cost, product = cost + softness * math.log(product), 1.0
            if not linearise:
                continue
            for k in range(count):
                point, entry = U(points[U(chunk[k])]), 0
                for r in range(3):
                    for c in range(r + 1):
                        own[point, entry] += _product(table, k, POINT + r, 3, POINT + c, 3)
                        entry += 1
                    own[point, 6 + r] += _product(table, k, POINT + r, 3, ERROR, 1)
            if lens_block >= 0:
                _lens_rows(lens, parts[0], parts[1], table, lanes)
                if pose_block >= 0:
                    _add_block(room, lanes, LENS, lens_block, POSE, pose_block, matrix, origins)
            for kind in range(2):
                column, block = (LENS, lens_block) if kind else (POSE, pose_block)
                if block < 0:
                    continue
                _add_block(room, lanes, column, block, column, block, matrix, origins)
                for c in range(6):
                    rhs[6 * block + c] += _sum(room, lanes, column + c, 6, ERROR, 1)
                for k in range(count):
                    coupling = U(coupling_of[U(chunk[k]), kind])
                    for r in range(3):
                        for c in range(6):
                            term = _product(table, k, POINT + r, 3, column + c, 6)
                            couplings[coupling, r, c] = couplings[coupling, r, c] + term if kind else term
        cost += softness * math.log(product)
    for point in range(len(rays)):
        cost += priors[point, 1] * (rays[point, RHO] - priors[point, 0]) ** 2
    return cost


@inline
def _clear(values: F64x1) -> None:
    for i in range(len(values)):
        values[i] = 0


@inline
def _project(lens: Pointer, pose: Pointer, softness: float, room: Pointer, count: int, lanes: int) -> None:
    """Fill in the errors, and their Jacobians by point and pose. Lanes past `count` get no weight."""
    table, poses = numba.farray(room, (CHUNK, COLUMNS)), numba.carray(pose, (1, 4, 4))
    marks = numba.farray(past(room, MARK * CHUNK), (CHUNK, 5))
    for k in range(lanes):
        x, y, z, bx, by, bz = sight(poses, 0, table, k)
        is_seen = in_front(lens, x, y, z)
        du, dv, ux, uy, uz, vx, vy, vz = weighted_error(lens, x, y, z if is_seen else 1.0, marks, k)
        squared = du * du + dv * dv
        is_seen &= squared < BEHIND_PX**2
        root = math.sqrt(softness / (softness + squared)) if is_seen & (k < count) else 0.0
        table[k, LENGTH], table[k, ROOT] = math.sqrt(squared) if is_seen else BEHIND_PX, root
        radius = math.atan2(math.sqrt(x * x + y * y), z) ** 2 if lens[FISHEYE] else (x * x + y * y) / (z * z)
        table[k, RADIUS] = radius if is_seen else 0.0
        t = tangents(table[k, 3], table[k, 4], table[k, 5])
        turns = into_camera(poses, 0, t[0], t[1], t[2]), into_camera(poses, 0, t[3], t[4], t[5]), (bx, by, bz)
        _fill(table, k, 0, root * du, root * ux, root * uy, root * uz, turns, x, y, z)
        _fill(table, k, 1, root * dv, root * vx, root * vy, root * vz, turns, x, y, z)


@inline
def _fill(
    table: F64x2, k: int, axis: int, error: float, gx: float, gy: float, gz: float,
    turns: tuple[tuple[float, float, float], ...], x: float, y: float, z: float,
) -> None:  # fmt: skip
    e, f, b = turns
    point, pose = POINT + 3 * axis, POSE + 6 * axis
    table[k, ERROR + axis], table[k, point] = error, gx * e[0] + gy * e[1] + gz * e[2]
    table[k, point + 1], table[k, point + 2] = gx * f[0] + gy * f[1] + gz * f[2], gx * b[0] + gy * b[1] + gz * b[2]
    row = pose_row(x, y, z, table[k, RHO], gx, gy, gz)
    table[k, pose], table[k, pose + 1], table[k, pose + 2] = row[0], row[1], row[2]
    table[k, pose + 3], table[k, pose + 4], table[k, pose + 5] = row[3], row[4], row[5]


@inline
def _lens_rows(lens: Pointer, free_focal: bool, free_centre: bool, table: F64x2, lanes: int) -> None:
    for k in range(lanes):
        r2, root = table[k, RADIUS], table[k, ROOT]
        gain = r2 / (1 + r2 * (lens[K1] + r2 * lens[K2]))
        u, v = table[k, MARK] - lens[CX], table[k, MARK + 1] - lens[CY]
        for axis in range(2):
            a, b = (0.0, table[k, MARK + 4]) if axis else (table[k, MARK + 2], table[k, MARK + 3])
            offset, at = root * (a * u + b * v) - table[k, ERROR + axis], LENS + 6 * axis
            table[k, at], table[k, at + 1], table[k, at + 2] = free_focal * offset, offset * gain, offset * gain * r2
            table[k, at + 3], table[k, at + 4] = free_centre * root * a * lens[FX], free_centre * root * b * lens[FY]
            table[k, at + 5] = 0


@inline
def _product(table: F64x2, k: int, one: int, one_step: int, other: int, other_step: int) -> float:
    """Of two quantities, summed over u and v: v's column is so many steps after u's."""
    return table[k, one] * table[k, other] + table[k, one + one_step] * table[k, other + other_step]


@inline
def _sum(room: Pointer, lanes: int, one: int, one_step: int, other: int, other_step: int) -> float:
    total, a, b = 0.0, past(room, one * CHUNK), past(room, other * CHUNK)
    for k in range(lanes):
        total += a[k] * b[k] + a[one_step * CHUNK + k] * b[other_step * CHUNK + k]
    return total


@helper
def _add_block(
    room: Pointer, lanes: int, one: int, row: int, other: int, column: int, matrix: F64x1, origins: I64x1
) -> None:
    """On the diagonal, only the lower triangle."""
    for r in range(6):
        for c in range(r + 1 if row == column else 6):
            matrix[origins[6 * row + r] + 6 * column + c] += _sum(room, lanes, one + r, 6, other + c, 6)
