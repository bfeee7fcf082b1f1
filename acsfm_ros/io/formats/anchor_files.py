"""The anchor database and the forest as files: NumPy archives of plain arrays, with a kind and a version."""

import math
import os
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...config import Config
from ...dense import anchors
from ...dense.anchors import AnchorDatabase, Forest, ShapeAnchors
from ...dense.anchors.database import DIMENSIONS, SHAPE_SIZE, WINDOWS, RgbdFrame
from ...dense.anchors.matching import FEATURES, MATCHES
from ...dense.anchors.patches import HOG_SIZE
from ...dense.anchors.training import LEAST_TRAINING_FRAMES, Progress, train
from ...errors import InputError
from ...geometry.camera import Camera
from ...text import PathLike, naming
from ..sources.rgbd import read_rgbd

VERSION = 1
MAX_UNPACKED_MB = 256
BUILT_IN = Path(anchors.__file__).with_name("data")
DATABASE, FOREST = "anchor database", "anchor forest"
COMMANDS = {DATABASE: "acsfm anchors build", FOREST: "acsfm anchors train"}
LAYOUTS: dict[str, dict[str, tuple[str, tuple[int | str, ...]]]] = {
    DATABASE: {
        "shapes": ("uint16", ("frames", *SHAPE_SIZE[::-1])),
        "focals": ("float32", ("frames",)),
        "descriptors": ("int8", ("frames", len(WINDOWS), DIMENSIONS)),
        "mean": ("float32", (HOG_SIZE,)),
        "whitening": ("float32", (HOG_SIZE, DIMENSIONS)),
    },
    FOREST: {
        "roots": ("int32", ("trees",)),
        "feature": ("int32", ("nodes",)),
        "value": ("float32", ("nodes",)),
        "right": ("int32", ("nodes",)),
        "cutoff": ("float32", ()),
    },
}
"""Each array's type and shape. A named length is the same wherever it stands."""


def load_anchors(config: Config) -> ShapeAnchors | None:
    """The shape anchors that the settings ask for, if any."""
    if not (config.dense and config.anchors):
        return None
    database = read_database(config.anchor_database or BUILT_IN / "rooms.npz")
    return ShapeAnchors(database, read_forest(config.anchor_forest or BUILT_IN / "forest.npz"))


def build_database(
    folder: PathLike, output: PathLike, camera: Camera | None = None, overwrite: bool = False, progress: Progress = iter
) -> str:
    """Write the database of a folder of RGB-D frames. Gives a line that sums it up."""
    _check_output(Path(output), overwrite)
    frames = _frames(folder, MATCHES, camera, progress)
    database = AnchorDatabase.build(frames)
    write(output, database)
    return f"Wrote {output}: {database.descriptors.any(2).sum():,} patches of {len(frames)} frames."


def train_forest(
    folders: Sequence[PathLike],
    output: PathLike,
    camera: Camera | None = None,
    overwrite: bool = False,
    progress: Progress = iter,
) -> str:
    """Write a forest trained on folders of RGB-D frames. Gives a line that sums it up."""
    _check_output(Path(output), overwrite)
    forest, precision, recall = train([_frames(f, LEAST_TRAINING_FRAMES, camera, progress) for f in folders], progress)
    write(output, forest)
    return f"Wrote {output}: on the frames that set its cut-off, precision is {precision:.0%} and recall {recall:.0%}."


def read_database(path: PathLike) -> AnchorDatabase:
    with naming(f"{DATABASE} {path}"):
        database = AnchorDatabase(**_read(path, DATABASE))
        if len(database.focals) < MATCHES or database.focals.min() <= 0:
            raise InputError(f"damaged: it needs at least {MATCHES} frames, each with a focal length")
    return database


def read_forest(path: PathLike) -> Forest:
    with naming(f"{FOREST} {path}"):
        forest = Forest(**_read(path, FOREST))
        nodes, forks = len(forest.feature), np.flatnonzero(forest.feature >= 0)
        links = np.concatenate([forest.roots, forest.right[forks]])
        leads_on = (forest.right[forks] > forks).all() and links.min() >= 0 and links.max() < nodes
        if not leads_on or forest.feature.max() >= FEATURES:
            raise InputError("damaged: its nodes do not form trees")
    return forest


def write(path: PathLike, content: AnchorDatabase | Forest) -> None:
    """The file appears whole or not at all."""
    kind, partial = FOREST if isinstance(content, Forest) else DATABASE, Path(f"{path}.{os.getpid()}.partial")
    with naming(path):
        try:
            with partial.open("wb") as file:
                arrays = {name: getattr(content, name) for name in LAYOUTS[kind]}
                np.savez_compressed(file, kind=kind, version=VERSION, **arrays)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _frames(folder: PathLike, least: int, camera: Camera | None, progress: Progress) -> list[RgbdFrame]:
    frames = read_rgbd(folder, camera, progress)
    if len(frames) < least:
        raise InputError(f"{folder}: holds {len(frames)} RGB-D frame(s), and at least {least} are needed")
    return frames


def _check_output(path: Path, overwrite: bool) -> None:
    with naming(path):
        if path.is_dir():
            raise InputError("is a folder: name the file to write")
        if path.exists() and not overwrite:
            raise InputError("exists: choose another name, or give --overwrite")
        if path.exists() and not _is_anchor_file(path):
            raise InputError("exists, and no run wrote it: choose another name")
        path.parent.mkdir(parents=True, exist_ok=True)


def _is_anchor_file(path: Path) -> bool:
    """Or empty, as `mktemp` leaves one."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return {"kind.npy", "version.npy"} <= set(archive.namelist())
    return not path.stat().st_size


def _read(path: PathLike, kind: str) -> dict[str, np.ndarray]:
    foreign = f"damaged, or not a file from `{COMMANDS[kind]}`"
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                too_large = sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_MB * 2**20
            file.seek(0)
            arrays = {} if too_large else dict(np.load(file, allow_pickle=False))
        except (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, RuntimeError, MemoryError):
            raise InputError(foreign) from None
    if too_large:
        raise InputError(f"larger than the limit of {MAX_UNPACKED_MB} MB unpacked")
    if (found := str(arrays.get("kind"))) != kind:
        raise InputError(f"this is an {found}" if found in COMMANDS else foreign)
    if (version := str(arrays.get("version"))) != str(VERSION):
        raise InputError(f"its format is version {version}, not {VERSION}: make it again with `{COMMANDS[kind]}`")
    lengths: dict[str, int] = {}
    for name, (dtype, shape) in LAYOUTS[kind].items():
        array = np.asarray(arrays.get(name))
        wanted = [lengths.setdefault(n, size) if isinstance(n, str) else n for n, size in zip(shape, array.shape)]
        if array.dtype != dtype or array.ndim != len(shape) or list(array.shape) != wanted or not math.prod(wanted):
            raise InputError(f"damaged: its array `{name}` is missing or has the wrong type or shape")
        if not np.isfinite(array).all():
            raise InputError(f"damaged: its array `{name}` holds numbers that are not finite")
    return {name: np.require(arrays[name], requirements="CW") for name in LAYOUTS[kind]}
