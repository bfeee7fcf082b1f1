"""The adjuster, its factors and the pose graph, on scenes with exact truth."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from acsfm_ros import Camera
from acsfm_ros.geometry.poses import invert, pose_from, transform
from acsfm_ros.geometry.rays import positions
from acsfm_ros.optimise import equations, factors
from acsfm_ros.optimise.adjuster import adjust
from acsfm_ros.optimise.equations import Free, NormalEquations
from acsfm_ros.optimise.factors import Distance, Factor, LensPrior, SameSpot, independent
from acsfm_ros.optimise.pose_graph import PoseGraph
from acsfm_ros.optimise.reprojection import Reprojection
from acsfm_ros.optimise.state import Kind, State

CAMERAS = [
    Camera(640, 480, 500, 500, 320, 240, "plumb_bob", (-0.1, 0.02)),
    Camera(640, 480, 300, 300, 320, 240, "equidistant", (0.02, -0.01)),
]


def rays_to(points):
    return np.hstack([0 * points, points, np.ones((len(points), 1))]) / np.linalg.norm(points, axis=1, keepdims=True)


def observed(poses, rays, views, points, pixels, scale_px=1.0, depth_prior=0.0):
    lens_of_view, scales_px = np.zeros(len(poses), np.int64), np.full(len(poses), scale_px, float)
    return Reprojection(views, points, pixels, lens_of_view, scales_px, np.full((len(rays), 2), depth_prior))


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
    seen = observed(poses, rays, view, point, pixels)
    result = adjust(State(start, rays, camera.lens[None]), Free(np.flatnonzero(free)), seen, iterations=30)
    assert abs(result.state.poses - poses).max() < 2e-3
    assert np.median(np.linalg.norm(positions(result.state.rays) - points, axis=1)) < 5e-3
    assert ((result.errors_px > 5) == wrong).mean() > 0.995


@pytest.mark.parametrize("camera", CAMERAS)
def test_finds_focal_length_and_distortion(camera):
    _, poses, points, seen = scene(camera, 0, count=2000)
    guess = Camera(640, 480, camera.fx * 1.05, camera.fy * 1.05, 320, 240, camera.model)
    start, free = State(poses, rays_to(points), guess.lens[None]), Free(np.arange(12), np.arange(1))
    found = guess.with_lens(adjust(start, free, observed(poses, points, *seen, 2), iterations=30).state.lenses[0])
    assert found.fx == pytest.approx(camera.fx, rel=2e-3)
    assert found.distortion[0] == pytest.approx(camera.distortion[0], abs=0.01)


def test_pure_rotation_keeps_the_prior_depth_and_reports_no_parallax():
    camera = CAMERAS[0]
    _, poses, points, _ = scene(camera, 0, views=2)
    poses[:, :3, 3] = 0
    pixels = np.stack([camera.project(transform(invert(pose), points)) for pose in poses], axis=1).reshape(-1, 2)
    rays = rays_to(points)
    point, view = np.divmod(np.arange(len(pixels)), 2)
    seen = observed(poses, rays, view, point, pixels, depth_prior=0.5)
    result = adjust(State(poses, rays, camera.lens[None]), Free(np.array([1])), seen, iterations=5)
    np.testing.assert_allclose(result.state.rays[:, 6], 0.5, atol=1e-3)
    assert result.parallax_px.max() < 0.1


def test_draws_scatter_as_the_poses_of_noisy_bundles_do():
    rng, camera = np.random.default_rng(0), CAMERAS[0]
    points, poses = rng.uniform([-2, -1, 3], [2, 1, 6], (60, 3)), pose_from([np.eye(3)] * 4, 0.4 * np.eye(4, 3))
    pixels = np.stack([camera.project(transform(invert(pose), points)) for pose in poses], axis=1).reshape(-1, 2)

    def adjusted(pixels, **options):
        seen = observed(poses, points, np.tile(np.arange(4), 60), np.repeat(np.arange(60), 4), pixels, 100)
        return adjust(State(poses, rays_to(points), camera.lens[None]), Free(np.array([2, 3])), seen, **options)

    draws = adjusted(pixels, iterations=1, draws=400).draws
    shifts = np.array([adjusted(rng.normal(pixels), iterations=5).state.poses[2:, :3, 3] for _ in range(400)])
    np.testing.assert_allclose(draws[Kind.POSE][:, 2:, 3:].std(axis=0), shifts.std(axis=0), rtol=0.25)
    assert not draws[Kind.POSE][:, :2].any() and not draws[Kind.LENS].any()


class SteadyMotion(Factor):
    """A camera moves by a velocity, which is further state, in each unit of time."""

    KINDS = Kind.POSE, Kind.POSE, Kind.VECTOR

    def linearise(self, values):
        shifts, by_poses = factors.same_spot.shift_between(*values[:2])
        by_velocity = np.tile(-np.eye(3, 6), (len(shifts), 1, 1, 1))
        return shifts - values[2][:, :3], np.concatenate([by_poses, by_velocity], axis=1)


PAIRS = np.array([[0, 1], [3, 2]])
EXAMPLES = {
    Distance: Distance(PAIRS, independent(np.ones((2, 1))), np.array([0.5, 2])),
    SameSpot: SameSpot(PAIRS, independent(np.ones((2, 3)))),
    LensPrior: LensPrior(np.array([[1], [0]]), independent(np.ones((2, 5))), np.array([c.lens for c in CAMERAS])),
    SteadyMotion: SteadyMotion(np.column_stack([PAIRS, [0, 1]]), independent(np.ones((2, 3)))),
}


def nudged(state, kind, which, axis, size):
    moved = state.copy()
    moved.step(kind, which.copy(), np.tile(size * np.eye(6)[axis], (len(which), 1)))
    return moved


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", Factor.__subclasses__())
def test_every_factor_has_the_jacobian_of_its_residual(kind, seed):
    rng, factor = np.random.default_rng(seed), EXAMPLES[kind]
    poses = pose_from(Rotation.from_rotvec(rng.normal(size=(4, 3))).as_matrix(), rng.normal(size=(4, 3)))
    state = State(poses, np.empty((0, 7)), np.array([c.lens for c in CAMERAS]), rng.normal(size=(2, 6)))
    jacobians = factor.at(state)[1]
    for column, (block, which) in enumerate(zip(factor.KINDS, factor.unknowns.T)):
        for axis in range(6):
            ahead, behind = (factor.at(nudged(state, block, which, axis, size))[0] for size in (1e-6, -1e-6))
            np.testing.assert_allclose(jacobians[:, column, :, axis], (ahead - behind) / 2e-6, atol=1e-6)


@pytest.mark.parametrize("camera", CAMERAS)
def test_reprojection_has_the_gradient_of_its_cost(camera):
    rng, poses, points, (view, point, pixels) = scene(camera, 0, views=6)
    state, free = (
        State(poses, rays_to(points), camera.lens[None].copy()),
        Free(np.arange(6), np.arange(1), centres=True),
    )
    system = NormalEquations(state, free, observed(poses, points, view, point, rng.normal(pixels, 0.1)), [], 1)
    system.measure(state, linearise=True)
    gradients = -2 * system._rhs.reshape(-1, 6)
    for gradient, (kind, index) in zip(gradients, [*((Kind.POSE, i) for i in range(6)), (Kind.LENS, 0)]):
        moved = [[nudged(state, kind, np.array([index]), axis, size) for size in (1e-7, -1e-7)] for axis in range(6)]
        slopes = [(system.measure(ahead, False) - system.measure(behind, False)) / 2e-7 for ahead, behind in moved]
        np.testing.assert_allclose(gradient, slopes, atol=0.01 * abs(gradient).max())


def test_a_factor_sets_the_scale_and_further_state_is_estimated():
    camera, velocity = CAMERAS[0], np.array([0.1, 0.02, -0.03])
    points = np.random.default_rng(0).uniform([-2, -1.5, 4], [2, 1.5, 7], (100, 3))
    poses = pose_from([np.eye(3)] * 6, np.arange(6)[:, None] * velocity)
    point, view = np.divmod(np.arange(500), 5)  # the last camera sees nothing
    seen = observed(poses, points, view, point, camera.project(points[point] - poses[view, :3, 3]))
    shrunk = pose_from(poses[:, :3, :3], 0.8 * poses[[0, 1, 2, 3, 4, 4], :3, 3])
    steady = SteadyMotion(np.array([[i, i + 1, 0] for i in range(5)]), independent(np.full((5, 3), 0.01)))
    known = Distance(np.array([[4, 0]]), independent(np.array([[0.001]])), np.array([4 * np.linalg.norm(velocity)]))
    start = State(shrunk, rays_to(0.8 * points), camera.lens[None], np.zeros((1, 6)))
    found = adjust(start, Free(np.arange(1, 6)), seen, [steady, known], iterations=30).state
    np.testing.assert_allclose(found.vectors[0], [*velocity, 0, 0, 0], atol=1e-4)
    np.testing.assert_allclose(found.poses, poses, atol=1e-3)


def test_factors_are_weighed_by_their_covariances():
    poses = pose_from([np.eye(3)] * 2, np.array([[0, 0, 0], [1.0, 0, 0]]))
    lengths = Distance(np.array([[0, 1], [0, 1]]), independent(np.array([[0.1], [0.2]])), np.array([1.0, 2.0]))
    unseen = observed(poses, [], [], [], np.empty((0, 2)))
    found = adjust(
        State(poses, np.empty((0, 7)), CAMERAS[0].lens[None]), Free(np.array([1])), unseen, [lengths], iterations=5
    )
    assert found.state.poses[1, 0, 3] == pytest.approx(1.2, abs=1e-3)


def test_shuffled_poses_are_put_in_a_narrow_order_that_changes_no_result(monkeypatch):
    rng, poses, points, (view, point, pixels) = scene(CAMERAS[0], 0, views=60, count=1500)
    start, free = (
        State(poses, rays_to(points), CAMERAS[0].lens[None]),
        Free(rng.permutation(np.arange(3, 60)), np.arange(1)),
    )
    problem, works, results = (start, free, observed(poses, points, view, point, rng.normal(pixels, 0.3)), []), [], []
    for worth in (np.inf, 0):
        monkeypatch.setattr(equations, "WORTH_REORDERING", worth)
        works.append(NormalEquations(*problem, 1)._work())
        results.append(adjust(*problem, iterations=3).state.poses)
    assert works[1] < works[0] / 5
    np.testing.assert_allclose(*results, atol=1e-7)


def test_a_pose_graph_spreads_a_correction_by_the_weakness_of_its_constraints():
    poses = pose_from([np.eye(3)] * 5, np.arange(5.0)[:, None] * [1, 0, 0])
    graph = PoseGraph(poses, np.full(5, 2.0), np.arange(4)[:, None] + [0, 1], np.array([1.0, 1, 1000, 1]))
    moved = graph.spread(np.array([0]), 4, pose_from(np.eye(3), [0, 0.3, 0])) @ poses
    np.testing.assert_allclose(moved[:, 1, 3], [0, 0.1, 0.2, 0.2, 0.3], atol=1e-3)
    assert graph.way(0, 4) == pytest.approx(2, abs=0.01)
