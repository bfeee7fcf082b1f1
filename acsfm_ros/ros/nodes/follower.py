"""A node whose stage follows the map: keyframes and updates, one step at a time and at its own pace."""

from typing import Any

from ..background import Background, release_memory
from ..node import FEED, ClientNode
from ..transport.protocol import Bulletin, Cursor, Step, feed_topic


class FollowerNode(ClientNode):
    """The stage, the epoch and the cursor change only on the thread `work`."""

    def __init__(self) -> None:
        super().__init__()
        self.stage = self.new_stage()
        self.work = Background(self.role)
        self._announced = ""
        self.listen(feed_topic(self.worker), self.receive, FEED)

    def new_stage(self) -> Any:
        raise NotImplementedError

    def on_reset(self) -> None:
        """The stage has just been replaced."""

    def apply(self, step: Step) -> None:
        for keyframe in step.keyframes:
            self.stage.add_keyframe(keyframe)
        self.stage.add_update(step.update)

    def process(self, record: Any) -> None:
        """A record of the current epoch, on the thread `work`."""
        if isinstance(record, Step) and record.start == self.cursor:
            self.apply(record)
            self.cursor = record.end
            self.announce()

    def announce(self) -> None:
        """Say how far the stage has come, which also asks for more."""
        epoch = self.epoch  # read first: a new epoch is set only after the cursor has been cleared
        self.send(self.to_sfm, self.hello(), epoch)

    def beat(self) -> None:
        self.announce()

    def values(self) -> dict[str, object]:
        return {"keyframe": self.cursor.keyframe, "queue": self.work.backlog}

    def on_bulletin(self, epoch: str, bulletin: Bulletin) -> None:
        if epoch != self._announced:
            self._announced = epoch
            self.work.put(self._restart, epoch)

    def receive(self, epoch: str, record: Any) -> None:
        self.work.put(self._process_if_current, epoch, record)

    def _process_if_current(self, epoch: str, record: Any) -> None:
        if epoch == self.epoch:
            self.process(record)

    def _restart(self, epoch: str) -> None:
        if self.epoch:
            self.stage, self.cursor = self.new_stage(), Cursor()
            self.on_reset()
            release_memory()
        self.epoch = epoch
        self.announce()
