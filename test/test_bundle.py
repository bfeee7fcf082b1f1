import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from acsfm_ros import Camera
from acsfm_ros.geometry.poses import invert, pose_from, transform
from acsfm_ros.geometry.rays import positions
from acsfm_ros.optimise.bundle import adjust

CAMERAS = [
    Camera(640, 480, 500, 500, 320, 240, "plumb_bob", (-0.1, 0.02)),
    Camera(640, 480, 300, 300, 320, 240, "equidistant", (0.02, -0.01)),
]


def rays_to(points):
    return np.hstack([0 * points, points, np.ones((len(points), 1))]) / np.linalg.norm(points, axis=1, keepdims=True)


def scene(camera, seed, views=12, count=300):
    rng = np.random.default_rng(seed)
    poses = pose_from(Rotation.from_rotvec(rng.normal(0, 0.1, (views, 3))).as_matrix(), rng.normal(0, 0.4, (views, 3)))
    points = rng.uniform([-2, -1.5, 4], [2, 1.5, 7], (count, 3))
    pixels = np.stack([camera.project(transform(invert(pose), points)) for pose in poses], axis=1)
    near = abs(np.arange(views) - rng.integers(0, views, (count, 1))) < 5
    point, view = np.nonzero(near)
    return rng, poses, points, (view, point, pixels[near])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("camera", CAMERAS)
def test_recovers_poses_and_points_despite_outliers(camera, seed):
    rng, poses, points, (view, point, pixels) = scene(camera, seed)
    wrong = rng.random(len(view)) < 0.03
    pixels[wrong] += 40
    free = np.arange(len(poses)) >= 3
    nudge = pose_from(Rotation.from_rotvec(rng.normal(0, 0.003, (12, 3))).as_matrix(), rng.normal(0, 0.01, (12, 3)))
    start = np.where(free[:, None, None], poses @ nudge, poses)
    rays = rays_to(points + rng.normal(0, 0.03, points.shape))
    result = adjust(start, rays, camera.lens[None], view, point, pixels, free=free, scale_px=1.0, iterations=30)
    assert abs(result.world_from_cam - poses).max() < 2e-3
    assert np.median(np.linalg.norm(positions(result.rays) - points, axis=1)) < 5e-3
    assert ((result.errors_px > 5) == wrong).mean() > 0.995


@pytest.mark.parametrize("camera", CAMERAS)
def test_finds_focal_length_and_distortion(camera):
    _, poses, points, seen = scene(camera, 0, count=2000)
    guess = Camera(640, 480, camera.fx * 1.05, camera.fy * 1.05, 320, 240, camera.model)
    options = {"free": np.ones(12, bool), "scale_px": 2.0, "iterations": 30, "free_lenses": True}
    found = guess.with_lens(adjust(poses, rays_to(points), guess.lens[None], *seen, **options).lenses[0])
    assert found.fx == pytest.approx(camera.fx, rel=2e-3)
    assert found.distortion[0] == pytest.approx(camera.distortion[0], abs=0.01)


def test_pure_rotation_keeps_the_prior_depth_and_reports_no_parallax():
    camera = CAMERAS[0]
    _, poses, points, _ = scene(camera, 0, views=2)
    poses[:, :3, 3] = 0
    pixels = np.stack([camera.project(transform(invert(pose), points)) for pose in poses], axis=1).reshape(-1, 2)
    rays = rays_to(points)
    point, view = np.divmod(np.arange(len(pixels)), 2)
    options = {"free": np.array([False, True]), "scale_px": 1.0, "iterations": 5}
    result = adjust(poses, rays, camera.lens[None], view, point, pixels, depth_prior=np.full((300, 2), 0.5), **options)
    np.testing.assert_allclose(result.rays[:, 6], 0.5, atol=1e-3)
    assert result.parallax_px.max() < 0.1
