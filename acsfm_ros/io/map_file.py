"""The map on disk: one SQLite file, brought up to date by small transactions as the run goes.

A transaction is whole or absent, so after a kill or a full disk the file opens at its last checkpoint.
"""

import dataclasses
import json
import os
import shutil
import sqlite3
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any
from zlib import crc32

import cv2
import numpy as np
from numpy.lib import format as npy

from ..errors import InputError
from ..geometry.camera import Camera
from ..geometry.poses import Trajectory
from ..records import Keyframe
from ..sfm.stored import from_format_1
from ..text import PathLike, naming
from .locks import claim

APPLICATION_ID = int.from_bytes(b"ACSM", "big")
FORMAT_VERSION = 2
PAGE_BYTES = 16384
CHUNK_BYTES = 2 * PAGE_BYTES
JPEG_QUALITY = 88
LOCK_WAIT_S = 120.0
"""How long to wait for another program, such as a database browser, to let go of the file."""

_SCHEMA = f"""
PRAGMA page_size = {PAGE_BYTES};
BEGIN;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE keyframes (id INTEGER PRIMARY KEY AUTOINCREMENT, fields TEXT, arrays BLOB, jpeg BLOB);
CREATE TABLE arrays (name TEXT PRIMARY KEY, header BLOB);
CREATE TABLE chunks (name TEXT, number INTEGER, crc32 INTEGER, data BLOB, PRIMARY KEY (name, number));
COMMIT;
"""
_KEYFRAME_FIELDS = ("frame", "time", "camera_id", "input_size", "is_photo", "name")
_KEYFRAME_ARRAYS = ("pixels", "descriptors", "track_ids")


class MapLocked(OSError):
    """Another program holds the file. Nothing is damaged, and the same call may succeed later."""


