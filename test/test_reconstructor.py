"""The Python interface in programs that are not kind to it."""

import resource
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import cv2
import numpy as np
import pytest

from acsfm_ros import Config, Reconstructor, pipeline
from acsfm_ros.dense import DenseMapper
from acsfm_ros.io import map_file, recorder
from acsfm_ros.io.map_file import MapFile
from acsfm_ros.io.sources.arrays import ArraySource
from acsfm_ros.records import Frame
from acsfm_ros.synthetic import CAMERA, render_walk

SMALL = CAMERA.resized(320, 240)
SPARSE = Config(dense=False)


@pytest.fixture(scope="module")
def images():
    walk = render_walk(150, camera=SMALL)
    return [walk.image(index) for index in range(80)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "map.acsfm"


def add(reconstructor, images, indices):
    for index in indices:
        reconstructor.add_frame(images[index], index / 30)


def last_saved(path):
    return round(30 * MapFile(path, writable=False).online().times[-1])


@contextmanager
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("by_hand", [False, True])
def test_run_gives_the_same_from_a_generator_that_reuses_its_buffers(images, by_hand):
    def frames():
        colour, grey = np.empty_like(images[0]), np.empty_like(images[0][..., 0])
        for index, image in enumerate(images[:50]):
            colour[:], grey[:] = image, cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
            yield Frame(index / 30, grey, lambda: colour) if by_hand else Frame.from_image(colour, index / 30)

    results = []
    for given in (frames(), [Frame.from_image(image, index / 30) for index, image in enumerate(images[:50])]):
        with Reconstructor(SMALL, SPARSE) as reconstructor:
            result = reconstructor.run(given)
        results.append((result.trajectory.world_from_cam, [k.image for k in result.map_file.keyframes()]))
    np.testing.assert_equal(*results)


def test_close_tells_of_a_full_disk(images, path):
    with Reconstructor(SMALL, SPARSE, map_path=path) as reconstructor:
        add(reconstructor, images, range(40))
        with full_disk(), pytest.raises(OSError, match="cannot be written"):
            add(reconstructor, images, [40])
            reconstructor.close()


def test_a_disk_that_was_full_for_a_while_costs_nothing(images, path):
    with Reconstructor(SMALL, SPARSE, map_path=path) as reconstructor:
        add(reconstructor, images, range(40))
        with full_disk():
            with suppress(OSError):
                add(reconstructor, images, range(40, 70))
            with pytest.raises(OSError, match="cannot be written"):
                reconstructor.finish()
        add(reconstructor, images, range(70, 80))
        keyframes = reconstructor.finish().sparse.keyframes
    assert last_saved(path) == 79 and set(keyframes) <= set(MapFile(path, writable=False).keyframe_fields())


def test_mapping_goes_on_while_a_reader_holds_the_map(images, path, monkeypatch):
    monkeypatch.setattr(map_file, "LOCK_WAIT_S", 0.02)
    monkeypatch.setattr(recorder, "BRIEF_WAIT_S", 0.01)
    told = []
    with Reconstructor(SMALL, SPARSE, map_path=path, notify=told.append) as reconstructor:
        with closing(sqlite3.connect(path)) as reader:
            reader.executescript("BEGIN; SELECT * FROM arrays")
            add(reconstructor, images, range(80))
            with pytest.raises(OSError, match="locked by another program"):
                reconstructor.finish()
        assert "locked by another program" in told[-1]
    assert last_saved(path) == 79


FORKED = """
import multiprocessing, cv2, numpy as np

def child():
    from acsfm_ros import Config, Reconstructor
    from acsfm_ros.synthetic import CAMERA, render_walk

    with Reconstructor(config=Config(dense=False)) as reconstructor:
        return reconstructor.run(render_walk(45, camera=CAMERA.resized(320, 240))).report["posed"], cv2.getNumThreads()

cv2.setNumThreads(4)
cv2.resize(np.zeros((2000, 2000, 3), np.uint8), (3000, 3000))
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(child).get(600))
"""


def test_run_in_a_child_forked_after_opencv_started_its_threads():
    output = subprocess.check_output([sys.executable, "-c", FORKED], cwd=Path(__file__).parents[1], text=True)
    assert output.splitlines()[-1] == "(45, 4)"


SWITCHED = """
import threading, time, cv2, numpy as np
from acsfm_ros.workers import serial_libraries

def blur():
    while time.monotonic() < end:
        cv2.cvtColor(cv2.GaussianBlur(image, (5, 5), 0), cv2.COLOR_BGR2GRAY)

cv2.setNumThreads(4)
image, end = np.zeros((480, 640, 3), np.uint8), time.monotonic() + 4
(other := threading.Thread(target=blur)).start()
while other.is_alive():
    with serial_libraries():
        pass
    time.sleep(0.0005)
print(cv2.getNumThreads())
"""


def test_another_thread_may_be_inside_opencv_while_its_threads_are_switched_off():
    assert (
        subprocess.check_output([sys.executable, "-c", SWITCHED], cwd=Path(__file__).parents[1], timeout=300) == b"4\n"
    )


def test_dense_work_that_stalls_holds_no_live_pose_and_loses_no_keyframe(images, monkeypatch):
    turn, all_posed, seen = threading.Semaphore(), threading.Event(), []

    def camera():
        for index, image in enumerate(images):
            assert turn.acquire(timeout=60), "a pose was held up"
            yield Frame.from_image(image, index / 30, SMALL)
        all_posed.set()

    def stalled(self, keyframe, add_keyframe=DenseMapper.add_keyframe):
        all_posed.wait(120)
        seen.append(keyframe.id)
        add_keyframe(self, keyframe)

    monkeypatch.setattr(DenseMapper, "add_keyframe", stalled)
    monkeypatch.setattr(pipeline, "DENSE_BACKLOG", 2)
    monkeypatch.setattr(pipeline, "MAPPING_BACKLOG", 1)
    (source := ArraySource(SMALL, camera())).live = True
    with Reconstructor(SMALL, Config(anchors=False)) as reconstructor:
        result = reconstructor.run(source, turn.release)
    assert sorted(seen) == result.sparse.keyframes.tolist() and len(seen) > 4 and len(result.dense.points) > 3000
