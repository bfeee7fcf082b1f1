"""The executables: each spins its nodes until a signal comes or a thread fails."""

import contextlib
import gc
import importlib
import os
import shutil
import signal
import sys
import tempfile
import threading
from pathlib import Path
from typing import NoReturn

from ..errors import InputError
from ..warm_up import warm_up
from ..workers import reuse_freed_memory, serial_libraries
from .settings import ros_home
from .transport.protocol import DENSE, ESTIMATOR, INGEST, SCHEDULER, SFM

# Each node's module and class, and its stage's subpackage.
NODES = {
    INGEST: ("ingest", "IngestNode", "ingest"),
    SCHEDULER: ("pairs", "SchedulerNode", "pairs"),
    ESTIMATOR: ("pairs", "EstimatorNode", "twoview"),
    SFM: ("sfm", "SfmNode", "sfm"),
    DENSE: ("dense", "DenseNode", "dense"),
}
PROFILE = Path(__file__).with_name("fastdds.xml")
PROFILE_SHARED_MB = 5 * 65
"""Five segments. A container's /dev/shm is often too small even for one."""
NICENESS = {SCHEDULER: 2, ESTIMATOR: 2, DENSE: 5}
"""Poses come first when the cores are few."""
SWITCH_INTERVAL_S = 0.0005
"""A pose takes the GIL several times, and by default would wait 5 ms each time for a busy thread."""


def frame_ingest() -> NoReturn:
    run(INGEST)


def pair_scheduler() -> NoReturn:
    run(SCHEDULER)


def pose_estimator() -> NoReturn:
    run(ESTIMATOR)


def incremental_sfm() -> NoReturn:
    run(SFM)


def dense_mapper() -> NoReturn:
    run(DENSE)


def all_nodes() -> NoReturn:
    run(*NODES)


def run(*roles: str) -> NoReturn:
    """Exit status 0 after SIGINT or SIGTERM, 2 for an unusable input or parameter, 1 for any other failure."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    apply_profile()
    _find_log_folder()
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    if len(roles) == 1:
        os.nice(NICENESS.get(roles[0], 0))
    status, name = 0, "acsfm" if roles[1:] else roles[0]
    try:
        _spin(roles)
    except KeyboardInterrupt:
        pass
    except InputError as error:
        print(f"{name}: {error}", file=sys.stderr)
        status = 2
    except OSError as error:
        print(f"{name}: {error}", file=sys.stderr)
        status = 1
    except Exception:
        sys.excepthook(*sys.exc_info())
        status = 1
    sys.stderr.flush()
    os._exit(status)  # worker threads may be deep in a kernel; all that must last has been written


def apply_profile() -> None:
    """Use the shipped Fast DDS profile, unless the user has chosen transports or it would not fit."""
    chosen = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE", "FASTDDS_BUILTIN_TRANSPORTS")
    if any(map(os.environ.get, chosen)) or os.path.exists("DEFAULT_FASTRTPS_PROFILES.xml"):
        return
    if os.environ.get("ROS_LOCALHOST_ONLY") == "1":  # on Humble, the profile's UDP would open the other interfaces
        return
    if os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free > PROFILE_SHARED_MB * 2**20:
        os.environ[chosen[0]] = str(PROFILE)


def _find_log_folder() -> None:
    """rclpy refuses to start without one that it can write to."""
    folder = Path(os.environ.get("ROS_LOG_DIR") or ros_home() / "log").expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        os.environ["ROS_LOG_DIR"] = tempfile.mkdtemp(prefix="acsfm_ros_log")


def _spin(roles: tuple[str, ...]) -> None:
    try:
        import rclpy
    except ImportError:
        raise InputError("ROS 2 was not found: source its setup.bash first, or use `acsfm reconstruct`") from None
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.signals import SignalHandlerOptions

    classes = [getattr(importlib.import_module(f".nodes.{NODES[r][0]}", __package__), NODES[r][1]) for r in roles]
    failures: list[BaseException] = []
    failed = threading.Event()

    def fail(arguments: threading.ExceptHookArgs) -> None:
        failures.append(arguments.exc_value or arguments.exc_type())
        failed.set()

    threading.excepthook = fail
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    with contextlib.ExitStack() as stack:
        stack.callback(rclpy.shutdown)
        nodes = [kind() for kind in classes]
        for node in nodes:
            stack.callback(node.destroy_node)
        warm_up(nodes[0].get_logger().info, skip=[NODES[role][2] for role in NODES if role not in roles])
        stack.enter_context(serial_libraries())
        reuse_freed_memory()
        gc.freeze()  # or each full collection would hold a pose for 50 ms while it walks the compiler's objects
        for node in nodes:
            node.start()
            stack.callback(node.close)
            executor = SingleThreadedExecutor()
            executor.add_node(node)
            stack.callback(executor.shutdown, 2.0)
            threading.Thread(target=executor.spin, name=f"{node.role} executor", daemon=True).start()
        for number in (signal.SIGINT, signal.SIGTERM):  # a second signal must not cut the last checkpoint short
            stack.callback(signal.signal, number, signal.SIG_IGN)
        failed.wait()
        raise failures[0]
