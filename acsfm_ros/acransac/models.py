"""What the loop needs to know of each model: its sample, its residual and how it moves."""

import math

import numpy as np

from ..geometry.solvers.memory import Pointer, f32, i64, stack
from ..geometry.solvers.vectors import (
    FOCAL,
    MODEL_SIZE,
    OFFSET,
    OPERATOR,
    TRANSLATION,
    ZERO,
    Matrix,
    Vector,
    apply,
    cofactors,
    dot,
    frame_of,
    inner,
    load,
    load_matrix,
    matrix_plus,
    mix,
    plus,
    product,
    scaled,
    skew,
    store,
    store_model,
    unit,
)
from ..jit import helper, inline
from .matches import LANES, ONE, RAY, RAY_U, RAY_V, U_RAY, V_RAY, column

# The first two have a residual of one dimension, to an epipolar line. The others transfer a source to a pixel.
ESSENTIAL, FUNDAMENTAL, HOMOGRAPHY, ROTATION, POSE, POSE_AND_FOCAL = range(6)
SAMPLE_SIZE = (5, 7, 4, 2, 3, 5)
MOST_SOLUTIONS = (10, 3, 1, 1, 4, 4)
PARAMETERS = (6, 9, 8, 3, 6, 7)

FAR = f32(1e30)
NOTHING = f32(0)


@inline
def dimension_of(kind: int) -> int:
    return 1 if kind <= FUNDAMENTAL else 2


@inline
def copy_model(model: Pointer, out: Pointer) -> None:
    for k in range(MODEL_SIZE):
        out[k] = model[k]


@inline
def complete(kind: int, model: Pointer) -> None:
    """Derive the matrix and offset that residuals use: [t] R, F, H, R or diag(f, f, 1) [R t]."""
    m, t, focal = load_matrix(model, 0), load(model, TRANSLATION), model[FOCAL]
    if kind == ESSENTIAL:
        m = product(skew(t), m)
    store(model, OPERATOR, scaled(m[0], focal))
    store(model, OPERATOR + 3, scaled(m[1], focal))
    store(model, OPERATOR + 6, m[2])
    store(model, OFFSET, ZERO if kind == ESSENTIAL else (t[0] * focal, t[1] * focal, t[2]))


@helper
def move(kind: int, model: Pointer, step: Pointer, out: Pointer) -> None:
    """The model after a step of nine numbers, of which those past its PARAMETERS are zero. `out` may be `model`."""
    m, t, focal = load_matrix(model, 0), load(model, TRANSLATION), model[FOCAL]
    if kind == FUNDAMENTAL:
        m = matrix_plus(m, math.sqrt(inner(m, m)), load_matrix(step, 0))
        for _ in range(2):  # Newton's method on det F = 0
            minors = cofactors(m)
            m = matrix_plus(m, -dot(minors[0], m[0]) / inner(minors, minors), minors)
    elif kind == HOMOGRAPHY:
        m = matrix_plus(m, 1.0, product(load_matrix(step, 0), m))
    else:
        turn = skew(load(step, 0))
        m = matrix_plus(m, 1.0, product(matrix_plus(turn, 0.5, product(turn, turn)), m))
        m, t, focal = frame_of(m[0], m[1]), plus(t, 1.0, load(step, 3)), focal * (1 + step[6])
    store_model(out, 0, m, unit(t) if kind == ESSENTIAL else t, focal)
    complete(kind, out)


@inline
def epipolar_terms(m: Matrix, source: Pointer, target: Pointer, i: int) -> tuple[float, float, float, float, float]:
    """target' M source, and its derivatives by the source's and the target's pixel coordinates."""
    b = column(target, RAY + i)
    line, back = apply(m, column(source, RAY + i)), mix(b, m)
    return (
        dot(b, line),
        dot(back, column(source, RAY_U + i)), dot(back, column(source, RAY_V + i)),
        dot(line, column(target, RAY_U + i)), dot(line, column(target, RAY_V + i)),
    )  # fmt: skip


@inline
def transfer_terms(m: Matrix, offset: Vector, source: Pointer, target: Pointer, i: int) -> Vector:
    """The transferred source's error (u, v) in pixels, and its inverse depth along the target ray."""
    q = plus(apply(m, column(source, RAY + i)), ONE, offset)
    w = ONE / dot(q, column(target, RAY + i))
    return dot(q, column(target, U_RAY + i)) * w, dot(q, column(target, V_RAY + i)) * w, w


@helper
def residuals(kind: int, model: Pointer, source: Pointer, target: Pointer, gate_px2: float, out: Pointer) -> int:
    """Squared errors in pixels of one block of matches, for a float32 model. Gives how many lie under the gate.

    The epipolar error is the harmonic mean of the squared distances to the line in each image: twice Sampson's. A point
    behind the cameras is as far off as its target lies from the point at infinity.
    """
    errors = stack(LANES, np.float32)
    m, offset = load_matrix(model, OPERATOR), load(model, OFFSET)
    if kind <= FUNDAMENTAL:
        for i in range(LANES):
            gap, u1, v1, u2, v2 = epipolar_terms(m, source, target, i)
            errors[i] = (gap + gap) * gap / (u1 * u1 + v1 * v1 + u2 * u2 + v2 * v2)
    else:
        for i in range(LANES):
            u, v, w = transfer_terms(m, offset, source, target, i)
            errors[i] = u * u + v * v if w > NOTHING else FAR
    if kind == ESSENTIAL:
        turn, t = load_matrix(model, 0), load(model, TRANSLATION)
        for i in range(LANES):
            a, b = apply(turn, column(source, RAY + i)), column(target, RAY + i)
            ab, at, bt, apart = dot(a, b), dot(a, t), dot(b, t), plus(b, -ONE, a)
            px_per_rad = column(target, U_RAY + i)
            distant = dot(apart, apart) * dot(px_per_rad, px_per_rad)
            errors[i] = distant if (ab * bt < at) | (bt < ab * at) else errors[i]
    count, gate = np.int32(0), f32(gate_px2)
    for i in range(LANES):
        out[i] = errors[i]
        count = np.int32(count + (errors[i] < gate))
    return i64(count)
