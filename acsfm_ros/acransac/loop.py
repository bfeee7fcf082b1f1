"""The a contrario loop: sample, solve, reject early, judge by NFA, optimise locally, stop when confident, polish."""

import math

import numpy as np

from ..geometry.solvers.absolute import solve_pose, solve_pose_and_focal, solve_rotation
from ..geometry.solvers.essential import solve_essential
from ..geometry.solvers.memory import Pointer, i64, past, stack, start_of
from ..geometry.solvers.projective import solve_fundamental, solve_homography
from ..geometry.solvers.vectors import MODEL_SIZE
from ..jit import F32x1, F64x1, F64x2, I32x1, helper, inline, kernel
from . import state as at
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
    dimension_of,
)
from .nfa import BINS
from .noise import fit_noise
from .refine import improve
from .sampling import LEAST_ITERATIONS, draw, enough_iterations, reach_at
from .scoring import Score, judge, measure, on_one_line
from .state import Work

RIVAL_SHARE = 0.6
"""A raw model is judged if it has this share of the best one's inliers."""
PROMISING_LOG_NFA = 20.0
"""A raw model is optimised if it is the best yet, even short of meaning: a sample with one wrong match may lead on."""
LOCAL_STEPS, POLISH_STEPS = 8, 15
LOCAL_MATCHES = 2048
"""Local optimisation fits at most this many, which the shuffle makes a fair sample. The polish fits all."""
LOCAL_GAIN, NEW_BASIN_GAIN = 0.01, 0.02
"""Relative gains in rank: under the first, optimisation ends; over the second, inner sampling starts again."""
LOCAL_CAUCHY, LOCAL_LIMIT, NEAR_LIMIT = 20.0, 4.0, 9.0
"""The local loss's squared scale in median squared errors; its cut and `near`'s reach in squared thresholds."""
MOST_LEVERAGE = 2.5
"""In multiples of the mean inlier's."""
SETTLED = 0.1
"""The polish ends once a step promises less than this many median squared errors."""

# Wrong matches near their epipolar lines make many local optima, so the two epipolar models search harder, in
# proportion to the share of wrong matches: they sample again among the best model's inliers, and also optimise raw
# models that rank a little behind the best raw one.
INNER_SAMPLES = 200
LENIENCE = 0.4
SAME_BASIN_SAMPLES = 15
"""Each optimisation that only finds the best model again cancels this many inner samples."""
CLIMB_AFTER = 1000
"""With no meaningful model by this iteration, they also sample among the matches of the least bad one."""


@kernel
def search(
    run: F64x1,
    blocks: F32x1,
    pool: I32x1,
    given: F64x2,
    iterations: int,
    squares: F32x1,
    near: I32x1,
    log_factorials: F64x1,
) -> None:
    """Try the `given` models, then up to `iterations` samples of the slots in `pool`.

    The polished best model, if one is meaningful, ends as the run's result, and its squared errors in `squares`.
    """
    state, data = start_of(run), start_of(blocks)
    kind, n, iteration = i64(state[at.KIND]), i64(state[at.DISTINCT]), i64(state[at.ITERATION])
    work = Work(kind, state, data, start_of(squares), stack(BINS, np.int32), start_of(near), start_of(log_factorials))
    source, target, models = stack(21, np.float64), stack(21, np.float64), stack(250, np.float64)
    s, ranked, rank_before = SAMPLE_SIZE[kind], state[at.BEST_FIRST] != 0, state[at.BEST_RANK]
    epipolar, gate_px = dimension_of(kind) == 1, state[at.MOST_PX] / 2
    chance = state[at.ALPHA0] * gate_px ** dimension_of(kind)
    above_chance = s + (n - s) * min(chance + RIVAL_SHARE * state[at.LEAST_SHARE], RIVAL_SHARE)
    if state[at.GATE_PX2] == 0:
        state[at.GATE_PX2], state[at.NEEDED] = gate_px * gate_px, above_chance / 2 if epipolar else above_chance

    for index in range(len(given)):
        copy_model(past(start_of(given), index * MODEL_SIZE), models)
        complete(kind, models)
        measure(work, models, n, 0.0, 0.0)
        score = judge(work, models, i64(0), len(given), 0.0)  # it was fitted to none of these matches
        if score.log_nfa <= 0:
            _optimise(work, models, score, start_of(pool), len(pool))
            state[at.INNER] = 0

    end = iteration + iterations if len(pool) >= s else 0
    while True:
        if state[at.INNER] > 0 and iteration >= (LEAST_ITERATIONS if state[at.BEST_RANK] < 0 else CLIMB_AFTER):
            number, slots, reach = iteration + (i64(state[at.INNER]) << 32), work.near, i64(state[at.NEAR])
            state[at.INNER] -= 1
        elif iteration < min(end, state[at.ENOUGH]):
            number, slots, reach = iteration, start_of(pool), reach_at(iteration, s, len(pool)) if ranked else len(pool)
            iteration += 1
        else:
            break
        draw(number, s, slots, reach, data, source, target)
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
        for index in range(count):
            model = past(models, index * MODEL_SIZE)
            complete(kind, model)
            if measure(work, model, n, state[at.GATE_PX2], state[at.NEEDED]):
                if epipolar and state[at.BEST_RANK] > 0:
                    _climb(work, n, s, above_chance)
                bar = min(state[at.RAW_RANK], PROMISING_LOG_NFA)
                if bar < 0 and epipolar:
                    bar *= 1 - LENIENCE * (1 - state[at.NEEDED] / (RIVAL_SHARE * n))
                score = judge(work, model, s, MOST_SOLUTIONS[kind], bar)
                if score.rank < bar and score.log_nfa < PROMISING_LOG_NFA:
                    state[at.RAW_RANK] = min(score.rank, state[at.RAW_RANK])
                    _optimise(work, model, score, start_of(pool), len(pool))
    state[at.ITERATION] = iteration

    if state[at.BEST_RANK] < rank_before:
        _polish(work)
        if on_one_line(work, s):
            state[at.LOG_NFA] = math.inf
    elif state[at.LOG_NFA] <= 0:
        measure(work, past(state, at.RESULT), i64(state[at.MATCHES]), 0.0, 0.0)


