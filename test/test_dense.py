"""The dense stage on rendered scenes."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from dense_scenes import CAMERA, Shoot, moved

from acsfm_ros.config import Config
from acsfm_ros.dense import DenseMapper
from acsfm_ros.dense.fusion import surface
from acsfm_ros.geometry.camera import Camera
from acsfm_ros.geometry.poses import pose_from, transform
from acsfm_ros.io.formats.anchor_files import load_anchors
from acsfm_ros.records import Origin
from acsfm_ros.synthetic import BLANK, STONE, Box, distance_to_surface, look_at

FLOOR = Box((0, 2, -0.1), (12, 12, 0.2), STONE, 1)
WALL = Box((0, 3.1, 2), (12, 0.2, 4), STONE, 2)
SCENE = [FLOOR, WALL, Box((0.2, 2.1, 0.4), (0.7, 0.6, 0.8), STONE, 3, (200, 80, 60))]
LANE = [FLOOR, WALL, Box((-1.3, 0, 2), (0.2, 12, 4), STONE, 4), Box((1.3, 0, 2), (0.2, 12, 4), STONE, 5)]


def sideways(count=9, span=1.0):
    eyes = np.linspace([-span / 2, 0, 1.3], [span / 2, 0, 1.3], count)
    eyes[:, 2] += 0.04 * np.sin(np.arange(count))
    return look_at(eyes, eyes * [0.5, 0, 0] + [0, 3, 0.6])


def similarity(scale=1.0, turn=(0, 0, 0), shift=(0, 0, 0)):
    return pose_from(scale * cv2.Rodrigues(np.array(turn, float))[0], np.array(shift, float))


def assert_on_surface(scene, points, median_m=0.006, most_m=0.04):
    distances = np.abs(distance_to_surface(scene, points))
    assert len(points) > 2000
    assert np.median(distances) < median_m
    assert np.percentile(distances, 95) < most_m


@pytest.fixture(scope="module")
def shoot():
    return Shoot(SCENE, sideways())


@pytest.fixture(scope="module")
def finished(shoot):
    return shoot.run()


def test_depth_is_dense_and_finer_than_a_pixel(shoot, finished):
    errors = shoot.errors(finished[0].depth_maps())
    assert (errors < 0.01).mean() > 0.8
    assert np.nanmedian(errors) < 0.002


def test_cloud_has_the_scenes_shape_colours_and_normals(finished):
    model = finished[1]
    assert_on_surface(SCENE, model.points)
    assert (model.source == Origin.STEREO).all()
    assert np.allclose(np.linalg.norm(model.normals, axis=1), 1, atol=1e-4)
    assert np.median(model.normals[model.points[:, 2] > 1, 1]) < -0.98
    assert np.median(model.normals[model.points[:, 2] < 0.02, 2]) > 0.98
    for points, colours in (model.points, model.colours), (model.vertices, model.vertex_colours):
        red, _, blue = colours[np.abs(distance_to_surface(SCENE[2:], points)) < 0.01].mean(0)
        assert red > 2 * blue


def test_a_large_map_is_finished_in_batches_and_more_coarsely(shoot, finished, monkeypatch):
    monkeypatch.setattr("acsfm_ros.dense.mapper.MOST_AT_ONCE", 6)
    mapper, model = shoot.run()
    assert len(mapper.depth_maps()) == len(finished[0].depth_maps())
    assert_on_surface(SCENE, model.points)
    assert 0.15 < len(model.points) / len(finished[1].points) < 0.4


def test_mesh_lies_on_the_surface_and_faces_the_camera(finished):
    model = finished[1]
    assert_on_surface(SCENE, model.vertices)
    a, b, c = model.vertices[model.triangles].swapaxes(0, 1)
    assert (np.cross(b - a, c - a)[a[:, 2] > 1, 1] < 0).mean() > 0.98


def test_runs_repeat_exactly_whatever_was_streamed(shoot, finished):
    mapper = shoot.stream()[0]
    mapper.snapshot()
    for name, array in vars(mapper.finish(shoot.update())).items():
        assert np.array_equal(array, getattr(finished[1], name)), name


@pytest.mark.parametrize("threads", [1, 4])
def test_runs_repeat_exactly_while_stereo_lags_behind_the_updates(shoot, threads, monkeypatch):
    def growing(update):
        return moved(update, similarity(1 + len(update.keyframes) / 10))

    expected, mapper = shoot.run(growing)[1], DenseMapper(Config())
    monkeypatch.setattr("acsfm_ros.dense.mapper.THREADS", threads)
    for keyframe in shoot.keyframes:
        mapper.add_keyframe(keyframe)
        mapper.start_update(growing(shoot.update(keyframe.id + 1)))
    for name, array in vars(mapper.finish(growing(shoot.update()))).items():
        assert np.array_equal(array, getattr(expected, name)), name


def test_depth_comes_within_a_second(shoot):
    mapper, delays = DenseMapper(Config()), []
    for keyframe in shoot.keyframes:
        mapper.add_keyframe(keyframe)
        delays += [keyframe.time - m.time for m in mapper.add_update(shoot.update(keyframe.id + 1))]
    assert len(delays) >= 6 and max(delays) < 0.8


def test_forward_motion():
    eyes = np.linspace([0, -2, 1.2], [0, 0, 1.2], 8)
    shoot = Shoot(LANE, look_at(eyes, eyes + np.array([0, 1, 0])))
    mapper, model = shoot.run()
    assert (shoot.errors(mapper.depth_maps()) < 0.02).mean() > 0.5
    assert_on_surface(LANE, model.points, 0.01, 0.06)


@pytest.mark.parametrize(
    "camera",
    [
        replace(CAMERA, distortion=(-0.3, 0.1, 0.002, -0.001)),
        replace(CAMERA, distortion=(0.2,)),
        Camera(256, 192, 90, 90, 130, 93, "equidistant", (-0.02, 0.003)),
        Camera.pinhole(150, 251, 170, 175, 70, 130),
    ],
    ids=["barrel", "pincushion", "fisheye", "upright"],
)
def test_lenses(camera):
    shoot = Shoot(SCENE, sideways(6), camera)
    mapper, model = shoot.run()
    assert (shoot.errors(mapper.depth_maps()) < 0.02).mean() > 0.6
    assert_on_surface(SCENE, model.points, 0.012, 0.08)


@pytest.mark.parametrize("count", [2, 4])
def test_photos_of_two_cameras_in_one_update(count):
    poses, other = sideways(count, 0.6 * (count - 1)), Camera.pinhole(208, 288, 240, 240, 100, 140)
    shoots = Shoot(SCENE, poses, photos=True), Shoot(SCENE, poses, other, photos=True)
    mapper = DenseMapper(Config())
    for index in range(count):
        mapper.add_keyframe(replace(shoots[index % 2].keyframes[index], camera_id=index % 2))
    observations = np.concatenate(
        [s.observations[s.observations["keyframe"] % 2 == odd] for odd, s in enumerate(shoots)]
    )
    model = mapper.finish(shoots[0].update(cameras={0: CAMERA, 1: other}, observations=observations))
    assert_on_surface(SCENE, model.points)
    assert_on_surface(SCENE, model.vertices)


def test_exposure_changes():
    shoot = Shoot(SCENE, sideways(), develop=lambda i, image: cv2.convertScaleAbs(image, alpha=(0.4, 0.7, 1.2)[i % 3]))
    assert (shoot.errors(shoot.run()[0].depth_maps()) < 0.01).mean() > 0.75


def test_poses_a_pixel_wrong(shoot):
    turns = np.random.default_rng(1).normal(0, [1, 0.2, 1], (len(shoot.poses), 3)) / CAMERA.fx
    wrong = shoot.poses @ np.array([similarity(turn=turn) for turn in turns])
    mapper = shoot.run(lambda update: replace(update, world_from_cam=wrong[: len(update.keyframes)]))[0]
    assert (shoot.errors(mapper.depth_maps()) < 0.02).mean() > 0.75


@pytest.mark.parametrize("sway_m", [0, 0.003])
def test_turning_on_the_spot_gives_nothing(sway_m):
    eyes = np.random.default_rng(0).normal([0, 0, 1.3], sway_m, (6, 3))
    shoot = Shoot(SCENE, look_at(eyes, np.linspace([-1, 3, 1], [1, 3, 1], 6)))
    mapper, model = shoot.run()
    assert not mapper.depth_maps() and not len(model.points) and not len(model.triangles)
    assert not len(mapper.snapshot().points)


@pytest.mark.parametrize(
    "sky",
    [[], [Box((0, 3000, 0), (9000, 1, 9000), tuple((1000 * w, 1000 * h, *rest) for w, h, *rest in STONE))]],
    ids=["clear", "cloudy"],
)
def test_nothing_in_the_sky(sky):
    def noisy(index, image):
        return cv2.convertScaleAbs(image + np.random.default_rng(index).normal(0, 1.5, (*image.shape[:2], 1)))

    scene = [FLOOR, replace(WALL, centre=(0, 3.1, 0.5), size=(3, 0.2, 1))]
    shoot = Shoot(scene + sky, sideways(), develop=noisy)
    shoot.observations = shoot.observations[shoot.observations["depth"] < 100]
    model = shoot.run()[1]
    assert_on_surface(scene, model.points, 0.01, 0.08)
    assert model.points[:, 2].max() < 1.12 and model.vertices[:, 2].max() < 1.12


def test_a_burnt_in_clock_leaves_no_surface_of_its_own():
    def stamp(index, image):
        return cv2.putText(image.copy(), f"12:00:0{index}", (20, 170), cv2.FONT_HERSHEY_SIMPLEX, 1, (255,) * 3, 2)

    points = Shoot(SCENE, sideways(), develop=stamp).run()[1].points
    assert (np.abs(distance_to_surface(SCENE, points)) > 0.1).mean() < 0.002


@pytest.mark.parametrize("camera", [CAMERA, replace(CAMERA, distortion=(-0.2,))], ids=["pinhole", "barrel"])
def test_masked_pixels_give_no_geometry(camera):
    """The camera slides sideways, so no view sees what a band across its image hides. Planes would bridge the band."""
    eyes = np.linspace([-0.5, 0, 2], [0.5, 0, 2], 7)
    shoot, mask = Shoot([WALL], look_at(eyes, eyes + np.array([0, 3, 0])), camera), np.ones((96, 128), bool)
    mask[42:54] = False
    mapper = DenseMapper(Config(), load_anchors(Config()), mask)
    for keyframe in shoot.keyframes:
        mapper.add_keyframe(keyframe)
        mapper.add_update(shoot.update(keyframe.id + 1))
        live = mapper.snapshot()
    final = mapper.finish(shoot.update())
    for points in live.points, final.points, final.vertices:
        assert (points[:, 2] > 2).sum() > 500 and (points[:, 2] < 2).sum() > 500
        assert np.abs(points[:, 2] - 2).min() > 0.15
    assert not any((m.depth[86:106] > 0).any() for m in mapper.depth_maps())


def test_blank_images_give_nothing():
    model = Shoot(SCENE, sideways(5), develop=lambda index, image: 0 * image + index % 2 * 255).run()[1]
    assert not len(model.points) and not len(model.vertices)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_unit_does_not_matter(shoot, finished, scale):
    model = shoot.run(lambda update: moved(update, similarity(scale)))[1]
    assert_on_surface(SCENE, model.points / scale)
    assert len(model.points) == pytest.approx(len(finished[1].points), rel=0.02)
    assert len(model.triangles) == pytest.approx(len(finished[1].triangles), rel=0.02)


@pytest.mark.parametrize("with_observations", [False, True])
def test_culled_and_kept_depth_follow_a_change_of_scale(shoot, with_observations):
    mapper, world = shoot.stream()[0], similarity(3, (0.3, -0.2, 1), (5, 1, -2))
    before, full = mapper.snapshot(), shoot.update()
    kept = full.keyframes[::2]
    seen = full.observations[np.isin(full.observations["keyframe"], kept) & with_observations]
    thinned = replace(full, keyframes=kept, world_from_cam=shoot.poses[::2], map_ids=0 * kept, observations=seen)
    mapper.add_update(replace(thinned, culled=full.keyframes[1::2]))
    mapper.add_update(update := moved(thinned, world))
    assert {1, 3, 5} <= {depth_map.keyframe for depth_map in mapper.depth_maps()}
    for model in mapper.snapshot(), mapper.finish(update):
        assert len(model.points) > 0.9 * len(before.points)
        assert_on_surface(SCENE, transform(np.linalg.inv(world), model.points), 0.01, 0.06)
        assert_on_surface(SCENE, transform(np.linalg.inv(world), model.vertices), 0.01, 0.1)  # A coarse voxel.


@pytest.mark.parametrize("same_map", [True, False], ids=["loop", "merge"])
def test_no_doubled_wall_after_a_correction(same_map):
    """The second visit is mapped far off and at another scale, and then put right."""
    shoot, drift = Shoot(SCENE, [*sideways(6), *sideways(7, 0.9)]), similarity(1.3, (0, 0, 0.2), (30, 0.5, 0))

    def drifted(update):
        maps = ((update.keyframes >= 6) & (not same_map)).astype(np.int32)
        return replace(moved(update, drift, first=6), map_ids=maps, active_map=int(maps[-1]))

    mapper = shoot.stream(drifted)[0]
    places = mapper.snapshot().points[:, 0]
    assert places.max() > 20 and (places.min() < 20) == same_map
    mapper.add_update(update := shoot.update(corrections=1, observations=shoot.observations[:0]))
    assert {1, 8} <= {depth_map.keyframe for depth_map in mapper.depth_maps()}
    assert_on_surface(SCENE, mapper.snapshot().points, 0.01, 0.06)
    assert_on_surface(SCENE, mapper.finish(update).points)


def test_a_focal_length_found_late(shoot):
    guess = Camera.guess(*CAMERA.size, 1.2 * CAMERA.fx)
    mapper = shoot.stream(lambda update: replace(update, cameras={0: guess}))[0]
    assert_on_surface(SCENE, mapper.finish(shoot.update()).points)


def test_revisits_add_no_work_and_their_culls_free_them():
    lap = sideways(6)
    shoot = Shoot(SCENE, [*lap, *lap[::-1], *lap, *lap[::-1]])
    mapper, maps = shoot.stream()
    assert [depth_map.keyframe for depth_map in maps] == list(range(6))
    mapper.add_update(shoot.update(6, culled=np.arange(6, 24)))
    assert len(mapper._atlas.views) == 6


def test_work_stops_growing_in_a_place_seen_from_everywhere():
    eyes = np.random.default_rng(0).uniform([-0.4, -0.2, 1.1], [0.4, 0.2, 1.5], (100, 3))
    maps = Shoot(SCENE, look_at(eyes, [0, 3, 0.6]), CAMERA.resized(128, 96)).stream()[1]
    early, late = np.bincount([depth_map.keyframe // 50 for depth_map in maps], minlength=2)
    assert early > 20 and late < early / 3


def test_snapshots_are_bounded_and_grow(shoot, monkeypatch):
    monkeypatch.setattr(surface, "PREVIEW_CELLS", 4000)
    mapper, widths = DenseMapper(Config()), []
    for keyframe in shoot.keyframes:
        mapper.add_keyframe(keyframe)
        mapper.add_update(shoot.update(keyframe.id + 1))
        model = mapper.snapshot(mesh=keyframe.id % 2 == 0)
        assert len(model.points) <= 4000 and (keyframe.id % 2 == 0 or not len(model.triangles))
        widths += [np.ptp(model.points[:, 0])] if len(model.points) else []
    assert len(widths) >= 5 and widths[-1] > widths[0] and len(model.triangles)


def test_mapping_goes_on_after_finish(shoot):
    mapper = DenseMapper(Config())
    for count in 4, 9:
        for keyframe in shoot.keyframes[:count]:
            mapper.add_keyframe(keyframe)
        assert_on_surface(SCENE, mapper.finish(shoot.update(count)).points)
        assert len(mapper.depth_maps()) == count


def test_anchors_reach_the_snapshot_and_the_final_cloud():
    scene = [*SCENE, Box((-0.8, 2.999, 1.1), (1, 0.002, 0.8), BLANK, colour=(230, 190, 120))]
    shoot = Shoot(scene, sideways())
    mapper = DenseMapper(Config(), load_anchors(Config()))
    for keyframe in shoot.keyframes:
        mapper.add_keyframe(keyframe)
        mapper.add_update(shoot.update(keyframe.id + 1))
        live = mapper.snapshot(mesh=False)
    for model in live, mapper.finish(shoot.update()):
        middle = np.linalg.norm(model.points - [-0.8, 3, 1.1], axis=1) < 0.2
        assert middle.sum() > 10 and (model.source[middle] != Origin.STEREO).mean() > 0.8
