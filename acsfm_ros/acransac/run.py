"""Matches made ready for the loop, and one model's resumable search on them."""

import math

import numpy as np

from ..geometry.camera import Camera
from ..geometry.solvers.vectors import MODEL_SIZE
from . import nfa
from .loop import search
from .matches import AREA, BLOCK, CELLS_PER_MATCH, CENTRE, DIAGONAL, LANES, SUMMARY_SIZE, pack
from .models import FUNDAMENTAL, SAMPLE_SIZE
from .state import ENOUGH, ITERATION, LOG_NFA, RESULT, STATE_SIZE, THRESHOLD_PX

MAX_ITERATIONS = 10_000
LEAST_SHARE = 0.02
"""Models with a smaller share of inliers, over what chance gives, are rejected early."""
NO_MODELS = np.empty((0, MODEL_SIZE))
MOST_CELL_BITS = 22
TRANSFER_LOG_NFA = -2.0
"""A transfer model must reach this. Its bound is so tight that NFA <= 1 passes about one junk set in a hundred."""


def as_rows(values: np.ndarray, name: str, width: int) -> np.ndarray:
    """Any array of shape (n, width), or OpenCV's (n, 1, width), as kernels take it."""
    try:
        rows = np.asarray(values, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers of shape (n, {width})") from error
    if rows.shape[1:] not in ((width,), (1, width)) and rows.shape != (0,):
        raise ValueError(f"{name} must have shape (n, {width}), not {rows.shape}")
    rows = rows if rows.ndim == 2 else rows.reshape(-1, width)
    return rows if rows.flags.writeable else rows.copy()


class Matches:
    """Sources and their target pixels. The sources are pixels of `source_camera` or, if that is None, points."""

    def __init__(
        self,
        source: np.ndarray,
        target: np.ndarray,
        source_camera: Camera | None,
        camera: Camera,
        epipolar: bool,
        window_px: float | None,
    ) -> None:
        names = ("pixels1", "pixels2") if source_camera else ("points", "pixels")
        source, target = as_rows(source, names[0], 2 if source_camera else 3), as_rows(target, names[1], 2)
        n = self.count = len(source)
        if len(target) != n:
            raise ValueError(f"{names[0]} has {n} rows and {names[1]} has {len(target)}")
        if window_px is not None and not window_px > 0:
            raise ValueError(f"window_px must be positive, not {window_px}")
        diagonal_px = math.hypot(camera.width, camera.height)
        self.blocks = np.empty((n // LANES + 2) * BLOCK, np.float32)
        slots, summary = np.zeros(2 * n, np.int32), np.zeros(SUMMARY_SIZE)
        summary[DIAGONAL] = diagonal_px
        cells = np.zeros(1 << min((4 * n * CELLS_PER_MATCH).bit_length(), MOST_CELL_BITS), np.uint8)
        lenses = (source_camera or camera).lens, camera.lens
        self.distinct = pack(source, target, *lenses, epipolar, cells, self.blocks, slots, summary) if n else 0
        if self.distinct < 0:
            raise ValueError(f"{names[int(np.isfinite(source).all())]} holds a value that is not finite")
        self.slots, self.ranked, self.centre = slots[:n], slots[n : n + self.distinct], summary[CENTRE:]

        # A wrong match falls within e pixels of a line, or of a point, with probability alpha0 e or alpha0 e^2.
        spread = summary.tolist()
        area_px2 = max(spread[AREA], 1e-9)
        self.line_alpha0 = 2 * max(spread[DIAGONAL] / area_px2, diagonal_px / (camera.width * camera.height))
        self.point_alpha0 = math.pi / min(area_px2, camera.width * camera.height)
        self.most_px = nfa.LARGEST_SHARE * diagonal_px
        if window_px:
            self.line_alpha0 = max(self.line_alpha0, 4 / (math.pi * window_px))
            self.point_alpha0 = max(self.point_alpha0, window_px**-2)
            self.most_px = min(self.most_px, window_px)


class Run:
    """The search for one kind of model. Advancing it in several steps draws the samples that one step would."""

    def __init__(self, kind: int, matches: Matches, best_first: bool = False, least_share: float = LEAST_SHARE) -> None:
        self._most_log_nfa = 0.0 if kind <= FUNDAMENTAL else TRANSFER_LOG_NFA
        self.matches = matches
        self.possible = matches.distinct >= 2 * SAMPLE_SIZE[kind]
        alpha0 = matches.line_alpha0 if kind <= FUNDAMENTAL else matches.point_alpha0
        alpha0, most_px = (nfa.FIXED_ALPHA0, nfa.forced_px) if nfa.forced_px else (alpha0, matches.most_px)
        problem = kind, matches.count, matches.distinct, alpha0, nfa.forced_px, most_px, best_first, least_share
        self.state = np.zeros(STATE_SIZE)
        self.state[: LOG_NFA + 1] = *problem, math.inf, math.inf, math.inf, math.inf
        self.near = np.empty(matches.count, np.int32)
        self.squares = np.empty(matches.count + LANES, np.float32)

    def advance(self, iterations: int, given: np.ndarray = NO_MODELS, pool: np.ndarray | None = None) -> bool:
        """Try `given` models, then sample the slots in `pool`, by default all. Says whether the run has a result."""
        if self.possible:
            matches = self.matches
            pool, table = matches.ranked if pool is None else pool, nfa.log_factorials(matches.count)
            search(self.state, matches.blocks, pool, given, int(iterations), self.squares, self.near, table)
        return self.log10_nfa <= self._most_log_nfa

    @property
    def iterations(self) -> int:
        return int(self.state[ITERATION])

    @property
    def confident(self) -> bool:
        return not self.possible or bool(self.state[ITERATION] >= self.state[ENOUGH])

    @property
    def log10_nfa(self) -> float:
        return self.state.item(LOG_NFA)

    @property
    def threshold_px(self) -> float:
        return self.state.item(THRESHOLD_PX)

    @property
    def model(self) -> np.ndarray:
        return self.state[RESULT:]

    @property
    def matrix(self) -> np.ndarray:
        return self.state[RESULT : RESULT + 9].reshape(3, 3)

    def within(self, threshold_px: float, slots: np.ndarray) -> np.ndarray:
        """Those of the slots whose error under the result is below the threshold."""
        return slots[self.squares.take(slots) < threshold_px * threshold_px]

    def inlier_slots(self) -> np.ndarray:
        return self.within(self.threshold_px, self.matches.ranked)

    def verdict(self) -> tuple[np.ndarray, float, float]:
        """The inliers' mask, the threshold and the NFA."""
        threshold_px = self.threshold_px
        return self.squares.take(self.matches.slots) < threshold_px * threshold_px, threshold_px, self.log10_nfa
