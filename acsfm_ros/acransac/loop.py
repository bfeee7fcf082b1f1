"""The a contrario loop: sample, solve, reject early, judge by NFA, optimise locally, stop when confident, polish."""

import math

import numpy as np

from ..geometry.solvers.absolute import solve_pose, solve_pose_and_focal, solve_rotation
from ..geometry.solvers.essential import solve_essential
from ..geometry.solvers.memory import Pointer, past, stack, start_of
from ..geometry.solvers.projective import solve_fundamental, solve_homography
from ..geometry.solvers.vectors import MODEL_SIZE
from ..jit import F32x1, F64x1, F64x2, I32x1, inline, kernel
from .matches import LANES, TARGET, place_of, random_below
from .models import (
    ESSENTIAL,
    FUNDAMENTAL,
    HOMOGRAPHY,
    MOST_SOLUTIONS,
    POSE,
    ROTATION,
    SAMPLE_SIZE,
    complete,
    copy_model,
)
from .refine import improve
from .scoring import (
    ALPHA0,
    BEST,
    BEST_FIRST,
    BEST_NFA,
    DISTINCT,
    ENOUGH,
    GATE_PX2,
    ITERATION,
    KIND,
    LEAST_SHARE,
    LOG_NFA,
    MATCHES,
    MOST_PX,
    NEEDED,
    RESULT,
    SAMPLE_NFA,
    THRESHOLD_PX,
    judge,
    measure,
)

CLEAN_SAMPLES = -math.log(0.001)
"""All-inlier samples to expect before stopping, for a confidence of 0.999."""
CLEAN_RANKED_SAMPLES = 30
"""The same among the best matches, which often lie on one object and so say less."""
GROWTH = 4.0
PROMISING_LOG_NFA = 3.0
RIVAL_SHARE = 0.6
"""A raw model is worth judging if it has this share of the optimised best one's inliers."""
LOCAL_STEPS, POLISH_STEPS = 8, 15
CAUCHY = 9.0
"""The loss's squared scale, in median squared errors."""


@inline
def prefix_at(iteration: int, s: int, n: int) -> int:
    """How many of the best matches a sample is drawn from."""
    return min(3 * s + np.int64(GROWTH * math.sqrt(iteration) + iteration * n / 10_000), n)


