"""The normal equations of an adjustment: which block stands where, what is added to them, and their solution."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..geometry.skyline import back_substitute, row_origins
from ..jit import F64x1, F64x2, F64x4, I32x1, I32x2, I64x1, I64x2, kernel
from .factors import Factor
from .reprojection import Reprojection, measure
from .schur import solve_step
from .state import Kind, State

PIXEL_SIGMA = 0.5
"""The error of an observation, which sets the weight of the factors beside them."""
WORTH_REORDERING = 1e9
"""Above so many operations in all solutions, a better order of the blocks repays importing SciPy to find it."""


@dataclass(frozen=True)
class Free:
    """What may change besides the points and the vectors. A free lens has free radial distortion."""

    poses: np.ndarray
    lenses: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """Both are indices."""
    focals: bool = True
    centres: bool = False


class NormalEquations:
    """The free blocks form a skyline matrix, with the lenses last. A coupling joins a point to one of them."""

    def __init__(self, state: State, free: Free, seen: Reprojection, factors: Sequence[Factor], steps: int) -> None:
        self._seen, self._parts = seen, np.array([free.focals, free.centres])
        self._free = free.poses, np.arange(len(state.vectors)), free.lenses
        self._counts, self._points = [len(state[kind]) for kind in Kind], len(state.rays)
        self._factors = [factor for factor in factors if len(factor.unknowns)]
        self._roots = [PIXEL_SIGMA * np.linalg.inv(np.linalg.cholesky(each.covariances)) for each in self._factors]
        self.errors_px = np.empty(len(seen.views))
        self._lay_out(np.arange(size := sum(map(len, self._free))))
        if steps * (work := self._work()) > WORTH_REORDERING:
            self._lay_out(self._narrow_places())
            if self._work() > work:
                self._lay_out(np.arange(size))
        self._matrix, self._rhs = np.empty(self._origins[-1]), np.empty(6 * size)
        self._own, self._couplings = np.empty((self._points, 9)), np.empty((len(self._coupled), 3, 6))

    def measure(self, state: State, linearise: bool) -> float:
        """Gives the cost and fills `errors_px`. With `linearise`, it sets up the equations there."""
        seen = self._seen
        cost = measure(
            state.poses, state.rays, state.lenses, self._blocks[Kind.POSE], self._blocks[Kind.LENS],
            seen.lens_of_view, seen.scales_px, self._parts, self._view_starts, self._by_view, seen.points, seen.marks,
            seen.depth_priors, self._coupling_of, self.errors_px,
            linearise, self._matrix, self._origins, self._rhs, self._couplings, self._own,
        )  # fmt: skip
        for factor, roots, blocks in zip(self._factors, self._roots, self._factor_blocks):
            residuals, jacobians = factor.at(state)
            residuals = (roots @ residuals[..., None])[..., 0]
            cost += float(np.vdot(residuals, residuals))
            if linearise:
                _add_factors(blocks, residuals, roots[:, None] @ jacobians, self._matrix, self._origins, self._rhs)
        return cost

    def stepped(self, state: State, damping: float) -> tuple[State, np.ndarray]:
        """The state after the step that solves them, and each point's parallax."""
        state, parallax_px = state.copy(), np.empty(self._points)
        solve_step(
            state.rays, self._seen.depth_priors, damping, self._matrix, self._origins, self._first, self._rhs,
            self._couplings, self._coupled, self._coupling_starts, self._own, parallax_px,
        )  # fmt: skip
        for kind, free in zip(Kind, self._free):
            if len(free):
                state.step(kind, free, self._rhs.reshape(-1, 6)[self._blocks[kind][free]])
        return state, parallax_px

    def draws(self, count: int) -> list[np.ndarray]:
        """After a step: see `Adjusted.draws`."""
        noise = np.random.default_rng(0).normal(size=(count, 6 * len(self._first)))
        _correlate(self._matrix, self._origins, self._first, noise)
        return [np.pad(noise, ((0, 0), (0, 6))).reshape(count, -1, 6)[:, blocks] for blocks in self._blocks]

    def _lay_out(self, places: np.ndarray) -> None:
        """Put the free blocks, kind by kind, in these places."""
        seen, self._blocks, start = self._seen, [np.full(count, -1) for count in self._counts], 0
        for blocks, free in zip(self._blocks, self._free):
            blocks[free], start = places[start : start + len(free)], start + len(free)
        self._factor_blocks = [
            np.column_stack([self._blocks[kind][which] for kind, which in zip(factor.KINDS, factor.unknowns.T)])
            for factor in self._factors
        ]
        self._first = first = np.arange(len(places))
        first[len(first) - len(self._free[Kind.LENS]) :] = 0
        for blocks in self._factor_blocks:
            _widen(blocks, first)
        self._coupling_of = np.empty((len(seen.views), 2), np.int32)
        self._coupling_starts = np.empty(self._points + 1, np.int64)
        self._coupled, self._origins, self._view_starts, self._by_view = _couple(
            self._blocks[Kind.POSE], self._blocks[Kind.LENS], seen.lens_of_view, seen.views, seen.points,
            self._coupling_of, self._coupling_starts, first,
        )  # fmt: skip

    def _work(self) -> float:
        return float(np.square(np.arange(len(self._first)) - self._first + 1).sum()) * 6**3

    def _narrow_places(self) -> np.ndarray:
        """Cuthill and McKee's reverse order, for all but the lenses."""
        from scipy.sparse import csgraph, csr_matrix, vstack

        size, lenses = len(self._first), len(self._free[Kind.LENS])
        groups = [(self._coupled, self._coupling_starts)]
        groups += [(b[b >= 0], np.append(0, (b >= 0).sum(axis=1).cumsum())) for b in self._factor_blocks]
        joins = vstack([csr_matrix((np.ones(len(b)), b, starts), (len(starts) - 1, size)) for b, starts in groups])
        joins = joins.tocsr()[:, : size - lenses]
        order = csgraph.reverse_cuthill_mckee((joins.T @ joins).tocsr(), symmetric_mode=True)
        return np.append(np.argsort(order), np.arange(size - lenses, size))


