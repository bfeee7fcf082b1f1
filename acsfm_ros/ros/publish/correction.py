"""map→odom, from pairs of the camera's pose and the odometry of the same instant. Drift is followed at once.

A larger step is followed only if it has a cause: the map itself has moved, or the odometry has jumped or stalled.
Else the odometry carries the robot on. Poses are compared by one length: the shift, plus the angle times a lever.
"""

import math
from dataclasses import dataclass

import numpy as np

from ...geometry.poses import angle_of, invert

LEVER_M = 1.0
NOISE_M, DRIFT = 0.1, 0.2
"""How far two pairs may disagree: at one place, and as a share of the way between them."""
CONFIRMING_FRAMES, CONFIRMING_S = 3, 1.0
"""So many pairs must agree on the first correction and on any step; unless a loop made the step, for this long."""
SLIP_M, USUAL_DRIFT = 0.5, 0.02
"""A lasting step is put down to the wheels if it is below this, plus this share of the way since."""
ABRUPT = 4.0
"""A stride is a jump if it is so many times longer than another."""
REPORTED_S = 10.0


@dataclass(frozen=True)
class MapChanges:
    """Totals of what mapping has done to the poses."""

    loops: int = 0
    """Loops closed and maps merged."""
    moved_m: float = 0.0
    """How far its steps have moved the keyframe that was then the newest."""


@dataclass(frozen=True)
class Fix:
    """The camera at one instant, by the images and by the odometry."""

    time: float
    map_from_cam: np.ndarray
    odom_from_cam: np.ndarray
    changes: MapChanges

    @property
    def map_from_odom(self) -> np.ndarray:
        return self.map_from_cam @ invert(self.odom_from_cam)

    def gap_m(self, later: "Fix") -> float:
        """Between the later pose and where the odometry would carry this one."""
        return length_m(self.map_from_odom @ later.odom_from_cam, later.map_from_cam)


class Correction:
    def __init__(self) -> None:
        self.taken: Fix | None = None
        """The fix that map→odom comes from."""
        self._previous: Fix | None = None
        self._stride_m = 0.0
        """The camera's, between the last two fixes."""
        self._agreed_since, self._agreeing = 0.0, 0
        """The newest run of fixes that agree, each with the one before."""
        self._doubted_since: float | None = None
        self._drift_m = self._moved_m = 0.0
        """What drift, and what the map's own motion, can explain since the fix taken."""
        self._looped_at = self._stepped_at = -math.inf
        self._step = ""

    def warning(self, time: float) -> str:
        if self._doubted_since is not None and time - self._doubted_since > CONFIRMING_S / 2:
            return f"the images and the odometry disagree, so map→odom is {'held' if self.taken else 'withheld'}"
        return self._step if time - self._stepped_at < REPORTED_S else ""

    def add(self, fix: Fix) -> None:
        previous, self._previous = self._previous or fix, fix
        wheels_m = length_m(previous.odom_from_cam, fix.odom_from_cam)
        before_m, self._stride_m = self._stride_m, length_m(previous.map_from_cam, fix.map_from_cam)
        self._account(previous, fix, wheels_m)
        taken, is_confirmed = self.taken, self._agreeing >= CONFIRMING_FRAMES
        if taken is None:
            return self._take(fix) if is_confirmed else self._doubt(fix)
        excess_m = taken.gap_m(fix) - NOISE_M - self._drift_m
        if excess_m <= 0 and (taken is previous or is_confirmed):
            return self._take(fix)
        is_smooth = fix.time - taken.time < CONFIRMING_S and self._stride_m < NOISE_M + 2 * before_m
        if taken is previous and is_smooth and wheels_m > ABRUPT * max(self._stride_m, before_m):
            return self._take(fix, f"the odometry jumped by {_size(previous.odom_from_cam, fix.odom_from_cam)}")
        if taken is previous and is_smooth and self._stride_m > ABRUPT * wheels_m:
            return self._take(fix, "the camera moves while the odometry stands still")
        if is_confirmed and abs(self._looped_at - self._agreed_since) < CONFIRMING_S:
            return self._take(fix)
        if is_confirmed and fix.time - self._agreed_since >= CONFIRMING_S and excess_m < SLIP_M + 2 * self._moved_m:
            size = _size(taken.map_from_odom @ fix.odom_from_cam, fix.map_from_cam)
            return self._take(fix, f"map→odom moved the robot by {size}, which neither drift nor a loop explains")
        return self._doubt(fix)

    def _account(self, previous: Fix, fix: Fix, wheels_m: float) -> None:
        if fix is previous or previous.gap_m(fix) > NOISE_M + DRIFT * wheels_m:
            self._agreed_since, self._agreeing = fix.time, 0
        self._agreeing += 1
        self._drift_m += (DRIFT if self.taken is previous else USUAL_DRIFT) * wheels_m
        if fix.time - self._agreed_since < CONFIRMING_S:
            self._moved_m += fix.changes.moved_m - previous.changes.moved_m
        if fix.changes.loops != previous.changes.loops:
            self._looped_at = fix.time

    def _take(self, fix: Fix, step: str = "") -> None:
        self.taken, self._drift_m, self._moved_m, self._doubted_since = fix, 0.0, 0.0, None
        if step:
            self._step, self._stepped_at = step, fix.time

    def _doubt(self, fix: Fix) -> None:
        if self._doubted_since is None:
            self._doubted_since = fix.time


def length_m(first: np.ndarray, second: np.ndarray) -> float:
    gap = invert(first) @ second
    return float(np.linalg.norm(gap[:3, 3]) + LEVER_M * angle_of(gap))


def _size(first: np.ndarray, second: np.ndarray) -> str:
    gap = invert(first) @ second
    return f"{np.linalg.norm(gap[:3, 3]):.2f} m and {np.degrees(angle_of(gap)):.0f}°"
