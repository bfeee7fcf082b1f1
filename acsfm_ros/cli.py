"""The `acsfm` command: its arguments and exit statuses."""

import argparse
import signal
import sys
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from .errors import InputError, NoReconstruction

NO_RESULT, UNUSABLE_INPUT, INTERRUPTED = 1, 2, 130
STATUSES = "Exit status: 0 with a result, 1 when sound input gave none, 2 for unusable input."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="acsfm", description="Camera poses and dense geometry from video.", epilog=STATUSES)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(group: argparse._SubParsersAction, name: str, job: str, output: str) -> argparse.ArgumentParser:
        new = group.add_parser(name, help=job, description=f"{job[0].upper()}{job[1:]}.", epilog=STATUSES)
        new.set_defaults(command=name)
        new.add_argument("-o", "--output", type=Path, metavar=output, required=name != "demo", help="where to write")
        new.add_argument(
            "--overwrite", action="store_true", help="replace an earlier result, once the new one is whole"
        )
        return new

    demo = command(commands, "demo", "render a walk through a room, reconstruct it and print the error", "DIR")
    demo.add_argument("--view", action="store_true", help="show the map in 3D as it grows (needs Rerun)")

    add = command(commands, "reconstruct", "reconstruct a video, photos, a bag or a live camera", "DIR").add_argument
    add("input", type=Path, metavar="INPUT", help="a video, a folder of images, a bag or a device such as /dev/video0")
    add("--camera", type=Path, metavar="FILE", help="a ROS, Kalibr, EuRoC or OpenCV calibration; estimated if absent")
    add("--no-dense", action="store_true", help="only poses and sparse points")
    add("--no-anchors", action="store_true", help="only measured surface: no shape anchors or planes")
    add("--anchors", type=Path, metavar="DB", help="a database from `acsfm anchors build`")
    add("--poses", type=Path, metavar="FILE.tum", help="map at these poses, in their frame and scale")
    add("--map", type=Path, metavar="FILE", help="continue mapping in this map file, which is made if it is missing")
    add("--localize", action="store_true", help="pose the frames in --map without changing it")
    add("--topic", help="the image topic of a bag with several cameras")
    add("--odometry", metavar="TOPIC|FILE.tum", help="a source of scale; a bag's only odometry is used unasked")
    add("--camera-height", type=float, metavar="M", help="a source of scale: the camera's height above the floor")
    add("--as", dest="kind", choices=["video", "photos"], help="how to treat a folder; found out if absent")
    add("--mask", type=Path, metavar="IMAGE", help="black where the image is to be ignored")
    add("--config", type=Path, metavar="FILE", help="a YAML file of settings")
    add("--view", action="store_true", help="show the map in 3D as it grows (needs Rerun)")

    add = command(commands, "export", "write the output files from a map file", "DIR").add_argument
    add("map", type=Path, metavar="MAP", help="a map.acsfm, also that of a run that was killed")
    add("--no-dense", action="store_true", help="only poses and sparse points")
    add("--no-anchors", action="store_true", help="only measured surface: no shape anchors or planes")
    add("--anchors", type=Path, metavar="DB", help="a database from `acsfm anchors build`")

    anchors = commands.add_parser("anchors", help="make the files that shape anchors use")
    steps = anchors.add_subparsers(required=True, metavar="COMMAND")
    build = command(steps, "build", "make a database of shapes from RGB-D frames", "DB")
    build.add_argument("folder", type=Path, metavar="RGBD_DIR")
    train = command(steps, "train", "train the forest that accepts or rejects anchors", "FOREST")
    train.add_argument("folders", type=Path, metavar="RGBD_DIR", nargs="+")
    for step in (build, train):
        step.add_argument("--camera", type=Path, metavar="FILE", help="the calibration, if the folder holds none")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    started = time.perf_counter() - time.thread_time()  # the interpreter's start and the imports so far count too
    warnings.filterwarnings("ignore", module="PIL")  # it warns of large photos and odd tags, which we handle
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # during start-up too, it tidies up as Ctrl-C
    try:
        options = make_parser().parse_args(arguments, argparse.Namespace(started=started))
        from . import commands

        getattr(commands, options.command)(options)
    except InputError as error:
        return _fail(error, UNUSABLE_INPUT)
    except NoReconstruction as error:
        return _fail(error, NO_RESULT)
    except OSError as error:  # the readers raise InputError, so this one comes from writing
        return _fail(f"{error.filename or 'the output'}: {error.strerror or error}", NO_RESULT)
    except KeyboardInterrupt:
        return _fail("interrupted", INTERRUPTED)
    finally:
        signal.signal(signal.SIGTERM, before)
    return 0


def _fail(message: object, status: int) -> int:
    print("acsfm:", *str(message).splitlines(), file=sys.stderr)
    return status
