"""Metres from odometry, which gives keyframes a position in metres."""

import bisect

import numpy as np

from .map import Map
from .spans import spans_of

LATE = 8
"""Odometry is still awaited for this many keyframes."""
LONGEST_SILENCE_S = 1.0
SETTLED = 0.015
"""A scale is applied when its standard error is below this, and again when it has changed by more than twice this."""


class Scale:
    def __init__(self, world: Map) -> None:
        self._world = world
        self._times: list[float] = []
        self._positions: list[np.ndarray] = []

    @property
    def has_odometry(self) -> bool:
        return bool(self._times)

    def add_odometry(self, time: float, position: np.ndarray) -> None:
        if self._times and time < self._times[-1] - LONGEST_SILENCE_S:  # the clock has jumped back
            self._times, self._positions = [], []
        is_news = not self._times or (time > self._times[-1] and (position != self._positions[-1]).any())  # not frozen
        if is_news and np.isfinite(position).all():
            self._times.append(time)
            self._positions.append(position)

    def measure(self, rows: np.ndarray) -> None:
        """Give the newest of a map's keyframes their positions in metres."""
        if self._times:
            self._from_odometry(np.arange(self._world.count)[-4 * LATE :])

    def correction(self, rows: np.ndarray, final: bool) -> float:
        """The factor that brings a map to metres, or 1. The map is marked as metric once that is known."""
        keyframes = self._world.keyframes
        if not self._times or (keyframes["metric"][rows[0]] and not final and len(rows) % 8):
            return 1.0
        first, second, metres, ours = spans_of(self._world, rows)
        if len(metres) < 3:
            return 1.0
        ratios = np.log(metres / ours)
        gaps = np.abs(ratios - np.median(ratios))
        spread = 1.5 * np.median(gaps) + 1e-3
        factor = float(np.exp(ratios[gaps < 3 * spread].mean()))
        error = spread / np.sqrt(max(len(ratios) / np.mean(second - first), 1))  # spans overlap
        if keyframes["metric"][rows[0]]:
            return factor if final or abs(factor - 1) > 2 * SETTLED else 1.0
        if error > (4 if final else 1) * SETTLED:
            return 1.0
        keyframes["metric"][rows] = True
        return factor

    def _from_odometry(self, rows: np.ndarray) -> None:
        keyframes, times = self._world.keyframes, self._times
        for row in rows[np.isnan(keyframes["odometry"][rows, 0]) & (rows >= self._world.frozen)]:
            time = keyframes["time"][row]
            after = bisect.bisect_left(times, time - 1e-3)
            if after < len(times) and times[after] < time + 1e-3:
                keyframes["odometry"][row] = self._positions[after]
            elif 0 < after < len(times) and times[after] - times[after - 1] <= LONGEST_SILENCE_S:
                share = (time - times[after - 1]) / (times[after] - times[after - 1])
                keyframes["odometry"][row] = (1 - share) * self._positions[after - 1] + share * self._positions[after]
        used = max(bisect.bisect_left(times, keyframes["time"][rows[-LATE:]].min()) - 1, 0)
        del times[:used], self._positions[:used]
