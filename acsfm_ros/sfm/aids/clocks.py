"""Other ways to read an aid's timestamps, and the delays at which it turns as the camera does."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...geometry.poses import Trajectory, angle_of, invert

UNITS = {"milliseconds": 1e-3, "microseconds": 1e-6, "nanoseconds": 1e-9}
STEPS_S = 1e-4, 20.0
"""The least and the most time between two poses that a unit may lead to."""
REACH_S, GRID_S = 60.0, 0.04
"""Delays are sought this far round none, and round the one that makes the aid begin with the frames."""


def clocks_of(aid: Trajectory, frame_s: float = 1) -> Iterator[tuple[str, Trajectory]]:
    """The aid as it is, and then under each other reading of its stamps, with the words for that."""
    yield "", aid
    step = np.median(np.diff(aid.times)) if len(aid) > 1 else 0
    for name, unit_s in UNITS.items():
        if STEPS_S[0] < step * unit_s < STEPS_S[1]:
            yield f"the stamps are in {name}", replace(aid, times=aid.times * unit_s)
    if step == 1 != frame_s:
        yield "the stamps are frame numbers", replace(aid, times=aid.times * frame_s)


def delays_to_try(aid: Trajectory, first_s: float) -> np.ndarray:
    grid, to_begin_s = np.arange(-REACH_S, REACH_S, GRID_S), aid.times[0] - first_s
    return np.r_[grid, grid[np.abs(grid + to_begin_s) > REACH_S] + to_begin_s]


def likely_delays(aid: Trajectory, first_s: float, times: np.ndarray, angles: np.ndarray, count: int) -> list[float]:
    """Where the aid turns by these angles between these times (n, 2). Angles are the same in every convention."""
    delays = delays_to_try(aid, first_s)
    inside = (aid.times[0] <= times[:, 0] + delays[:, None]) & (times[:, 1] + delays[:, None] <= aid.times[-1])
    delays = delays[inside.mean(axis=1) > 0.5]
    poses = aid.sample(times + delays[:, None, None])
    theirs = angle_of(invert(poses[:, :, 0]) @ poses[:, :, 1])
    known = np.isfinite(theirs + angles)
    # Shares of the whole turn are compared, since a guessed focal length scales every angle.
    shares = [np.where(known, each, 0) for each in (theirs, angles)]
    costs = np.abs(np.subtract(*(each / (each.sum(axis=1, keepdims=True) + 1e-9) for each in shares))).sum(axis=1)
    dips = np.flatnonzero((costs < np.r_[np.inf, costs[:-1]]) & (costs <= np.r_[costs[1:], np.inf]))
    return delays[dips[np.argsort(costs[dips])[:count]]].tolist()


def delay_words(delay_s: float, slight_s: float = 0) -> str:
    """Nothing for a slight delay."""
    words = f"the stamps are {abs(delay_s):.2f} s {'late' if delay_s > 0 else 'early'}"
    return words if abs(delay_s) > slight_s else ""


def seems_that(faults: list[str]) -> str:
    return "it seems that " + ", and that ".join(faults)


def span_words(aid: Trajectory, first_s: float) -> str:
    return f"({aid.times[0]:.3f} to {aid.times[-1]:.3f} s) miss those of the frames (from {first_s:.3f} s)"
