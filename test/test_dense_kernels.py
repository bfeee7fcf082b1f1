"""The dense stage's kernels against slow references."""

import cv2
import numpy as np
import pytest

from acsfm_ros.dense.fusion.cloud import Cloud
from acsfm_ros.dense.observations import fit_to_points
from acsfm_ros.dense.stereo import semiglobal, sweep
from acsfm_ros.dense.stereo.agreement import agree, vetoed
from acsfm_ros.geometry.camera import Camera
from acsfm_ros.records import DepthMap, Origin

CAMERA = Camera.pinhole(64, 48, 60, 60, 31.5, 23.5)


def wall(depth, x=0.0, source=Origin.STEREO):
    pose, flat = np.eye(4), np.ones((48, 64), np.float32)
    pose[0, 3] = x
    image = np.full((48, 64, 3), (10, 20, 30), np.uint8)
    return DepthMap(0, 0, 0, CAMERA, pose, depth * flat, flat, np.full(flat.shape, source, np.uint8), image)


@pytest.mark.parametrize("seed", range(3))
def test_costs_match_a_direct_correlation(seed):
    from scipy.ndimage import map_coordinates, uniform_filter

    random = np.random.default_rng(seed)
    image, *sources = random.integers(1, 256, (4, 47, 70), np.uint8)
    projections = np.eye(3, 4) + random.normal(0, 1, (3, 3, 4)) * [[0.01, 0.01, 0.5, 1]] * [[1], [1], [0.005]]
    base = random.uniform(0, 1, image.shape).astype(np.float32)
    costs = sweep.Reference(image).sweep(sweep.pack(sources), projections, base, 0.25, 3)
    y, x = np.mgrid[:47, :70]
    for label in range(3):
        each = []
        for source, p in zip(sources, projections):
            u, v, w = np.tensordot(p, [x, y, 1 + 0 * x, base + 0.25 * label], 1)
            a, b = image.astype(float), map_coordinates(source.astype(float), [v / w, u / w], order=1)
            ab, aa, bb = (
                9 * (uniform_filter(s * t, 3) - uniform_filter(s, 3) * uniform_filter(t, 3))
                for s, t in ((a, b), (a, a), (b, b))
            )
            mismatch = np.minimum(1 - ab / np.sqrt((aa + sweep.NOISE) * (bb + sweep.NOISE)), 1)
            difference = np.minimum(abs(a - b) / sweep.FULL_DIFFERENCE, 1)
            each.append(mismatch + sweep.DIFFERENCE_SHARE * (difference - mismatch))
        mean = (sum(each) + sweep.UNSEEN / 2) / 3.5
        two = np.minimum(np.sort(each, axis=0)[:2], mean).mean(0)
        expected = sweep.WORST * (mean + sweep.BEST_SHARE * (two - mean))
        assert np.abs(costs[:, label] - expected)[9:-9, 9:-9].max() < 1.1


def test_sources_that_see_nothing_cost_the_same_everywhere():
    image = np.random.default_rng(0).integers(1, 256, (32, 48), np.uint8)
    behind, aside = -np.eye(3, 4), np.eye(3, 4) + np.array([[0, 0, 1e9, 0], [0] * 4, [0] * 4])
    packed, base = sweep.pack([image, image, 0 * image]), np.zeros(image.shape, np.float32)
    costs = sweep.Reference(image).sweep(packed, np.array([behind, aside, np.eye(3, 4)]), base, 1, 2)
    assert np.abs(costs - sweep.WORST * sweep.UNSEEN).max() <= 1


@pytest.mark.parametrize("seed", range(3))
def test_labels_match_plain_dynamic_programming(seed):
    random = np.random.default_rng(seed)
    costs, image = random.integers(0, 201, (13, 9, 70), np.uint8), random.integers(0, 40, (13, 70), np.uint8)
    apart = np.abs(np.subtract.outer(np.arange(9), np.arange(9)))

    def downwards(volume, guide):
        path = volume.astype(int)
        for y in range(1, len(path)):
            jump = (20 + 280 / (1 + cv2.absdiff(guide[y], guide[y - 1]).ravel() / semiglobal.EDGE_GREY)).astype(int)
            penalty = np.where(apart[..., None] > 1, jump, 20 * apart[..., None])
            path[y] += (path[y - 1] + penalty).min(1) - path[y - 1].min(0)
        return path

    def both(volume, guide):
        return downwards(volume, guide) + downwards(volume[::-1], guide[::-1])[::-1]

    total = both(costs, image) + both(costs.T, np.ascontiguousarray(image.T)).T
    best, choice = total.argmin(1), semiglobal.choose(costs, image, 20, 300)
    rival = np.where(apart[best].swapaxes(1, 2) > semiglobal.SAME_SURFACE, total, 10**6).min(1)
    assert np.abs(choice.label - best).max() <= 0.5
    assert np.array_equal(choice.cost, np.take_along_axis(costs, best[:, None], 1)[:, 0])
    assert np.array_equal(choice.lead, (rival - total.min(1)) / 4 * (best % 8 > 0))


def test_agreement_averages_confirmed_depth_and_drops_the_rest():
    middle = np.s_[10:-10, 10:-10]
    assert np.allclose(agree(wall(2), [wall(2.02, 0.1)]).depth[middle], 2.01)
    assert np.isfinite(agree(wall(2), [wall(2, 0.1), *[wall(1, -0.1)] * 3]).depth[middle]).all(), "hidden is no fault"
    assert np.isnan(agree(wall(2), [wall(2, 0.1), *[wall(3, -0.1)] * 3]).depth[middle]).all()
    assert np.isnan(agree(wall(2), []).depth).all()


def test_witnesses_veto_only_guesses_that_they_see_through():
    middle, behind = np.s_[10:-10, 10:-10], [wall(3, 0.1)]
    assert np.isnan(vetoed(wall(2, source=Origin.PLANE), behind).depth[middle]).all()
    assert np.isfinite(vetoed(wall(2), behind).depth).all()
    for witnesses in [], [wall(1, 0.1)], [*behind, wall(2, -0.1)]:
        assert np.isfinite(vetoed(wall(2, source=Origin.PLANE), witnesses).depth[middle]).all()


def test_cloud_keeps_each_points_origin_as_it_grows():
    cloud = Cloud(0.05, np.zeros(3))
    for index in range(12):
        cloud.add(wall(2.01, 3.0 * index, Origin(index % 3)))
    points, normals, colours, source = cloud.points(0.5)
    assert len(points) == len(cloud) == len(np.unique(np.floor(points / 0.05), axis=0))
    assert np.allclose(points[:, 2], 2.01, atol=1e-4) and np.allclose(normals, [0, 0, -1], atol=1e-3)
    assert (colours == (30, 20, 10)).all()
    assert np.array_equal(source, np.rint(points[:, 0] / 3) % 3)


def test_a_bent_map_is_fitted_to_its_observations_despite_outliers():
    random = np.random.default_rng(0)
    y, x = np.mgrid[:48, :64]
    truth = (2 + np.sin(x / 9) * np.cos(y / 7)).astype(np.float32)
    bent = (1 / (1.1 / truth + 0.02 + 0.0004 * x)).astype(np.float32)
    pixels = random.integers(0, CAMERA.size, (200, 2))
    rays = CAMERA.bearings(pixels)
    points = rays / rays[:, 2:] * truth[pixels[:, 1], pixels[:, 0], None]
    points[:30] *= random.uniform(0.5, 2, (30, 1))
    assert np.abs(fit_to_points(bent, np.ones_like(bent), CAMERA, points) / truth - 1).max() < 0.005