@kernel
def search(
    run: F64x1, blocks: F32x1, pool: I32x1, given: F64x2, iterations: int, squares: F32x1, log_factorials: F64x1
) -> None:
    """Try the `given` models, then up to `iterations` samples of the slots in `pool`.

    If that finds a better model, polish it into the run's result and leave its errors in `squares`.
    """
    state, data, ranked, errors = start_of(run), start_of(blocks), start_of(pool), start_of(squares)
    table, kind, n, choices = start_of(log_factorials), np.int64(state[KIND]), np.int64(state[DISTINCT]), len(pool)
    s, log_models = SAMPLE_SIZE[kind], math.log10(MOST_SOLUTIONS[kind])
    source, target, picks = stack(21, np.float64), stack(21, np.float64), stack(7, np.int64)
    models, trial = stack(250, np.float64), stack(MODEL_SIZE, np.float64)
    iteration, tried, improved = np.int64(state[ITERATION]), 0, False
    end = iteration + iterations if choices >= s else 0
    if state[GATE_PX2] == 0:
        gate_px = state[MOST_PX] / 2
        chance = state[ALPHA0] * (gate_px if kind <= FUNDAMENTAL else gate_px * gate_px)
        state[GATE_PX2], state[NEEDED] = (
            gate_px * gate_px,
            s + RIVAL_SHARE * (n - s) * min(chance + state[LEAST_SHARE], 1.0),
        )

    while tried < len(given) or iteration < min(end, state[ENOUGH]):
        sampled = tried == len(given)
        if sampled:
            reach = prefix_at(iteration, s, choices) if state[BEST_FIRST] else choices
            _draw(iteration, s, reach, picks)
            for i in range(s):
                at = place_of(np.int64(ranked[picks[i]]))
                for k in range(3):
                    source[3 * i + k], target[3 * i + k] = data[at + k * LANES], data[at + TARGET + k * LANES]
            iteration += 1
            if kind == ESSENTIAL:
                count = solve_essential(source, target, models)
            elif kind == FUNDAMENTAL:
                count = solve_fundamental(source, target, models)
            elif kind == HOMOGRAPHY:
                count = solve_homography(source, target, models)
            elif kind == ROTATION:
                count = solve_rotation(source, target, models)
            elif kind == POSE:
                count = solve_pose(source, target, models)
            else:
                count = solve_pose_and_focal(source, target, models)
        else:
            copy_model(past(start_of(given), tried * MODEL_SIZE), models)
            tried, count = tried + 1, 1

        for index in range(count):
            model = past(models, index * MODEL_SIZE)
            complete(kind, model)
            if not measure(kind, data, n, model, state[GATE_PX2], state[NEEDED] if sampled else 0.0, errors):
                continue
            # A given model was fitted to none of these matches.
            used, log_tests = (s, log_models) if sampled else (0, math.log10(len(given)))
            bar = min(state[SAMPLE_NFA], PROMISING_LOG_NFA) if sampled else 0.0
            rank, log_nfa, threshold, inliers, median = judge(state, data, model, errors, used, log_tests, bar, table)
            if not (rank < bar and log_nfa < (PROMISING_LOG_NFA if sampled else 0.0)):
                continue
            if sampled:
                state[SAMPLE_NFA] = rank
            last = math.inf
            for step in range(LOCAL_STEPS + 1):
                if step or not sampled:
                    improve(kind, data, n, errors, 2 * threshold, CAUCHY * median, model)
                    measure(kind, data, n, model, 0.0, 0.0, errors)
                    rank, log_nfa, threshold, inliers, median = judge(
                        state, data, model, errors, s, log_models, state[BEST_NFA], table
                    )
                if rank < state[BEST_NFA] and log_nfa <= 0:
                    copy_model(model, past(state, BEST))
                    state[BEST_NFA], state[NEEDED], improved = rank, RIVAL_SHARE * inliers, True
                    state[GATE_PX2] = max(threshold, (state[MOST_PX] / 8) ** 2)
                    state[ENOUGH] = _enough(errors, threshold, ranked, choices, s, state[BEST_FIRST] != 0)
                if not rank < last - 0.003 * abs(rank):
                    break
                last = rank
    state[ITERATION] = iteration

    if improved:
        total, result = np.int64(state[MATCHES]), past(state, RESULT)
        copy_model(past(state, BEST), trial)
        settled = False
        for step in range(POLISH_STEPS + 1):
            measure(kind, data, total, trial, 0.0, 0.0, errors)
            final = settled or step == POLISH_STEPS
            rank, log_nfa, threshold, inliers, median = judge(state, data, trial, errors, s, log_models, 0.0, table)
            if step and not (log_nfa <= 0 and rank < 0.9 * state[BEST_NFA]):
                measure(kind, data, total, result, 0.0, 0.0, errors)
                break
            copy_model(trial, result)
            state[LOG_NFA], state[THRESHOLD_PX] = log_nfa, math.sqrt(threshold)
            if final:
                break
            settled = improve(kind, data, total, errors, threshold, CAUCHY * median, trial) < 0.1 * median
    elif state[LOG_NFA] <= 0:
        measure(kind, data, np.int64(state[MATCHES]), past(state, RESULT), 0.0, 0.0, errors)


@inline
def _draw(iteration: int, s: int, reach: int, picks: Pointer) -> None:
    """s different numbers below `reach` (Floyd's method)."""
    for i in range(s):
        pick = random_below(8 * iteration + i, reach - s + i + 1)
        for j in range(i):
            pick = reach - s + i if picks[j] == pick else pick
        picks[i] = pick


@inline
def _enough(errors: Pointer, threshold_px2: float, ranked: Pointer, n: int, s: int, best_first: bool) -> float:
    """The iteration by which a model with these inliers would have been sampled."""
    inliers, expected, iteration, seen = 0, 0.0, 0, 0
    while seen < n:
        reach = prefix_at(iteration, s, n) if best_first else n
        for i in range(seen, reach):
            inliers += errors[ranked[i]] < threshold_px2
        clean, seen = 1.0, reach
        for i in range(s):
            clean *= max(inliers - i, 0) / (reach - i)
        stride = 1 + iteration // 8
        if reach < n:
            expected, iteration = expected + stride * clean, iteration + stride
            if expected >= CLEAN_RANKED_SAMPLES:
                return iteration
    return max(CLEAN_SAMPLES / clean, 10.0)
