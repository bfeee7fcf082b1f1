"""Keyframes of a cloud of described points, with exact truth and no images."""

import numpy as np

from acsfm_ros import Camera
from acsfm_ros.geometry.poses import angle_of, invert, transform
from acsfm_ros.records import OBSERVATION, Keyframe, MapUpdate
from acsfm_ros.synthetic.walks import look_at

CAMERA = Camera.pinhole(640, 480, 500, 500, 319.5, 239.5)
BLANK = np.zeros((480, 640, 3), np.uint8)


class Wall:
    """A rough wall along x, 4 to 7 from a camera that looks at it. Feature i of a view is its point seen[id][i]."""

    def __init__(self, seed=0, length=12, is_photo=True, density=60):
        self.rng, self.is_photo = np.random.default_rng(seed), is_photo
        self.points = self.rng.uniform((-4, 4, -2), (length + 4, 7, 2), (density * (length + 8), 3))
        self.looks = self.rng.integers(0, 90 if is_photo else 256, (len(self.points), 128 if is_photo else 32))
        self.poses, self.seen = {}, {}

    def view(self, keyframe, x, towards=0.0, tracks_from=0):
        pose = self.poses[keyframe] = look_at((x, 0, 0), (x + towards, 5, 0))
        pixels = CAMERA.project(transform(invert(pose), self.points))
        seen = self.seen[keyframe] = np.flatnonzero(((pixels > 2) & (pixels < np.subtract(CAMERA.size, 3))).all(1))
        pixels = (pixels[seen] + self.rng.normal(0, 0.3, (len(seen), 2))).astype(np.float32)
        if self.is_photo:
            looks = (self.looks[seen] + self.rng.normal(0, 8, (len(seen), 128))).clip(0, 255)
        else:
            looks = self.looks[seen] ^ np.packbits(self.rng.random((len(seen), 256)) < 0.05, axis=1)
        tracks = np.full(len(seen), -1) if self.is_photo else seen + tracks_from
        features = pixels, looks.astype(np.uint8), tracks
        return Keyframe(keyframe, keyframe, float(keyframe), 0, CAMERA, CAMERA.size, BLANK, *features, self.is_photo)

    def error_deg(self, first, second, second_from_first):
        truth = invert(self.poses[second]) @ self.poses[first]
        cosine = truth[:3, 3] @ second_from_first[:3, 3] / np.linalg.norm(truth[:3, 3])
        return np.degrees(max(angle_of(truth @ invert(second_from_first)), np.arccos(min(cosine, 1))))

    def share_right(self, pair):
        return np.mean(self.seen[pair.first][pair.matches[:, 0]] == self.seen[pair.second][pair.matches[:, 1]])


def update(keyframes=(), covisible=(), culled=()):
    ids = np.array(keyframes, np.int32)
    return MapUpdate(
        {}, ids, np.tile(np.eye(4), (len(ids), 1, 1)), np.zeros_like(ids), 0, np.empty(0, OBSERVATION),
        np.array(covisible, np.int32).reshape(-1, 3), np.array(culled, np.int32), False, 0,
    )  # fmt: skip
