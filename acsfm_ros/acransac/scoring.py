"""How the loop measures and judges one model."""

import math
from typing import NamedTuple

import numpy as np

from ..geometry.solvers.memory import Pointer, i64, past, stack
from ..geometry.solvers.vectors import MODEL_SIZE, cross, dot
from ..jit import helper, inline
from .matches import LANES, TARGET, U_RAY, column, place_of
from .models import copy_model, dimension_of, residuals
from .nfa import BINS, EDGES_PX2, bin_ending_at, bin_of, clear, least_nfa
from .state import ALPHA0, DISTINCT, LEAST_PX, MOST_PX, THRESHOLD_PX, Work

REJECTION_SIGMAS = 2.5
LEAST_DECOYS, MOST_DECOYS = 512, 4096
LINE_TRIALS = 16


class Score(NamedTuple):
    rank: float
    """log10 NFA summed over all meaningful thresholds or, if there is none, its least value. A sharp model so beats one
    that gathers near misses, such as a facade's repeated windows."""
    log_nfa: float
    threshold_px2: float
    inliers: int
    median_px2: float
    """Of the inliers' squared errors."""


@inline
def measure(work: Work, model: Pointer, n: int, gate_px2: float, needed: float) -> bool:
    """Fill `work.errors`, but give up as soon as `needed` of the n matches are unlikely to fall under the gate."""
    single = stack(MODEL_SIZE, np.float32)
    copy_model(model, single)
    count, share = 0, needed / n
    for start in range(0, n, LANES):
        block = past(work.data, place_of(start))
        count += residuals(work.kind, single, block, past(block, TARGET), gate_px2, past(work.errors, start))
        seen = min(start + LANES, n)
        short = share * seen - count
        if short > 0 and short * short * n > REJECTION_SIGMAS**2 * share * (1 - share) * seen * (n - seen):
            return False
    return True


@helper
def judge(work: Work, model: Pointer, s: int, models: int, bar: float) -> Score:
    """Score the model last measured, as one of `models` fitted to s matches. Only a rank under `bar` meets decoys."""
    state, histogram, table = work.state, work.histogram, work.log_factorial
    n, dimension, alpha0 = i64(state[DISTINCT]), dimension_of(work.kind), state[ALPHA0]
    first, last = bin_ending_at(state[LEAST_PX]), bin_ending_at(state[MOST_PX])
    clear(histogram)
    for i in range(n):
        histogram[bin_of(work.errors[i])] += 1
    log_nfa, best, inliers, area = least_nfa(histogram, n, s, models, alpha0, dimension, first, last, table)
    rank = area if area < 0 else log_nfa
    if rank < bar and first < last:
        rate = _decoy_rate(work, model, n, last)
        if rate > alpha0:
            log_nfa, best, inliers, _ = least_nfa(histogram, n, s, models, rate, dimension, first, last, table)
    median, below = 0, i64(histogram[0])
    while 2 * below < inliers:
        median += 1
        below += histogram[median]
    return Score(rank, log_nfa, EDGES_PX2[best], inliers, EDGES_PX2[median])


@inline
def _decoy_rate(work: Work, model: Pointer, n: int, last_bin: int) -> float:
    """alpha0, raised if decoys fit the model clearly more often than it says, as they do among clustered points.

    A decoy is one match's source with another's target.
    """
    decoys, single, errors = stack(BINS, np.int32), stack(MODEL_SIZE, np.float32), stack(LANES, np.float32)
    clear(decoys)
    copy_model(model, single)
    tried, start, shift = 0, 0, 1
    while tried < min(max(n, LEAST_DECOYS), MOST_DECOYS) and shift < min(n, LANES):
        block = past(work.data, place_of(start))
        residuals(work.kind, single, block, past(block, TARGET + shift), 0.0, errors)
        for i in range(min(LANES, n - start) - shift):
            decoys[bin_of(errors[i])] += 1
            tried += 1
        start, shift = (start + LANES, shift) if start + LANES < n else (0, shift + 1)
    hits, rate = 0, work.state[ALPHA0]
    for i in range(last_bin + 1):
        hits += decoys[i]
        if decoys[i]:
            exposure = tried * (math.sqrt(EDGES_PX2[i]) if dimension_of(work.kind) == 1 else EDGES_PX2[i])
            if hits - 2 * math.sqrt(hits) > exposure * work.state[ALPHA0]:
                rate = max(rate, (hits + math.sqrt(hits)) / exposure)
    return rate


@helper
def on_one_line(work: Work, s: int) -> bool:
    """Whether the result's inliers lie within three thresholds of one image line, which leaves the model free.

    Up to 2 s - 3 of them may lie off it, since a free model takes in a few wrong matches.
    """
    n, threshold_px2 = i64(work.state[DISTINCT]), work.state[THRESHOLD_PX] ** 2
    trials, previous = 0, -1
    for slot in range(n):
        if work.errors[slot] < threshold_px2:
            at = place_of(slot) + TARGET
            if previous >= 0:
                line, on, off = cross(column(work.data, previous), column(work.data, at)), 0, 0
                for other in range(n):
                    if work.errors[other] < threshold_px2:
                        there = place_of(other) + TARGET
                        gap, u = dot(line, column(work.data, there)), column(work.data, there + U_RAY)
                        far = gap * gap * dot(u, u) > 9 * threshold_px2 * dot(line, line)
                        on, off = on + 1 - far, off + far
                        if off > 2 * s - 3:
                            break
                if off <= 2 * s - 3 and on > 3 * off:
                    return True
                trials += 1
                if trials == LINE_TRIALS:
                    break
            previous = at
    return False