@helper
def _optimise(work: Work, model: Pointer, score: Score, pool: Pointer, choices: int) -> None:
    """Refine the model last judged while its rank improves, and keep it if it becomes the best."""
    kind, state = work.kind, work.state
    n, s = i64(state[at.DISTINCT]), SAMPLE_SIZE[kind]
    best_before = state[at.BEST_RANK]
    for _ in range(LOCAL_STEPS):
        before = score.rank
        cauchy = LOCAL_CAUCHY * score.median_px2, i64(1), 0.0
        improve(work, model, min(n, LOCAL_MATCHES), LOCAL_LIMIT * score.threshold_px2, cauchy, 0.0)
        measure(work, model, n, 0.0, 0.0)
        score = judge(work, model, s, MOST_SOLUTIONS[kind], state[at.BEST_RANK])
        if score.rank < state[at.BEST_RANK] and score.log_nfa <= 0:
            if dimension_of(kind) == 1:
                if score.rank < state[at.BEST_RANK] * (1 + NEW_BASIN_GAIN):
                    state[at.INNER] = INNER_SAMPLES * (n - score.inliers) // n
                _gather_near(work, n, NEAR_LIMIT * score.threshold_px2)
            copy_model(model, past(state, at.BEST))
            state[at.BEST_RANK], state[at.NEEDED] = score.rank, RIVAL_SHARE * score.inliers
            state[at.GATE_PX2] = max(score.threshold_px2, (state[at.MOST_PX] / 8) ** 2)
            ranked = state[at.BEST_FIRST] != 0
            state[at.ENOUGH] = enough_iterations(work.errors, score.threshold_px2, pool, choices, s, ranked)
        if not score.rank < before - LOCAL_GAIN * abs(before):
            break
    if abs(score.rank / best_before - 1) < NEW_BASIN_GAIN:
        state[at.INNER] = max(state[at.INNER] - SAME_BASIN_SAMPLES, 0.0)


@inline
def _climb(work: Work, n: int, s: int, above_chance: float) -> None:
    """If the model last measured has the most matches under the gate so far, they are likelier right than the rest."""
    state, count = work.state, 0
    for slot in range(n):
        count += work.errors[slot] < state[at.GATE_PX2]
    if count > max(state[at.RECORD], 2 * s):
        state[at.RECORD], state[at.NEEDED], state[at.INNER] = count, min(count, above_chance), INNER_SAMPLES
        _gather_near(work, n, state[at.GATE_PX2])


@inline
def _gather_near(work: Work, n: int, limit_px2: float) -> None:
    count = 0
    for slot in range(n):
        work.near[count] = slot
        count += work.errors[slot] < limit_px2
    work.state[at.NEAR] = count


@helper
def _polish(work: Work) -> None:
    """Make the result: the likeliest model near the best one, on all matches, under noise fitted along with it."""
    kind, state = work.kind, work.state
    n, total, settled = i64(state[at.DISTINCT]), i64(state[at.MATCHES]), False
    s = SAMPLE_SIZE[kind]
    model, result = stack(MODEL_SIZE, np.float64), past(state, at.RESULT)
    copy_model(past(state, at.BEST), model)
    for step in range(POLISH_STEPS + 1):
        measure(work, model, total, 0.0, 0.0)
        score = judge(work, model, s, MOST_SOLUTIONS[kind], math.inf)
        if step and not (score.log_nfa <= 0 and score.rank < 0.5 * state[at.BEST_RANK]):  # the step overshot
            measure(work, result, total, 0.0, 0.0)
            break
        copy_model(model, result)
        state[at.LOG_NFA], state[at.THRESHOLD_PX] = score.log_nfa, math.sqrt(score.threshold_px2)
        if settled or step == POLISH_STEPS:
            break
        noise = fit_noise(work.histogram, n, score.inliers, score.median_px2, state[at.ALPHA0], dimension_of(kind))
        leverage = MOST_LEVERAGE * s / score.inliers if dimension_of(kind) == 1 else 0.0
        fall = improve(work, model, total, state[at.MOST_PX] ** 2, noise, leverage)
        settled = fall < SETTLED * score.median_px2
