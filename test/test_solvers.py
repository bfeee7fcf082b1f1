"""Each minimal solver finds the truth among its solutions, on seeded exact scenes."""

import functools

import numpy as np
import pytest
from numba import njit

from acsfm_ros.geometry.poses import transform
from acsfm_ros.geometry.solvers.absolute import solve_pose, solve_pose_and_focal, solve_rotation
from acsfm_ros.geometry.solvers.algebra import real_roots
from acsfm_ros.geometry.solvers.essential import solve_essential
from acsfm_ros.geometry.solvers.memory import start_of
from acsfm_ros.geometry.solvers.projective import solve_fundamental, solve_homography
from acsfm_ros.geometry.solvers.vectors import FOCAL, MODEL_SIZE
from support.match_scenes import PINHOLE, make_scene

TRIALS = 300


@functools.cache
def callable_from_python(solver):
    return njit(lambda source, target, models: solver(start_of(source), start_of(target), start_of(models)))


def solutions(solver, source, target):
    """Rows of a 3x3 matrix, a translation and a focal factor."""
    models = np.zeros((10, MODEL_SIZE))
    return models[: callable_from_python(solver)(source, target, models), : FOCAL + 1]


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def scenes(**options):
    for seed in range(TRIALS):
        scene = make_scene(seed, n=8, **options)
        yield scene.points, scene.second_from_first, PINHOLE.bearings(scene.exact2)


def gap(found, pose, focal=1.0):
    return abs(found - [*pose[:3, :3].ravel(), *pose[:3, 3], focal]).max(1).min(initial=np.inf)


@pytest.mark.parametrize("planar", [False, True])
def test_five_points_give_the_relative_pose(planar):
    gaps = [gap(solutions(solve_essential, unit(p), rays), pose) for p, pose, rays in scenes(planar=planar)]
    assert np.median(gaps) < 1e-9
    assert np.mean(np.array(gaps) < 1e-4) > 0.96


@pytest.mark.parametrize("axis", range(3))
def test_five_points_with_no_rotation(axis):
    pose = np.eye(4)
    pose[axis, 3] = 1
    gaps = [gap(solutions(solve_essential, unit(p), unit(transform(pose, p))), pose) for p, _, _ in scenes()]
    assert np.mean(np.array(gaps) < 1e-4) > 0.96


@pytest.mark.parametrize("planar", [False, True])
def test_three_points_give_the_pose(planar):
    assert max(gap(solutions(solve_pose, p, rays), pose) for p, pose, rays in scenes(planar=planar)) < 1e-5


@pytest.mark.parametrize(("planar", "focal"), [(False, 0.4), (False, 3.0), (True, 1.5)])
def test_five_points_give_the_pose_and_focal_length(planar, focal):
    gaps = [
        gap(solutions(solve_pose_and_focal, p, unit(rays * [focal, focal, 1])), pose, focal)
        for p, pose, rays in scenes(planar=planar)
    ]
    assert np.mean(np.array(gaps) < 1e-4) > 0.98


def test_two_rays_give_the_rotation():
    assert max(gap(solutions(solve_rotation, unit(p), rays), pose) for p, pose, rays in scenes(baseline=0)) < 1e-9


@pytest.mark.parametrize("mirror", [1, -1])
def test_four_matches_give_the_homography_of_the_other_four(mirror):
    for points, _, rays in scenes(planar=True):
        rays = rays * [mirror, 1, 1]
        (found,) = solutions(solve_homography, unit(points), rays)
        assert abs(unit(points @ found[:9].reshape(3, 3).T) - rays).max() < 1e-7


def test_seven_matches_give_singular_matrices_of_which_one_fits_the_eighth():
    for points, _, rays in scenes():
        found = unit(solutions(solve_fundamental, unit(points), rays)[:, :9]).reshape(-1, 3, 3)
        residuals = abs(np.einsum("ni,mij,nj->mn", rays, found, unit(points)))
        assert residuals[:, :7].max() < 1e-9
        assert residuals[:, 7].min() < 1e-6
        assert abs(np.linalg.det(found)).max() < 1e-7


@pytest.mark.parametrize("solver", [solve_essential, solve_fundamental, solve_homography, solve_pose])
@pytest.mark.parametrize("value", [0.0, np.nan])
def test_void_rays_give_no_finite_model(solver, value):
    rays = np.full((7, 3), value)
    assert not np.isfinite(solutions(solver, rays, rays)).all(1).any()


def test_real_roots_are_those_of_numpy():
    find = njit(lambda polynomial, roots: real_roots(start_of(polynomial), start_of(roots)))
    rng, roots = np.random.default_rng(0), np.zeros(16)
    for polynomial in [*rng.normal(size=(200, 11)), np.poly(np.arange(10) - 4.3)[::-1].copy()]:
        expected = np.roots(polynomial[::-1])
        assert roots[: find(polynomial, roots)] == pytest.approx(np.sort(expected[expected.imag == 0].real), rel=1e-6)
