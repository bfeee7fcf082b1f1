"""A map saved by an earlier release must still open. If the state's layout changes, raise `FORMAT_VERSION`.

`PYTHONPATH=. python test/test_stored_map.py` writes the files for a new version.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from acsfm_ros import Config, Reconstructor
from acsfm_ros.geometry.poses import fit_similarity, transform
from acsfm_ros.io.map_file import FORMAT_VERSION, MapFile
from acsfm_ros.records import Frame
from acsfm_ros.synthetic import CAMERA, render_walk

SMALL, FRAMES, PHOTOS = CAMERA.resized(320, 240), 45, [24, 0, 48, 12, 36]
MAPPING, LOCALISING = Config(dense=False, max_tracks=600), Config(dense=False, localize=True)
pytestmark = pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))


def stored(name, version):
    return Path(__file__).parent / "fixtures" / f"{name}_v{version}.acsfm"


def photos_of(indices):
    walk = render_walk(100, camera=SMALL)
    return [Frame.from_image(walk.image(index), float(number), SMALL) for number, index in enumerate(indices)]


def exported(path, folder):
    with Reconstructor(config=Config(anchors=False), map_path=path, read_only=True) as reconstructor:
        return reconstructor.finish().save(folder)


def version_of(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


@pytest.mark.parametrize(("name", "frames"), [("room", FRAMES), ("photos", len(PHOTOS))])
def test_stored_map_exports(tmp_path, version, name, frames):
    report = exported(stored(name, version), tmp_path)
    assert report["posed"] == frames and report["points"] > 100 and report["dense_points"] > 3000
    assert version_of(stored(name, version)) == version and report["photos"] == (name == "photos")


@pytest.mark.parametrize("config", [LOCALISING, MAPPING])
def test_stored_map_knows_its_own_images_again(tmp_path, version, config):
    keyframes = list(MapFile(path := shutil.copy(stored("room", version), tmp_path), writable=False).keyframes())
    with Reconstructor(SMALL, config, map_path=path) as reconstructor:
        for keyframe in keyframes:
            reconstructor.add_frame(keyframe.image, 100 + keyframe.time)
        result = reconstructor.finish()
    places = dict(zip(result.sparse.keyframes, result.sparse.world_from_cam[:, :3, 3]))
    length = np.ptp(list(places.values()), axis=0).max()
    found = result.trajectory.at(100 + keyframes[-1].time)[:3, 3]
    assert found == pytest.approx(places[keyframes[-1].id], abs=length / 20)
    assert version_of(path) == (version if config.localize else FORMAT_VERSION)
    assert exported(path, tmp_path / "out")["keyframes"] >= len(keyframes)


@pytest.mark.parametrize("config", [LOCALISING, MAPPING])
def test_stored_photos_take_more(tmp_path, version, config):
    more = [6, 30, 54]
    with Reconstructor(SMALL, config, map_path=(path := shutil.copy(stored("photos", version), tmp_path))) as mapping:
        model = mapping.run(photos_of(more)).sparse
    assert len(model.trajectory) == model.frames == len(more)
    found, true = model.world_from_cam[:, :3, 3], render_walk(100).world_from_cam[PHOTOS + more, :3, 3]
    assert np.abs(transform(fit_similarity(found, true), found) - true).max() < 0.01
    assert exported(path, tmp_path / "out")["keyframes"] == len(PHOTOS) + len(more) * (not config.localize)


if __name__ == "__main__":
    for name, frames in ("room", render_walk(FRAMES, camera=SMALL)), ("photos", photos_of(PHOTOS)):
        (path := stored(name, FORMAT_VERSION)).unlink(missing_ok=True)
        with Reconstructor(config=Config(dense=False, max_tracks=200), map_path=path, photos=name == "photos") as run:
            run.run(frames)
