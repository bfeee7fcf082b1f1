"""Relative pose from five pairs of rays: target' [t] R source = 0 (Nister, PAMI 2004).

E = x X + y Y + z Z + W spans the null space of the five equations. det E = 0 and 2 E E' E = trace(E E') E are ten
cubics in (x, y, z), and elimination leaves a polynomial of degree ten in z. The rays may lie on a plane.
"""

import math

import numpy as np

from ...jit import helper, inline
from .algebra import epipolar_equations, null_space, real_roots
from .memory import Pointer, add_eight, i64, past, stack
from .vectors import (
    Matrix,
    apply,
    cofactors,
    cross,
    dot,
    inner,
    load,
    load_matrix,
    longest,
    matrix_plus,
    plus,
    product,
    scaled,
    skew,
    store_model,
    transposed,
    unit,
)

# The cubics are evaluated at twenty nodes and interpolated: both steps vectorise, and expanding them would not.
_MONOMIALS = "xxx yyy xxy xyy xxz xxw yyz yyw xyz xyw xww xzw xzz yww yzw yzz www zww zzw zzz"
_POWERS = np.array([[monomial.count(letter) for letter in "xyzw"] for monomial in _MONOMIALS.split()])
_NODES = _POWERS - 0.5
WIDTH = 24  # twenty, padded to whole vectors
NODES = np.pad(_NODES.T, ((0, 0), (0, 4))).ravel()
INTERPOLATION = np.pad(np.linalg.inv((_NODES[:, None] ** _POWERS).prod(2)).T, ((0, 0), (0, 4))).ravel()

SKEW = (0.31, -0.43, 0.59)
NO_PARALLAX_COSINE = math.cos(math.radians(0.5))
"""Noise may put a point behind the cameras when its rays are closer than this."""


@helper
def solve_essential(source: Pointer, target: Pointer, models: Pointer) -> int:
    """Up to ten poses with |t| = 1 that put the five points in front of both cameras."""
    rows, basis, cubics = stack(72, np.float64), stack(36, np.float64), stack(240, np.float64)
    epipolar_equations(source, target, i64(5), rows)
    null_space(rows, i64(5), basis)
    for k in range(9):  # or W's weight would be one entry of E, which simple motions make zero
        for j in range(3):
            basis[9 * j + k] -= SKEW[j] * basis[27 + k]
    _cubics(basis, cubics)
    _eliminate(cubics)

    # Rows 4 to 9 lead with x^2 z, x^2, y^2 z, y^2, xyz, xy. Each pair gives a row of B(z), with B (x, y, 1)' = 0.
    b = stack(45, np.float64)
    for i in range(3):
        upper, lower = past(cubics, (4 + 2 * i) * WIDTH + 10), past(cubics, (5 + 2 * i) * WIDTH + 10)
        for j in range(3):
            terms = 4 if j == 2 else 3
            for k in range(5):
                own = upper[3 * j + k] if k < terms else 0.0
                b[9 * k + 3 * i + j] = own - (lower[3 * j + k - 1] if 0 < k <= terms else 0.0)
    minor, determinant, roots = stack(7, np.float64), stack(11, np.float64), stack(16, np.float64)
    for k in range(11):
        determinant[k] = 0.0
    for i in range(3):
        second, third = 3 * ((i + 1) % 3), 3 * ((i + 2) % 3)
        for k in range(7):
            minor[k] = 0.0
        for j in range(4):
            for k in range(4):
                minor[j + k] += b[9 * j + second] * b[9 * k + third + 1] - b[9 * j + third] * b[9 * k + second + 1]
        for j in range(5):
            for k in range(7):
                determinant[j + k] += b[9 * j + 3 * i + 2] * minor[k]

    count = 0
    for i in range(real_roots(determinant, roots)):
        z = roots[i]
        for k in range(9):
            rows[k] = b[k] + z * (b[9 + k] + z * (b[18 + k] + z * (b[27 + k] + z * b[36 + k])))
        x, y, w = longest(cofactors(load_matrix(rows, 0)))
        for k in range(9):
            rows[k] = x * basis[k] + y * basis[9 + k] + w * (z * basis[18 + k] + basis[27 + k])
        count += _pose_in_front(load_matrix(rows, 0), source, target, models, count)
    return count


