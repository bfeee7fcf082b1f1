"""The public estimators on seeded scenes with exact truth."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from acsfm_ros import (
    Camera,
    estimate_absolute_pose,
    estimate_essential,
    estimate_fundamental,
    estimate_homography,
    estimate_rotation,
)
from acsfm_ros.acransac import EssentialRun, Outcome
from acsfm_ros.acransac.nfa import fixed_threshold
from acsfm_ros.geometry.poses import invert, pose_from, transform
from support.match_scenes import PINHOLE, in_disc, make_scene, pose_error_deg, unrelated

CAMERAS = [
    PINHOLE,
    Camera(640, 480, 480, 460, 330, 230, "plumb_bob", (-0.25, 0.08, 0.001, -0.001)),
    Camera(640, 480, 230, 230, 320, 240, "equidistant", (0.02, -0.003)),
]
GUESS = Camera.guess(640, 480, 800)
ESTIMATORS = {
    "essential": lambda a, b, _, **options: estimate_essential(a, b, PINHOLE, **options),
    "fundamental": lambda a, b, _, **options: estimate_fundamental(a, b, PINHOLE.size, **options),
    "homography": lambda a, b, _, **options: estimate_homography(a, b, PINHOLE.size, **options),
    "rotation": lambda a, b, _, **options: estimate_rotation(a, b, PINHOLE, **options),
    "pose": lambda _, b, points, **options: estimate_absolute_pose(b, points, PINHOLE, **options),
    "pose and focal": lambda _, b, points, **options: estimate_absolute_pose(b, points, GUESS, **options),
}
each_estimator = pytest.mark.parametrize("name", ESTIMATORS)


def scene_for(name, seed, **options):
    return make_scene(seed, planar=name == "homography", baseline=float(name != "rotation"), **options)


def estimate(name, scene, **options):
    return ESTIMATORS[name](scene.pixels1, scene.pixels2, scene.points, **options)


@each_estimator
@pytest.mark.parametrize("noise_px", [0.2, 1.0, 4.0])
def test_the_threshold_follows_the_noise_and_separates_the_matches(name, noise_px):
    for seed in range(5):
        scene = scene_for(name, seed, n=300, share=0.6, noise_px=noise_px)
        fit = estimate(name, scene)
        assert 1.5 * noise_px < fit.threshold_px < 6 * noise_px
        assert fit.inliers.dtype == bool
        assert np.mean(fit.inliers == scene.right) > 0.85
        assert fit.log10_nfa < -50


@pytest.mark.parametrize("camera", CAMERAS)
def test_exact_matches_give_exact_poses_through_every_lens(camera):
    for seed in range(5):
        s = make_scene(seed, noise_px=0, camera=camera)
        relative, absolute = (
            estimate_essential(s.pixels1, s.pixels2, camera),
            estimate_absolute_pose(s.pixels2, s.points, camera),
        )
        assert relative.second_from_first == pytest.approx(s.second_from_first, abs=1e-3)
        assert absolute.cam_from_world == pytest.approx(s.second_from_first, abs=1e-4)
        turned = transform(pose_from(s.second_from_first[:3, :3], np.zeros(3)), s.points)
        cosines = (turned * camera.bearings(s.exact2)).sum(1) / np.linalg.norm(turned, axis=1)
        assert relative.parallax_deg == pytest.approx(np.degrees(np.arccos(np.median(cosines[s.right]))), rel=0.1)
        assert (relative.outcome, relative.alternatives) == (Outcome.GENERAL, ())


@pytest.mark.parametrize("camera", CAMERAS)
def test_errors_are_in_pixels_through_every_lens(camera):
    scene = make_scene(0, n=1000, noise_px=1, camera=camera)
    fit = estimate_absolute_pose(scene.pixels2, scene.points, camera)
    errors = np.linalg.norm(camera.project(transform(fit.cam_from_world, scene.points)) - scene.pixels2, axis=1)
    assert errors[fit.inliers].max() < 1.02 * fit.threshold_px
    assert errors[~fit.inliers].min() > 0.98 * fit.threshold_px


def test_the_two_views_may_have_different_cameras():
    scene, second = make_scene(1), CAMERAS[2].resized(1280, 960)
    fit = estimate_essential(scene.pixels1, second.project(PINHOLE.bearings(scene.pixels2)), PINHOLE, second)
    assert pose_error_deg(fit.second_from_first, scene.second_from_first) < 1


def test_matrices_act_on_pixels():
    plane, room = make_scene(2, planar=True), make_scene(2)
    homography = estimate("homography", plane).matrix
    assert abs(cv2.perspectiveTransform(plane.exact1[None], homography)[0] - plane.exact2).mean() < 0.2
    fit = estimate("fundamental", room)
    lines = cv2.computeCorrespondEpilines(room.exact1, 1, fit.matrix).reshape(-1, 3)
    assert abs((lines[:, :2] * room.exact2).sum(1) + lines[:, 2]).mean() < 0.3
    assert np.linalg.matrix_rank(fit.matrix, tol=1e-13) == 2
    assert (fit.outcome, estimate("fundamental", plane).outcome) == (Outcome.GENERAL, Outcome.PLANAR)


def test_an_uncalibrated_focal_length_is_found_unless_held():
    scene = make_scene(3)
    fit = estimate("pose and focal", scene)
    assert fit.camera.focal_px == pytest.approx(PINHOLE.focal_px, rel=0.01)
    assert pose_error_deg(fit.cam_from_world, scene.second_from_first) < 1
    near = Camera.guess(640, 480, 510)
    assert estimate_absolute_pose(scene.pixels2, scene.points, near, hold_focal=True).camera == near


@pytest.mark.parametrize(("scale", "origin"), [(1, 5e6), (1e-4, 0), (1e4, 0)])
def test_resection_in_any_units_and_far_from_the_origin(scale, origin):
    scene = make_scene(4, noise_px=0)
    points = scene.points * scale + origin
    points[np.flatnonzero(~scene.right)[:3]] = 1e12
    centre = invert(estimate_absolute_pose(scene.pixels2, points, PINHOLE).cam_from_world)[:3, 3]
    assert (centre - origin) / scale == pytest.approx(invert(scene.second_from_first)[:3, 3], abs=1e-3)


def test_points_behind_the_camera_are_outliers():
    scene = make_scene(5, share=1)
    points = scene.points.copy()
    points[:40] = 2 * invert(scene.second_from_first)[:3, 3] - points[:40]
    assert not estimate_absolute_pose(scene.pixels2, points, PINHOLE).inliers[:40].any()
    pixels2 = scene.pixels2.copy()
    pixels2[:40] = PINHOLE.project(-transform(scene.second_from_first, -scene.points[:40]))
    assert not estimate_essential(scene.pixels1, pixels2, PINHOLE).inliers[:40].any()


def test_a_plane_is_named_and_keeps_both_poses():
    twins = 0
    for seed in range(30):
        scene = make_scene(seed, planar=True)
        fit = estimate("essential", scene)
        assert fit.outcome is Outcome.PLANAR
        assert min(pose_error_deg(p, scene.second_from_first) for p in (fit.second_from_first, *fit.alternatives)) < 5
        twins += len(fit.alternatives)
    assert twins > 15


@pytest.mark.parametrize("noise_px", [0, 0.3, 2])
def test_a_pure_rotation_is_named_and_has_no_translation(noise_px):
    for seed in range(10):
        scene = make_scene(seed, baseline=0, noise_px=noise_px)
        for fit in (estimate("essential", scene), estimate("rotation", scene)):
            assert fit.outcome is Outcome.ROTATION_ONLY
            assert not fit.second_from_first[:3, 3].any()
            assert pose_error_deg(fit.second_from_first, scene.second_from_first) < 0.2


def test_a_still_camera_is_a_rotation_by_nothing():
    pixels = make_scene(0).pixels1.round()
    fit = estimate_essential(pixels, pixels, PINHOLE)
    assert fit.outcome is Outcome.ROTATION_ONLY
    assert fit.second_from_first == pytest.approx(np.eye(4), abs=1e-5)


@pytest.mark.parametrize("name", ["essential", "fundamental"])
def test_a_few_points_off_a_dominant_plane_decide(name):
    found = 0
    for seed in range(20):
        s = make_scene(seed, n=300, share=0.8, planar=True)
        s.pixels2[:36] = PINHOLE.project(
            transform(s.second_from_first, s.points[:36] * np.linspace(0.5, 0.8, 36)[:, None])
        )
        found += estimate(name, s).inliers[:36].mean() > 0.8
    assert found >= 19


@each_estimator
@pytest.mark.parametrize("layout", ["uniform", "clustered", "duplicated"])
def test_unrelated_matches_give_no_model(name, layout):
    assert sum(ESTIMATORS[name](*unrelated(seed, layout)) is not None for seed in range(100)) <= 1


@each_estimator
def test_a_window_keeps_the_threshold_tight_and_junk_meaningless(name):
    for seed in range(5):
        scene = scene_for(name, seed, n=300, share=0.7, noise_px=0.2, window_px=10)
        assert estimate(name, scene, window_px=10).threshold_px < 1
        scene.pixels2 = scene.exact2 + in_disc(np.random.default_rng(seed), 300, 10)
        assert estimate(name, scene, window_px=10, max_iterations=500) is None


@each_estimator
def test_repeats_of_a_match_share_its_verdict_and_add_no_meaning(name):
    s = scene_for(name, 0, n=100)
    once = estimate(name, s)
    thrice = ESTIMATORS[name](*(np.tile(values, (3, 1)) for values in (s.pixels1, s.pixels2, s.points)))
    assert (thrice.inliers.reshape(3, -1) == thrice.inliers[:100]).all()
    assert thrice.log10_nfa == pytest.approx(once.log10_nfa, rel=0.1)


@each_estimator
def test_a_burnt_in_overlay_does_not_outrank_the_scene(name):
    for seed in range(5):
        scene = scene_for(name, seed, n=300, share=1, noise_px=0.3)
        scene.pixels2[:90] = scene.pixels1[:90] = scene.exact1[:90]
        assert estimate(name, scene).inliers[90:].mean() > 0.9


def test_a_fundamental_matrix_is_found_among_four_times_as_many_wrong_matches():
    """Only one run in eight draws a sample of seven right matches."""
    for seed in range(10):
        scene = make_scene(seed, n=1000, share=0.2)
        assert np.mean(estimate("fundamental", scene).inliers == scene.right) > 0.95


def test_best_first_finds_a_share_that_even_sampling_misses():
    scene = make_scene(0, n=1000, share=0.1)
    order = np.argsort(np.random.default_rng(0).normal(size=1000) - 3 * scene.right)
    fit = estimate_essential(scene.pixels1[order], scene.pixels2[order], PINHOLE, best_first=True, max_iterations=50)
    assert pose_error_deg(fit.second_from_first, scene.second_from_first) < 2
    assert estimate("essential", scene, max_iterations=50) is None


@pytest.mark.parametrize("best_first", [False, True])
def test_a_run_in_batches_ends_as_an_unbroken_one(best_first):
    scene = make_scene(6, share=0.35)
    whole, pieces = (EssentialRun(scene.pixels1, scene.pixels2, PINHOLE, best_first=best_first) for _ in range(2))
    expected = whole.run(10_000)
    for _ in range(10_000 // 7):
        fit = pieces.run(7)
        if pieces.confident:
            break
    assert 100 < pieces.iterations == whole.iterations < 10_000
    assert (fit.second_from_first == expected.second_from_first).all()
    assert (fit.inliers == expected.inliers).all()


def test_given_poses_are_refined_without_sampling_or_refused():
    scene = make_scene(7, share=0.3)
    run = EssentialRun(scene.pixels1, scene.pixels2, PINHOLE)
    wrong = np.array([make_scene(seed).second_from_first for seed in range(10, 14)] + [np.eye(4)])
    assert run.try_poses(wrong) is None
    rough = pose_from(cv2.Rodrigues(np.full(3, 0.005))[0], np.full(3, 0.02)) @ scene.second_from_first
    fit = run.try_poses(np.array([*wrong, rough]))
    assert pose_error_deg(fit.second_from_first, scene.second_from_first) < 0.7
    assert run.iterations == 0


@each_estimator
@pytest.mark.parametrize("threshold_px", [1, 4, 12])
def test_the_benchmarks_can_force_a_threshold(name, threshold_px):
    with fixed_threshold(threshold_px):
        assert estimate(name, scene_for(name, 0)).threshold_px == threshold_px


@each_estimator
@pytest.mark.parametrize("n", [0, 1, 3])
def test_too_few_or_coincident_matches_give_none(name, n):
    s = scene_for(name, 0, share=1)
    assert ESTIMATORS[name](s.pixels1[:n], s.pixels2[:n], s.points[:n]) is None
    assert ESTIMATORS[name](*(np.repeat(values[:n], 50, 0) for values in (s.pixels1, s.pixels2, s.points))) is None


@each_estimator
@pytest.mark.parametrize(("noise_px", "share"), [(0, 1), (0.5, 1), (0.5, 0.8)])
def test_points_on_a_line_give_none(name, noise_px, share):
    for seed in range(5):
        s, rng = make_scene(seed, n=100, share=share), np.random.default_rng(seed)
        s.points[s.right] = np.linspace((-2, -1, 4), (2, 1.5, 8), s.right.sum())
        for pixels, pose in ((s.pixels1, np.eye(4)), (s.pixels2, s.second_from_first)):
            pixels[s.right] = (PINHOLE.project(transform(pose, s.points)) + rng.normal(size=(100, 2)) * noise_px)[
                s.right
            ]
        assert estimate(name, s) is None


@each_estimator
def test_any_array_layout_is_taken_and_left_unchanged(name):
    s = scene_for(name, 0)
    arrays = [values.astype(np.float32) for values in (s.pixels1, s.pixels2, s.points)]
    expected = ESTIMATORS[name](*arrays).inliers
    for convert in (
        np.ndarray.tolist,
        np.asfortranarray,
        lambda a: a[:, None],
        lambda a: np.broadcast_to(a.astype(float), a.shape),
    ):
        assert (ESTIMATORS[name](*map(convert, arrays)).inliers == expected).all()


@each_estimator
@pytest.mark.parametrize("value", [1e9, 1e300])
def test_an_absurd_pixel_is_only_an_outlier(name, value):
    scene = scene_for(name, 0)
    scene.pixels1[0] = scene.pixels2[1] = value
    assert np.mean(estimate(name, scene).inliers == scene.right) > 0.9


def test_bad_arguments_are_named():
    s = make_scene(0)
    holed = s.pixels2.copy()
    holed[7, 1] = np.nan
    for name, call in {
        "pixels1": lambda: estimate_essential(s.points, s.pixels2, PINHOLE),
        "pixels2 holds": lambda: estimate_homography(s.pixels1, holed, PINHOLE.size),
        "pixels1 holds": lambda: estimate_fundamental(s.pixels1 * np.inf, s.pixels2, PINHOLE.size),
        "pixels2 has 199": lambda: estimate_rotation(s.pixels1, s.pixels2[1:], PINHOLE),
        "points": lambda: estimate_absolute_pose(s.pixels1, s.pixels2, PINHOLE),
        "pixels holds": lambda: estimate_absolute_pose(holed, s.points, PINHOLE),
        "pixels must": lambda: estimate_absolute_pose("pixels", s.points, PINHOLE),
        "size": lambda: estimate_homography(s.pixels1, s.pixels2, (480, 640, 3)),
        "window_px": lambda: estimate_essential(s.pixels1, s.pixels2, PINHOLE, window_px=-1),
        "second_from_first": lambda: EssentialRun(s.pixels1, s.pixels2, PINHOLE).try_poses(np.eye(3)),
    }.items():
        with pytest.raises(ValueError, match=name):
            call()


def test_the_manual_s_example_finds_its_pose():
    page = (Path(__file__).parents[1] / "docs" / "estimators.md").read_text(encoding="utf-8")
    names = {}
    exec(page.split("```python")[1].split("```")[0], names)
    assert names["fit"].second_from_first[:3, 3] == pytest.approx([1, 0, 0], abs=0.05)
