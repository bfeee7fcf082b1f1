"""A map saved by an earlier build must still open. If the state's layout changes, raise `FORMAT_VERSION`.

`PYTHONPATH=. python test/test_stored_map.py` writes the file for a new version.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from acsfm_ros import Config, Reconstructor
from acsfm_ros.io.map_file import FORMAT_VERSION, MapFile
from acsfm_ros.synthetic import CAMERA, render_walk

STORED = Path(__file__).parent / "fixtures" / f"room_v{FORMAT_VERSION}.acsfm"
SMALL, FRAMES = CAMERA.resized(320, 240), 45


def test_stored_map_exports(tmp_path):
    with Reconstructor(config=Config(anchors=False), map_path=STORED, read_only=True) as reconstructor:
        report = reconstructor.finish().save(tmp_path)
    assert report["posed"] == FRAMES and report["points"] > 100 and report["dense_points"] > 3000


@pytest.mark.parametrize("config", [Config(dense=False, localize=True), Config(dense=False, max_tracks=600)])
def test_stored_map_knows_its_own_images_again(tmp_path, config):
    keyframes = list(MapFile(STORED, writable=False).keyframes())
    with Reconstructor(SMALL, config, map_path=shutil.copy(STORED, tmp_path)) as reconstructor:
        for keyframe in keyframes:
            reconstructor.add_frame(keyframe.image, 100 + keyframe.time)
        result = reconstructor.finish()
    stored = dict(zip(result.sparse.keyframes, result.sparse.world_from_cam[:, :3, 3]))
    path = np.ptp(list(stored.values()), axis=0).max()
    assert result.trajectory.at(100 + keyframes[-1].time)[:3, 3] == pytest.approx(
        stored[keyframes[-1].id], abs=path / 20
    )


if __name__ == "__main__":
    STORED.parent.mkdir(exist_ok=True)
    STORED.unlink(missing_ok=True)
    with Reconstructor(config=Config(dense=False, max_tracks=200), map_path=STORED) as mapping:
        mapping.run(render_walk(FRAMES, camera=SMALL))
