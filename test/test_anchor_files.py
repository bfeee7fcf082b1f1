from dataclasses import replace

import cv2
import numpy as np
import pytest

from acsfm_ros import synthetic
from acsfm_ros.config import Config
from acsfm_ros.dense.anchors.database import RgbdFrame
from acsfm_ros.errors import InputError
from acsfm_ros.geometry.camera import Camera
from acsfm_ros.io.formats import anchor_files
from acsfm_ros.io.formats.anchor_files import (
    BUILT_IN,
    build_database,
    load_anchors,
    read_database,
    read_forest,
    train_forest,
)
from acsfm_ros.io.formats.calibration import write_calibration
from acsfm_ros.io.sources.rgbd import read_rgbd
from acsfm_ros.synthetic.stills import STILL_CAMERA, render_stills


@pytest.fixture(scope="module")
def stills():
    return list(render_stills(48, first_seed=70))


def write_folder(root, stills, layout="paired", units_per_m=None):
    units_per_m = units_per_m or (5000 if layout == "tum" else 1000)
    lists = {"rgb": ["# color images"], "depth": ["# depth maps"]}
    for i, (image, depth) in enumerate(stills):
        for kind, pixels, late in [("rgb", image, 0), ("depth", np.rint(depth * units_per_m).astype(np.uint16), 0.011)]:
            time = f"{1305031102 + i / 30 + late:.6f}"
            frame = f"seq-0{1 + i // 3}/frame-{i % 3:06}.{kind.replace('rgb', 'color')}.png"
            name = {"paired": f"{kind}/{i + 8}.png", "tum": f"{kind}/{time}.png", "scenes": frame}[layout]
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(cv2.imencode(".png", pixels)[1].tobytes())
            lists[kind].append(f"{time} {name}")
    if layout == "tum":
        for kind, lines in lists.items():
            (root / f"{kind}.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    if layout == "scenes":
        np.savetxt(root / "camera-intrinsics.txt", STILL_CAMERA.matrix, delimiter="\t")
    else:
        write_calibration(root / "camera.yaml", STILL_CAMERA)
    return root


@pytest.mark.parametrize("layout", ["paired", "tum", "scenes"])
def test_every_layout_gives_the_same_frames(tmp_path, stills, layout):
    folder = write_folder(tmp_path / "my [café].v2", stills[:6], layout)
    for inner in [entry for entry in folder.iterdir() if entry.is_dir()]:
        (inner / "._8.color.png").write_text("a hidden file")
        (inner / "Thumbs.db").write_text("not an image")
    frames = read_rgbd(folder)
    assert len(frames) == 6
    for frame, still in zip(frames, stills):
        expected = RgbdFrame.of(STILL_CAMERA, *still)
        assert frame.camera == expected.camera and np.array_equal(frame.image, expected.image)
        np.testing.assert_allclose(frame.inverse, expected.inverse, rtol=2e-3)


def test_both_marks_of_unknown_depth_are_unknown(tmp_path, stills):
    image, depth = stills[0][0], stills[0][1].copy()
    depth[:40], depth[-40:] = 0, 65.535
    inverse = read_rgbd(write_folder(tmp_path, [(image, depth)]))[0].inverse
    assert not inverse[:20].any() and not inverse[-20:].any() and inverse[20:-20].all()


def test_a_wide_distorted_frame_is_cut_and_straightened():
    camera = Camera(640, 360, 400, 400, 325, 175, "plumb_bob", (-0.15, 0.02))
    scene, pose = [synthetic.Box((0, 3, 0), (30, 0.1, 30))], synthetic.look_at((0, 0, 0), (1, 3, 0.5))
    frame = RgbdFrame.of(camera, *synthetic.render(scene, pose, camera))
    np.testing.assert_allclose(1 / frame.inverse, synthetic.render(scene, pose, frame.camera)[1], rtol=3e-3)


@pytest.mark.parametrize("units_per_m", [1, 100, 5000, 10_000])
def test_depth_in_another_unit_is_refused(tmp_path, stills, units_per_m):
    with pytest.raises(InputError, match=r"depth/\d+\.png: .*unit .* millimetre"):
        read_rgbd(write_folder(tmp_path, stills[:6], units_per_m=units_per_m))


@pytest.mark.parametrize(
    "name, damage, message",
    [
        ("depth/9.png", lambda f: cv2.imwrite(str(f), np.ones((120, 160), np.uint16)), "160x120.*320x240"),
        ("depth/9.png", lambda f: cv2.imwrite(str(f), np.ones((240, 320, 3), np.uint8)), "not 3 of uint8"),
        ("depth/9.png", lambda f: f.write_bytes(f.read_bytes()[:999]), "damaged"),
        ("rgb/9.png", lambda f: f.write_bytes(b""), "damaged"),
        ("depth/9.png", lambda f: f.unlink(), "no depth image"),
    ],
)
def test_a_bad_frame_is_named_and_nothing_is_written(tmp_path, stills, name, damage, message):
    damage(write_folder(tmp_path / "in", stills[:6]) / name)
    with pytest.raises(InputError, match=rf"9\.png.*{message}"):
        build_database(tmp_path / "in", tmp_path / "db")
    assert [entry.name for entry in tmp_path.iterdir()] == ["in"]


def test_unusable_folders(tmp_path, stills):
    for folder, message in [(tmp_path / "none", "No such file"), (tmp_path, "no RGB-D frames")]:
        with pytest.raises(InputError, match=message):
            read_rgbd(folder)
    with pytest.raises(InputError, match="at least 5"):
        build_database(write_folder(tmp_path / "few", stills[:2]), tmp_path / "db")
    (write_folder(tmp_path / "tum", stills[:2], "tum") / "depth.txt").write_text("# depth\nnoon depth/1.png")
    with pytest.raises(InputError, match=r"depth\.txt: line 2"):
        read_rgbd(tmp_path / "tum")


def test_build_and_train_give_files_that_load(tmp_path, stills):
    folder, database, forest = write_folder(tmp_path / "in", stills), tmp_path / "my.db", tmp_path / "new" / "forest"
    assert "48 frames" in build_database(folder, database) and "precision" in train_forest([folder], forest)
    anchors = load_anchors(Config(anchor_database=str(database), anchor_forest=str(forest)))
    assert len(anchors.database.shapes) == 48 and 0.3 < anchors.forest.cutoff < 1
    np.testing.assert_allclose(np.median(anchors.database.inverse[0]), np.median(1 / stills[0][1]), rtol=0.02)
    before = forest.read_bytes()
    with pytest.raises(InputError, match="--overwrite"):
        build_database(folder, forest)
    assert forest.read_bytes() == before and load_anchors(Config(anchors=False)) is None


def test_real_rooms_are_read(data, monkeypatch):
    monkeypatch.setattr("acsfm_ros.io.sources.rgbd.MAX_FRAMES", 20)
    frames = read_rgbd(data / "rgbd_rooms")
    assert len(frames) == 20 and 1.5 < 1 / np.median([frame.inverse for frame in frames]) < 4


def test_damaged_and_foreign_files_are_refused(tmp_path):
    good, file = (BUILT_IN / "rooms.npz").read_bytes(), tmp_path / "bad.npz"
    for content in [b"", b"text", good[: len(good) // 2], good[:9000] + bytes(64) + good[9064:]]:
        file.write_bytes(content)
        with pytest.raises(InputError, match=r"bad\.npz: damaged"):
            read_database(file)
    arrays = dict(np.load(BUILT_IN / "rooms.npz"))
    changes = {"version 2": {"version": 2}, "`focals`": {"focals": arrays["focals"][1:]}}
    changes |= {"not finite": {"mean": arrays["mean"] * np.nan}, "damaged": {"mean": np.array([{}])}}
    for message, change in changes.items():
        np.savez(file, **arrays | change)
        with pytest.raises(InputError, match=message):
            read_database(file)
    with pytest.raises(InputError, match="this is an anchor forest"):
        read_database(BUILT_IN / "forest.npz")


@pytest.mark.parametrize("name, value", [("right", 0), ("right", 10**8), ("feature", 999), ("roots", -1)])
def test_a_forest_that_would_loop_or_stray_is_refused(tmp_path, name, value):
    forest = read_forest(BUILT_IN / "forest.npz")
    array = getattr(forest, name).copy()
    array[0] = value
    anchor_files.write(tmp_path / "forest", replace(forest, **{name: array}))
    with pytest.raises(InputError, match="do not form trees"):
        read_forest(tmp_path / "forest")
