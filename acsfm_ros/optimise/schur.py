"""One step of the adjuster: eliminate the points from the normal equations, solve those, and move the points."""

import math

import numpy as np

from ..geometry.rays import FARTHEST_RHO, RHO, tangents
from ..geometry.skyline import U, solve
from ..jit import F64x1, F64x2, F64x3, I64x1, helper, inline, kernel


@kernel
def solve_step(
    rays: F64x2, prior: F64x2, damping: float, matrix: F64x1, origins: I64x1, first: I64x1, rhs: F64x1,
    couplings: F64x3, coupled: I64x1, starts: I64x1, roots: F64x2, parallax: F64x1,
) -> None:  # fmt: skip
    """Move the rays, and leave the blocks' step in `rhs`. If there is no solution, a ray becomes NaN."""
    _whiten(rays, prior, damping, rhs, couplings, coupled, starts, roots, parallax)
    for row in range(len(rhs)):
        matrix[origins[row] + row] = matrix[origins[row] + row] * (1 + damping) + 1e-6
    _eliminate(matrix, origins, couplings, coupled, starts)
    if solve(matrix, origins, first, rhs):
        _move_rays(rays, rhs, couplings, coupled, starts, roots)
    elif len(rays):
        rays[0, RHO] = np.nan


@helper
def _whiten(
    rays: F64x2, prior: F64x2, damping: float, rhs: F64x1,
    couplings: F64x3, coupled: I64x1, starts: I64x1, roots: F64x2, parallax: F64x1,
) -> None:  # fmt: skip
    """`roots` come in as each point's own block V and gradient g. With V = L L^T they leave as L and L^-1 g, and
    the `couplings` W^T as L^-1 W^T."""
    for point in range(len(rays)):
        rho, own = rays[point, RHO], roots[point]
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
            roots[point, c] = value
        for k in range(starts[point], starts[point + 1]):
            for c in range(6):
                y0 = couplings[k, 0, c] * i00
                y1 = (couplings[k, 1, c] - l10 * y0) * i11
                y2 = (couplings[k, 2, c] - l20 * y0 - l21 * y1) * i22
                couplings[k, 0, c], couplings[k, 1, c], couplings[k, 2, c] = y0, y1, y2
                rhs[6 * coupled[k] + c] -= y0 * g0 + y1 * g1 + y2 * g2


@helper
def _eliminate(matrix: F64x1, origins: I64x1, couplings: F64x3, coupled: I64x1, starts: I64x1) -> None:
    """Subtract W V^-1 W^T."""
    for point in range(len(starts) - 1):
        for b in range(starts[point], starts[point + 1]):
            p, q, r, column = _six(couplings, b, 0), _six(couplings, b, 1), _six(couplings, b, 2), coupled[b]
            for a in range(starts[point], starts[point + 1]):
                row = coupled[U(a)]
                if row >= column:
                    for i in range(6):
                        at = origins[U(6 * row + i)] + 6 * column
                        y0, y1, y2 = couplings[U(a), 0, i], couplings[U(a), 1, i], couplings[U(a), 2, i]
                        for c in range(6):
                            matrix[U(at + c)] -= y0 * p[c] + y1 * q[c] + y2 * r[c]


@inline
def _six(w: F64x3, k: int, r: int) -> tuple[float, float, float, float, float, float]:
    return w[k, r, 0], w[k, r, 1], w[k, r, 2], w[k, r, 3], w[k, r, 4], w[k, r, 5]


@helper
def _move_rays(rays: F64x2, step: F64x1, couplings: F64x3, coupled: I64x1, starts: I64x1, roots: F64x2) -> None:
    for point in range(len(rays)):
        g0, g1, g2 = roots[point, 6], roots[point, 7], roots[point, 8]
        for k in range(starts[point], starts[point + 1]):
            for c in range(6):
                moved = step[6 * coupled[k] + c]
                g0, g1, g2 = (
                    g0 - couplings[k, 0, c] * moved,
                    g1 - couplings[k, 1, c] * moved,
                    g2 - couplings[k, 2, c] * moved,
                )
        s2 = max(g2 * roots[point, 5], -0.9 * rays[point, RHO], FARTHEST_RHO - rays[point, RHO])
        s1 = (g1 - roots[point, 4] * s2) * roots[point, 2]
        s0 = (g0 - roots[point, 1] * s1 - roots[point, 3] * s2) * roots[point, 0]
        t = tangents(rays[point, 3], rays[point, 4], rays[point, 5])
        shrink = 1 / math.sqrt(1 + s0 * s0 + s1 * s1)
        for c in range(3):
            rays[point, 3 + c] = (rays[point, 3 + c] + s0 * t[c] + s1 * t[3 + c]) * shrink
        rays[point, RHO] = (rays[point, RHO] + s2) * shrink
