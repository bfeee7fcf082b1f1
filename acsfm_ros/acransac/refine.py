"""One reweighted Gauss-Newton step for any model, on the errors in pixels.

Every residual changes as g' dM p when the model's operator M changes by dM. So a model only says how it moves, its
tangents dM follow by differences, and one vectorised loop builds the normal equations.
"""

import math

import numpy as np

from ..geometry.solvers.memory import Pointer, past, stack
from ..geometry.solvers.vectors import MODEL_SIZE, OFFSET, OPERATOR, apply, dot, load, load_matrix, plus, scaled
from ..jit import helper, inline
from .matches import LANES, ONE, RAY, RAY_U, RAY_V, TARGET, U_RAY, V_RAY, column, place_of, set_column
from .models import FUNDAMENTAL, NOTHING, PARAMETERS, copy_model, epipolar_terms, move, transfer_terms

DIFFERENCE = 1e-7
DAMPING = 1e-6
ROWS = 2 * LANES
SIDE = 10  # of the normal equations: at most nine parameters, then the residual


@helper
def improve(
    kind: int, data: Pointer, n: int, errors: Pointer, threshold_px2: float, scale_px2: float, model: Pointer
) -> float:
    """Move `model`, whose squared `errors` are given, by one step on a Cauchy loss that is cut at the threshold.

    Gives the predicted fall of the weighted sum of squares, in square pixels.
    """
    size = PARAMETERS[kind]
    step, moved, single = stack(9, np.float64), stack(MODEL_SIZE, np.float64), stack(MODEL_SIZE, np.float32)
    tangents, normal = stack(108, np.float32), stack(100, np.float64)
    for k in range(9):
        step[k] = 0.0
    move(kind, model, step, model)
    for j in range(size):
        step[j] = DIFFERENCE
        move(kind, model, step, moved)
        step[j] = 0.0
        for k in range(12):
            tangents[12 * j + k] = (moved[OPERATOR + k] - model[OPERATOR + k]) / DIFFERENCE
    for k in range(SIDE * SIDE):
        normal[k] = 0.0
    copy_model(model, single)
    m, offset = load_matrix(single, OPERATOR), load(single, OFFSET)
    threshold, softness = np.float32(threshold_px2), np.float32(1 / scale_px2)

    weights, p, g, jacobian = (
        stack(LANES, np.float32),
        stack(192, np.float32),
        stack(384, np.float32),
        stack(1280, np.float32),
    )
    gaps = past(jacobian, size * ROWS)
    for start in range(0, n, LANES):
        source = past(data, place_of(start))
        target = past(source, TARGET)
        for i in range(LANES):
            error = errors[start + i]
            weights[i] = ONE / math.sqrt(ONE + error * softness) if (error < threshold) & (start + i < n) else NOTHING
        if kind <= FUNDAMENTAL:
            for i in range(LANES):
                gap, u1, v1, u2, v2 = epipolar_terms(m, source, target, i)
                shrink = ONE / (u1 * u1 + v1 * v1 + u2 * u2 + v2 * v2)
                pull, gain = -gap * shrink, weights[i] * math.sqrt(shrink + shrink)
                # Sampson's error varies as the algebraic one does at the corrected rays.
                a = plus(column(source, RAY + i), pull * u1, column(source, RAY_U + i))
                b = plus(column(target, RAY + i), pull * u2, column(target, RAY_U + i))
                set_column(p, i, plus(a, pull * v1, column(source, RAY_V + i)))
                set_column(g, i, scaled(plus(b, pull * v2, column(target, RAY_V + i)), gain))
                gaps[i] = gap * gain if weights[i] > NOTHING else NOTHING
            for j in range(size):
                change = load_matrix(tangents, 12 * j)
                for i in range(LANES):
                    slope = dot(column(g, i), apply(change, column(p, i)))
                    jacobian[j * ROWS + i] = slope if weights[i] > NOTHING else NOTHING
            _accumulate(jacobian, size, LANES, normal)
        else:
            for i in range(LANES):
                u, v, w = transfer_terms(m, offset, source, target, i)
                ray, used = column(target, RAY + i), weights[i] > NOTHING
                set_column(g, i, scaled(plus(column(target, U_RAY + i), -u, ray), weights[i] * w))
                set_column(g, 3 * LANES + i, scaled(plus(column(target, V_RAY + i), -v, ray), weights[i] * w))
                gaps[i], gaps[LANES + i] = u * weights[i] if used else NOTHING, v * weights[i] if used else NOTHING
            for j in range(size):
                change, shift = load_matrix(tangents, 12 * j), load(tangents, 12 * j + 9)
                for i in range(LANES):
                    q, used = plus(apply(change, column(source, RAY + i)), ONE, shift), weights[i] > NOTHING
                    du, dv = dot(column(g, i), q), dot(column(g, 3 * LANES + i), q)
                    jacobian[j * ROWS + i] = du if used else NOTHING
                    jacobian[j * ROWS + LANES + i] = dv if used else NOTHING
            _accumulate(jacobian, size, ROWS, normal)
    fall = _solve(normal, size, step)
    if not fall >= 0:
        return 0.0
    move(kind, model, step, model)
    return fall


@inline
def _accumulate(jacobian: Pointer, size: int, rows: int, normal: Pointer) -> None:
    for j in range(size):
        for k in range(j, size + 1):
            total = NOTHING
            for i in range(rows):
                total += jacobian[j * ROWS + i] * jacobian[k * ROWS + i]
            normal[j * SIDE + k] += total


@inline
def _solve(normal: Pointer, size: int, step: Pointer) -> float:
    """Symmetric elimination of the upper triangle. The damping also fixes the scales of t and F, which are free."""
    for j in range(size):
        normal[j * SIDE + j] = normal[j * SIDE + j] * (1 + DAMPING) + 1e-9
    fall = 0.0
    for j in range(size):
        fall += normal[j * SIDE + size] ** 2 / normal[j * SIDE + j]
        for i in range(j + 1, size):
            factor = normal[j * SIDE + i] / normal[j * SIDE + j]
            for k in range(i, size + 1):
                normal[i * SIDE + k] -= factor * normal[j * SIDE + k]
    for j in range(size - 1, -1, -1):
        total = -normal[j * SIDE + size]
        for k in range(j + 1, size):
            total -= normal[j * SIDE + k] * step[k]
        step[j] = total / normal[j * SIDE + j]
    return fall
