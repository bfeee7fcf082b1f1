import cv2
import numpy as np
import pytest

from acsfm_ros import synthetic
from acsfm_ros.geometry.camera import Camera
from acsfm_ros.geometry.poses import invert, transform
from acsfm_ros.synthetic import Box, Effects, look_at, render, render_walk

SMALL = Camera.pinhole(200, 150, 160, 160, 99.5, 74.5)
LENSES = [
    SMALL,
    Camera(200, 150, 160, 160, 97, 77, "plumb_bob", (-0.2, 0.05, 0.001, 0.002)),
    Camera(200, 150, 90, 90, 100, 75, "equidistant", (0.02, -0.01)),
]


def seen_points(walk, index):
    pixels = np.mgrid[:150, :200][::-1].reshape(2, -1).T
    rays = walk.camera.bearings(pixels)
    return transform(walk.world_from_cam[index], rays / rays[:, 2:] * walk.depth(index).reshape(-1, 1))


@pytest.mark.parametrize("camera", LENSES)
def test_depth_lies_on_the_scene_and_views_agree(camera):
    walk = render_walk(10, seed=3, camera=camera)
    points = seen_points(walk, 0)
    assert np.abs(synthetic.distance_to_surface(walk.scene, points)).max() < 1e-4
    pixels = camera.project(transform(invert(walk.world_from_cam[9]), points)).astype(np.float32)
    warped = cv2.remap(walk.image(9), pixels.reshape(150, 200, 2), None, cv2.INTER_LINEAR)
    assert np.median(cv2.absdiff(warped, walk.image(0))) <= 2


def test_the_same_poster_twice_looks_the_same_and_another_does_not():
    scene = [Box((x, 2, 0), (1, 0.02, 1), texture=texture) for x, texture in [(0, 5), (10, 5), (20, 6)]]
    (first, depth), (twin, _), (other, _) = (render(scene, look_at((x, 0, 0), (x, 2, 0)), SMALL) for x in (0, 10, 20))
    assert cv2.absdiff(first, twin).max() <= 1 < cv2.absdiff(first, other).mean()
    assert depth[75, 100] == pytest.approx(1.99) and np.isnan(depth[0, 0])


def test_a_box_moves():
    scene = [Box((0, 2, 0), (1, 1, 1), velocity=(0, 1, 0))]
    assert render(scene, look_at((0, 0, 0), (0, 1, 0)), SMALL, time=2)[1][75, 100] == pytest.approx(3.5)


def test_rolling_shutter_shears_about_the_middle_row():
    path = synthetic.walk_through([(-0.2, 0, 0), (0.2, 0, 0)], [(-0.2, 2, 0), (0.2, 2, 0)], 3)
    post = [Box((0, 2, 0), (0.2, 0.001, 9), synthetic.BLANK, colour=(0, 0, 0))]
    image = render_walk(camera=SMALL, scene=post, trajectory=path, effects=Effects(rolling_shutter_s=1 / 30)).image(1)
    middles = [np.flatnonzero(image[row, :, 0] < 100).mean() for row in (0, 75, 149)]
    assert middles == pytest.approx([107.5, 99.5, 91.5], abs=0.6)


def test_blur_exposure_and_noise():
    def image(**effects):
        return render_walk(30, camera=SMALL, effects=Effects(**effects)).image(22).astype(np.float32)

    assert cv2.Laplacian(image(blur_s=0.1), -1).std() < 0.9 * cv2.Laplacian(image(), -1).std()
    assert image(exposure_stops=-1).mean() == pytest.approx(image().mean() / 2, rel=0.02)
    assert (image(noise=3) - image()).std() == pytest.approx(3, rel=0.1)


def test_the_building_walk_keeps_clear_and_returns():
    walk = synthetic.render_building_walk(1500, camera=SMALL)
    eyes = walk.world_from_cam[::5, :3, 3]
    assert not synthetic.footprint(walk.scene, eyes[:, :2], margin_m=0.3).any()
    assert synthetic.footprint(walk.scene, np.array([[0, -2.45], [3, 2]])).all()
    assert np.linalg.norm(eyes[150:] - eyes[25], axis=1).min() < 0.3
