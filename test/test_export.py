import json
import os
import signal
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from plyfile import PlyData

from acsfm_ros import Camera
from acsfm_ros.errors import InputError
from acsfm_ros.geometry.poses import invert, transform
from acsfm_ros.io import open_source
from acsfm_ros.io.export import reconstruction
from acsfm_ros.io.export.output import OUTPUTS, Output
from acsfm_ros.io.export.reconstruction import Reconstruction
from acsfm_ros.io.export.written import EARLIER, OTHERS
from acsfm_ros.io.map_file import MapFile
from acsfm_ros.records import OBSERVATION, DenseModel, Keyframe, SparseModel
from acsfm_ros.synthetic import CAMERA, render_walk

LENSES = [
    ("plumb_bob", ()),
    ("plumb_bob", (-0.1, 0.02, 1e-3, -2e-3)),
    ("rational_polynomial", (-0.1, 0.02, 1e-3, -2e-3, 0.01, 0.05, 0, 0.001)),
    ("equidistant", (0.02, -0.01, 0.003, 0.001)),
]


def exact_result(model="plumb_bob", distortion=()):
    camera = replace(CAMERA.resized(160, 120), model=model, distortion=distortion)
    walk, random, file = render_walk(30, camera=camera), np.random.default_rng(0), MapFile()
    points = transform(walk.world_from_cam[15], random.uniform([-0.5, -0.5, 3], [0.5, 0.5, 5], (50, 3)))
    ids, observations = np.array([0, 3, 7], np.int32), np.zeros((3, 50), OBSERVATION)
    for seen, keyframe in zip(observations, ids):
        frame, nothing = 4 * keyframe, np.empty(0)
        seen["keyframe"], seen["point"] = keyframe, random.permutation(50)
        seen["pixel"] = camera.project(transform(invert(walk.world_from_cam[frame]), points[seen["point"]]))
        image = walk.image(frame)
        file.add_keyframe(Keyframe(keyframe, frame, walk.times[frame], 0, camera, (640, 480), image, *[nothing] * 3))
    file.stage({}, walk.trajectory)
    file.commit()
    colours = random.integers(0, 256, (50, 3), np.uint8)
    fields = points, colours, random.permutation(observations.ravel()), np.empty((0, 2), np.int32), walk.trajectory
    sparse = SparseModel({0: camera}, ids, walk.world_from_cam[4 * ids], *fields, False, 30, 1, 0)
    cloud, triangles = points.astype(np.float32), np.arange(48, dtype=np.int32).reshape(-1, 3)
    dense = DenseModel(cloud, cloud * 0 + np.float32([0, 0, 1]), colours, colours[:, 0] % 3, cloud, colours, triangles)
    return Reconstruction(sparse, file, walk.trajectory, dense)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("lens", LENSES)
def test_colmap_projects_every_point_onto_its_pixels(tmp_path, lens):
    import pycolmap

    exact_result(*lens).save(tmp_path)
    model = pycolmap.Reconstruction(str(tmp_path / "colmap"))
    assert (model.num_reg_images(), model.num_points3D(), model.compute_num_observations()) == (3, 50, 150)
    for number, point in model.points3D.items():
        for element in point.track.elements:
            image = model.images[element.image_id]
            assert image.points2D[element.point2D_idx].point3D_id == number
            assert image.project_point(point.xyz) == pytest.approx(image.points2D[element.point2D_idx].xy, abs=1e-3)
    assert cv2.imread(str(tmp_path / "colmap" / "images" / image.name)).shape == (120, 160, 3)
    assert image.camera.principal_point_x == 80


def test_other_tools_read_the_files(tmp_path):
    from evo.tools.file_interface import read_tum_trajectory_file

    result = exact_result()
    report = result.save(tmp_path)
    trajectory = read_tum_trajectory_file(str(tmp_path / "trajectory.tum"))
    assert trajectory.check()[0]
    assert np.array(trajectory.poses_se3) == pytest.approx(result.trajectory.world_from_cam, abs=1e-8)
    cloud = PlyData.read(tmp_path / "dense.ply")["vertex"]
    assert (cloud["y"] == result.dense.points[:, 1]).all() and (cloud["nz"] == 1).all()
    assert (cloud["source"] == result.dense.source).all() and (cloud["blue"] == result.dense.colours[:, 2]).all()
    assert (np.stack(PlyData.read(tmp_path / "mesh.ply")["face"]["vertex_indices"]) == result.dense.triangles).all()
    assert Camera.from_file(tmp_path / "camera.yaml") == CAMERA
    assert json.loads((tmp_path / "report.json").read_text()) == report
    assert (report["posed"], report["metric"]) == (30, False) and "scale is unknown" in report["no_grid"]
    assert {file.name for file in tmp_path.iterdir()} == OUTPUTS - {"map.yaml", "map.pgm", EARLIER, OTHERS}
    assert MapFile(tmp_path / "map.acsfm", writable=False).next_keyframe() == 8


