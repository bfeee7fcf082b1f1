"""The output folder. One run has it at a time, and replaces only what a run wrote, once its own files are whole."""

import itertools
import os
import shlex
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from ...errors import InputError, NoReconstruction
from ...text import naming
from ..locks import is_claimed, lock_file
from ..map_file import MapFile
from .written import (
    CAMERA,
    DENSE_FILES,
    EARLIER,
    GRID_FILES,
    IMAGES,
    MAP,
    OTHERS,
    REPORT,
    SERIES,
    SPARSE_FILES,
    STAGE_PREFIX,
    STAGES,
    checksum,
    in_every_map,
    matching,
    written_files,
)

LOCK = ".acsfm.lock"
EVERY_FILE = in_every_map([*SPARSE_FILES, *DENSE_FILES, *GRID_FILES, *SERIES, MAP])
OUTPUTS = {name.split("/")[0] for name in EVERY_FILE}
"""The names that a run may use in the folder itself."""
FOLDERS = [OTHERS, f"{OTHERS}/[0-9]*", *in_every_map([EARLIER, "colmap", IMAGES])]
"""Each comes after its parent."""


class Output:
    """A folder held for one run. All that would keep the run from saving is refused here, before the work.

    `optional` names the dense and grid files that the run may write. `map_in_use` and `calibration` stand in for the
    outputs of their names if they lie in the folder. No other input may be where an output is.
    """

    def __init__(
        self,
        folder: Path,
        overwrite: bool,
        optional: Iterable[str] = (),
        inputs: Iterable[Path] = (),
        map_in_use: Path | None = None,
        calibration: Path | None = None,
    ) -> None:
        self.folder, self._overwrite = folder, overwrite
        self._planned = in_every_map([MAP, *SPARSE_FILES, *optional, *SERIES])
        self._inputs = [*inputs, *filter(None, [map_in_use, calibration])]
        self._standing_in = {MAP: map_in_use, CAMERA: calibration}
        make_folder(folder)
        with ExitStack() as self._held, naming(f"output {folder}"):
            self._held.enter_context(lock_file(folder / LOCK))
            self._remove_stages(also_complete=False)
            self._held.callback(self._remove_stages, also_complete=False)
            self._is_taken = bool(self._replaceable())
            self._held = self._held.pop_all()

    def close(self) -> None:
        self._held.close()

    def rescue(self) -> str:
        """How to get the files of a run that ended early."""
        path = self._standing_in[MAP] or self.folder / MAP
        return f"the map so far is kept: write its files with {export_line(path, self.folder, self._is_taken)}"

    def keeps(self, name: str) -> bool:
        """Whether an input lies in this output's place."""
        given = self._standing_in.get(name)
        return given is not None and os.path.realpath(self.folder / name) == os.path.realpath(given)

    @contextmanager
    def working_map(self) -> Iterator[Path]:
        """Where the run keeps its map: the user's file, else the final place or, while that is taken, beside it.

        A run that fails leaves a new file behind only if there is something in it to export.
        """
        given, path = self._standing_in[MAP], self.folder / MAP
        if given is None and self._is_taken:
            names = (self.folder / f"map.new{number or ''}.acsfm" for number in itertools.count())
            path = next(name for name in names if not os.path.lexists(name))
        self._standing_in[MAP] = path = given or path
        is_new = not os.path.lexists(path)
        try:
            yield path
        except BaseException as error:
            with suppress(InputError, OSError):
                if is_new and not is_claimed(path) and (isinstance(error, NoReconstruction) or _has_no_pose(path)):
                    path.unlink()
            if isinstance(error, OSError) and path.exists():
                raise OSError(error.errno, f"{error.strerror}; {self.rescue()}", error.filename) from None
            raise
        if given is None and path.name != MAP:
            path.unlink()

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """A folder to write to, `REPORT` last. Then its files take the place of all of an earlier run's."""
        stage = Path(tempfile.mkdtemp(prefix=STAGE_PREFIX, dir=self.folder))
        try:
            yield stage
            with naming(f"output {self.folder}"):
                old = self._replaceable()
        except BaseException:
            shutil.rmtree(stage, ignore_errors=True)
            raise
        new = [name for name in _files_in(stage) if name != REPORT and not self.keeps(name)] + [REPORT]
        for name in set(old) - set(new):
            (self.folder / name).unlink()
        if MAP in new:  # SQLite would apply a killed run's journal to the new map
            (self.folder / f"{MAP}-journal").unlink(missing_ok=True)
        for name in new:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (stage / name).replace(self.folder / name)
        self._remove_stages(also_complete=True)
        for name in reversed(matching(self.folder, FOLDERS)):
            if any(file.startswith(f"{name}/") for file in old):
                with suppress(OSError):  # unless it is empty
                    (self.folder / name).rmdir()

    def checksums(self, stage: Path) -> dict[str, str]:
        """For the report, by which a later run knows these files."""
        files = {name: stage / name for name in _files_in(stage) if name != MAP and not self.keeps(name)}
        if self.keeps(CAMERA):
            files |= {name: self.folder / name for name in written_files(self.folder, [CAMERA])}
        return {name: checksum(file) for name, file in files.items()}

    def _replaceable(self) -> list[str]:
        """The files of an earlier run. It raises if they may not be replaced, or if anything else is in the way."""
        folder = self.folder
        old = written_files(folder, [name for name in EVERY_FILE if not self.keeps(name)])
        for path in self._inputs:
            name = os.path.relpath(os.path.realpath(path), os.path.realpath(folder))
            places = [*self._planned, *in_every_map([IMAGES])]
            if not self.keeps(name) and (name in old or any(fnmatchcase(name, place) for place in places)):
                raise InputError(f"it would replace the input {path}: choose another folder")
        for name in old:
            if Path(name).name == MAP and is_claimed(folder / name):
                raise InputError(f"locked: another run is writing to its {name}")
        foreign = [
            name for name in matching(folder, FOLDERS) if (folder / name).is_symlink() or not (folder / name).is_dir()
        ]
        foreign += sorted(name for name in set(matching(folder, self._planned)) - set(old) if not self.keeps(name))
        if foreign:
            raise InputError(
                f"{foreign[0]} is in the way, and no run wrote it as it is now: move it, or choose another folder"
            )
        if old and not self._overwrite:
            hint = f", or finish that run with {export_line(folder / MAP, folder)}" if old == [MAP] else ""
            raise InputError(f"already holds {old[0]}: choose another folder, or replace it with --overwrite{hint}")
        return old

    def _remove_stages(self, also_complete: bool) -> None:
        """A complete one may be half moved in, and then its report is all that vouches for the files that were."""
        for stage in self.folder.glob(STAGES):
            if also_complete or not (stage / REPORT).exists():
                shutil.rmtree(stage, ignore_errors=True)


def make_folder(folder: Path) -> None:
    """Refuse one that could not be written."""
    with naming(f"output {folder}"):
        if folder.exists() and not folder.is_dir():
            raise InputError("not a folder")
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()


def same_file(first: Path, second: Path | None) -> bool:
    return second is not None and first.exists() and second.exists() and first.samefile(second)


def export_line(map_path: Path, folder: Path, overwrite: bool = False) -> str:
    return f"`{shlex.join(['acsfm', 'export', str(map_path), '-o', str(folder), *['--overwrite'] * overwrite])}`"


def _has_no_pose(path: Path) -> bool:
    return not path.stat().st_size or not MapFile(path, writable=False).online()


def _files_in(folder: Path) -> list[str]:
    return sorted(str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file())
