"""The SfM node's side of its followers: who is there, and the next step for each."""

import contextlib
import time
from dataclasses import dataclass, field, replace

import numpy as np
from rclpy.exceptions import InvalidHandle
from rclpy.publisher import Publisher

from ..background import Background
from ..node import FEED, STARTING_S, StageNode
from .journal import Journal
from .protocol import DENSE, ESTIMATOR, INGEST, SCHEDULER, SILENT_S, Cursor, Hello, feed_topic

FORGET_S = 60.0
BATCH = 16
"""Keyframes in one step, for a follower that needs no images."""
_NO_IMAGE = np.empty((0, 0, 3), np.uint8)


@dataclass
class Peer:
    epoch: str
    hello: Hello
    feed: Publisher | None
    heard: float = field(default_factory=time.monotonic)
    served: tuple[str, Cursor] | None = None
    """The request last answered. DDS delivers the answer however late, so it is not sent again."""

    @property
    def is_alive(self) -> bool:
        return time.monotonic() - self.heard < SILENT_S

    @property
    def is_connected(self) -> bool:
        """DDS's own threads keep a node connected while a long call holds its GIL, and notice its death after 20 s."""
        with contextlib.suppress(InvalidHandle):
            return bool(self.feed and self.feed.get_subscription_count())
        return False


class Feeds:
    def __init__(self, node: StageNode) -> None:
        self._node = node
        self._peers: dict[str, Peer] = {}
        self._needed = (INGEST, SCHEDULER, ESTIMATOR, *[DENSE] * node.settings.dense)
        self._seen_roles: set[str] = set()
        self._work = Background("feeds")

    def hear(self, epoch: str, hello: Hello) -> None:
        if peer := self._peers.get(hello.worker):
            peer.hello, peer.heard = hello, time.monotonic()
            peer.epoch = epoch  # last, so that a new epoch is never seen with an old cursor
        else:
            feed = None if hello.role == INGEST else self._node.channel(feed_topic(hello.worker), FEED)
            self._peers[hello.worker] = Peer(epoch, hello, feed)
            self._seen_roles.add(hello.role)

    def alive(self, role: str, patient: bool = False) -> list[Peer]:
        """The one heard last comes first. With `patient`, those that are silent but still connected count too."""
        peers = [peer for peer in list(self._peers.values()) if peer.hello.role == role]
        peers = [peer for peer in peers if peer.is_alive or (patient and peer.is_connected)]
        return sorted(peers, key=lambda peer: -peer.heard)

    def paired_until(self, epoch: str) -> Cursor | None:
        """How far all pairs are done: the start while some are outstanding, and None if no node could do them."""
        if not (schedulers := self.alive(SCHEDULER)) or not self.alive(ESTIMATOR):
            return None
        peer = schedulers[0]
        return peer.hello.cursor if peer.epoch == epoch and not peer.hello.busy else Cursor()

    @property
    def is_gathering(self) -> bool:
        """Whether a node that was started with this one may still be on its way."""
        return self._node.age_s < STARTING_S and not self._seen_roles.issuperset(self._needed)

    def absences(self, is_fusing: bool) -> tuple[list[str], list[str]]:
        """Errors for the nodes that have gone, and warnings for those that never came. Fusing silences a node."""
        absent = [role for role in self._needed if not self.alive(role, patient=is_fusing and role == DENSE)]
        errors = [f"{role} has stopped or cannot be reached" for role in absent if role in self._seen_roles]
        never = [role for role in absent if role not in self._seen_roles and self._node.age_s > STARTING_S]
        return errors, [f"{role} has not started" for role in never]

    def forget_silent(self) -> None:
        for worker, peer in list(self._peers.items()):
            if time.monotonic() - peer.heard > FORGET_S and not peer.is_connected:
                del self._peers[worker]
                if peer.feed:
                    self._node.destroy_publisher(peer.feed)

    def serve(self, epoch: str, journal: Journal) -> None:
        """Answer those who wait. Any thread may call it."""
        if self._work.backlog < 2 and any(self._waits(peer, epoch, journal) for peer in list(self._peers.values())):
            self._work.put(self._serve, epoch, journal)

    def send(self, peer: Peer, record: object, epoch: str) -> None:
        with contextlib.suppress(InvalidHandle):  # it has just been forgotten
            if peer.feed:
                self._node.send(peer.feed, record, epoch)

    def _waits(self, peer: Peer, epoch: str, journal: Journal) -> bool:
        if not peer.feed or peer.epoch != epoch or (peer.hello.role == DENSE and not self._node.settings.dense):
            return False
        return peer.hello.cursor != journal.end and peer.served != (epoch, peer.hello.cursor)

    def _serve(self, epoch: str, journal: Journal) -> None:
        for peer in list(self._peers.values()):
            images = peer.hello.role == DENSE
            if self._waits(peer, epoch, journal) and (step := journal.step(peer.hello.cursor, 1 if images else BATCH)):
                if not images:
                    step = replace(step, keyframes=tuple(replace(one, image=_NO_IMAGE) for one in step.keyframes))
                peer.served = epoch, step.start
                self.send(peer, step, epoch)
