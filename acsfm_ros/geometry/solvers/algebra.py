"""Null spaces, polynomial roots and conics, at the sizes that the solvers need."""

import math

import numpy as np

from ...jit import helper, inline
from .memory import Pointer, add_eight, bits_of, f32, i64, lowest_bit, past, stack
from .vectors import (
    Matrix,
    cofactors,
    cross,
    dot,
    inner,
    longest,
    matrix_plus,
    mix,
    plus,
    scaled,
    skew,
    store,
    transposed,
)

DEGREE = 10
BISECTIONS = 18


@inline
def epipolar_equations(source: Pointer, target: Pointer, count: int, columns: Pointer) -> None:
    """target' M source = 0 for each match, as `null_space` takes it."""
    for k in range(72):
        columns[k] = 0.0
    for i in range(count):
        for j in range(3):
            for k in range(3):
                columns[8 * (3 * j + k) + i] = target[3 * i + j] * source[3 * i + k]


@helper
def null_space(columns: Pointer, count: int, basis: Pointer) -> None:
    """9 - count independent solutions of `count` equations in nine unknowns, by Gauss-Jordan elimination.

    Unknown k's coefficient in equation i is columns[8 k + i], so that one vector holds a column. Spoils `columns`.
    """
    lead, one, pivots, taken = stack(8, np.float64), stack(15, np.float64), stack(8, np.int64), 0
    for k in range(15):
        one[k] = k == 7
    for i in range(count):
        largest = 0
        for k in range(9):  # the low bits of a magnitude carry its column, so that no branch is needed
            largest = max(largest, i64(bits_of(f32(columns[8 * k + i])) & 0x7FFFFFF0) | k)
        pivots[i] = pivot = largest & 15
        taken |= 1 << pivot
        shrink = -1 / columns[8 * pivot + i]
        add_eight(lead, past(columns, 8 * pivot), -1.0, past(one, 7 - i))
        for k in range(9):
            add_eight(past(columns, 8 * k), past(columns, 8 * k), columns[8 * k + i] * shrink, lead)
    for j in range(9 - count):
        free = lowest_bit(~taken)
        taken |= 1 << free
        for k in range(9):
            basis[9 * j + k] = k == free
        for i in range(count):
            basis[9 * j + pivots[i]] = -columns[8 * free + i]


@helper
def singular_blends(a: Matrix, b: Matrix, wanted: int, roots: Pointer) -> int:
    """Up to `wanted` real x with det(A + x B) = 0, by Cardano's and Viete's formulas."""
    minors_a, minors_b = cofactors(a), cofactors(b)
    shrink = 1 / dot(minors_b[0], b[0])
    c2, c1, c0 = inner(minors_b, a) * shrink, inner(minors_a, b) * shrink, dot(minors_a[0], a[0]) * shrink
    q, r = (c2 * c2 - 3 * c1) / 9, (2 * c2 * c2 * c2 - 9 * c2 * c1 + 27 * c0) / 54
    if r * r < q * q * q:
        # The root of 4 c^3 - 3 c = |r| / q^1.5 that lies farthest from the other two.
        cosine = abs(r) / (q * math.sqrt(q))
        c = 0.866 + cosine * (0.1624 - 0.0284 * cosine)
        for _ in range(2):
            c -= (c * (4 * c * c - 3) - cosine) / (12 * c * c - 3)
        size, sine = math.copysign(math.sqrt(q), r), math.sqrt(max(3 - 3 * c * c, 0.0))
        store(roots, 0, (-2 * size * c - c2 / 3, size * (c + sine) - c2 / 3, size * (c - sine) - c2 / 3))
        return wanted
    u = -math.copysign((abs(r) + math.sqrt(r * r - q * q * q)) ** (1 / 3), r)
    roots[0] = u + q / u - c2 / 3
    return 1


@helper
def intersect_conics(a: Matrix, b: Matrix, points: Pointer) -> int:
    """The up to four real x, of any scale, with x' A x = x' B x = 0.

    A singular blend of the two is a pair of lines through those points (Richter-Gebert, 2011, section 11.4).
    """
    if abs(dot(cross(a[0], a[1]), a[2])) > abs(dot(cross(b[0], b[1]), b[2])):
        a, b = b, a
    singular_blends(a, b, i64(1), points)
    pair = matrix_plus(a, points[0], b)
    conic = b if abs(points[0]) < 1 else a
    minors = cofactors(pair)
    vertex = longest(minors)
    vertex = scaled(vertex, math.sqrt(-(minors[0][0] + minors[1][1] + minors[2][2]) / dot(vertex, vertex)))
    lines = matrix_plus(pair, 1.0, skew(vertex))
    polar = mix(vertex, conic)
    count = 0
    for _ in range(2):
        along = cross(longest(lines), vertex)
        vv, va, aa = dot(polar, vertex), dot(polar, along), dot(mix(along, conic), along)
        if va * va >= vv * aa:
            root = -va - math.copysign(math.sqrt(va * va - vv * aa), va)
            store(points, 3 * count, plus(scaled(vertex, root), vv, along))
            store(points, 3 * count + 3, plus(scaled(vertex, aa), root, along))
            count += 2
        lines = transposed(lines)
    return count


@helper
def real_roots(polynomial: Pointer, roots: Pointer) -> int:
    """The real roots of a polynomial of degree ten, constant term first. `roots` has room for 16.

    Sturm's chain f[i-1] = (a x + b) f[i] - c f[i+1] counts the roots below x. Vector lane j bisects for root j.
    """
    above, below, chain = stack(11, np.float64), stack(11, np.float64), stack(30, np.float64)
    for k in range(DEGREE + 1):
        above[k] = polynomial[k] / polynomial[DEGREE]
    for k in range(DEGREE):
        below[k] = above[k + 1] * (k + 1) / DEGREE
    count = 0
    for i in range(DEGREE):
        top = DEGREE - 1 - i  # the degree of `below`; both leading coefficients are 1 or -1
        a = above[top + 1] * below[top]
        b = (above[top] - (a * below[top - 1] if top else 0.0)) * below[top]
        shifted = 0.0
        for k in range(top):
            above[k] = a * shifted + b * below[k] - above[k]
            shifted = below[k]
        c = abs(above[top - 1]) if top else 0.0
        for k in range(top):
            above[k] /= c
        store(chain, 3 * top, (a, b, c))
        count += 1 if a > 0 else -1
        above, below = below, above
    for first in range(0, count, 8):
        _bisect(chain, first + (DEGREE - count) // 2, roots, first)
    for _ in range(2):  # Newton's method
        for j in range(count):
            x = roots[j]
            value, slope = polynomial[DEGREE], 0.0
            for k in range(DEGREE):
                value, slope = value * x + polynomial[DEGREE - 1 - k], slope * x + value
            roots[j] = x - value / slope
    return max(count, 0)


@inline
def _bisect(chain: Pointer, agreements: int, roots: Pointer, first: int) -> None:
    """Eight roots at once, over x = u / (1 - |u|). Neighbours in the chain agree in sign once more past each root."""
    u = stack(8, np.float64)
    for j in range(8):
        u[j] = 0.0
    step = 0.5
    for _ in range(BISECTIONS):
        for j in range(8):
            x = u[j] / (1 - abs(u[j]))
            last, value, agree = 0.0, 1.0, 0
            for i in range(DEGREE):
                last, value = value, (chain[3 * i] * x + chain[3 * i + 1]) * value - chain[3 * i + 2] * last
                agree += last * value > 0
            u[j] += -step if agree > agreements + j else step
        step *= 0.5
    for j in range(8):
        roots[first + j] = u[j] / (1 - abs(u[j]))
