"""Make the kernels ready before the first frame. `python -m acsfm_ros.warm_up` compiles them ahead of the first run."""

import contextlib
import fcntl
import importlib
import inspect
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from .jit import KERNELS, cache_root, installation

NOTICE = "First run: compiling the numerical kernels. This takes about a minute, and the result is kept."
MAX_COMPILERS = 8
"""Each takes about 400 MB, and the slowest module sets the pace beyond this."""
UNUSED_FOR_S = 30 * 24 * 3600

_PACKAGE = Path(__file__).parent  # not resolved: the cache is named by the path that the source is imported from


def warm_up(notify: Callable[[str], object] | None = None, skip: Collection[str] = ()) -> None:
    """Load every kernel imported so far, except those of the subpackages in `skip`, such as "dense".

    If one is not cached, `notify` is told and the whole package is compiled, so that this happens only once.
    """
    skipped = tuple(f"{__package__}.{name}." for name in skip)
    needed = [kernel for kernel in KERNELS if not f"{kernel.__module__}.".startswith(skipped)]
    if not all(kernel.is_cached() for kernel in needed):
        if notify:
            notify(NOTICE)
        with contextlib.suppress(OSError):  # then `load` compiles in this process
            _compile_on_all_cores()
    for kernel in needed:
        kernel.load()
        with contextlib.suppress(OSError):
            os.utime(kernel.cache_folder)


def _compile_on_all_cores() -> None:
    """Processes that start together take turns, so the first compiles and the others find the work done."""
    with _lock("all", wait=True):
        modules = _modules_to_compile()
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        search_path = os.pathsep.join([str(_PACKAGE.parent), *filter(None, sys.path)])
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_root().parent), "PYTHONPATH": search_path}
        command = [sys.executable, "-m", f"{__package__}.warm_up", *modules]
        with contextlib.ExitStack() as stack:
            children = []
            for _ in range(min(cores, len(modules), MAX_COMPILERS)):
                # A child that fails leaves its kernels to `load`, which raises the same error in the caller.
                child = subprocess.Popen(command, cwd=cache_root(), env=environment, stderr=subprocess.DEVNULL)
                stack.enter_context(child)
                stack.callback(child.kill)
                children.append(child)
            for child in children:
                child.wait()
        _prune()


def _modules_to_compile() -> list[str]:
    """The modules with a kernel that is not cached, the longest first."""
    for file in sorted(_PACKAGE.rglob("*.py")):
        if b"\n@kernel" in file.read_bytes():
            importlib.import_module(".".join(file.relative_to(_PACKAGE.parent).with_suffix("").parts))
    modules = {kernel.__module__ for kernel in KERNELS if not kernel.is_cached()}
    sizes = {name: os.path.getsize(inspect.getfile(sys.modules[name])) for name in modules}
    return sorted((name for name in modules if name.startswith(f"{__package__}.")), key=lambda name: -sizes[name])


def _compile(modules: list[str]) -> None:
    """One child's work: each module that no other child has claimed. A module's kernels share their helpers."""
    for name in modules:
        with contextlib.suppress(BlockingIOError), _lock(name, wait=False):
            importlib.import_module(name)
            for kernel in KERNELS:
                if kernel.__module__ == name and not kernel.is_cached():
                    kernel.load()


@contextlib.contextmanager
def _lock(name: str, wait: bool) -> Iterator[None]:
    """Held against other processes of this installation. The system releases it if its holder dies."""
    folder = cache_root() / f"locks-{installation()}"
    folder.mkdir(exist_ok=True)
    os.utime(folder)
    with open(folder / name, "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def _prune() -> None:
    """Other installations share the cache, so only what none has used for a long time goes."""
    current = {kernel.cache_folder for kernel in KERNELS}
    for folder in set(cache_root().iterdir()) - current:
        with contextlib.suppress(OSError):
            if folder.is_dir() and time.time() - folder.stat().st_mtime > UNUSED_FOR_S:
                shutil.rmtree(folder)


if __name__ == "__main__":
    if sys.argv[1:]:
        _compile(sys.argv[1:])
    elif _modules_to_compile():
        warm_up(print)
