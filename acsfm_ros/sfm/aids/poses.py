"""Given poses are refused if the images contradict them, or if another reading of them fits far better."""

from collections import deque
from dataclasses import replace

import cv2
import numpy as np

from ...arrays import common
from ...errors import ContradictedPoses
from ...geometry.poses import Trajectory
from ...records import Keyframe
from ...records.quality import Quality
from ..map import Map
from .clocks import REACH_S, clocks_of, seems_that, span_words
from .glimpses import CORNERS, Glimpse, Glimpses, glimpse_of
from .readings import SAMPLED, Reading, best_reading, turns_agree
from .units import unit_fault

LOOK_BACK, KEPT = 6, 64
"""A glimpse of a video reaches back over so many keyframes, and so many glimpses are kept."""
LONGEST_INPUT_S = 24 * 3600
BATCH = 16
"""They are judged whenever so many are new."""
RUN, GROSS_RUN, GROSS = 9, 3, 2.5
"""Poses fail where most of a run of glimpses are beyond their tolerance, or all of a short one so many times that."""
WIDE = 0.35
"""Once poses have passed, only corners spread over this share of the view may deny them: fewer may be one mover's."""
FITS, DOUBTFUL, BETTER = 0.5, 0.15, 2.5
"""In tolerances: a reading below the first is named, and poses above the second must have none so many times better."""
LEAP, SUDDEN_S = 0.1, 0.3
"""A sudden step of less than this share of the scene's distance may be a headset's that has found its place again."""
MOST_GUESSED = 0.4
"""The share of a glimpse's motion that is excused, at most, where its poses are interpolated."""


