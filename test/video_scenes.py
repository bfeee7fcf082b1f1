"""Running the video stages on rendered walks, and judging the result against their truth."""

from dataclasses import dataclass, replace

import numpy as np

from acsfm_ros.config import Config
from acsfm_ros.geometry.poses import angle_of, fit_similarity, invert, move_cameras, scale_of
from acsfm_ros.ingest import FrameIngest
from acsfm_ros.sfm import IncrementalSfm
from acsfm_ros.synthetic import CAMERA
from acsfm_ros.system import System

SMALL = CAMERA.resized(400, 300)
CONFIG = Config()


@dataclass
class Run:
    sfm: IncrementalSfm
    poses: list
    keyframes: list

    def __post_init__(self):
        self.sfm.finish()
        self.model = self.sfm.model()
        self.posed = len(self.model.trajectory) / len(self.poses)

    def errors(self, truth):
        """ATE in metres, the worst orientation error in degrees, and metres per unit."""
        ours = self.model.trajectory.world_from_cam
        theirs = np.array([truth.at(time) for time in self.model.trajectory.times])
        similarity = fit_similarity(ours[:, :3, 3], theirs[:, :3, 3])
        gaps = move_cameras(similarity, ours)[:, :3, 3] - theirs[:, :3, 3]
        turns = invert(invert(ours[0]) @ ours) @ invert(theirs[0]) @ theirs
        return np.sqrt((gaps**2).sum(1).mean()), np.degrees(angle_of(turns).max()), float(scale_of(similarity))


class Keyframes(list):
    """A follower that keeps them."""

    add_keyframe = list.append

    def add_update(self, update):
        pass


def run(frames, config=CONFIG, mask=None, sfm=None, stored=()):
    sfm = sfm or IncrementalSfm(config)
    system, ingest = System(config, sfm), FrameIngest(config, mask, stored[-1].id + 1 if stored else 0)
    system.resume(stored)
    system.followers.append(keyframes := Keyframes())
    return Run(sfm, [system.add_frame(*ingest.add(frame)) for frame in frames], keyframes)


def painted(frame, paint):
    """The frame after `paint(image)`."""
    image = frame.colour().copy()
    paint(image)
    return frame.from_image(image, frame.time, frame.camera)


def uncalibrated(frames):
    return (replace(frame, camera=None) for frame in frames)
