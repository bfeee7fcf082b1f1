"""Where a run is kept. The first goes in `output_dir` itself and later ones in numbered folders inside it."""

import contextlib
import hashlib
import itertools
import os
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from ...errors import InputError
from ...io.export.output import MAP, OUTPUTS, make_folder, same_file
from ..settings import path_of, ros_home


def output_root(output_dir: str) -> Path:
    """A folder that can be written. Only the default one may give way to a temporary one."""
    root = (path_of(output_dir) if output_dir else ros_home() / "acsfm").absolute()
    try:
        make_folder(root)
    except InputError:
        if output_dir:
            raise
        return Path(tempfile.mkdtemp(prefix="acsfm"))
    return root


def free_folder(root: Path, map_in_use: Path | None = None) -> Path:
    """The first that holds nothing of an earlier run."""
    for folder in _folders(root):
        if all(same_file(folder / name, map_in_use) or not os.path.lexists(folder / name) for name in OUTPUTS):
            make_folder(folder)
            break
    return folder


def reserve_folder(root: Path, map_in_use: Path | None = None) -> Path:
    """A free one, which an empty map file then marks as taken. Of two nodes that choose at once, one gets the next."""
    while True:
        folder = free_folder(root, map_in_use)
        with contextlib.suppress(FileExistsError):
            if not same_file(folder / MAP, map_in_use):
                (folder / MAP).touch(exist_ok=False)
            return folder


def new_epoch(map_path: Path) -> str:
    """It names the map file, so that the other nodes can tell a restarted SfM node what it was doing."""
    return f"{_digest(map_path)}-{uuid.uuid4().hex[:8]}"


def is_epoch_of(epoch: str, map_path: Path) -> bool:
    return epoch.startswith(_digest(map_path))


def map_of_epoch(root: Path, epoch: str) -> Path | None:
    maps = (folder / MAP for folder in itertools.takewhile(Path.is_dir, _folders(root)))
    return next((path for path in maps if is_epoch_of(epoch, path) and path.is_file()), None)


def _folders(root: Path) -> Iterator[Path]:
    return itertools.chain([root], (root / f"run-{number}" for number in itertools.count(2)))


def _digest(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:12]
