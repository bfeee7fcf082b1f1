"""How often wrong poses or odometry pass, and sound ones are refused. Each clip is tracked once, and mapped often."""

import re
from itertools import islice, product, starmap

import numpy as np

from acsfm_ros import Camera, Config
from acsfm_ros.geometry.poses import Trajectory
from acsfm_ros.ingest import FrameIngest
from acsfm_ros.io import open_source
from acsfm_ros.io.tum import read_tum
from acsfm_ros.pairs import PairScheduler
from acsfm_ros.system import verified_pairs
from acsfm_ros.twoview import PoseEstimator
from support.faults import Aid, odometry_aids, pose_aids
from support.paths import DATA
from support.photo_sets import load
from support.replays import Clip, Photos, errors

from .common import print_table

CLIPS = [("kitchen", 500, 250), ("lounge", 150, 80), ("street", 0, 135), ("machine_hall", 0, 200)]
"""Each with its first frame and its length."""
PHOTOS = "fountain"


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
