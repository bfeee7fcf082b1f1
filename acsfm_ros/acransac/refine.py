"""One reweighted Gauss-Newton step for any model, on the errors in pixels.

Every residual changes as g' dM p when the model's operator M changes by dM. So a model only says how it moves, its
tangents dM follow by differences, and one vectorised loop builds the normal equations.
"""

import math

import numpy as np

from ..geometry.solvers.memory import Pointer, f32, past, stack
from ..geometry.solvers.vectors import MODEL_SIZE, OFFSET, OPERATOR, apply, dot, load, load_matrix, plus, scaled
from ..jit import helper, inline
from .matches import LANES, ONE, RAY, RAY_U, RAY_V, TARGET, U_RAY, V_RAY, column, place_of, set_column
from .models import FUNDAMENTAL, NOTHING, PARAMETERS, copy_model, epipolar_terms, move, transfer_terms
from .noise import Noise, density
from .state import Work

DIFFERENCE = 1e-7
DAMPING = 1e-6
ROWS = 2 * LANES
SIDE = 10  # of the normal equations: at most nine parameters, then the residual


@helper
def improve(work: Work, model: Pointer, n: int, limit_px2: float, noise: Noise, leverage: float) -> float:
    """Move the model last measured by one step toward the likeliest under `noise`, on the errors below the limit.

    A positive `leverage` bounds each epipolar match's (Mallows' weights). Otherwise a
    wrong match far along its line could tilt the model until it fits.

    Gives the predicted fall of the weighted sum of squares, in square pixels.
    """
    kind, errors, size = work.kind, work.errors, PARAMETERS[work.kind]
    step, moved, single = stack(9, np.float64), stack(MODEL_SIZE, np.float64), stack(MODEL_SIZE, np.float32)
    tangents, normal, unbounded = stack(108, np.float32), stack(100, np.float64), stack(100, np.float64)
    for k in range(9):
        step[k] = 0.0
    move(kind, model, step, model)  # a solver's model may lie off its manifold by more than DIFFERENCE
    for j in range(size):
        step[j] = DIFFERENCE
        move(kind, model, step, moved)
        step[j] = 0.0
        for k in range(12):
            tangents[12 * j + k] = (moved[OPERATOR + k] - model[OPERATOR + k]) / DIFFERENCE
    copy_model(model, single)

    limit, softness, background = f32(limit_px2), f32(1 / noise[0]), f32(noise[2])
    weights, jacobian = stack(LANES, np.float32), stack(1280, np.float32)
    for sweep in range(2 if leverage > 0 else 1):
        for k in range(SIDE * SIDE):
            unbounded[k], normal[k] = normal[k], 0.0
        for start in range(0, n, LANES):
            for i in range(LANES):
                z, height = density(errors[start + i], softness, noise[1])
                weight = math.sqrt(z * height / (height + background))
                weights[i] = weight if (errors[start + i] < limit) & (start + i < n) else NOTHING
            if kind <= FUNDAMENTAL:
                _epipolar_rows(single, past(work.data, place_of(start)), weights, tangents, size, jacobian)
                if sweep:
                    _bound_leverage(jacobian, size, unbounded, f32(leverage))
                _accumulate(jacobian, size, LANES, normal)
            else:
                _transfer_rows(single, past(work.data, place_of(start)), weights, tangents, size, jacobian)
                _accumulate(jacobian, size, ROWS, normal)
        fall = _solve(normal, size, step)
    if not fall >= 0:
        return 0.0
    move(kind, model, step, model)
    return fall


@inline
def _epipolar_rows(
    model: Pointer, source: Pointer, weights: Pointer, tangents: Pointer, size: int, out: Pointer
) -> None:
    """A block's weighted derivatives, then its residuals. Sampson's error varies as g' M p at the corrected rays."""
    m, target = load_matrix(model, OPERATOR), past(source, TARGET)
    p, g = stack(192, np.float32), stack(192, np.float32)
    for i in range(LANES):
        gap, u1, v1, u2, v2 = epipolar_terms(m, source, target, i)
        shrink = ONE / (u1 * u1 + v1 * v1 + u2 * u2 + v2 * v2)
        pull, gain = -gap * shrink, weights[i] * math.sqrt(shrink + shrink)
        a = plus(column(source, RAY + i), pull * u1, column(source, RAY_U + i))
        b = plus(column(target, RAY + i), pull * u2, column(target, RAY_U + i))
        set_column(p, i, plus(a, pull * v1, column(source, RAY_V + i)))
        set_column(g, i, scaled(plus(b, pull * v2, column(target, RAY_V + i)), gain))
        out[size * ROWS + i] = gap * gain if weights[i] > NOTHING else NOTHING
    for j in range(size):
        change = load_matrix(tangents, 12 * j)
        for i in range(LANES):
            slope = dot(column(g, i), apply(change, column(p, i)))
            out[j * ROWS + i] = slope if weights[i] > NOTHING else NOTHING


@inline
def _transfer_rows(
    model: Pointer, source: Pointer, weights: Pointer, tangents: Pointer, size: int, out: Pointer
) -> None:
    """The same for a transfer error, with the u of every match and then the v."""
    m, offset, target = load_matrix(model, OPERATOR), load(model, OFFSET), past(source, TARGET)
    gu, gv = stack(192, np.float32), stack(192, np.float32)
    for i in range(LANES):
        u, v, w = transfer_terms(m, offset, source, target, i)
        ray, used = column(target, RAY + i), weights[i] > NOTHING
        set_column(gu, i, scaled(plus(column(target, U_RAY + i), -u, ray), weights[i] * w))
        set_column(gv, i, scaled(plus(column(target, V_RAY + i), -v, ray), weights[i] * w))
        out[size * ROWS + i] = u * weights[i] if used else NOTHING
        out[size * ROWS + LANES + i] = v * weights[i] if used else NOTHING
    for j in range(size):
        change, shift = load_matrix(tangents, 12 * j), load(tangents, 12 * j + 9)
        for i in range(LANES):
            q, used = plus(apply(change, column(source, RAY + i)), ONE, shift), weights[i] > NOTHING
            du, dv = dot(column(gu, i), q), dot(column(gv, i), q)
            out[j * ROWS + i] = du if used else NOTHING
            out[j * ROWS + LANES + i] = dv if used else NOTHING


@inline
def _bound_leverage(rows: Pointer, size: int, triangle: Pointer, most: float) -> None:
    """Scale down each row J whose leverage J N^-1 J' is over `most`, given N's eliminated upper triangle."""
    solved, leverage = stack(576, np.float32), stack(LANES, np.float32)
    for i in range(LANES):
        leverage[i] = NOTHING
    for j in range(size):
        for i in range(LANES):
            solved[j * LANES + i] = rows[j * ROWS + i]
        for k in range(j):
            factor = f32(triangle[k * SIDE + j] / triangle[k * SIDE + k])
            for i in range(LANES):
                solved[j * LANES + i] -= factor * solved[k * LANES + i]
        shrink = f32(1 / triangle[j * SIDE + j])
        for i in range(LANES):
            leverage[i] += solved[j * LANES + i] * solved[j * LANES + i] * shrink
    for i in range(LANES):
        leverage[i] = most / max(leverage[i], most)
    for j in range(size + 1):
        for i in range(LANES):
            rows[j * ROWS + i] *= math.sqrt(leverage[i])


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
