"""One step of bundle adjustment: eliminate the points from the normal equations, and apply the solution."""

import math

import numpy as np

from ..geometry.lens import CX, CY, FX, FY, K1, K2
from ..geometry.rays import FARTHEST_RHO, RHO, into_camera, step_pose, tangents
from ..geometry.skyline import U
from ..jit import F64x1, F64x2, F64x3, I64x1, helper, inline


@inline
def add_outer(matrix: F64x1, origins: I64x1, row: int, column: int, a: F64x2, b: F64x2, weight: float) -> None:
    """Block (row, column) += weight a^T b, for Jacobians (2, 6)."""
    for r in range(6):
        at, u, v = origins[6 * row + r] + 6 * column, weight * a[0, r], weight * a[1, r]
        for c in range(6):
            matrix[U(at + c)] += u * b[0, c] + v * b[1, c]


@helper
def whiten(
    rays: F64x2, prior: F64x2, damping: float, rhs: F64x1,
    ties: F64x3, tie_blocks: I64x1, tie_starts: I64x1, factors: F64x2, parallax: F64x1,
) -> None:  # fmt: skip
    """`factors` come in as each point's own block V and gradient g. With V = L L^T they leave as L and L^-1 g, and
    the `ties` W^T as L^-1 W^T."""
    for point in range(len(rays)):
        rho, own = rays[point, RHO], factors[point]
        v00, v10, v11, v20, v21, v22, g0, g1 = own[0], own[1], own[2], own[3], own[4], own[5], own[6], own[7]
        g2 = own[8] + prior[point, 1] * (prior[point, 0] - rho)
        i00 = 1 / math.sqrt(v00 * (1 + damping) + 1e-6)
        l10, l20 = v10 * i00, v20 * i00
        i11 = 1 / math.sqrt(v11 * (1 + damping) + 1e-6 - l10 * l10)
        l21 = (v21 - l20 * l10) * i11
        measured = max(v22 - l20 * l20 - l21 * l21, 0.0)
        i22 = 1 / math.sqrt(measured + v22 * damping + prior[point, 1] + 1e-6 / (rho * rho))
        parallax[point] = rho * math.sqrt(max(measured - damping * (l20 * l20 + l21 * l21), 0.0))
        g0 *= i00
        g1 = (g1 - l10 * g0) * i11
        g2 = (g2 - l20 * g0 - l21 * g1) * i22
        for c, value in enumerate((i00, l10, i11, l20, l21, i22, g0, g1, g2)):
            factors[point, c] = value
        for tie in range(tie_starts[point], tie_starts[point + 1]):
            for c in range(6):
                y0 = ties[tie, 0, c] * i00
                y1 = (ties[tie, 1, c] - l10 * y0) * i11
                y2 = (ties[tie, 2, c] - l20 * y0 - l21 * y1) * i22
                ties[tie, 0, c], ties[tie, 1, c], ties[tie, 2, c] = y0, y1, y2
                rhs[6 * tie_blocks[tie] + c] -= y0 * g0 + y1 * g1 + y2 * g2


@helper
def eliminate(matrix: F64x1, origins: I64x1, ties: F64x3, tie_blocks: I64x1, tie_starts: I64x1) -> None:
    """Subtract W V^-1 W^T."""
    for point in range(len(tie_starts) - 1):
        for b in range(tie_starts[point], tie_starts[point + 1]):
            p, q, r, column = _six(ties, b, 0), _six(ties, b, 1), _six(ties, b, 2), tie_blocks[b]
            for a in range(tie_starts[point], tie_starts[point + 1]):
                row = tie_blocks[U(a)]
                if row >= column:
                    for i in range(6):
                        at = origins[U(6 * row + i)] + 6 * column
                        y0, y1, y2 = ties[U(a), 0, i], ties[U(a), 1, i], ties[U(a), 2, i]
                        for c in range(6):
                            matrix[U(at + c)] -= y0 * p[c] + y1 * q[c] + y2 * r[c]