@inline
def _cubics(basis: Pointer, cubics: Pointer) -> None:
    e, values = stack(216, np.float64), stack(240, np.float64)
    for k in range(9):
        for j in range(WIDTH):
            e[k * WIDTH + j] = (
                NODES[j] * basis[k] + NODES[WIDTH + j] * basis[9 + k]
                + NODES[2 * WIDTH + j] * basis[18 + k] + NODES[3 * WIDTH + j] * basis[27 + k]
            )  # fmt: skip
    for j in range(WIDTH):
        m = (
            (e[j], e[WIDTH + j], e[2 * WIDTH + j]),
            (e[3 * WIDTH + j], e[4 * WIDTH + j], e[5 * WIDTH + j]),
            (e[6 * WIDTH + j], e[7 * WIDTH + j], e[8 * WIDTH + j]),
        )
        top, middle, bottom = matrix_plus(product(product(m, transposed(m)), m), -0.5 * inner(m, m), m)
        values[j], values[WIDTH + j], values[2 * WIDTH + j] = top
        values[3 * WIDTH + j], values[4 * WIDTH + j], values[5 * WIDTH + j] = middle
        values[6 * WIDTH + j], values[7 * WIDTH + j], values[8 * WIDTH + j] = bottom
        values[9 * WIDTH + j] = dot(cross(m[0], m[1]), m[2])
    for i in range(10):
        for k in range(WIDTH):
            total = 0.0
            for j in range(20):
                total += values[i * WIDTH + j] * INTERPOLATION[j * WIDTH + k]
            cubics[i * WIDTH + k] = total


@inline
def _eliminate(rows: Pointer) -> None:
    """Gauss-Jordan elimination of the first ten columns, completed in the last six rows only."""
    lead = stack(WIDTH, np.float64)
    for i in range(10):
        pivot = i
        for j in range(i + 1, 10):
            pivot = j if abs(rows[j * WIDTH + i]) > abs(rows[pivot * WIDTH + i]) else pivot
        shrink = 1 / rows[pivot * WIDTH + i]
        for k in range(WIDTH):
            lead[k] = rows[pivot * WIDTH + k] * shrink
            rows[pivot * WIDTH + k] = rows[i * WIDTH + k]
        for j in range(min(i + 1, 4), 10):
            factor = rows[j * WIDTH + i]
            for k in range(0, WIDTH, 8):
                add_eight(past(rows, j * WIDTH + k), past(rows, j * WIDTH + k), -factor, past(lead, k))
        for k in range(WIDTH):
            rows[i * WIDTH + k] = lead[k]


@inline
def _pose_in_front(e: Matrix, source: Pointer, target: Pointer, models: Pointer, index: int) -> bool:
    """Store the one of E's four poses that fits all five points, if any. R = cof(E) -+ [t] E (Horn, 1990)."""
    shrink = math.sqrt(2 / inner(e, e))
    e = scaled(e[0], shrink), scaled(e[1], shrink), scaled(e[2], shrink)
    minors = cofactors(e)
    t = unit(longest(transposed(minors)))
    same_side = 0
    for i in range(5):
        same_side += dot(cross(t, load(target, 3 * i)), apply(e, load(source, 3 * i))) > 0
    if 0 < same_side < 5:
        return False
    turn = matrix_plus(minors, -1.0 if same_side else 1.0, product(skew(t), e))
    ahead = behind = False
    total = 0.0
    for i in range(5):
        a, b = apply(turn, load(source, 3 * i)), load(target, 3 * i)
        advance = dot(t, plus(b, -1.0, a))
        total += advance
        if dot(a, b) < NO_PARALLAX_COSINE:
            ahead, behind = ahead or advance > 0, behind or advance < 0
    store_model(models, index, turn, scaled(t, math.copysign(1.0, total)), 1.0)
    return not (ahead and behind)
