"""A thread for the work that must not hold up a node's executor."""

import ctypes
import gc
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


class Background:
    """Runs jobs in order. An exception ends the thread, and `main` then ends the process."""

    def __init__(self, name: str) -> None:
        self._jobs: queue.Queue[tuple[Callable[..., object], tuple[Any, ...]]] = queue.Queue()
        threading.Thread(target=self._run, name=name, daemon=True).start()

    @property
    def backlog(self) -> int:
        """Jobs waiting or running."""
        return self._jobs.unfinished_tasks

    def put(self, job: Callable[..., object], *arguments: Any) -> None:
        self._jobs.put((job, arguments))

    def call(self, job: Callable[[], Result], timeout_s: float | None = None) -> Result | None:
        """Run a job after those waiting, and give its result; None if that takes too long."""
        results: queue.SimpleQueue[Result] = queue.SimpleQueue()
        self.put(lambda: results.put(job()))
        try:
            return results.get(timeout=timeout_s)
        except queue.Empty:
            return None

    def _run(self) -> None:
        while True:
            job, arguments = self._jobs.get()
            job(*arguments)
            del job, arguments  # or the last job would keep a whole map alive
            self._jobs.task_done()


def release_memory() -> None:
    """After a reset. glibc keeps what threads have freed unless it is asked to hand it back."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
