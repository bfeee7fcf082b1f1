"""Whether odometry is that of these images, and if so its delay, its lever arm and the scale that it gives."""

import math
from dataclasses import replace

import numpy as np

from ...arrays import evenly, grown
from ...geometry.poses import Trajectory, angle_of, invert
from .clocks import STEPS_S, clocks_of, delay_words, likely_delays, seems_that, span_words
from .legs import STOPS, Legs, Match
from .lever import find_lever
from .units import unit_fault
from .verdict import CONCLUSIVE, TOO_SHORT, OdometryVerdict

LONGEST_SILENCE_S = 1.0
"""Or three of its usual steps: odometry is not interpolated over more."""
LONGEST_DELAY_S, DELAY_STEP_S = 2.0, 0.1
"""Stamps that are further off are of another clock."""
SAMPLED, FEWEST_LEGS = 16, 3
SPARSER = 1.25
"""Readings are sparser than the views if they are so many times as far apart."""
BETTER, SLIGHT = 0.65, 0.01
"""A delay is adopted if it brings the cost down to this share, and by this much more."""
MOST_MISFIT = {True: 0.2, None: 0.13, False: 0.1}
"""The most that the median leg may be off, by whether the turns agree."""
DRIFT = 0.025
"""Unless the turns agree, its scale may be off by only this and by what the noise in its shape explains."""
LOOSEST = 0.06
"""A scale whose standard error is larger is not given."""


