import cv2
import numpy as np
import pytest

from acsfm_ros import Camera
from acsfm_ros.errors import InputError

LENSES = {
    "plumb_bob": (-0.28, 0.07, 0.001, -0.002, 0.01),
    "rational_polynomial": (0.5, -0.1, 0.001, 0.002, 0.02, 0.8, -0.05, 0.03),
    "equidistant": (0.02, -0.01, 0.003, -0.001),
}


@pytest.mark.parametrize("model", LENSES)
def test_projection_agrees_with_opencv_and_inverts(model):
    camera = Camera(640, 480, 420, 410, 322, 236, model, LENSES[model])
    pixels = np.random.default_rng(0).uniform(0, camera.size, (500, 2))
    rays = camera.bearings(pixels)
    project = cv2.fisheye.projectPoints if model == "equidistant" else cv2.projectPoints
    theirs = project(rays[None], np.zeros(3), np.zeros(3), camera.matrix, np.array(camera.distortion))[0]
    np.testing.assert_allclose(theirs.reshape(-1, 2), pixels, atol=1e-5)
    np.testing.assert_allclose(camera.project(3 * rays), pixels, atol=1e-5)
    assert np.isnan(camera.project(np.array([[0.1, 0, -1]]))).all()


def test_resizing_keeps_the_image_corners():
    camera = Camera.pinhole(640, 480, 500, 500, 300, 250)
    corner = camera.resized(320, 240).bearings(np.array([[319.5, 239.5]]))
    np.testing.assert_allclose(corner, camera.bearings(np.array([[639.5, 479.5]])))


def test_nonsense_names_its_field():
    with pytest.raises(InputError, match="fy = 1 "):
        Camera.pinhole(640, 480, 500, 1, 320, 240)