@kernel
def _widen(blocks: I64x2, first: I64x1) -> None:
    """Lower the skyline for the blocks that each row joins."""
    for joined in blocks:
        for row in joined:
            for column in joined:
                if 0 <= column < row:
                    first[row] = min(first[row], column)


@kernel
def _couple(
    pose_blocks: I64x1, lens_blocks: I64x1, lens_of: I64x1, views: I32x1, points: I32x1,
    coupling_of: I32x2, starts: I64x1, first: I64x1,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
    """Number the couplings and lower the skyline. Gives their blocks, its origins, and the observations by view."""
    coupled, count, i = np.empty(2 * len(views), np.int64), 0, 0
    for point in range(len(starts) - 1):
        starts[point], lowest, to_lens = count, len(first), -1
        while i < len(views) and points[i] == point:
            pose, lens = pose_blocks[views[i]], lens_blocks[lens_of[views[i]]]
            if pose >= 0:
                coupling_of[i, 0], coupled[count], count, lowest = count, pose, count + 1, min(lowest, pose)
            if lens >= 0 and (to_lens < 0 or coupled[to_lens] != lens):
                to_lens, coupled[count], count = count, lens, count + 1
            coupling_of[i, 1], i = to_lens, i + 1
        for coupling in range(starts[point], count):
            first[coupled[coupling]] = min(first[coupled[coupling]], lowest)
    starts[-1] = count
    view_starts, by_view = np.zeros(len(lens_of) + 2, np.int64), np.empty(len(views), np.int32)
    for view in views:
        view_starts[view + 2] += 1
    for view in range(len(lens_of)):
        view_starts[view + 2] += view_starts[view + 1]
    for i, view in enumerate(views):
        by_view[view_starts[view + 1]], view_starts[view + 1] = i, view_starts[view + 1] + 1
    return coupled[:count], row_origins(first), view_starts, by_view


@kernel
def _add_factors(blocks: I64x2, residuals: F64x2, jacobians: F64x4, matrix: F64x1, origins: I64x1, rhs: F64x1) -> None:
    for i in range(len(blocks)):
        for a, row in enumerate(blocks[i]):
            for k in range(residuals.shape[1] if row >= 0 else 0):
                for r in range(6):
                    rhs[6 * row + r] -= jacobians[i, a, k, r] * residuals[i, k]
                    for b, column in enumerate(blocks[i]):
                        for c in range(6 if 0 <= column <= row else 0):
                            matrix[origins[6 * row + r] + 6 * column + c] += (
                                jacobians[i, a, k, r] * jacobians[i, b, k, c]
                            )


@kernel
def _correlate(factor: F64x1, origins: I64x1, first: I64x1, noise: F64x2) -> None:
    for draw in noise:
        back_substitute(factor, origins, first, draw)
