"""Sharing pair requests among estimators that may die or be cut off."""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterator

from ...records import PairRequest
from .protocol import SILENT_S, Lease

LEASE_S = 2.0
LEASES_A_WORKER = 2
"""With a second request waiting, an estimator need not idle while its answer travels."""


class Leases:
    """A request goes to a worker that holds its keyframes, and to another when that one does not answer in time."""

    def __init__(self) -> None:
        self.reissued = 0
        self._numbers = itertools.count()
        self._workers: dict[str, tuple[float, int]] = {}
        """When each was last heard, and its newest keyframe."""
        self._held: dict[int, tuple[float, Lease]] = {}
        self._waiting: deque[PairRequest] = deque()

    @property
    def workers(self) -> int:
        return len(self._workers)

    @property
    def outstanding(self) -> int:
        return len(self._held) + len(self._waiting)

    def hear(self, worker: str, keyframe: int, now: float) -> None:
        self._workers[worker] = now, keyframe

    def settle(self, number: int) -> None:
        self._held.pop(number, None)

    def grant(self, next_request: Callable[[], PairRequest | None], now: float) -> Iterator[Lease]:
        self._expire(now)
        while request := self._waiting.popleft() if self._waiting else next_request():
            load = Counter(lease.worker for _, lease in self._held.values())
            able = [name for name, (_, keyframe) in self._workers.items() if keyframe >= request.second]
            worker = min(able, key=load.__getitem__, default=None)
            if worker is None or load[worker] >= LEASES_A_WORKER:
                self._waiting.appendleft(request)
                return
            lease = Lease(worker, next(self._numbers), request)
            self._held[lease.number] = now, lease
            yield lease

    def _expire(self, now: float) -> None:
        self._workers = {name: entry for name, entry in self._workers.items() if now - entry[0] < SILENT_S}
        for since, lease in list(self._held.values()):
            if now - since > LEASE_S:
                del self._held[lease.number]
                self._workers.pop(lease.worker, None)
                self._waiting.append(lease.request)
                self.reissued += 1
