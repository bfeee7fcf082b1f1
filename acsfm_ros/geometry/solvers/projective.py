"""Homography and fundamental matrix, on rays, so that their signs mean something."""

import math

import numpy as np

from ...jit import helper
from .algebra import epipolar_equations, null_space, singular_blends
from .memory import Pointer, i64, stack
from .vectors import (
    ZERO,
    apply,
    cofactors,
    cross,
    dot,
    load,
    load_matrix,
    longest,
    matrix_plus,
    product,
    scaled,
    store_model,
    transposed,
)


@helper
def solve_homography(source: Pointer, target: Pointer, models: Pointer) -> int:
    """H with H source = d target and d > 0, for four matches of which no three are collinear.

    With the fourth ray written in the basis of the other three, H scales each basis ray by the ratio of its weights.
    """
    p, q = load_matrix(source, 0), load_matrix(target, 0)
    dual_p, dual_q = cofactors(p), cofactors(q)
    a, b = apply(dual_p, load(source, 9)), apply(dual_q, load(target, 9))
    if not (a[0] * b[0] * a[1] * b[1] > 0) & (a[0] * b[0] * a[2] * b[2] > 0):
        return 0
    sign = math.copysign(1.0, a[0] * b[0] * dot(dual_p[0], p[0]))
    rows = scaled(dual_p[0], sign * b[0] / a[0]), scaled(dual_p[1], sign * b[1] / a[1])
    store_model(models, 0, product(transposed(q), (*rows, scaled(dual_p[2], sign * b[2] / a[2]))), ZERO, 1.0)
    return 1


@helper
def solve_fundamental(source: Pointer, target: Pointer, models: Pointer) -> int:
    """Up to three F of rank two with target' F source = 0, for seven matches (Hartley and Zisserman, 11.1.2).

    Those that break the oriented epipolar constraint (Chum, Werner and Matas, ICPR 2004) are left out.
    """
    columns, basis, roots = stack(72, np.float64), stack(18, np.float64), stack(3, np.float64)
    epipolar_equations(source, target, i64(7), columns)
    null_space(columns, i64(7), basis)
    a, b = load_matrix(basis, 0), load_matrix(basis, 9)
    count = 0
    for i in range(singular_blends(a, b, i64(3), roots)):
        f = matrix_plus(a, roots[i], b)
        epipole = longest(transposed(cofactors(f)))
        sides = 0
        for j in range(7):
            side = dot(cross(epipole, load(target, 3 * j)), apply(f, load(source, 3 * j)))
            sides += (side > 0) - (side < 0)
        if abs(sides) == 7:
            store_model(models, count, f, ZERO, 1.0)
            count += 1
    return count