def test_earlier_run_survives_a_refusal_and_a_failed_save(tmp_path, monkeypatch):
    result = exact_result()
    result.save(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="--overwrite"):
        result.save(tmp_path)
    monkeypatch.setattr(reconstruction, "write_colmap", lambda *_: reconstruction.Path("/dev/full").write_text("x"))
    with pytest.raises(OSError, match="No space"):
        replace(result, dense=None).save(tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_overwriting_removes_stale_outputs_and_no_other_file(tmp_path):
    result = exact_result()
    result.save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    replace(result, dense=None).save(tmp_path, overwrite=True)
    assert (tmp_path / "notes.txt").exists() and not (tmp_path / "dense.ply").exists()


def as_of_version_0_2(folder):
    report = json.loads((folder / "report.json").read_text())
    del report["files"]
    (folder / "report.json").write_text(json.dumps(report))


@pytest.mark.parametrize("is_old", [False, True])
def test_the_users_files_among_the_outputs_are_kept(tmp_path, is_old):
    result = exact_result()
    sparse = replace(result, dense=None)
    others = () if is_old else (result.sparse,)
    replace(sparse, sparse=replace(result.sparse, earlier=(result.online,), others=others)).save(tmp_path)
    if is_old:
        as_of_version_0_2(tmp_path)
    mine = [tmp_path / name for name in ("mesh.ply", "map.pgm", "colmap/database.db", "colmap/images/notes.txt")]
    fewer = {name: getattr(result.sparse, name)[:2] for name in ("keyframes", "world_from_cam")}
    for file in mine:
        file.write_text("mine")
    replace(sparse, sparse=replace(result.sparse, **fewer)).save(tmp_path, overwrite=True)
    assert all(file.read_text() == "mine" for file in mine) and len(list(tmp_path.glob("colmap/images/*.jpg"))) == 2
    assert not (tmp_path / OTHERS).exists() and not (tmp_path / EARLIER).exists()


@pytest.mark.parametrize("earlier", ["none", "new", "old"])
@pytest.mark.parametrize("name", ["camera.yaml", "mesh.ply", "map.acsfm", "colmap/images/a.jpg", "other_maps/1"])
def test_a_users_file_in_the_way_is_refused(tmp_path, name, earlier):
    result, mine = exact_result(), tmp_path / name
    if earlier != "none":
        replace(result, dense=None).save(tmp_path)
    if earlier == "old":
        as_of_version_0_2(tmp_path)
        if name == "camera.yaml":  # only its time can tell that it was edited
            for file in contents(tmp_path):
                os.utime(file, (0, 0))
    mine.parent.mkdir(parents=True, exist_ok=True)
    mine.write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"{name} is in the way"):
        result.save(tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_a_folder_has_one_run_at_a_time(tmp_path):
    result = exact_result()
    for other_run in (lambda: Output(tmp_path, True), lambda: MapFile(tmp_path / "map.acsfm")):
        with closing(other_run()), pytest.raises(InputError, match="another run is writing"):
            result.save(tmp_path, overwrite=True)
        result.save(tmp_path, overwrite=True)
    assert not list(tmp_path.glob(".*"))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("step", "calls"), [("write_bytes", 2), ("replace", 9)])
def test_a_killed_save_is_tidied_up_by_the_next(tmp_path, monkeypatch, step, calls):
    exact_result().save(tmp_path)
    names, result = set(contents(tmp_path)), exact_result(*LENSES[1])
    if not (child := os.fork()):
        steps = iter([getattr(Path, step)] * calls + [lambda *_: os.kill(os.getpid(), signal.SIGKILL)])
        try:
            monkeypatch.setattr(Path, step, lambda *arguments: next(steps)(*arguments))
            monkeypatch.setattr(Reconstruction, "preview", lambda _: np.zeros((9, 9, 3), np.uint8))
            result.save(tmp_path, overwrite=True)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL and list(tmp_path.glob(".saving-*"))
    result.save(tmp_path, overwrite=True)
    assert set(contents(tmp_path)) == names and not list(tmp_path.glob(".*"))


def test_outputs_are_not_read_as_frames(tmp_path):
    cv2.imwrite(str(tmp_path / "preview.png"), np.zeros((99, 99), np.uint8))
    assert open_source(tmp_path).length == 1
    (tmp_path / "preview.png").rename(tmp_path / "frame.png")
    exact_result().save(tmp_path)
    assert [frame.name for frame in open_source(tmp_path)] == ["frame.png"]
