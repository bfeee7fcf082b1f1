"""The map's history, folded so that a follower at any cursor can be given its next step."""

import bisect
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from ...records import OBSERVATION, Keyframe, MapUpdate
from .protocol import Cursor, Step

RECENT_KEYFRAMES = 32
"""So many stay in memory; older ones are read back from the map file."""


class Journal:
    """Any thread may call it. It grows with the keyframes kept, not with the number of updates."""

    def __init__(self, stored: Iterable[int], read: Callable[[int], Keyframe | None]) -> None:
        self._read = read
        self._lock = threading.Lock()
        self._keyframes = sorted(stored)
        self._recent: dict[int, Keyframe] = {}
        self._stamps_ns: dict[int, int] = {}
        self._update: MapUpdate | None = None
        self._observations: dict[int, tuple[int, np.ndarray]] = {}
        """By keyframe: the number of the update that last touched it, and its observations."""
        self._covisible: dict[int, np.ndarray] = {}
        """By the later keyframe of each row."""
        self._culled: list[tuple[int, int]] = []
        self._collecting = False
        self.end = Cursor(max(self._keyframes, default=-1), 0)

    def add(self, update: MapUpdate, keyframe: Keyframe | None = None, stamp_ns: int = 0) -> None:
        with self._lock:
            number, newest = self.end.update + 1, self.end.keyframe
            if keyframe:
                newest = keyframe.id
                self._keyframes.append(newest)
                self._recent[newest], self._stamps_ns[newest] = keyframe, stamp_ns
                if len(self._recent) > RECENT_KEYFRAMES:
                    del self._recent[min(self._recent)]
            groups = _grouped(update.observations, update.observations["keyframe"])
            self._observations |= {key: (number, rows) for key, rows in groups.items()}
            self._covisible |= _grouped(update.covisible, update.covisible[:, :2].max(axis=1))
            for key in update.culled.tolist():
                self._culled.append((number, key))
                for table in (self._recent, self._stamps_ns, self._observations, self._covisible):
                    table.pop(key, None)
                if key in self._keyframes:
                    self._keyframes.remove(key)
            self._collecting = bool(keyframe and keyframe.is_photo)
            self._update, self.end = update, Cursor(newest, number)

    def stop_collecting(self) -> None:
        """No more photos follow for now, so their pairs may be chosen."""
        with self._lock:
            self._collecting, self.end = False, replace(self.end, update=self.end.update + self._collecting)

    def step(self, start: Cursor, most: int = 1) -> Step | None:
        """The next `most` keyframes, and all that has changed since `start` among the keyframes up to them."""
        with self._lock:
            if self._update is None or start == self.end:
                return None
            later = self._keyframes[bisect.bisect_right(self._keyframes, start.keyframe) :][:most]
            end = replace(self.end, keyframe=later[-1]) if later else self.end
            more = end != self.end or self._collecting
            update = self._changes(self._update, start, end.keyframe, later)
        keyframes = tuple(filter(None, (self._recent.get(key) or self._read(key) for key in later)))
        stamps_ns = tuple(self._stamps_ns.get(keyframe.id, round(keyframe.time * 1e9)) for keyframe in keyframes)
        return Step(start, end, keyframes, stamps_ns, update, more)

    def _changes(self, update: MapUpdate, start: Cursor, last: int, later: list[int]) -> MapUpdate:
        touched = [
            rows
            for key, (number, rows) in self._observations.items()
            if key <= last and (number > start.update or key > start.keyframe)
        ]
        culled = [key for _, key in self._culled[bisect.bisect_left(self._culled, (start.update + 1,)) :]]
        covisible = [self._covisible.get(key, update.covisible[:0]) for key in later] or [update.covisible]
        known = update.keyframes <= last
        return replace(
            update,
            keyframes=update.keyframes[known],
            world_from_cam=update.world_from_cam[known],
            map_ids=update.map_ids[known],
            observations=np.concatenate([np.empty(0, OBSERVATION), *touched]),
            covisible=np.concatenate(covisible),
            culled=np.array([key for key in culled if key <= start.keyframe], np.int32),
        )


def _grouped(rows: np.ndarray, keys: np.ndarray) -> dict[int, np.ndarray]:
    """Copies, so that one keyframe's rows do not keep a whole update alive."""
    order = np.argsort(keys, kind="stable")
    unique, starts = np.unique(keys[order], return_index=True)
    return {key: rows[part] for key, part in zip(unique.tolist(), np.split(order, starts[1:]))}
