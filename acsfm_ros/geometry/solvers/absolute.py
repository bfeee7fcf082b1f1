"""A camera's pose from points, and its rotation from rays."""

import math

import numpy as np

from ...jit import helper
from .algebra import intersect_conics, null_space
from .memory import Pointer, i64, stack
from .vectors import (
    ZERO,
    apply,
    dot,
    frame_of,
    load,
    load_matrix,
    matrix_plus,
    mix,
    plus,
    product,
    scaled,
    store_model,
    transposed,
)


@helper
def solve_rotation(source: Pointer, target: Pointer, models: Pointer) -> int:
    """R with R source = target, for two distinct rays; it shares the error equally between them."""
    p, q, a, b = load(source, 0), load(source, 3), load(target, 0), load(target, 3)
    store_model(models, 0, product(transposed(frame_of(plus(a, 1.0, b), b)), frame_of(plus(p, 1.0, q), q)), ZERO, 1.0)
    return 1


@helper
def solve_pose(source: Pointer, target: Pointer, models: Pointer) -> int:
    """Up to four poses with R point + t = depth ray, for three points that are not collinear.

    The law of cosines gives each side's length as a quadratic form in the three depths. The sides' ratios are two
    conics (Persson and Nordberg, ECCV 2018).
    """
    p, rays = load_matrix(source, 0), load_matrix(target, 0)
    p01, p02, p12 = plus(p[1], -1.0, p[0]), plus(p[2], -1.0, p[0]), plus(p[2], -1.0, p[1])
    c01, c02, c12 = -dot(rays[0], rays[1]), -dot(rays[0], rays[2]), -dot(rays[1], rays[2])
    side01 = (1.0, c01, 0.0), (c01, 1.0, 0.0), ZERO
    side02 = (1.0, 0.0, c02), ZERO, (c02, 0.0, 1.0)
    side12 = ZERO, (0.0, 1.0, c12), (0.0, c12, 1.0)
    length2 = dot(p12, p12)
    first = matrix_plus(side01, -dot(p01, p01) / length2, side12)
    second = matrix_plus(side02, -dot(p02, p02) / length2, side12)
    solutions = stack(12, np.float64)
    count = 0
    for i in range(intersect_conics(first, second, solutions)):
        depths = load(solutions, 3 * i)
        if depths[0] * depths[1] > 0 and depths[0] * depths[2] > 0:
            depths = scaled(depths, math.copysign(math.sqrt(length2 / dot(mix(depths, side12), depths)), depths[0]))
            origin = scaled(rays[0], depths[0])
            q01, q02 = plus(scaled(rays[1], depths[1]), -1.0, origin), plus(scaled(rays[2], depths[2]), -1.0, origin)
            turn = product(transposed(frame_of(q01, q02)), frame_of(p01, p02))
            store_model(models, count, turn, plus(origin, -1.0, apply(turn, p[0])), 1.0)
            count += 1
    return count


@helper
def solve_pose_and_focal(source: Pointer, target: Pointer, models: Pointer) -> int:
    """Up to four poses and factors f with diag(f, f, 1) (R point + t) = depth ray, for five points.

    A pixel's direction from the principal point does not depend on f. That gives five linear equations in the first
    two rows of [R t], and their orthonormality gives two conics (Kukelova, Bujnak and Pajdla, ICCV 2013). The points
    may lie on a plane, unless it faces the camera.
    """
    columns, basis, solutions = stack(72, np.float64), stack(27, np.float64), stack(12, np.float64)
    for k in range(72):
        columns[k] = k == 8 * 8 + 5  # a sixth equation sets the ninth unknown to zero
    for i in range(5):
        x, y, _ = load(target, 3 * i)
        for k in range(3):
            columns[8 * k + i], columns[8 * (k + 3) + i] = -y * source[3 * i + k], x * source[3 * i + k]
        columns[8 * 6 + i], columns[8 * 7 + i] = -y, x
    null_space(columns, i64(6), basis)
    first = load(basis, 0), load(basis, 9), load(basis, 18)
    second = load(basis, 3), load(basis, 12), load(basis, 21)
    shifts = load(basis, 6), load(basis, 15), load(basis, 24)
    mixed = product(first, transposed(second))
    equal = matrix_plus(product(first, transposed(first)), -1.0, product(second, transposed(second)))
    count = 0
    for i in range(intersect_conics(matrix_plus(mixed, 1.0, transposed(mixed)), equal, solutions)):
        weights = load(solutions, 3 * i)
        r0, r1, shift = mix(weights, first), mix(weights, second), mix(weights, shifts)
        outward = (dot(r0, load(source, 0)) + shift[0]) * target[0] + (dot(r1, load(source, 0)) + shift[1]) * target[1]
        turn = frame_of(scaled(r0, outward), scaled(r1, outward))
        shift = scaled(shift, math.copysign(1 / math.sqrt(dot(r0, r0)), outward))
        # A point's depth is f times the ratio of its radii in space and in the image: a weighted line fit.
        ww = wr = rr = wz = rz = 0.0
        for j in range(5):
            x, y, z = plus(apply(turn, load(source, 3 * j)), 1.0, shift)
            u, v, w = load(target, 3 * j)
            weight, ratio = u * u + v * v, w * (x * u + y * v)
            ww, wr, rr = ww + weight, wr + ratio, rr + ratio * ratio / weight
            wz, rz = wz + weight * z, rz + ratio * z
        focal = (ww * rz - wr * wz) / (ww * rr - wr * wr)
        if focal > 0:
            store_model(models, count, turn, (shift[0], shift[1], (focal * wr - wz) / ww), focal)
            count += 1
    return count
