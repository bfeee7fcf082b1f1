"""The threads that the pipeline runs its stages on. Order never depends on timing, so file runs repeat exactly."""

import ctypes
import functools
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar, cast

import cv2
from threadpoolctl import ThreadpoolController

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # from malloc.h
PF_FORKNOEXEC = 0x40  # from linux/sched.h

T = TypeVar("T")
R = TypeVar("R")

CORES = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 8)


_timer: ContextVar[Callable[..., Any] | None] = ContextVar("timer", default=None)


class Worker:
    """One thread that does jobs in order. `submit` waits while `backlog` are unfinished, and raises their errors."""

    def __init__(self, name: str, backlog: int) -> None:
        self._pool = ThreadPoolExecutor(1, name)
        self._backlog = backlog
        self._jobs: deque[Future[Any]] = deque()

    @property
    def is_full(self) -> bool:
        """Whether `submit` would wait."""
        return len(self._jobs) >= self._backlog and not self._jobs[0].done()

    def submit(self, job: Callable[..., R], *arguments: Any) -> Future[R]:
        while self._jobs and (self._jobs[0].done() or len(self._jobs) >= self._backlog):
            self._jobs.popleft().result()
        self._jobs.append(future := self._pool.submit(job, *arguments))
        return future

    def wait(self) -> None:
        while self._jobs:
            self._jobs.popleft().result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def in_order(job: Callable[[T], R], take: Callable[[], T | None], ahead: int) -> Iterator[R]:
    """Results in the order taken, with `ahead` jobs under way. `take` is asked again after each result is used."""
    with ThreadPoolExecutor(min(ahead, CORES)) as pool:
        jobs: deque[Future[R]] = deque()
        while True:
            while len(jobs) < ahead and (item := take()) is not None:
                jobs.append(pool.submit(job, item))
            if not jobs:
                return
            yield jobs.popleft().result()


def read_ahead(items: Iterable[T], ahead: int, shed: Callable[[], None] | None = None) -> Generator[T, None, None]:
    """Iterate in another thread. With `shed`, which is told of each loss, it drops the oldest instead of waiting."""
    ready: deque[T] = deque()
    changed = threading.Condition()
    ended = False

    def read() -> None:
        for item in items:
            with changed:
                if not shed and len(ready) >= ahead:  # it rests for several items: each switch of threads costs
                    changed.wait_for(lambda: ended or len(ready) <= ahead // 2)
                if ended:
                    return
                if shed and len(ready) >= ahead:
                    ready.popleft()
                    shed()
                ready.append(item)
                changed.notify()

    def wake(_: object = None) -> None:
        with changed:
            changed.notify()

    with ThreadPoolExecutor(1, "input") as pool:
        reader = pool.submit(read)
        reader.add_done_callback(wake)
        try:
            while True:
                with changed:
                    changed.wait_for(lambda: ready or reader.done())
                    if not ready:
                        return reader.result()
                    item = ready.popleft()
                    if len(ready) <= ahead // 2:
                        changed.notify()
                yield item
        finally:
            ended = True
            wake()


class _SerialBlas:
    """One BLAS thread while any of our threads is inside: with more, its sums would round differently."""

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0

    @functools.cached_property
    def _libraries(self) -> ThreadpoolController:
        return ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit = self._libraries.limit(limits=1, user_api="blas")
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.restore_original_limits()


SERIAL_BLAS = _SerialBlas()


@contextmanager
def serial_libraries() -> Iterator[None]:
    """While our own threads fill the cores, those of OpenCV and BLAS would only spin."""
    with ExitStack() as stack:
        if (before := cv2.getNumThreads()) > 1:
            # 1 joins its pool's threads, which a fork leaves behind. 0 divides by zero in a thread that is inside it.
            cv2.setNumThreads(0 if _is_forked() else 1)
            stack.callback(cv2.setNumThreads, before)
        stack.enter_context(SERIAL_BLAS)
        yield


def _is_forked() -> bool:
    """Also if the fork came before this module was imported."""
    return bool(int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & PF_FORKNOEXEC)


def reuse_freed_memory() -> None:
    """Have glibc keep some freed memory: by default each image-sized array faults its pages in anew."""
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        for option, megabytes in ((M_MMAP_THRESHOLD, 16), (M_TRIM_THRESHOLD, 32), (M_TOP_PAD, 8)):
            set_option(option, megabytes << 20)


class Stopwatch:
    """Processor seconds by stage, whichever threads did the work."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._lock = threading.Lock()

    def stage(self, name: str, stage: T) -> T:
        """The same object, with all its methods timed."""
        return cast(T, _Timed(self, name, stage))

    def items(self, name: str, items: Iterable[T]) -> Iterator[T]:
        iterator = iter(items)
        while (item := self.call(name, next, iterator, None)) is not None:
            yield item

    def call(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        start, token = time.thread_time(), _timer.set(functools.partial(self.call, name))
        try:
            return function(*arguments)
        finally:
            _timer.reset(token)
            with self._lock:
                self.seconds[name] = self.seconds.get(name, 0) + time.thread_time() - start


class StagePool(ThreadPoolExecutor):
    """A stage's own threads. Their time counts for the stage that a `Stopwatch` is timing in the submitting thread."""

    def submit(self, job: Callable[..., R], /, *arguments: Any) -> Future[R]:  # type: ignore[override]
        timer = _timer.get()
        return super().submit(timer, job, *arguments) if timer else super().submit(job, *arguments)


class _Timed:
    def __init__(self, watch: Stopwatch, name: str, stage: object) -> None:
        self._call = lambda method, *arguments: watch.call(name, getattr(stage, method), *arguments)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(self._call, method)
