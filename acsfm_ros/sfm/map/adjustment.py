"""Bundle adjustment of a part of the map, and removal of what does not fit afterwards."""

from collections.abc import Collection

import numpy as np

from ...geometry.lens import bearing_of
from ...geometry.rays import RHO
from ...jit import F32x2, F64x2, F64x3, I64x1, kernel
from ...optimise.adjuster import Adjusted, adjust
from ...optimise.equations import Free
from ...optimise.factors import Distance, Factor, LensPrior, independent
from ...optimise.reprojection import Reprojection
from ...optimise.state import State
from .edits import Map
from .spans import span_factors
from .storage import DEPTH_PRIOR_PX, MEASURED_PX, Observations

FINAL_STRICTNESS = 0.35
"""Cauchy's scale is the a contrario threshold, and this share of it once no drift is left to explain large errors."""
PATIENCE = 3.0
"""An observation goes when its error is this many thresholds: below that it may be a sign of drift, not a mistake."""
BLIND_PX = 1.0
"""A point that would show less parallax even at its prior distance stays there. Any depth fits the noise, and those
that it suggests drift to infinity, which would give the rest of the map another scale."""
GAUGE_SIGMA = 2.5e-4
"""Of the distance that holds the scale, as a share of the scene's."""
LENS_SIGMAS = np.array([0.029, 0.016, 0.009, 0.005, 0.005])
"""How far a lens's unknowns go in one adjustment, unless the motion shows that they must."""


class Problem:
    """The poses and points of some keyframes. The other keyframes that see those points are held, and so is the first
    if there is no other."""

    def __init__(self, world: Map, rows: np.ndarray) -> None:
        points = world.points_of(rows)
        self.world, self.seen = world, world.observations(points[world.views[points] > 1])
        self.free = np.zeros(world.count, bool)
        self.free[rows] = (rows >= world.frozen) & ~world.keyframes["given"][rows]
        if len(self.seen.rows) and self.free[self.seen.rows].all():
            self.free[self.seen.rows.min()] = False
        thresholds_px = world.keyframes["threshold_px"]  # 0 for a map's first keyframe, which nothing located
        self.thresholds_px = np.maximum(thresholds_px, np.sort(thresholds_px[rows])[len(rows) // 2] or 1.0)
        self.priors_px = np.full(len(self.seen.points), DEPTH_PRIOR_PX)

    def solve(
        self, iterations: int, cameras: Collection[int] = (), focals: bool = True, centres: bool = False,
        strictness: float = 1, start: tuple[np.ndarray, np.ndarray] | None = None, draws: int = 0,
    ) -> Adjusted:  # fmt: skip
        """The lenses of the `cameras` are free. `start` is other poses and rays than the map's to begin from."""
        world, seen, ids, rows = self.world, self.seen, sorted(self.world.cameras), np.flatnonzero(self.free)
        poses, rays = start or (world.poses, world.points["ray"][seen.points])
        lenses, free = np.array([world.cameras[key].lens for key in ids]), np.searchsorted(ids, sorted(cameras))
        prior_rho = world.points["prior_rho"][seen.points]
        reprojection = Reprojection(
            seen.rows, seen.index, seen.pixels, np.searchsorted(ids, world.keyframes["camera"]),
            strictness * self.thresholds_px, np.column_stack([prior_rho, (self.priors_px / prior_rho) ** 2]),
        )  # fmt: skip
        factors = [*span_factors(world, rows), *self._gauge()]
        if cameras:
            factors.append(LensPrior(free[:, None], independent(np.tile(LENS_SIGMAS, (len(free), 1))), lenses[free]))
        unknowns = State(poses, rays, lenses), Free(rows, free, focals, centres)
        return adjust(*unknowns, reprojection, factors, iterations=iterations, draws=draws)

    def loosen_priors(self, which: np.ndarray | bool) -> None:
        """A depth's prior is its own last estimate, and proves nothing. Only across a turn must it carry the scale."""
        turned, at_turn = self.world.keyframes["turned"], np.zeros(len(self.seen.points), bool)
        at_turn[self.seen.index[(turned | np.append(turned[1:], False))[self.seen.rows]]] = True
        self.priors_px[which & ~at_turn] /= 100

    def _gauge(self) -> list[Factor]:
        """With so few keyframes held, the depth priors would change the scale: hold the longest distance from one.

        Verified odometry sets a metric map's scale, and across a turn on the spot only those priors can.
        """
        world, rows = self.world, np.flatnonzero(np.bincount(self.seen.rows))
        held = rows[~self.free[rows]]
        if (
            len(held) > 2
            or np.isfinite(world.keyframes["odometry"][rows]).any()
            or world.keyframes["turned"][rows].any()
        ):
            return []
        lengths = np.linalg.norm(world.poses[rows, :3, 3] - world.poses[held[0], :3, 3], axis=1)
        covariance = independent(GAUGE_SIGMA * world.keyframes["distance"][held[:1], None])
        return [Distance(np.array([[held[0], rows[lengths.argmax()]]]), covariance, lengths.max(keepdims=True))]

    def adopt(self, result: Adjusted) -> None:
        world, seen, rows = self.world, self.seen, np.flatnonzero(self.free)
        world.set_keyframes(rows, pose=result.state.poses[rows])
        world.set_points(seen.points, ray=result.state.rays, parallax_px=result.parallax_px)
        measured = result.parallax_px > MEASURED_PX
        world.set_points(seen.points[measured], prior_rho=result.state.rays[measured, RHO])
        if world.keyframes["turned"][rows].any():
            _hold_blind(world, seen)
        wrong = (result.errors_px > PATIENCE * self.thresholds_px[seen.rows]) & (seen.rows >= world.frozen)
        world.observe(seen.rows[wrong], seen.slots[wrong], -1)
        world.set_points(seen.points[world.views[seen.points] < 2], parallax_px=0)
        which, slots = np.nonzero((world.seen[rows] >= 0) & (world.views[world.seen[rows]] == 1))
        lone = world.seen[rows[which], slots]  # seen once, so they must follow their keyframe
        rays = world.points["ray"][lone]
        _aim(rays, world.lenses_of(rows), world.poses[rows], which.copy(), world.pixels[rows[which], slots])
        world.set_points(lone, ray=rays)


def refine(world: Map, rows: np.ndarray, iterations: int, strictness: float = 1) -> None:
    """Adjust these keyframes' poses and points."""
    if len(rows) and len((problem := Problem(world, rows)).seen.points):
        problem.adopt(problem.solve(iterations, strictness=strictness))


@kernel
def _aim(rays: F64x2, lenses: F64x2, poses: F64x3, views: I64x1, marks: F32x2) -> None:
    for i, view in enumerate(views):
        x, y, z = bearing_of(lenses[view], np.float64(marks[i, 0]), np.float64(marks[i, 1]))
        for c in range(3):
            rays[i, c] = poses[view, c, 3]
            rays[i, 3 + c] = poses[view, c, 0] * x + poses[view, c, 1] * y + poses[view, c, 2] * z


def _hold_blind(world: Map, seen: Observations) -> None:
    """Put the points that were only seen from one spot back at their prior distance."""
    centres, starts = world.poses[seen.rows, :3, 3], np.searchsorted(seen.index, np.arange(len(seen.points)))
    baselines = np.maximum.reduceat(np.linalg.norm(centres - centres[starts][seen.index], axis=1), starts)
    blind = seen.points[baselines * world.points["prior_rho"][seen.points] * world.camera_of(-1).focal_px < BLIND_PX]
    world.set_points(blind, rho=world.points["prior_rho"][blind])
