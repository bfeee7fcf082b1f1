"""Services whose work takes long. A thread does it, while the node's executor goes on taking frames."""

from collections.abc import Callable
from typing import Any

from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.node import Node
from rclpy.task import Future
from std_srvs.srv import Trigger

from .background import Background

Reply = tuple[bool, str]
"""Whether it succeeded, and a message."""


class Clerk(Background):
    """Answers one call at a time."""

    def __init__(self, node: Node) -> None:
        super().__init__("clerk")
        self._node, self._waiting = node, MutuallyExclusiveCallbackGroup()

    def offer(self, name: str, job: Callable[[], Reply], on_success: Callable[[], None] = lambda: None) -> None:
        """A Trigger service that runs `job` on this thread, and `on_success` on the executor's."""

        async def answer(_: Any, response: Any) -> Any:
            done = Future(executor=self._node.executor)
            self.put(lambda: done.set_result(job()))
            response.success, response.message = await done
            if response.success:
                on_success()
            return response

        self._node.create_service(Trigger, name, answer, callback_group=self._waiting)