class Odometry:
    """The readings, and how they are to be read. `timed` says that the views' times are those of a video."""

    def __init__(self, timed: bool) -> None:
        self._timed, self._count = timed, 0
        self._times, self._poses = np.empty(0), np.empty((0, 4, 4))
        self.delay_s = 0.0
        self._lever_m = np.zeros(3)
        """The camera's place in the frame whose poses these are."""
        self._lever_error = 0.0

    def __len__(self) -> int:
        return self._count

    @property
    def readings(self) -> Trajectory:
        return Trajectory(self._times[: self._count], self._poses[: self._count])

    def add(self, times: np.ndarray, poses: np.ndarray) -> bool:
        """Gives whether the clock has jumped back, so that the earlier readings are forgotten."""
        newest_s = self._times[self._count - 1] if self._count else -np.inf
        if restarts := bool(len(times) and times[0] < newest_s - LONGEST_SILENCE_S):
            self._count, newest_s = 0, -np.inf
        news = (times > newest_s) & np.isfinite(poses).all(axis=(1, 2))
        start, self._count = self._count, self._count + np.count_nonzero(news)
        self._times, self._poses = grown(self._times, self._count), grown(self._poses, self._count)
        self._times[start : self._count], self._poses[start : self._count] = times[news], poses[news]
        return restarts

    def at(self, times: np.ndarray) -> np.ndarray:
        """The camera's poses at the times of frames, or NaN."""
        return _shifted(self._sample(times + self.delay_s), self._lever_m)

    def calibrate(self, legs: Legs) -> None:
        """Find the delay and the lever arm anew. Each is none unless the legs clearly show it."""
        self.delay_s, self._lever_m, self._lever_error = 0.0, np.zeros(3), 0.0
        if not len(legs) or self._match(sample := _thinned(legs), np.zeros(1)).costs(with_turns=True) < 2 * SLIGHT:
            return
        delay_s, cost, cost_without = self._best_delay(sample)
        is_clear = cost + SLIGHT < BETTER * cost_without or (cost < cost_without and self.judge(legs).against)
        if is_clear and (np.isfinite(cost_without) or legs.independent >= CONCLUSIVE):
            self.delay_s = delay_s
        legs = self._on_readings(legs)
        match = Match(legs, self.at(legs.times))
        if match.turns_agree() and legs[match.known].independent >= CONCLUSIVE - 1:
            lever_m, error = find_lever(legs[match.known], match.odometry[match.known])
            if Match(legs, _shifted(match.odometry, lever_m)).costs(False) < match.costs(False) - SLIGHT / 4:
                self._lever_m, self._lever_error = lever_m, error

    def judge(self, legs: Legs, explain: bool = False) -> OdometryVerdict:
        """With `explain`, a refusal names the unit or clock of the stamps under which it would pass."""
        if not len(legs):
            return OdometryVerdict(TOO_SHORT)
        stops = self._on_readings(legs)
        match = Match(stops, self.at(stops.times))
        if is_too_sparse := len(stops) < min(len(legs), FEWEST_LEGS):
            verdict = OdometryVerdict("its readings are too far apart for so short a path")
        else:
            verdict = self._weigh(match) if match.known.any() else OdometryVerdict(self._absence(match))
        astray = np.searchsorted(legs.path.times, stops.path.times[list(verdict.astray)])
        verdict = replace(verdict, astray=tuple(astray.tolist()))
        if explain and verdict.fault and (verdict.against or is_too_sparse or not match.known.any()) and len(self) > 1:
            return replace(verdict, fault=self._other_clock(legs) or verdict.fault)
        return verdict

    def _on_readings(self, legs: Legs) -> Legs:
        """Interpolation cuts corners and shortens a path. So of the two paths, the sparser sets the legs' stops."""
        times, stamps = legs.path.times, self.readings.times - self.delay_s
        stamps = stamps[slice(*np.searchsorted(stamps, times[[0, -1]]))]
        if self._timed and len(stamps) > 1 and np.median(np.diff(stamps)) > SPARSER * np.median(np.diff(times)):
            return legs.stopping_at(stamps)
        return legs

    def _weigh(self, match: Match) -> OdometryVerdict:
        legs, known, agree = match.legs, match.known, match.turns_agree()
        most_misfit, independent = MOST_MISFIT[agree], legs[known].independent
        offs = np.abs(match.log_scale - np.median(match.log_scale[known]))
        misfit = max(np.median(match.misfit[known]), np.median(match.misfit[match.turning]) if agree is False else 0)
        off, long = np.median(offs[known]), Match(doubled := legs[known].doubled(), self.at(doubled.times))
        long_misfit = np.median(long.misfit[long.known]) if long.known.any() else 0
        if max(misfit, 1.5 * long_misfit) > most_misfit or off > (most_misfit if agree else DRIFT + 0.7 * misfit):
            path = f"its path is {max(misfit, long_misfit):.0%} off the camera's in shape and {min(off, 1):.0%} in pace"
            if agree:
                return OdometryVerdict(f"it turns as the camera does, but {path}", independent)
            return OdometryVerdict(f"{path}, so it seems to be of another recording or stretch", independent)
        follows = known & (match.misfit < 2 * most_misfit)
        spread = max(1.5 * off, misfit / 4) + 1e-3
        kept = known & (offs < 3 * spread)
        weights = 1 / (match.misfit[kept] ** 2 + misfit**2 / 4 + 1e-6) ** 2  # a slip within a leg spoils its shape too
        scale = float(np.exp(np.average(match.log_scale[kept], weights=weights)))
        stops = [0, STOPS // 2, -1] if self._timed else [0]
        runs = legs.times[follows][:, stops], match.odometry[follows][:, stops][..., :3, 3]
        if fault := unit_fault(scale * float(np.median(legs.distances)), *runs):
            return OdometryVerdict(fault, np.inf)
        # Noise averages out. A scale that differs between large parts of the path does not.
        uneven = max(off - misfit - DRIFT, 0)
        if (
            error := math.hypot(spread / math.sqrt(max(independent, 1)), misfit**2 / 2, uneven, self._lever_error)
        ) > LOOSEST:
            return OdometryVerdict(f"the scale that it gives differs by {error:.0%} along the path", 1)
        # A delay is one more freedom to fit by chance, and turns that disagree are a warning.
        if not (agree or (agree is None and not self.delay_s) or independent >= CONCLUSIVE - 1):
            return OdometryVerdict("the path is too short to tell whether it is of these images")
        findings = [f"it follows the camera's path to {misfit:.1%}", delay_words(self.delay_s)]
        findings.append(f"it is {np.linalg.norm(self._lever_m):.2f} m from the camera" * bool(self._lever_m.any()))
        astray = tuple(legs.views[match.covered & ~follows, -1].tolist())
        return OdometryVerdict("", 0, independent, scale, error, "; ".join(filter(None, findings)), astray)

    def _other_clock(self, legs: Legs) -> str:
        sample, first_s = _thinned(legs), legs.first_s
        ends, angles = sample.times[:, [0, -1]], angle_of(invert(sample.poses[:, 0]) @ sample.poses[:, -1])
        hypotheses = []
        for clock, readings in clocks_of(self.readings):
            for near_s in {0.0, readings.times[0] - first_s, *likely_delays(readings, first_s, ends, angles, 2)}:
                hypothesis = Odometry(self._timed)
                hypothesis.add(readings.times - near_s, readings.world_from_cam)
                hypothesis.calibrate(legs)
                delay_s, verdict = near_s + hypothesis.delay_s, hypothesis.judge(legs)
                faults = [fault for fault in (clock, delay_words(delay_s, LONGEST_DELAY_S)) if fault]
                if (
                    faults
                    and verdict.error < LOOSEST / 3
                    and 2 * verdict.support > hypothesis._on_readings(legs).independent
                ):
                    hypotheses.append((verdict.error * len(faults), seems_that(faults)))
        return min(hypotheses, default=(0, ""))[1]

    def _absence(self, match: Match) -> str:
        if match.stalled.any():
            return "it stands still while the camera moves"
        if match.covered.any():
            return "it leaps too often to be followed"
        readings, times = self.readings, match.legs.times
        if len(readings) and (readings.times[0] > times.max() or readings.times[-1] < times.min()):
            return f"its times {span_words(readings, match.legs.first_s)}: put both on one clock, in seconds"
        return "it has no readings while the camera moves"

    def _sample(self, times: np.ndarray) -> np.ndarray:
        readings = self.readings
        usual_s = float(np.median(np.diff(readings.times[-32:]))) if len(readings) > 1 else 0
        longest_gap_s = min(max(3 * usual_s, LONGEST_SILENCE_S), STEPS_S[1]) if self._timed else np.inf
        distinct, places = np.unique(times.ravel(), return_inverse=True)  # legs overlap
        return readings.sample(distinct, longest_gap_s)[places].reshape(*times.shape, 4, 4)

    def _best_delay(self, legs: Legs) -> tuple[float, float, float]:
        """The delay, its cost, and the cost of none. Turns count unless they disagree at every delay."""
        delays = np.arange(-LONGEST_DELAY_S, LONGEST_DELAY_S + 1e-6, DELAY_STEP_S)
        coarse = self._match(legs, delays)
        best = coarse.costs(True).argmin()
        agree = Match(legs, coarse.odometry[best]).turns_agree()
        with_turns = agree is not False
        longest_s = LONGEST_DELAY_S if agree else LONGEST_DELAY_S / 2  # by pace alone, some long delay fits any road
        if not agree:
            best = np.where(np.abs(delays) < longest_s + 1e-6, coarse.costs(with_turns), np.inf).argmin()
        is_minimum = abs(delays[best]) < longest_s - 1e-6  # and not a slope towards another stretch
        delays = np.r_[0, (delays[best] + DELAY_STEP_S * np.linspace(-0.6, 0.6, 13)) * is_minimum]
        costs = self._match(legs, delays).costs(with_turns)
        return float(delays[costs.argmin()]), float(costs.min()), float(costs[0])

    def _match(self, legs: Legs, delays_s: np.ndarray) -> Match:
        return Match(legs, self._sample(legs.times + delays_s[..., None, None]))


def _thinned(legs: Legs) -> Legs:
    return legs[evenly(len(legs), SAMPLED)]


def _shifted(poses: np.ndarray, lever_m: np.ndarray) -> np.ndarray:
    poses = poses.copy()
    poses[..., :3, 3] += poses[..., :3, :3] @ lever_m
    return poses
