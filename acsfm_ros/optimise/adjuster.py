"""The one adjuster: Levenberg-Marquardt over poses, points, lenses and further state.

It minimises the robust cost of the observations, in squared pixels, plus each factor's squared error in standard
deviations, one of which counts as `PIXEL_SIGMA`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .equations import Free, NormalEquations
from .factors import Factor
from .reprojection import Reprojection
from .state import State

CONVERGED = 1e-4
"""A step that lowers the cost by less than this share is the last."""
UPHILL = 2
"""So many steps in a row may raise the cost before they are undone: a long step leaves a curved valley, such as that of
a focal length along a road, and the next one drops back into it."""


@dataclass(frozen=True)
class Adjusted:
    state: State
    errors_px: np.ndarray
    """For each observation."""
    parallax_px: np.ndarray
    """For each point: how far its images would move, root sum of squares, if it went to infinity."""
    draws: list[np.ndarray]
    """For each kind, (d, blocks, 6): steps drawn from the joint covariance, for an error of one pixel in each
    coordinate. They describe the problem as it stood before the first step. What is held has none."""


def adjust(
    start: State, free: Free, seen: Reprojection, factors: Sequence[Factor] = (), *, iterations: int, draws: int = 0
) -> Adjusted:
    """Damping holds the gauge, so no pose need be fixed."""
    equations, best = NormalEquations(start, free, seen, factors, iterations), start.copy()
    state, least, damping, steps, uphill, was_undone = best, np.inf, 1e-6, 0, 0, False
    parallax_px, drawn = np.zeros(len(start.rays)), list[np.ndarray]()
    while True:
        goes_on = steps < iterations
        cost = equations.measure(state, linearise=goes_on)
        if state is best or cost <= least:
            if not goes_on or (not was_undone and least - cost < CONVERGED * cost):
                return Adjusted(state, equations.errors_px, parallax_px, drawn)
            best, least, uphill, damping = state, cost, 0, damping if was_undone else max(damping / 10, 1e-8)
        elif (uphill := uphill + 1) > UPHILL or not goes_on or not np.isfinite(cost):
            state, damping, was_undone = best, max(damping * 30, 1e-4), True
            continue
        state, measured_px = equations.stepped(state, damping)
        parallax_px = parallax_px if uphill else measured_px  # a step uphill may yet be undone
        drawn = equations.draws(draws) if draws and not steps else drawn
        steps, was_undone = steps + 1, False
