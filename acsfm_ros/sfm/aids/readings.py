"""Other readings of a file of poses: conventions, clocks and delays, and the one that the images bear out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from ...geometry.poses import (
    BODY_FROM_OPTICAL,
    Trajectory,
    angle_of,
    invert,
    pose_from,
    quaternion_of,
    rotation_of,
    turn_from,
    vector_of,
)
from .clocks import clocks_of, delay_words, likely_delays
from .glimpses import Glimpses

_MIRROR = np.diag([1.0, -1, 1, 1])
ORDERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "": lambda poses: poses,
    "the quaternion has w first": lambda p: pose_from(rotation_of(np.roll(quaternion_of(p), -1, -1)), p[..., :3, 3]),
}
SENSES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "": lambda poses: poses,
    "they are camera from world": invert,
    "the rotations are inverted": lambda poses: pose_from(poses[..., :3, :3].swapaxes(-1, -2), poses[..., :3, 3]),
    "the axes are left-handed with y up, as Unity's": lambda poses: _MIRROR @ poses @ _MIRROR,
}
AXES = {
    "": np.eye(3),
    "the camera's axes are OpenGL's (y up, z back)": np.diag([1.0, -1, -1]),
    "the camera's axes are a body's (x forward, z up)": BODY_FROM_OPTICAL[:3, :3],
}
SLIGHT_S, SLIGHT_RAD, SLIGHT_ZOOM = 0.04, np.radians(4), 0.1
"""A delay, a turn of the camera or a change of its focal length below these is part of an imperfect sensor."""
ZOOMS, MOST_BEND = (0.4, 10.0), 0.9
SIMPLER = 1.3
"""Each fault that a reading assumes must make it fit so many times better."""
SAMPLED, DELAYS, POLISHED = 16, 3, 4
STEPS = {"delay_s": 0.08, "turn": 0.1, "lens": 0.25}
"""With which the search for each begins."""


@dataclass(frozen=True)
class Reading:
    poses: Trajectory
    """With their stamps in seconds."""
    clock: str = ""
    order: str = ""
    sense: str = ""
    axes: str = ""
    delay_s: float = 0.0
    turn: tuple[float, ...] = (0.0, 0.0, 0.0)
    """Of the optical frame within `axes`, as a rotation vector."""
    lens: tuple[float, ...] = (0.0, 0.0)
    """The logarithm of the zoom, and the bend."""

    def at(self, times: np.ndarray) -> np.ndarray:
        poses = self.poses.sample(times + self.delay_s)
        known = np.isfinite(poses[..., 0, 0])
        mount = pose_from(AXES[self.axes] @ turn_from(np.array(self.turn)), np.zeros(3))
        poses[known] = SENSES[self.sense](ORDERS[self.order](poses[known])) @ mount
        return poses

    def explain(self, glimpses: Glimpses) -> tuple[np.ndarray, np.ndarray]:
        """As `Glimpses.explain`, with NaN where there are no poses. A long lens does not shrink the errors."""
        zoom = np.exp(self.lens[0])
        seen = glimpses.through(zoom, self.lens[1]) if any(self.lens) else glimpses
        errors_rad, rho = seen.explain(self.at(glimpses.times))
        return errors_rad * max(zoom, 1), rho

    def cost(self, glimpses: Glimpses) -> float:
        """The mean error in tolerances, which a few wild glimpses do not decide. It must have poses for half."""
        if not (ZOOMS[0] < np.exp(self.lens[0]) < ZOOMS[1] and abs(self.lens[1]) < MOST_BEND):
            return np.inf
        errors = self.explain(glimpses)[0] / glimpses.tolerance_rad
        known = errors[np.isfinite(errors)]
        return float(np.expm1(np.log1p(known).mean())) if 2 * len(known) > len(errors) else np.inf

    def polished(self, glimpses: Glimpses, *names: str, rounds: int = 5) -> "Reading":
        """Compass search over these fields."""
        best, cost = self, self.cost(glimpses)
        for halvings, name in product(range(rounds), names):
            for step in np.kron(np.eye(np.size(getattr(best, name))), [[1], [-1]]) * STEPS[name] / 2**halvings:
                for _ in range(8):
                    moved = (getattr(best, name) + step).tolist()
                    value: Any = moved[0] if name == "delay_s" else tuple(moved)
                    trial = replace(best, **{name: value})
                    if not (trial_cost := trial.cost(glimpses)) < 0.995 * cost:
                        break
                    best, cost = trial, trial_cost
        return best

    def faults(self, calibrated: bool) -> list[str]:
        """How it departs from the documented reading, in words."""
        faults = [self.clock, delay_words(self.delay_s, SLIGHT_S), self.order, self.sense]
        if np.linalg.norm(self.turn) < SLIGHT_RAD * (3 if self.axes else 1):
            faults.append(self.axes)
        else:
            mount = AXES[self.axes] @ turn_from(np.array(self.turn))
            quaternion = " ".join(f"{round(part, 2) + 0:g}" for part in quaternion_of(mount))
            faults.append(f"the optical frame is turned by {np.degrees(angle_of(mount)):.0f}° (xyzw {quaternion})")
        if calibrated and abs(self.lens[0]) > SLIGHT_ZOOM:
            faults.append(f"the focal length is {np.exp(self.lens[0]):.2f} times the calibration's")
        return [fault for fault in faults if fault]


def best_reading(given: Reading, glimpses: Glimpses, first_s: float, frame_s: float, calibrated: bool) -> Reading:
    """The simplest that fits. The frames begin at `first_s` and are `frame_s` apart."""
    glimpses = glimpses.thinned(SAMPLED)

    def merit(reading: Reading) -> float:
        return (reading.cost(glimpses) + 0.05) * SIMPLER ** len(reading.faults(calibrated))

    hypotheses = sorted(_hypotheses(replace(given, lens=(0.0, 0.0)), glimpses, first_s, frame_s), key=merit)[:POLISHED]
    lens = () if calibrated else ("lens",)
    hypotheses = [trial.polished(glimpses, *lens, "delay_s", *("turn",) * any(trial.turn)) for trial in hypotheses]
    return min([given.polished(glimpses, "lens"), given.polished(glimpses, *lens, "turn"), *hypotheses], key=merit)


def turns_agree(reading: Reading, glimpses: Glimpses) -> bool:
    """Whether the poses turn as the camera does, and by enough to tell."""
    poses = reading.at(glimpses.times)
    ours = glimpses.through(np.exp(reading.lens[0]), reading.lens[1]).motions
    gaps = angle_of(invert(poses[:, -1]) @ poses[:, 0] @ ours)
    known = np.isfinite(gaps)
    return bool(known.any() and np.median(gaps[known]) < 0.3 * np.median(angle_of(ours[known])))


def _hypotheses(given: Reading, glimpses: Glimpses, first_s: float, frame_s: float) -> Iterator[Reading]:
    ends, angles = glimpses.times[:, [0, -1]], angle_of(glimpses.motions)
    for clock, poses in clocks_of(given.poses, frame_s):
        delays = {0.0, float(poses.times[0] - first_s), *likely_delays(poses, first_s, ends, angles, DELAYS)}
        for delay_s, order, sense in product(sorted(delays), ORDERS, SENSES):
            reading = replace(given, poses=poses, clock=clock, delay_s=delay_s, order=order, sense=sense)
            yield from (replace(reading, axes=axes) for axes in AXES)
            if not order and not sense and abs(delay_s) < 1:  # with more freedom, some turn fits any short stretch
                yield _mounted(reading, glimpses)


def _mounted(reading: Reading, glimpses: Glimpses) -> Reading:
    """With the turn that lays the images' axes of rotation and directions of travel on those of the poses."""
    poses = reading.at(glimpses.times)
    theirs, ours = invert(poses[:, 0]) @ poses[:, -1], glimpses.motions
    weights = glimpses.parallax_rad**2 / (np.linalg.norm(theirs[:, :3, 3], axis=1) + 1e-30)
    products = vector_of(theirs)[:, :, None] * vector_of(ours)[:, None]
    products += 4 * weights[:, None, None] * theirs[:, :3, 3, None] * ours[:, None, :3, 3]
    u, _, vt = np.linalg.svd(np.nansum(products, axis=0))
    mount = (u * [1, 1, np.linalg.det(u @ vt)]) @ vt
    axes = min(AXES, key=lambda name: angle_of(AXES[name].T @ mount))
    return replace(reading, axes=axes, turn=tuple(vector_of(AXES[axes].T @ mount).tolist()))
