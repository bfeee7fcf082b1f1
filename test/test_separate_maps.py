"""Input that falls into several maps, and recordings that add nothing to a stored map or never join it."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from acsfm_ros import Config, InputError, NoReconstruction, Reconstructor
from acsfm_ros.cli import main
from acsfm_ros.geometry.poses import fit_similarity, transform
from acsfm_ros.io.export.output import Output
from acsfm_ros.io.map_file import MapFile
from acsfm_ros.io.tum import read_tum
from acsfm_ros.records import Frame
from acsfm_ros.sfm.results import evidence
from acsfm_ros.synthetic import CAMERA, render_walk, walk_through

SMALL = CAMERA.resized(320, 240)
SPARSE = Config(dense=False)
EAST, WEST = (
    render_walk(camera=SMALL, trajectory=walk_through(eyes, targets, frames))
    for eyes, targets, frames in [
        ([[-1, -0.6, 1.4], [-1, 0.4, 1.4]], [[2, -0.6, 1], [2, 0.4, 1]], 75),
        ([[0.6, 0.3, 1.4], [0.6, -0.4, 1.4]], [[-2, 0.3, 0.3], [-2, -0.4, 0.3]], 55),
    ]
)
BLACK = [np.zeros((240, 320, 3), np.uint8)] * 70


@pytest.fixture(scope="module")
def east():
    return list(map(EAST.image, range(len(EAST))))


@pytest.fixture(scope="module")
def west():
    return list(map(WEST.image, range(len(WEST))))


@pytest.fixture(scope="module")
def stored(tmp_path_factory, east):
    mapped(east, path := tmp_path_factory.mktemp("stored") / "east.acsfm")
    return path


def mapped(images, path=None, config=SPARSE, start_s=0, camera=SMALL, **options):
    with Reconstructor(camera, config, map_path=path, **options) as reconstructor:
        return reconstructor.run(Frame.from_image(image, start_s + index / 30) for index, image in enumerate(images))


def report(folder):
    return json.loads((folder / "report.json").read_text())


def errors(folder, walk):
    """The ATE in metres, and the degrees by which up is wrong."""
    found = read_tum(folder / "trajectory.tum").world_from_cam
    centres, true = found[:, :3, 3], walk.world_from_cam
    ate_m = np.linalg.norm(transform(fit_similarity(centres, true[:, :3, 3]), centres) - true[:, :3, 3], axis=1).mean()
    return ate_m, np.degrees(np.arccos((found[:, 2, :3] * true[:, 2, :3]).sum(1).mean()))


def assert_stands_alone(other, folder):
    """Its own map file gives this map, and no other."""
    assert main(["export", f"{other}/map.acsfm", "--no-dense", "-o", str(folder)]) == 0 and report(folder)["maps"] == 1
    assert all((folder / name).read_bytes() == (other / name).read_bytes() for name in ("trajectory.tum", "sparse.ply"))


def test_every_map_of_a_video_is_finished_and_written(east, west, tmp_path):
    mapped(west + BLACK[:10] + east, config=Config(anchors=False)).save(tmp_path / "run")
    assert main(["export", f"{tmp_path}/run/map.acsfm", "--no-anchors", "-o", f"{tmp_path}/export"]) == 0
    for largest in (tmp_path / "run", tmp_path / "export"):
        (other,) = (largest / "other_maps").iterdir()
        names = [{file.name for file in folder.iterdir()} for folder in (largest, other)]
        assert other.name == "1" and names[1] == names[0] - {"other_maps"}
        for folder, walk in [(largest, EAST), (other, WEST)]:
            assert (report(folder)["posed"], report(folder)["frames"]) == (len(walk), 140)
            ate_m, lean_deg = errors(folder, walk)
            assert ate_m < 0.005 and lean_deg < 3 and report(folder)["dense_points"] > 3000
    assert_stands_alone(other, tmp_path / "alone")
    assert len(mapped(west[20:], other / "map.acsfm", start_s=1000).sparse.earlier[0]) == len(WEST)
    with pytest.raises(InputError, match=r"other_maps/1/map\.acsfm is in the way"):  # it is the user's work now
        Output(tmp_path / "export", overwrite=True)


def test_every_map_of_photos_is_written_and_localised_in(east, west, tmp_path):
    path = tmp_path / "map.acsfm"
    mapped(west[::18] + east[::14], path, Config(anchors=False), photos=True).save(tmp_path)
    for folder, photos in [(tmp_path, 6), (tmp_path / "other_maps/1", 4)]:
        assert len(read_tum(folder / "trajectory.tum")) == len(list(folder.glob("colmap/images/*"))) == photos
        assert report(folder)["dense_points"] > 1000
    assert_stands_alone(other := tmp_path / "other_maps/1", tmp_path / "alone")
    assert len(mapped([west[27]], other / "map.acsfm", Config(localize=True)).trajectory) == 1
    before = path.read_bytes()
    localised = mapped([west[27]], path, Config(localize=True))
    assert (len(localised.trajectory), len(localised.sparse.keyframes), len(localised.others)) == (1, 4 + 1, 1)
    with pytest.raises(NoReconstruction):
        mapped(BLACK[:3], path)
    assert path.read_bytes() == before


def test_a_piece_of_a_map_has_a_file_of_its_own(stored, east, tmp_path):
    with closing(MapFile(shutil.copy(stored, tmp_path))) as file:
        state = file.state()
        ids, pieces = state["keyframes"]["id"], np.repeat(state["trusted"], 2)
        pieces["last"][0], pieces["first"][1] = ids[len(ids) // 2 :][:2]
        file.stage(state | {"trusted": pieces}, file.online())
        file.commit()
    assert main(["export", str(file.path), "--no-dense", "-o", f"{tmp_path}/out"]) == 0
    assert_stands_alone(piece := tmp_path / "out/other_maps/1", tmp_path / "alone")
    assert report(tmp_path / "alone")["frames"] == report(piece)["posed"]
    result = mapped(east[30:], piece / "map.acsfm")
    assert (result.report["posed"], result.report["maps"]) == (45, 1)


@pytest.mark.parametrize("start_s", [0, 1000])
def test_a_recording_that_maps_nothing_leaves_the_map_as_it_was(stored, tmp_path, start_s):
    path = Path(shutil.copy(stored, tmp_path))
    with pytest.raises(NoReconstruction, match="is unchanged"):
        mapped(BLACK, path, start_s=start_s)
    assert path.read_bytes() == stored.read_bytes()


def test_a_recording_that_is_posed_but_withheld_leaves_the_map_as_it_was(stored, west, tmp_path, monkeypatch):
    path, posed = Path(shutil.copy(stored, tmp_path)), []
    monkeypatch.setattr(evidence, "MOST_ORIENTATION_DEG", 0)
    with pytest.raises(NoReconstruction, match="is unchanged"), Reconstructor(SMALL, SPARSE, map_path=path) as second:
        posed += [second.add_frame(image, index / 30) for index, image in enumerate(west)]
        second.finish()
    assert posed[-1] is not None and path.read_bytes() == stored.read_bytes() and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("start_s", [0, 1000])
def test_a_recording_that_never_joins_is_counted_and_kept_apart(stored, west, tmp_path, start_s):
    result = mapped(west, shutil.copy(stored, tmp_path), start_s=start_s)
    result.save(out := tmp_path / "out")
    assert any("never joined the stored map" in note and "other_maps/1/" in note for note in result.notes())
    assert [(report(f)["posed"], report(f)["frames"]) for f in (out, out / "other_maps/1")] == [(0, 55), (55, 55)]
    assert len(read_tum(out / "earlier_trajectories/1.tum")) == 75 and errors(out / "other_maps/1", WEST)[0] < 0.005
    assert main(["export", f"{out}/map.acsfm", "--no-dense", "-o", f"{out}/again"]) == 0
    assert [report(out / folder)["posed"] for folder in ("again", "again/other_maps/1")] == [75, 55]
    if not start_s:
        found = mapped(west[:30], out / "map.acsfm", Config(localize=True))
        assert len(found.trajectory) and any("the map file holds 2 separate maps" in note for note in found.notes())


def test_a_recording_whose_clock_runs_on_has_its_own_count(stored, east, tmp_path):
    result = mapped(east[20:], shutil.copy(stored, tmp_path), start_s=1000)
    assert (result.report["posed"], result.report["frames"], result.report["maps"]) == (55, 55, 1)
    assert result.online.times[0] >= 1000 and len(result.sparse.earlier[0]) == 75