class PoseCheck:
    """Raises `ContradictedPoses`."""

    def __init__(self, poses: Trajectory) -> None:
        self._reading, self._leaps = Reading(poses), _leaps(poses)
        self._keyframes: deque[Keyframe] = deque(maxlen=LOOK_BACK + 1)
        self._glimpses: deque[Glimpse] = deque(maxlen=KEPT)
        self._first_s: float | None = None
        self._frame_s, self._calibrated = 1.0, True
        self._new = self._judged = self._hypotheses_due = 0
        self._has_met = False
        self._errors_rad: deque[float] = deque(maxlen=10_000)
        self._distance_m = np.nan

    def added_to(self, quality: Quality) -> Quality:
        said = "used"
        if self._errors_rad:
            said += f": they explain the corners' motion to {np.degrees(np.median(self._errors_rad)):.2f}°"
            said += f", with the scene {self._distance_m:.3g} m away" if self._distance_m > 0 else ""
        unneeded = {"odometry": "left out: the poses give the metres"} if "odometry" in quality.aids else {}
        return replace(quality, aids=quality.aids | unneeded | {"poses": said})

    def add_keyframe(self, keyframe: Keyframe) -> None:
        """Of a video."""
        earlier = [each for each in self._keyframes if each.camera_id == keyframe.camera_id]
        self._calibrated = keyframe.camera.calibrated
        self._keyframes.append(keyframe)
        self._has_met |= self._reading.poses.at(keyframe.time) is not None
        if self._first_s is None:
            self._frame_s, self._first_s = 0.0, keyframe.time
        elif earlier and keyframe.frame > earlier[-1].frame and not self._frame_s:
            self._frame_s = (keyframe.time - earlier[-1].time) / (keyframe.frame - earlier[-1].frame)
        for age in range(min(len(earlier), LOOK_BACK), 0, -1):
            shared = keyframe.track_ids[common(earlier[-age].track_ids, keyframe.track_ids)[1]]
            if len(shared) >= 1.5 * CORNERS:
                views = earlier[-age], [*earlier, keyframe][-1 - age // 2], keyframe
                shared = shared[common(views[1].track_ids, shared)[1]]
                pixels = [view.pixels[common(view.track_ids, shared)[0]] for view in views]
                share = cv2.contourArea(cv2.convexHull(pixels[-1])) / np.prod(keyframe.camera.size)
                if share > WIDE or not self._judged:
                    self._glimpses.append(glimpse_of([view.time for view in views], [keyframe.camera] * 3, pixels))
                    self._new += 1
                break
        if self._new == BATCH:
            self._judge_video(final=False)

    def finish(self) -> None:
        """After a video's last keyframe."""
        if self._first_s is not None:
            self._judge_video(final=True)

    def judge_photos(self, world: Map, rows: np.ndarray, matched: dict[tuple[int, int], np.ndarray]) -> None:
        """By the pixels (2, m, 2) that are matched in pairs of these rows."""
        times = world.keyframes["time"]
        self._first_s, self._calibrated = times[rows].min(), all(world.camera_of(row).calibrated for row in rows)
        self._has_met = any(self._reading.poses.at(time) is not None for time in times[rows])
        ends = np.array([pair for pair, pixels in matched.items() if pixels.shape[1] >= CORNERS])
        if not len(ends):
            return self._check_times(None, final=True)
        glimpses = Glimpses.of(
            glimpse_of(times[pair], list(map(world.camera_of, pair)), matched[pair[0], pair[1]]) for pair in ends
        )
        self._check_times(glimpses, final=True)
        excess = self._excess(glimpses)
        known = np.isfinite(excess)
        if known.any():
            self._judge(glimpses[known], _cut_off(ends[known], excess[known]), with_hypotheses=True)

    def _judge_video(self, final: bool) -> None:
        glimpses = Glimpses.of(self._glimpses) if self._glimpses else None
        new, self._new = self._new, 0
        self._check_times(glimpses, final)
        if glimpses is None or not new:
            return
        with_hypotheses = final or self._judged >= self._hypotheses_due
        glimpses = glimpses if with_hypotheses else glimpses[-new - RUN :]
        excess = self._excess(glimpses)
        if (known := np.isfinite(excess)).any():
            self._judge(glimpses[known], _runs(excess[known]), with_hypotheses)
            self._judged += new
            self._hypotheses_due = 2 * self._judged if with_hypotheses else self._hypotheses_due

    def _check_times(self, glimpses: Glimpses | None, final: bool) -> None:
        """Poses may begin after the frames. If they begin long after, the images say whether that is their clock."""
        if self._has_met:
            return
        poses = self._reading.poses
        now_s = self._keyframes[-1].time if self._keyframes else 0
        is_over = final or poses.times[-1] < now_s or poses.times[0] > now_s + LONGEST_INPUT_S
        is_far = poses.times[0] > now_s + REACH_S and len(self._glimpses) == BATCH
        remedy = self._remedy(glimpses) if glimpses and (is_over or is_far) else ""
        if remedy or is_over:
            remedy = remedy or "put both on one clock, in seconds"
            raise ContradictedPoses(f"the times of the poses {span_words(poses, self._first_s or 0)}: {remedy}")

    def _excess(self, glimpses: Glimpses) -> np.ndarray:
        """Each glimpse's error, in tolerances. An unknown lens is first fitted to the poses if they need it."""
        tolerance_rad = glimpses.tolerance_rad + np.minimum(self._guessed(glimpses), MOST_GUESSED) * glimpses.flow_rad
        excess = self._reading.explain(glimpses)[0] / tolerance_rad
        if not self._calibrated and (excess > 1).any() | (not self._judged):
            sample = glimpses[np.isfinite(excess)].thinned(SAMPLED)
            if len(sample):
                self._reading = self._reading.polished(sample, "lens")
                excess = self._reading.explain(glimpses)[0] / tolerance_rad
        return excess

    def _guessed(self, glimpses: Glimpses) -> np.ndarray:
        """How far each glimpse's views are from a given pose, against its own length."""
        stamps, times = self._reading.poses.times, glimpses.times
        after = np.searchsorted(stamps, times).clip(max=len(stamps) - 1)
        guessed_s = np.minimum(np.abs(stamps[after] - times), np.abs(times - stamps[after - 1])).max(axis=1)
        return 2 * guessed_s / (np.ptp(times, axis=1) + 1e-9)

    def _judge(self, glimpses: Glimpses, wrong: np.ndarray, with_hypotheses: bool) -> None:
        """`wrong` marks the glimpses of the part that the images contradict."""
        reading = self._reading
        if wrong.any():
            raise ContradictedPoses(self._complaint(glimpses, wrong))
        sample = glimpses.thinned(SAMPLED)
        cost = reading.cost(sample)
        if with_hypotheses and len(glimpses) > GROSS_RUN and cost > DOUBTFUL:
            lens = () if self._calibrated else ("lens",)
            hypothesis = reading.polished(sample, "delay_s", "turn", *lens, rounds=3)
            if hypothesis.faults(self._calibrated) and BETTER * hypothesis.cost(sample) < cost:
                raise ContradictedPoses(self._complaint(glimpses, np.ones(len(glimpses), bool)))
        errors_rad, rho = reading.explain(glimpses)
        self._errors_rad.extend(errors_rad)
        measured = errors_rad < 0.5 * glimpses.parallax_rad
        if np.count_nonzero(measured) >= GROSS_RUN and (measured.mean() > 0.5 or cost < FITS):
            self._distance_m = 1 / max(float(np.median(rho[measured])), 1e-30)
            self._check_unit(glimpses[measured])
        if self._keyframes:
            self._check_leaps(glimpses, np.median(rho, axis=1))

    def _check_unit(self, glimpses: Glimpses) -> None:
        reading = self._reading
        times = glimpses.times if self._keyframes else glimpses.times[:, :1]  # a photo's time is only its number
        if fault := unit_fault(self._distance_m, times, reading.at(times)[..., :3, 3]):
            for clock, poses in clocks_of(reading.poses, self._frame_s):  # a straight drive fits at any speed
                if clock and replace(reading, poses=poses).cost(glimpses) < FITS:
                    fault = seems_that([clock])
            raise ContradictedPoses(f"the poses cannot be right: {self._remedy(glimpses) or fault}")

    def _check_leaps(self, glimpses: Glimpses, rho: np.ndarray) -> None:
        """A leap that the camera did not make spoils few glimpses, and those it fits by putting the scene far off."""
        for time, length_m in self._leaps[self._leaps[:, 1] > LEAP * self._distance_m]:
            across = (glimpses.times[:, 0] < time) & (time < glimpses.times[:, -1])
            if across.any() and np.median(rho[across]) * self._distance_m < 0.5:
                raise ContradictedPoses(f"the poses leap by {length_m:.2f} m at {time:.1f} s, and the images do not")

    def _complaint(self, glimpses: Glimpses, wrong: np.ndarray) -> str:
        where, times = "", glimpses.times[wrong]
        if not (remedy := self._remedy(glimpses)):
            if is_part := bool(self._judged) or wrong.mean() < 0.5:
                where = f" between {times.min():.1f} and {times.max():.1f} s"
                remedy = self._remedy(glimpses[wrong]) if wrong.sum() >= RUN else ""
            if not remedy and np.median(self._guessed(glimpses[wrong])) > MOST_GUESSED:
                remedy = "they are too far apart in time to follow the camera there, or of another recording"
            elif not remedy and turns_agree(self._reading, glimpses[wrong].thinned(SAMPLED)):
                remedy = "their rotations fit, but their positions do not"
            elif not remedy and is_part:
                remedy = "mend that part, or leave it out of the input"
        remedy = remedy or "no other convention, unit or delay fits, so they seem to be of another recording"
        return f"the images contradict the poses{where}: {remedy}"

    def _remedy(self, glimpses: Glimpses) -> str:
        best = best_reading(self._reading, glimpses, self._first_s or 0, self._frame_s, self._calibrated)
        faults, cost = best.faults(self._calibrated), best.cost(glimpses)
        if faults and cost < min(FITS, self._reading.cost(glimpses) / 2):
            return seems_that(faults)
        return ""


def _leaps(poses: Trajectory) -> np.ndarray:
    """(n, 2): the time and length of each step that is many times as fast as those round it."""
    if len(poses) < 2:
        return np.empty((0, 2))
    lengths, steps_s = np.linalg.norm(np.diff(poses.world_from_cam[:, :3, 3], axis=0), axis=1), np.diff(poses.times)
    speeds = lengths / steps_s
    usual = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(speeds, RUN // 2, "reflect"), RUN), axis=1)
    return np.column_stack([poses.times[:-1] + steps_s / 2, lengths])[(speeds > 5 * usual) & (steps_s < SUDDEN_S)]


def _runs(excess: np.ndarray) -> np.ndarray:
    """Which glimpses of a video lie in a run that contradicts the poses."""
    wrong = np.zeros(len(excess), bool)
    for length, least, limit in ((RUN, 2 / 3, 1.0), (GROSS_RUN, 1.0, GROSS)):
        run = np.ones(min(length, len(excess)))
        wrong |= np.convolve(np.convolve(excess > limit, run, "valid") >= max(least * len(run), 2), run) > 0
    return wrong & (excess > 1)


def _cut_off(ends: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """Which pairs (n, 2) of photos contradict the poses. A few may be false matches, but not most of one photo's,
    nor all between two groups."""
    failed = excess > 1
    if failed.mean() > 0.5:
        return failed
    against, all_told = (np.bincount(some.ravel(), minlength=ends.max() + 1) for some in (ends[failed], ends))
    outvoted = (against >= GROSS_RUN) & (2 * against > all_told)
    groups = np.arange(ends.max() + 1)
    for first, second in ends[~failed]:
        groups[groups == groups[second]] = groups[first]
    apart = failed & (groups[ends[:, 0]] != groups[ends[:, 1]])
    disputes = np.bincount(groups[ends[apart]].ravel(), minlength=len(groups))
    return (apart & (disputes[groups[ends]].max(axis=1) >= GROSS_RUN)) | (failed & outvoted[ends].any(axis=1))
