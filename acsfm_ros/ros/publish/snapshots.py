"""Whole-map topics, which are made only when somebody listens, and never so often that they crowd out the mapping."""

import time
from collections.abc import Callable
from typing import Any

from rclpy.node import Node

from ..node import LATCHED

MOST_SHARE = 1 / 3
"""Of one core, for each topic."""


class Snapshot:
    """A latched publisher that remembers which version of the map it shows."""

    def __init__(self, node: Node, kind: type, name: str, period_s: float) -> None:
        self._publisher = node.create_publisher(kind, f"acsfm/{name}", LATCHED)
        self._period_s, self._not_before = period_s, 0.0
        self._shown: object = None
        self._has_published = False

    def refresh(self, version: object, make: Callable[[], Any]) -> None:
        """Publish what `make` gives, unless that is None, if a newer version is wanted and due."""
        if (
            version == self._shown
            or time.monotonic() < self._not_before
            or not self._publisher.get_subscription_count()
        ):
            return
        start, cpu_s = time.monotonic(), time.thread_time()
        if (message := make()) is not None:
            self._publisher.publish(message)
            self._has_published = True
        self._shown = version
        self._not_before = start + max(self._period_s, (time.thread_time() - cpu_s) / MOST_SHARE)

    def clear(self, empty: Any) -> None:
        """So that no late subscriber is shown a map that has been withdrawn."""
        if self._has_published:
            self._publisher.publish(empty)
