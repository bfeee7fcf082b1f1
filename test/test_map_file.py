import dataclasses
import fcntl
import resource
import signal
import sqlite3
import struct
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from acsfm_ros import Camera
from acsfm_ros.errors import InputError
from acsfm_ros.geometry.poses import Trajectory
from acsfm_ros.io import map_file
from acsfm_ros.io.map_file import MapFile, MapLocked
from acsfm_ros.records import OBSERVATION, Keyframe

ONLINE = Trajectory(np.arange(3.0), np.tile(np.eye(4), (3, 1, 1)))


def keyframe(number):
    random = np.random.default_rng(number)
    features = random.random((9, 2), np.float32), random.integers(0, 256, (9, 32), np.uint8), np.arange(9)
    image = np.full((48, 64, 3), (10, 100, number), np.uint8)
    camera = Camera(64, 48, 50, 51, 32, 24, "equidistant", (0.1,))
    return Keyframe(number, 8 * number, number / 3, 0, camera, (128, 96), image, *features, name="é'; --.png")


def commit(file, state, online):
    file.stage(state, online)
    file.commit()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my map?#1.acsfm"


def test_keyframes_come_back_and_ids_are_never_reused(path):
    with closing(MapFile(path)) as file:
        assert (file.next_keyframe(), file.state()) == (0, None)
        for number in range(3):
            file.add_keyframe(keyframe(number))
        file.cull(np.array([0, 2], np.int32))
        commit(file, {}, ONLINE)
    file = MapFile(path, writable=False)
    (stored,) = file.keyframes()
    for name, value in dataclasses.asdict(keyframe(1)).items():
        if name == "image":
            assert np.abs(stored.image - value.astype(int)).max() <= 2
        else:
            np.testing.assert_equal(dataclasses.asdict(stored)[name], value)
    assert file.next_keyframe() == 3
    assert (file.online().world_from_cam == ONLINE.world_from_cam).all()


def test_arrays_that_grow_shrink_change_and_vanish(path):
    random = np.random.default_rng(0)
    observations = np.zeros(30_000, OBSERVATION)
    for step in range(12):
        with closing(MapFile(path)) as file:
            if step % 2:
                file.state()
            for _ in range(2):
                observations["depth"][random.integers(0, 30_000, 2)] += 1
                state = {"observations": observations[: random.integers(0, 30_000)], "count": np.array(step)}
                state |= {f"sometimes{step % 3}": np.arange(12.0).reshape(3, 4).T[: step % 4]}
                commit(file, state, ONLINE)
                np.testing.assert_equal(MapFile(path, writable=False).state(), state)


def test_only_changed_chunks_are_written(path):
    array, file = np.zeros(1_000_000), MapFile(path)
    commit(file, {"points": array}, ONLINE)
    before = np.fromfile(path, np.uint8)
    with closing(sqlite3.connect(path)) as db:
        newest = db.execute("SELECT max(rowid) FROM chunks").fetchone()
        array[500_000] = 1
        commit(file, {"points": array}, ONLINE)
        assert db.execute("SELECT count(*) FROM chunks WHERE rowid > ?", newest).fetchone() == (1,)
    assert path.stat().st_size < len(before) + 100_000


def test_full_disk_keeps_the_last_checkpoint_and_loses_nothing_once_there_is_room(path):
    file = MapFile(path)
    commit(file, {"points": np.ones(10)}, ONLINE)
    file.add_keyframe(keyframe(0))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 100_000, limits[1]))
    try:
        with pytest.raises(OSError, match="cannot be written"):
            commit(file, {"points": np.ones(10**6)}, ONLINE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(MapFile(path, writable=False).state()["points"]) == 10
    commit(file, {"points": np.ones(10**6)}, ONLINE)
    assert (file.state()["points"].sum(), file.next_keyframe()) == (10**6, 1)


def test_kill_in_the_middle_of_a_checkpoint(path):
    with closing(MapFile(path)) as file:
        commit(file, {"points": np.ones(10**6)}, ONLINE)
    half_written = """import os, sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.execute("UPDATE chunks SET data = zeroblob(length(data))")
os.kill(os.getpid(), 9)"""
    before = path.read_bytes()
    assert subprocess.run([sys.executable, "-c", half_written, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() != before
    assert MapFile(path, writable=False).state()["points"].sum() == 10**6


def test_a_flipped_bit_is_noticed(path):
    with closing(MapFile(path)) as file:
        commit(file, {"name": np.frombuffer(b"kitchen", np.uint8)}, ONLINE)
    path.write_bytes(path.read_bytes().replace(b"kitchen", b"kitchem"))
    with pytest.raises(InputError, match=r"damaged.*checksum"):
        MapFile(path).state()


def test_one_writer_at_a_time(path):
    with closing(MapFile(path)), pytest.raises(InputError, match="another run"):
        MapFile(path)
    assert MapFile(path).writable


def test_it_works_where_flock_locks_every_byte_as_on_nfs(path, monkeypatch):
    every_byte = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0)
    monkeypatch.setattr(fcntl, "flock", lambda file, _: fcntl.fcntl(file, fcntl.F_OFD_SETLK, every_byte))
    monkeypatch.setattr(map_file, "LOCK_WAIT_S", 0)
    with closing(MapFile(path)) as file:
        commit(file, {}, ONLINE)
        assert len(MapFile(path, writable=False).online()) == 3
        with pytest.raises(InputError, match="another run"):
            MapFile(path)


def test_a_lock_is_called_a_lock_and_loses_nothing(path, monkeypatch):
    monkeypatch.setattr(map_file, "LOCK_WAIT_S", 0)
    with closing(MapFile(path)) as file, closing(sqlite3.connect(path)) as other:
        file.add_keyframe(keyframe(0))
        other.executescript("BEGIN; SELECT * FROM arrays")
        with pytest.raises(MapLocked, match="locked by another program"):
            commit(file, {}, ONLINE)
        assert file.keyframe(0).frame == 0
        other.executescript("BEGIN EXCLUSIVE")
        with pytest.raises(InputError, match="locked by another program"):
            MapFile(path, writable=False)
        other.rollback()
        commit(file, {}, ONLINE)
    assert MapFile(path, writable=False).next_keyframe() == 1


@pytest.mark.parametrize("fault", ["text", "other database", "newer", "cut"])
def test_foreign_files_are_refused_and_left_alone(path, fault):
    if fault in ("newer", "cut"):
        with closing(MapFile(path)) as file:
            commit(file, {"points": np.ones(10**5)}, ONLINE)
    if fault in ("text", "cut"):
        path.write_bytes(path.read_bytes()[:200_000] if fault == "cut" else b"notes" * 99)
    else:
        with closing(sqlite3.connect(path)) as db:
            db.execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    with pytest.raises(InputError, match="format 99" if fault == "newer" else "not a map file"):
        MapFile(path).state()
    assert path.read_bytes() == before
