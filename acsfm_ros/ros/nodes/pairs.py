"""`pair_scheduler` and `pose_estimator`."""

import time
from dataclasses import replace
from typing import Any

from ...pairs import PairScheduler
from ...records import Outcome
from ...twoview import PoseEstimator
from ..node import OK, STARTING_S, WARN, Status
from ..transport.leases import Leases
from ..transport.protocol import ANSWERS, ESTIMATOR, LEASES, SCHEDULER, Answer, Hello, Lease, Step
from .follower import FollowerNode


class SchedulerNode(FollowerNode):
    role = SCHEDULER

    def __init__(self) -> None:
        super().__init__()
        self._answers = self._edges = 0
        self._to_estimators = self.channel(LEASES)
        self.listen(ANSWERS, self.receive)

    def new_stage(self) -> PairScheduler:
        self._leases, self._holding = Leases(), True
        self._begun = time.monotonic()
        return PairScheduler(self.settings.config)

    def apply(self, step: Step) -> None:
        super().apply(step)
        self._holding = step.more
        self._grant()

    def process(self, record: Any) -> None:
        if isinstance(record, Hello):
            self._leases.hear(record.worker, record.cursor.keyframe, time.monotonic())
            self._grant()
        elif isinstance(record, Answer):
            self._answers += 1
            self._leases.settle(record.number)
            self.stage.add_result(record.result)
            if record.result.outcome != Outcome.NONE_YET:
                self._edges += 1
                self.send(self.to_sfm, record.result)
            self._grant()
            if not self._leases.outstanding:
                self.announce()
        else:
            super().process(record)

    def hello(self) -> Hello:
        return replace(super().hello(), busy=bool(self._leases.outstanding))

    def beat(self) -> None:
        super().beat()
        self.work.put(self._grant)

    def own_status(self) -> Status:
        if self.epoch and not self._leases.workers and min(time.monotonic() - self._begun, self.age_s) > STARTING_S:
            return WARN, f"no {ESTIMATOR} answers"
        return OK, "running"

    def values(self) -> dict[str, object]:
        leases = self._leases
        counts = {"estimators": leases.workers, "outstanding": leases.outstanding, "reissued": leases.reissued}
        return super().values() | counts | {"answers": self._answers, "edges": self._edges}

    def _grant(self) -> None:
        for lease in self._leases.grant(lambda: None if self._holding else self.stage.next_request(), time.monotonic()):
            self.send(self._to_estimators, lease)


class EstimatorNode(FollowerNode):
    role = ESTIMATOR

    def __init__(self) -> None:
        super().__init__()
        self._answers = 0
        self._to_scheduler = self.channel(ANSWERS)
        self.listen(LEASES, self._on_lease)

    def new_stage(self) -> PoseEstimator:
        return PoseEstimator(self.settings.config)

    def process(self, record: Any) -> None:
        if isinstance(record, Lease):
            self.send(self._to_scheduler, Answer(record.number, self.stage.estimate(record.request)))
            self._answers += 1
        else:
            super().process(record)

    def announce(self) -> None:
        epoch = self.epoch
        super().announce()
        self.send(self._to_scheduler, self.hello(), epoch)

    def values(self) -> dict[str, object]:
        return super().values() | {"answers": self._answers, "rate_hz": self.rate_hz("answers", self._answers)}

    def _on_lease(self, epoch: str, lease: Lease) -> None:
        if lease.worker == self.worker:
            self.receive(epoch, lease)
