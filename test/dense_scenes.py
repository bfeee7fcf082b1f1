"""The dense stage's input, made from rendered scenes with exact truth."""

from dataclasses import replace

import numpy as np

from acsfm_ros.config import Config
from acsfm_ros.dense import DenseMapper
from acsfm_ros.geometry.camera import Camera
from acsfm_ros.geometry.poses import move_cameras
from acsfm_ros.records import OBSERVATION, Keyframe, MapUpdate
from acsfm_ros.synthetic import render

CAMERA = Camera.pinhole(256, 192, 200, 200, 127.5, 95.5)
NONE = np.empty(0, np.int32)


class Shoot:
    """Keyframes of a scene, 0.25 s apart, each with observations of its true depth."""

    def __init__(self, scene, poses, camera=CAMERA, photos=False, develop=lambda index, image: image):
        self.scene, self.poses, self.camera = scene, np.array(poses), camera
        self.keyframes, observations, random = [], [], np.random.default_rng(0)
        for index, pose in enumerate(poses):
            image, depth = render(scene, pose, camera)
            nothing = np.empty((0, 2), np.float32), np.empty((0, 32), np.uint8), NONE
            image = develop(index, image)
            self.keyframes.append(Keyframe(index, index, index / 4, 0, camera, camera.size, image, *nothing, photos))
            pixels = random.integers(0, camera.size, (150, 2))
            observations += [(index, -1, (x, y), depth[y, x]) for x, y in pixels if depth[y, x] > 0]
        self.observations = np.array(observations, OBSERVATION)

    def update(self, count=None, **changes):
        """The map of the first `count` keyframes."""
        count = count or len(self.poses)
        ids, seen = np.arange(count, dtype=np.int32), self.observations[self.observations["keyframe"] < count]
        update = MapUpdate({0: self.camera}, ids, self.poses[:count], 0 * ids, 0, seen, NONE, NONE, False, 0)
        return replace(update, **changes)

    def stream(self, change=lambda update: update, anchors=None):
        """A mapper that has had every keyframe and its update in turn, and the depth maps that it gave."""
        mapper, maps = DenseMapper(Config(), anchors), []
        for keyframe in self.keyframes:
            mapper.add_keyframe(keyframe)
            maps += mapper.add_update(change(self.update(keyframe.id + 1)))
        return mapper, maps

    def run(self, change=lambda update: update):
        """The mapper and its final model."""
        mapper = self.stream(change)[0]
        return mapper, mapper.finish(change(self.update()))

    def errors(self, maps):
        """Relative errors at all pixels where truth has depth; NaN where the map has none."""
        truths = [render(self.scene, self.poses[m.keyframe], m.camera)[1] for m in maps]
        return np.concatenate([np.abs(m.depth / truth - 1)[truth > 0] for m, truth in zip(maps, truths)])


def moved(update, similarity, first=0):
    """An update whose keyframes from `first` on have been moved and scaled."""
    poses, observations = update.world_from_cam.copy(), update.observations.copy()
    poses[update.keyframes >= first] = move_cameras(similarity, poses[update.keyframes >= first])
    observations["depth"][observations["keyframe"] >= first] *= np.linalg.norm(similarity[:3, 0])
    return replace(update, world_from_cam=poses, observations=observations)
