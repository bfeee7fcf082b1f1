"""Frames wait here for the odometry of their own instant. None is ever given that of another."""

import bisect
from collections import deque
from collections.abc import Iterator
from typing import Generic, TypeVar

HISTORY_S = 5.0
"""How long odometry is kept for a late frame, and a frame for late odometry."""
LONGEST_GAP_S = 1.01
"""Odometry is interpolated across no longer a silence."""
SAME_INSTANT_S = 1e-3
LATE_S = 0.5
"""Odometry that is this far behind the images, beyond its own period, is reported."""

Item = TypeVar("Item")


class Pairing(Generic[Item]):
    """It knows only the stamps."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[float, Item]] = deque()
        self._odometry: list[float] = []
        self._newest_frame = self._last_paired = 0.0

    @property
    def lag_s(self) -> float:
        """How far the odometry is behind the images."""
        return self._newest_frame - self._odometry[-1] if self._odometry and self._newest_frame else 0.0

    @property
    def warning(self) -> str:
        if not self._odometry:
            return ""
        period_s = (self._odometry[-1] - self._odometry[0]) / max(len(self._odometry) - 1, 1)
        if self.lag_s > LATE_S + min(period_s, LONGEST_GAP_S):
            return "the odometry is late or has stopped, and map→odom waits for it"
        if self._newest_frame - self._last_paired > HISTORY_S:
            return "no odometry is stamped with the images' times, so map→odom is not corrected: do they share a clock?"
        return ""

    def add_frame(self, stamp: float, item: Item) -> None:
        if not 0 <= stamp - self._newest_frame < HISTORY_S:  # the clock has jumped, or the images have paused
            self._waiting.clear()
            self._last_paired = stamp
        self._newest_frame = stamp
        self._waiting.append((stamp, item))

    def add_odometry(self, stamp: float) -> None:
        """As in `TransformTree`, one out of order is ignored, unless the clock has jumped back."""
        stamps = self._odometry
        if not stamps or stamp < stamps[-1] - HISTORY_S:
            self._odometry, self._last_paired = [stamp], self._newest_frame
        elif stamp > stamps[-1]:
            stamps.append(stamp)
            del stamps[: bisect.bisect_left(stamps, stamp - HISTORY_S)]

    def clear(self) -> None:
        self._waiting.clear()

    def ready(self) -> Iterator[Item]:
        """The frames that the odometry now spans, or all if there is none. Those that it skipped are dropped."""
        stamps = self._odometry
        while self._waiting:
            stamp, item = self._waiting[0]
            after = bisect.bisect_left(stamps, stamp - SAME_INSTANT_S)
            is_early = bool(stamps) and after == len(stamps)
            if is_early and self._newest_frame - stamp < HISTORY_S:
                return
            self._waiting.popleft()
            if not stamps or (not is_early and self._spans(stamp, after)):
                self._last_paired = stamp
                yield item

    def _spans(self, stamp: float, after: int) -> bool:
        stamps = self._odometry
        return stamps[after] - stamp <= SAME_INSTANT_S or (
            after > 0 and stamps[after] - stamps[after - 1] <= LONGEST_GAP_S
        )
