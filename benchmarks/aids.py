"""How often wrong poses or odometry pass, and sound ones are refused. Each clip is tracked once, and mapped often."""

import re
from dataclasses import dataclass, field
from itertools import islice, product, starmap

import numpy as np

from acsfm_ros import Camera, Config, InputError
from acsfm_ros.geometry.poses import Trajectory, fit_similarity, scale_of, transform
from acsfm_ros.ingest import FrameIngest
from acsfm_ros.io import open_source
from acsfm_ros.io.tum import read_tum
from acsfm_ros.pairs import PairScheduler
from acsfm_ros.sfm import IncrementalSfm
from acsfm_ros.sfm.aids.poses import PoseCheck
from acsfm_ros.sfm.photos.stage import PhotoSfm
from acsfm_ros.system import verified_pairs
from acsfm_ros.twoview import PoseEstimator

from .common import DATA, print_table
from .faults import Aid, odometry_aids, pose_aids
from .photo_sets import load

CLIPS = [("kitchen", 500, 250), ("lounge", 150, 80), ("street", 0, 135), ("machine_hall", 0, 200)]
"""Each with its first frame and its length."""
PHOTOS = "fountain"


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
        sfm, metric_s = IncrementalSfm(self.config), []
        sfm.set_odometry(odometry)
        for tracks, keyframe in self.seen:
            metric_s += [tracks.time - self.seen[0][0].time] * sfm.track(tracks).metric
            if keyframe:
                sfm.add_keyframe(keyframe)
        sfm.finish()
        return sfm.model(), min(metric_s, default=np.nan)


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
        for keyframe in self.keyframes:
            sfm.add_keyframe(keyframe)
        for pair in self.pairs:
            sfm.add_pair(pair)
        sfm.finish()
        return sfm.model(), np.nan


def truth_of(name):
    return read_tum(DATA / name / "groundtruth.tum")


def real_clip(name, first, length):
    """The clip, and the arguments for making its aids."""
    ingest, whole = FrameIngest(Config()), truth_of(name)
    frames = open_source(DATA / name / "video.mp4", Camera.from_file(DATA / name / "camera.yaml"))
    clip = Clip(name, [ingest.add(frame) for frame in islice(frames, first, first + length)])
    truth = Trajectory(whole.times[first : first + length], whole.world_from_cam[first : first + length])
    other = truth_of("avenue" if name == "street" else name).world_from_cam
    return clip, (truth, other[:length] if first else other[-length:], truth.times[length // 2], False)


def real_photos(name):
    keyframes, truth = [photo.keyframe for photo in load([name])], truth_of(name)
    stages = PairScheduler(Config()), PoseEstimator(Config())
    for keyframe, stage in product(keyframes, stages):
        stage.add_keyframe(keyframe)
    photos = Photos(name, keyframes, list(verified_pairs(*stages)))
    return photos, (truth, truth_of("castle").world_from_cam, len(truth) // 2, True)


def errors(model, truth):
    """ATE after a similarity, and the error of the scale in percent."""
    ours = model.trajectory.world_from_cam[:, :3, 3]
    theirs = truth.sample(model.trajectory.times, slack_s=0.1)[:, :3, 3]
    similarity = fit_similarity(ours, theirs)
    ate = np.sqrt(((transform(similarity, ours) - theirs) ** 2).sum(axis=1).mean())
    return ate, 100 * abs(scale_of(similarity) - 1)


def counts(clip, aids, refusals):
    """Sound aids refused, wrong ones passed, and refusals that name the cause. Each miss is printed."""
    sound, wrong = ([name for name, aid in aids.items() if bool(aid.cause) == kind] for kind in (False, True))
    refused, passed = [name for name in sound if refusals[name]], [name for name in wrong if not refusals[name]]
    misnamed = [name for name in wrong if not re.search(aids[name].cause, refusals[name])]
    for name in refused + misnamed:
        print(f"{clip.name}, {name}: {refusals[name] or 'passed'}")
    totals = (len(refused), len(sound)), (len(passed), len(wrong)), (len(wrong) - len(misnamed), len(wrong))
    return [clip.name, *(f"{count} of {total}" for count, total in totals)]


def median(values):
    known = [value for value in values if np.isfinite(value)]
    return float(np.median(known)) if known else ""


def poses_row(clip, known):
    aids = pose_aids(*known)
    if clip.name == "kitchen":
        aids["KinectFusion's"] = Aid(read_tum(DATA / "kitchen/groundtruth_kinectfusion.tum"))
    refusals, seconds = zip(*(clip.check(aid.trajectory) for aid in aids.values()))
    return [*counts(clip, aids, dict(zip(aids, refusals))), median(seconds)]


def odometry_row(clip, known):
    aids = odometry_aids(*known)
    alone = errors(clip.map(Trajectory())[0], known[0])[0]
    refusals, seconds, percents, growths = {}, [], [], []
    for name, aid in aids.items():
        model, metric_s = clip.map(aid.trajectory)
        refusals[name], (ate, percent) = (
            "" if model.metric else model.quality.aids["odometry"],
            errors(model, known[0]),
        )
        if aid.cause:
            growths.append(ate / alone)
        elif model.metric:
            seconds.append(metric_s)
            percents.append(percent)
    return [*counts(clip, aids, refusals), median(seconds), float(max(percents, default=np.nan)), float(max(growths))]


def main():
    clips = [*starmap(real_clip, CLIPS), real_photos(PHOTOS)]
    header = ["Input", "Sound, refused", "Wrong, passed", "Cause named"]
    print_table("Given poses", [*header, "Refused after, s (median)"], list(starmap(poses_row, clips)))
    more = ["Metres after, s (median)", "Worst scale, %", "Worst ATE when wrong, against none"]
    print_table("Odometry", header + more, list(starmap(odometry_row, clips)))


if __name__ == "__main__":
    main()
