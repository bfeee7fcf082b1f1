"""Which file each map of the SfM node lives in, and which folder it is saved to."""

import contextlib
from pathlib import Path

from ...errors import InputError
from ...io.export.output import MAP
from ...media import Medium
from ..settings import Parameters, path_of
from . import runs
from .mapping import LiveMapFile, Mapping


class MapStore:
    def __init__(self, settings: Parameters) -> None:
        if settings.localize and not settings.map_file:
            raise InputError("localize needs the parameter map_file: the map to localise in")
        self._settings, self._root = settings, runs.output_root(settings.output_dir)
        self._given = LiveMapFile(path_of(settings.map_file), not settings.localize) if settings.map_file else None
        if settings.localize and self._given and not self._given.has_state():
            raise InputError(f"map {self._given.path}: nothing was saved in it")

    def first(self, epoch: str, medium: Medium) -> Mapping:
        """The map that the user named; else that of `epoch`, if an earlier SfM node left one; else a new one."""
        resumed = runs.map_of_epoch(self._root, epoch) if epoch and not self._given else None
        file = LiveMapFile(resumed) if resumed else self._given
        return self._open(file, medium, bool(file and runs.is_epoch_of(epoch, file.path)))

    def after(self, old: Mapping) -> Mapping:
        """The map to go on with after a reset."""
        self.put_away(old)
        return self._open(self._given if self._settings.localize else None, old.medium)

    def put_away(self, mapping: Mapping) -> None:
        """After its last `flush`. A file of our own that never held a map would push the next run aside."""
        mapping.recorder.close()
        if mapping.file is not self._given and not mapping.has_map:
            with contextlib.suppress(OSError):
                mapping.file.path.unlink()

    def folder(self, mapping: Mapping, output_dir: str) -> Path:
        """The same each time, for one map and one `output_dir`."""
        root = self._root if output_dir == self._settings.output_dir else runs.output_root(output_dir)
        if root not in mapping.folders:
            mapping.folders[root] = runs.reserve_folder(root, mapping.file.path)
        return mapping.folders[root]

    def _open(self, file: LiveMapFile | None, medium: Medium, resumed: bool = False) -> Mapping:
        file = file or LiveMapFile(runs.reserve_folder(self._root) / MAP)
        mapping = Mapping(self._settings.config, file, medium, resumed)
        if mapping.file is not self._given:
            mapping.folders[self._root] = mapping.file.path.parent
        return mapping
