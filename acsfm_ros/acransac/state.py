"""A run's state: one array of floats, so that Python can suspend it between calls of the loop."""

from typing import NamedTuple

from ..geometry.solvers.memory import Pointer
from ..geometry.solvers.vectors import MODEL_SIZE

# The problem: the model, how many matches there are and how many are distinct, the background, the thresholds' range,
# whether the matches are ranked, and the least share of inliers worth looking for.
KIND, MATCHES, DISTINCT, ALPHA0, LEAST_PX, MOST_PX, BEST_FIRST, LEAST_SHARE = range(8)
# These start at infinity: the iteration at which to stop, the best rank of a raw and of an optimised model, and the
# result's NFA.
ENOUGH, RAW_RANK, BEST_RANK, LOG_NFA = range(8, 12)
# These start at zero: samples drawn; the early test, which wants NEEDED errors under the gate; samples still to draw
# among the matches near the best model, and how many those are; the most errors under the gate
# before any model was meaningful; and the result's threshold.
ITERATION, GATE_PX2, NEEDED, INNER, NEAR, RECORD, THRESHOLD_PX = range(12, 19)
# The best model, and the same after its polish.
BEST = 19
RESULT = BEST + MODEL_SIZE
STATE_SIZE = RESULT + MODEL_SIZE


class Work(NamedTuple):
    """What the parts of the loop share. `errors` and `histogram` belong to the model last measured and judged."""

    kind: int
    state: Pointer
    data: Pointer
    errors: Pointer
    histogram: Pointer
    near: Pointer
    log_factorial: Pointer
