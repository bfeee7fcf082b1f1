"""Input that has been tracked or paired once, to be mapped again with each of many aids."""

from dataclasses import dataclass, field
from itertools import starmap

import numpy as np

from acsfm_ros import Config, InputError
from acsfm_ros.geometry.poses import Trajectory, fit_similarity, scale_of, transform
from acsfm_ros.sfm import IncrementalSfm, PhotoSfm
from acsfm_ros.sfm.aids.poses import PoseCheck
from acsfm_ros.system import System

from .photo_sets import build


@dataclass(frozen=True)
class Clip:
    name: str
    seen: list
    """What `frame_ingest` gave for each frame."""
    config: Config = field(default_factory=Config)

    def check(self, poses):
        """The refusal, if any, and the seconds of input that it took."""
        check = PoseCheck(poses)
        try:
            for tracks, keyframe in self.seen:
                now_s = tracks.time
                if keyframe:
                    check.add_keyframe(keyframe)
            check.finish()
        except InputError as error:
            return str(error), now_s - self.seen[0][0].time
        return "", np.nan

    def map(self, odometry):
        """The model, and the seconds of input before the first pose in metres."""
        system = System(self.config, IncrementalSfm(self.config), pairing=False)
        system.sfm.set_odometry(odometry)
        metric_s = [pose.time for pose in starmap(system.add_frame, self.seen) if pose.metric]
        return system.finish()[1], min(metric_s, default=np.nan) - self.seen[0][0].time


@dataclass(frozen=True)
class Photos:
    name: str
    keyframes: list
    pairs: list

    def check(self, poses):
        try:
            self.map(Trajectory(), poses)
        except InputError as error:
            return str(error), np.nan
        return "", np.nan

    def map(self, odometry, poses=None):
        sfm = PhotoSfm(Config(), poses)
        sfm.set_odometry(odometry)
        build(self.keyframes, self.pairs, sfm)
        return sfm.model(), np.nan


def errors(model, truth):
    """ATE after a similarity, and the error of the scale in percent."""
    ours = model.trajectory.world_from_cam[:, :3, 3]
    theirs = truth.sample(model.trajectory.times, slack_s=0.1)[:, :3, 3]
    similarity = fit_similarity(ours, theirs)
    ate = np.sqrt(((transform(similarity, ours) - theirs) ** 2).sum(axis=1).mean())
    return ate, 100 * abs(scale_of(similarity) - 1)