@inline
def _six(ties: F64x3, tie: int, k: int) -> tuple[float, float, float, float, float, float]:
    return ties[tie, k, 0], ties[tie, k, 1], ties[tie, k, 2], ties[tie, k, 3], ties[tie, k, 4], ties[tie, k, 5]


@helper
def apply(
    poses: F64x3, rays: F64x2, lenses: F64x2, blocks: I64x1, step: F64x1,
    ties: F64x3, tie_blocks: I64x1, tie_starts: I64x1, factors: F64x2,
) -> None:  # fmt: skip
    for i in range(len(blocks)):
        at, lens = 6 * blocks[i], i - len(poses)
        if at >= 0 and lens < 0:
            step_pose(poses, i, step, at)
        elif at >= 0:
            lenses[lens, FX] *= math.exp(step[at])
            lenses[lens, FY] *= math.exp(step[at])
            lenses[lens, K1] += step[at + 1]
            lenses[lens, K2] += step[at + 2]
            lenses[lens, CX] += step[at + 3] * lenses[lens, FX]
            lenses[lens, CY] += step[at + 4] * lenses[lens, FY]
    for point in range(len(rays)):
        g0, g1, g2 = factors[point, 6], factors[point, 7], factors[point, 8]
        for tie in range(tie_starts[point], tie_starts[point + 1]):
            for c in range(6):
                moved = step[6 * tie_blocks[tie] + c]
                g0, g1, g2 = g0 - ties[tie, 0, c] * moved, g1 - ties[tie, 1, c] * moved, g2 - ties[tie, 2, c] * moved
        s2 = max(g2 * factors[point, 5], -0.9 * rays[point, RHO], FARTHEST_RHO - rays[point, RHO])
        s1 = (g1 - factors[point, 4] * s2) * factors[point, 2]
        s0 = (g0 - factors[point, 1] * s1 - factors[point, 3] * s2) * factors[point, 0]
        t = tangents(rays[point, 3], rays[point, 4], rays[point, 5])
        shrink = 1 / math.sqrt(1 + s0 * s0 + s1 * s1)
        for c in range(3):
            rays[point, 3 + c] = (rays[point, 3 + c] + s0 * t[c] + s1 * t[3 + c]) * shrink
        rays[point, RHO] = (rays[point, RHO] + s2) * shrink


@inline
def span_of(poses: F64x3, first: int, second: int) -> tuple[float, float, float, float]:
    """The distance from one camera to another, and its direction."""
    x, y = poses[second, 0, 3] - poses[first, 0, 3] + 1e-12, poses[second, 1, 3] - poses[first, 1, 3]
    z = poses[second, 2, 3] - poses[first, 2, 3]
    length = math.sqrt(x * x + y * y + z * z)
    return length, x / length, y / length, z / length


@helper
def add_spans(poses: F64x3, blocks: I64x1, spans: F64x2, matrix: F64x1, origins: I64x1, rhs: F64x1) -> None:
    """Known distances between cameras: rows of first pose, second pose, length and weight."""
    jacobians = np.zeros((2, 2, 6))
    for i in range(len(spans)):
        ends = np.int64(spans[i, 0]), np.int64(spans[i, 1])
        length, x, y, z = span_of(poses, ends[0], ends[1])
        t = tangents(x, y, z)
        for axis in range(3 if spans[i, 2] == 0 else 1):  # a length of zero holds all three directions
            u, v, w = (x, y, z) if axis == 0 else (t[3 * axis - 3], t[3 * axis - 2], t[3 * axis - 1])
            error = 0.0 if axis else spans[i, 2] - length
            for end in range(2):
                for c, value in enumerate(into_camera(poses, ends[end], u, v, w)):
                    jacobians[end, 0, 3 + c] = (2 * end - 1) * value
                    if blocks[ends[end]] >= 0:
                        rhs[6 * blocks[ends[end]] + 3 + c] += spans[i, 3] * (2 * end - 1) * value * error
            for a in range(2):
                for b in range(2):
                    if blocks[ends[a]] >= blocks[ends[b]] >= 0:
                        row, column = blocks[ends[a]], blocks[ends[b]]
                        add_outer(matrix, origins, row, column, jacobians[a], jacobians[b], spans[i, 3])
