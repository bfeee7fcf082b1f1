"""The state of a run, and how it judges one model."""

import math

import numpy as np

from ..geometry.solvers.memory import Pointer, past, stack
from ..geometry.solvers.vectors import MODEL_SIZE
from ..jit import helper
from .matches import LANES, TARGET, place_of
from .models import FUNDAMENTAL, copy_model, residuals
from .nfa import BINS, EDGES_PX2, bin_ending_at, bin_of, clear, least_nfa

# A run's state is one array of floats, so that Python can suspend it. First comes the problem,
KIND, MATCHES, DISTINCT, ALPHA0, LEAST_PX, MOST_PX, BEST_FIRST, LEAST_SHARE = range(8)
# then the search's progress,
ITERATION, ENOUGH, SAMPLE_NFA, BEST_NFA, GATE_PX2, NEEDED = range(8, 14)
# the polished result, and two models.
LOG_NFA, THRESHOLD_PX, BEST = range(14, 17)
RESULT = BEST + MODEL_SIZE
STATE_SIZE = RESULT + MODEL_SIZE

REJECTION_SIGMAS = 2.5
LEAST_DECOYS, MOST_DECOYS = 512, 4096


@helper
def measure(kind: int, data: Pointer, n: int, model: Pointer, gate_px2: float, needed: float, errors: Pointer) -> bool:
    """Fill `errors`, but give up as soon as `needed` matches are unlikely to fall under the gate."""
    single = stack(MODEL_SIZE, np.float32)
    copy_model(model, single)
    count, share = 0, needed / n
    for start in range(0, n, LANES):
        block = past(data, place_of(start))
        count += residuals(kind, single, block, past(block, TARGET), gate_px2, past(errors, start))
        seen = min(start + LANES, n)
        short = share * seen - count
        if short > 0 and short * short * n > REJECTION_SIGMAS**2 * share * (1 - share) * seen * (n - seen):
            return False
    return True


@helper
def judge(
    state: Pointer,
    data: Pointer,
    model: Pointer,
    errors: Pointer,
    s: int,
    log_models: float,
    bar: float,
    log_factorial: Pointer,
) -> tuple[float, float, float, int, float]:
    """(rank, log10 NFA, squared threshold, inliers, their median squared error) of a model with these `errors`.

    The rank is the NFA against the even background, which compares models without sampling noise. A model that ranks
    under `bar` is also tried on decoys, each source with another match's target. If those fit it more often than the
    background says, as among clustered points, their rate is the background.
    """
    kind, n = np.int64(state[KIND]), np.int64(state[DISTINCT])
    dimension, log_alpha0 = 1.0 if kind <= FUNDAMENTAL else 2.0, math.log10(state[ALPHA0])
    first, last = bin_ending_at(state[LEAST_PX]), bin_ending_at(state[MOST_PX])
    histogram = stack(BINS, np.int32)
    clear(histogram)
    for i in range(n):
        histogram[bin_of(errors[i])] += 1
    rank, best, inliers = least_nfa(histogram, n, s, log_models, log_alpha0, dimension, first, last, log_factorial)
    log_nfa = rank
    if rank < bar and first < last:
        decoys, single, wrong = stack(BINS, np.int32), stack(MODEL_SIZE, np.float32), stack(LANES, np.float32)
        clear(decoys)
        copy_model(model, single)
        tried, start, shift = 0, 0, 1
        while tried < min(max(n, LEAST_DECOYS), MOST_DECOYS) and shift < min(n, LANES):
            block = past(data, place_of(start))
            residuals(kind, single, block, past(block, TARGET + shift), 0.0, wrong)
            for i in range(min(LANES, n - start) - shift):
                decoys[bin_of(wrong[i])] += 1
                tried += 1
            start, shift = (start + LANES, shift) if start + LANES < n else (0, shift + 1)
        hits, excess = 0, 1.0
        for i in range(last + 1):
            hits += decoys[i]
            if decoys[i]:
                expected = tried * state[ALPHA0] * (math.sqrt(EDGES_PX2[i]) if kind <= FUNDAMENTAL else EDGES_PX2[i])
                if hits - 2 * math.sqrt(hits) > expected:
                    excess = max(excess, (hits + math.sqrt(hits)) / expected)
        if excess > 1:
            log_alpha0 += math.log10(excess)
            log_nfa, best, inliers = least_nfa(
                histogram, n, s, log_models, log_alpha0, dimension, first, last, log_factorial
            )
    median, below = 0, np.int64(histogram[0])
    while 2 * below < inliers:
        median += 1
        below += histogram[median]
    return rank, log_nfa, EDGES_PX2[best], inliers, EDGES_PX2[median]
