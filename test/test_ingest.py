import cv2
import numpy as np
import pytest

from acsfm_ros.config import Config
from acsfm_ros.errors import InputError
from acsfm_ros.geometry.patches import cut, find, mark, pack, smooth, upright
from acsfm_ros.geometry.poses import invert, transform
from acsfm_ros.ingest import FrameIngest
from acsfm_ros.records import Frame
from acsfm_ros.synthetic import CAMERA, render_walk


@pytest.mark.parametrize("seed", range(3))
def test_alignment_recovers_an_affine_warp_under_another_exposure(seed):
    rng = np.random.default_rng(seed)
    image = cv2.normalize(cv2.GaussianBlur(rng.random((200, 200)), (0, 0), 2), None, 0, 255, cv2.NORM_MINMAX)
    affine = np.eye(2, 3) + rng.normal(0, 0.03, (2, 3))
    warped = 0.6 * cv2.warpAffine(image, affine, (200, 200), flags=cv2.INTER_CUBIC) + 30
    pixels = rng.uniform(40, 160, (50, 2))
    truth = pixels @ affine[:, :2].T + affine[:, 2]
    warps = upright(truth + rng.uniform(-1.5, 1.5, truth.shape))
    scores = find(pack(smooth(np.uint8(warped))), cut(pack(smooth(np.uint8(image))), upright(pixels)), warps)
    assert np.median(scores) > 0.99 and np.percentile(np.linalg.norm(warps[:, :2] - truth, axis=1), 90) < 0.15


def test_an_edge_counts_only_across_itself():
    image = np.zeros((60, 60), np.uint8)
    image[20:, 20:] = 200
    corner, edge, blank = mark(pack(smooth(image)), np.array([[20, 20], [20, 45], [45, 45]]))[:, [2, 4]]
    assert corner.min() > 0.7 and edge[0] > 2 * edge[1] and blank.max() < 0.1


def test_tracks_stay_on_their_points():
    walk, ingest = render_walk(40), FrameIngest(Config())
    tracks = [ingest.add(frame)[0] for frame in walk]
    kept = np.isin(tracks[0].ids, tracks[-1].ids)
    pixels = tracks[0].pixels[kept]
    rays, depth = CAMERA.bearings(pixels), walk.depth(0)[tuple(np.rint(pixels).astype(int).T[::-1])]
    last_from_first = invert(walk.world_from_cam[-1]) @ walk.world_from_cam[0]
    truth = CAMERA.project(transform(last_from_first, rays * (depth / rays[:, 2])[:, None]))
    assert kept.sum() > 100 and np.median(np.linalg.norm(tracks[-1].pixels[: kept.sum()] - truth, axis=1)) < 0.4


def test_large_frames_are_reduced_and_tiny_ones_refused():
    image = cv2.resize(render_walk(1).image(0), (1920, 1440))
    keyframe = FrameIngest(Config()).add(Frame.from_image(image, 0.0))[1]
    assert keyframe.input_size == (1920, 1440) and keyframe.camera.size == (480, 360) == keyframe.image.shape[1::-1]
    with pytest.raises(InputError, match="40x30"):
        FrameIngest(Config()).add(Frame.from_image(image[:30, :40], 0.0))


def test_the_noise_of_a_covered_lens_makes_no_stream_of_keyframes():
    ingest, walk = FrameIngest(Config()), render_walk(3)
    noise = np.random.default_rng(0).normal(20, 6, (20, 480, 640)).clip(0).astype(np.uint8)
    seen = [ingest.add(Frame.from_image(image, 0.0)) for image in [*noise, *map(walk.image, range(3))]]
    assert sum(keyframe is not None for _, keyframe in seen[:20]) <= 2
    assert seen[21][1] is not None and (np.diff(seen[21][1].track_ids) > 0).all() and len(seen[22][0].ids) > 300