@dataclasses.dataclass
class _Array:
    """A .npy file cut into its header and the chunks of its data, some of which the file does not have yet."""

    header: bytes = b""
    data: bytearray = dataclasses.field(default_factory=bytearray)
    unwritten: set[int] = dataclasses.field(default_factory=set)

    def take(self, array: np.ndarray) -> "_Array":
        """Only the chunks that differ are copied."""
        array, header = np.require(array, requirements="C"), BytesIO()
        npy.write_array_header_1_0(header, npy.header_data_from_array_1_0(array))
        self.header, new = header.getvalue(), array.reshape(-1).view(np.uint8).data
        if len(new) < len(self.data):
            del self.data[len(new) - len(new) % CHUNK_BYTES :]
        for start in range(0, len(new), CHUNK_BYTES):
            if not self.data.startswith(chunk := new[start : start + CHUNK_BYTES], start):
                self.data[start : start + len(chunk)] = chunk
                self.unwritten.add(start // CHUNK_BYTES)
        return self

    def write(self, db: sqlite3.Connection, name: str) -> None:
        db.execute("INSERT INTO arrays VALUES (?, ?)", (name, self.header))
        for number in sorted(self.unwritten):
            chunk = self.data[number * CHUNK_BYTES : (number + 1) * CHUNK_BYTES]
            db.execute("INSERT OR REPLACE INTO chunks VALUES (?, ?, ?, ?)", (name, number, crc32(chunk), chunk))
        db.execute("DELETE FROM chunks WHERE name = ? AND number * ? >= ?", (name, CHUNK_BYTES, len(self.data)))


class MapFile:
    """Keyframes, the SfM's state and the poses as first published. Any thread may call it.

    A writable file is created if it is missing, and has one writer at a time. With no path, the file is temporary and
    lasts as long as this object.
    """

    def __init__(self, path: PathLike | None = None, writable: bool = True) -> None:
        if path is None:
            path = Path(tempfile.mkdtemp(prefix="acsfm_ros")) / "map.acsfm"
            weakref.finalize(self, shutil.rmtree, path.parent, ignore_errors=True)
        self.path, self.writable = Path(path), writable
        self._lock = threading.RLock()
        self._added: list[tuple[int, str, bytes, bytes]] = []
        self._culled: list[int] = []
        self._staged: dict[str, _Array] = {}
        with naming(f"map {path}"):
            self._claim = claim(self.path) if writable else None
            is_new = not self.path.stat().st_size
        try:
            with self._connection() as db:
                if is_new and writable:
                    db.executescript(_SCHEMA)
                _format_of(db)
        except (InputError, OSError) as error:
            self.close()
            if isinstance(error, MapLocked):
                raise InputError(f"map {path}: {error.strerror}") from None
            raise

    def close(self) -> None:
        """Let another writer in. The file can still be read."""
        self.writable = False
        if self._claim:
            self._claim.close()

    def add_keyframe(self, keyframe: Keyframe) -> None:
        """Compress it, to be written by the next `commit`."""
        fields = {name: getattr(keyframe, name) for name in _KEYFRAME_FIELDS}
        text = json.dumps(fields | {"camera": dataclasses.asdict(keyframe.camera)}, default=np.generic.item)
        arrays = BytesIO()
        for name in _KEYFRAME_ARRAYS:
            np.save(arrays, getattr(keyframe, name), allow_pickle=False)
        jpeg = cv2.imencode(".jpg", keyframe.image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
        with self._lock:
            self._added.append((int(keyframe.id), text, arrays.getvalue(), jpeg.tobytes()))

    def cull(self, keyframes: Iterable[int]) -> None:
        """Have the next `commit` drop these."""
        with self._lock:
            self._culled += (culled := list(map(int, keyframes)))
            self._added[:-1] = [row for row in self._added[:-1] if row[0] not in culled]  # the last id stays used

    def stage(self, state: Mapping[str, np.ndarray], online: Trajectory, given: Trajectory | None = None) -> None:
        """Take what has changed in these, for the next `commit`. They may change again as soon as this returns."""
        arrays = {f"sfm/{name}": array for name, array in state.items()}
        for name, poses in [("online", online), ("given", given or Trajectory())]:
            arrays |= {f"{name}/times": poses.times, f"{name}/world_from_cam": poses.world_from_cam}
        with self._lock:
            self._staged = {name: self._staged.get(name, _Array()).take(array) for name, array in arrays.items()}

    def commit(self, wait_s: float | None = None) -> None:
        """Write a checkpoint: the new keyframes and what is staged. OSError leaves the last one in place."""
        with self._lock:
            with self._connection(wait_s) as db, db:
                db.execute("BEGIN EXCLUSIVE")
                db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                db.executemany("INSERT OR REPLACE INTO keyframes VALUES (?, ?, ?, ?)", self._added)
                db.executemany("DELETE FROM keyframes WHERE id = ?", zip(self._culled))
                db.execute("DELETE FROM arrays")
                for name, array in self._staged.items():
                    array.write(db, name)
                db.execute("DELETE FROM chunks WHERE name NOT IN (SELECT name FROM arrays)")
            self._added, self._culled = [], []
            for array in self._staged.values():
                array.unwritten.clear()

    def state(self) -> dict[str, np.ndarray] | None:
        """For the SfM, in the present format; None before the first checkpoint."""
        return self._arrays("sfm/") or None

    def has_state(self) -> bool:
        with self._connection() as db:
            return bool(db.execute("SELECT 1 FROM arrays WHERE name GLOB 'sfm/*'").fetchone())

    def holds_photos(self) -> bool:
        with self._connection() as db:
            return bool(db.execute("SELECT 1 FROM arrays WHERE name IN ('sfm/pairs', 'sfm/photos/pairs')").fetchone())

    def online(self) -> Trajectory:
        return Trajectory(**self._arrays("online/"))

    def given(self) -> Trajectory:
        """The poses that the map was made at, if the user gave them."""
        return Trajectory(**self._arrays("given/"))

    def next_keyframe(self) -> int:
        """An id above all that this map has used."""
        with self._connection() as db:
            return int(db.execute("SELECT coalesce(max(seq), -1) + 1 FROM sqlite_sequence").fetchone()[0])

    def keyframe_fields(self) -> dict[int, dict[str, Any]]:
        """By id, in order: each keyframe's scalar fields."""
        with self._connection() as db:
            return {id_: json.loads(text) for id_, text in db.execute("SELECT id, fields FROM keyframes ORDER BY id")}

    def keyframes(self) -> Iterator[Keyframe]:
        """One at a time, so that their images need not all be in memory."""
        return filter(None, map(self.keyframe, self.keyframe_fields()))

    def keyframe(self, keyframe: int) -> Keyframe | None:
        """None if it is culled."""
        with self._connection() as db:
            row = db.execute("SELECT fields, arrays, jpeg FROM keyframes WHERE id = ?", (int(keyframe),)).fetchone()
            if (row := row or next((added[1:] for added in self._added if added[0] == keyframe), None)) is None:
                return None
            fields, arrays = json.loads(row[0]), BytesIO(row[1])
            fields |= {name: npy.read_array(arrays, allow_pickle=False) for name in _KEYFRAME_ARRAYS}
            fields |= {"camera": Camera(**fields["camera"]), "input_size": tuple(fields["input_size"])}
            if (image := cv2.imdecode(np.frombuffer(row[2], np.uint8), cv2.IMREAD_COLOR)) is None:
                raise ValueError(f"the image of keyframe {keyframe} cannot be decoded")
            return Keyframe(id=int(keyframe), image=image, **fields)

    def jpeg(self, keyframe: int) -> bytes:
        with self._connection() as db:
            return bytes(db.execute("SELECT jpeg FROM keyframes WHERE id = ?", (int(keyframe),)).fetchone()[0])

    def copy_to(self, path: Path) -> None:
        with self._connection(blamed=path) as db, closing(sqlite3.connect(path)) as copy:
            db.backup(copy)

    def copy_part_to(
        self, path: Path, keyframes: np.ndarray, state: Mapping[str, np.ndarray], online: Trajectory
    ) -> None:
        """A new file of these keyframes, and of the state that goes with them."""
        with closing(MapFile(path)) as part:
            with self._connection() as db:
                rows = (db.execute("SELECT * FROM keyframes WHERE id = ?", (id_,)) for id_ in keyframes.tolist())
                part._added = [row for found in rows for row in found]
            with part._connection() as db, db:  # the state may still name ids that are left behind
                db.execute("INSERT INTO sqlite_sequence VALUES ('keyframes', ?)", (self.next_keyframe() - 1,))
            part.stage(state, online, self.given())
            part.commit()

    def _arrays(self, prefix: str) -> dict[str, np.ndarray]:
        arrays = {}
        with self._connection() as db, db:
            db.execute("BEGIN")
            for name, header in db.execute("SELECT name, header FROM arrays WHERE name GLOB ?", (f"{prefix}*",)):
                chunks = db.execute("SELECT crc32, data FROM chunks WHERE name = ? ORDER BY number", (name,)).fetchall()
                if any(crc32(chunk) != check for check, chunk in chunks):  # kernels trust the indices in it
                    raise ValueError(f"{name} fails its checksum")
                data = bytearray().join(chunk for _, chunk in chunks)
                arrays[name.removeprefix(prefix)] = npy.read_array(BytesIO(header + data), allow_pickle=False)
                if self.writable:
                    self._staged.setdefault(name, _Array(header, data))
            return from_format_1(arrays) if prefix == "sfm/" and arrays and _format_of(db) == 1 else arrays

    @contextmanager
    def _connection(self, wait_s: float | None = None, blamed: Path | None = None) -> Iterator[sqlite3.Connection]:
        """Reading changes nothing, but a reader must be free to undo the half transaction of a killed writer."""
        uri = f"{self.path.absolute().as_uri()}?mode=rw"
        with self._lock:
            try:
                with closing(sqlite3.connect(uri, LOCK_WAIT_S if wait_s is None else wait_s, uri=True)) as db:
                    yield db
            except InputError as error:
                raise InputError(f"map {self.path}: {error}") from None
            except (sqlite3.DatabaseError, ValueError, TypeError, KeyError) as error:
                if "is locked" in str(error):
                    raise MapLocked(None, "locked by another program: close it there", os.fspath(self.path)) from None
                if any(cause in str(error) for cause in ("disk is full", "disk I/O", "readonly", "unable to open")):
                    raise OSError(None, f"cannot be written: {error}", os.fspath(blamed or self.path)) from None
                raise InputError(f"map {self.path}: damaged, or not a map file ({error})") from None


def is_map_file(path: Path) -> bool:
    """Of any format; or empty, as a run leaves it that is killed at its start."""
    with path.open("rb") as file:
        header = file.read(72)
    return not header or (
        header.startswith(b"SQLite format 3") and int.from_bytes(header[68:], "big") == APPLICATION_ID
    )


def _format_of(db: sqlite3.Connection) -> int:
    if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise InputError("not a map file of acsfm")
    if (version := db.execute("PRAGMA user_version").fetchone()[0]) not in (1, FORMAT_VERSION):
        raise InputError(f"it has format {version}, and this version of acsfm reads formats 1 to {FORMAT_VERSION}")
    return int(version)
