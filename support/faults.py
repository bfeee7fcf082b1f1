"""Poses and odometry as users bring them, made from a true trajectory: imperfect but sound, or wrong in a known way."""

from dataclasses import dataclass, replace

import numpy as np

from acsfm_ros.geometry.poses import (
    BODY_FROM_OPTICAL,
    Trajectory,
    invert,
    pose_from,
    quaternion_of,
    rotation_of,
    turn_from,
)

OPENGL = np.diag([1.0, -1, -1, 1])


@dataclass(frozen=True)
class Aid:
    trajectory: Trajectory
    cause: str = ""
    """A pattern that its refusal must match. Sound ones have none."""


def motion(turn=(0, 0, 0), shift=(0, 0, 0)):
    return pose_from(turn_from(np.array(turn, float)), np.array(shift, float))


def w_first(poses):
    return pose_from(rotation_of(np.roll(quaternion_of(poses), 1, -1)), poses[:, :3, 3])


def placed(poses, centres):
    return pose_from(poses[:, :3, :3], centres)


def pose_aids(truth, other, middle_s, photos=False):
    """By name. `other` is poses of another recording, and faults of a part begin at `middle_s`."""
    times, poses, rng = truth.times, truth.world_from_cam, np.random.default_rng(0)
    centres, late = poses[:, :3, 3], (times > middle_s)[:, None]
    jitter = pose_from(turn_from(rng.normal(0, 0.002, centres.shape)), rng.normal(0, 0.002, centres.shape))
    changed = {
        "true": (poses, ""),
        "another world": (motion((1, 2, 0), (9, 0, 5)) @ poses, ""),
        "jitter": (poses @ jitter, ""),
        "w first": (w_first(poses), "w first"),
        "OpenGL": (poses @ OPENGL, "OpenGL"),
        "body axes": (poses @ invert(BODY_FROM_OPTICAL), "a body's"),
        "turned": (poses @ motion((0.3, -1, 0.5)), "turned by 6[3-9]°"),
        "inverted": (invert(poses), "camera from world"),
        "inverted, w first": (w_first(invert(poses)), "w first.*camera from world"),
        "millimetres": (placed(poses, 1000 * centres), "millimetres"),
        "axes of positions swapped": (placed(poses, centres[:, [1, 2, 0]]), "positions do not"),
        "frozen halfway": (np.where(late[..., None], truth.at(middle_s), poses), "between"),
        "another recording": (np.resize(other, poses.shape), "another recording"),
    }
    aids = {name: Aid(Trajectory(times, each), cause) for name, (each, cause) in changed.items()}
    if photos:
        return aids | {"numbered from one": Aid(Trajectory(times + 1, poses), r"(0\.9|1\.0)\d s late")}
    every = max(round(0.25 / np.median(np.diff(times))), 2)
    leap = placed(poses, centres + late * np.ptp(centres, axis=0).max() / 2)
    return aids | {
        "a low rate": Aid(Trajectory(times[::every], poses[::every])),
        "second half only": Aid(Trajectory(times[late[:, 0]], poses[late[:, 0]])),
        "0.2 s late": Aid(Trajectory(times + 0.2, poses), r"0\.(1[7-9]|2[0-3]) s late"),
        "1 s early": Aid(Trajectory(times - 1, poses), r"(0\.9[7-9]|1\.0[0-3]) s early"),
        "nanoseconds": Aid(Trajectory(times * 1e9, poses), "nanoseconds"),
        "Unix milliseconds": Aid(Trajectory((times + 1.7e9) * 1e3, poses), "miss those.*milliseconds"),
        "a leap halfway": Aid(Trajectory(times, leap), "leap|between"),
    }


def odometry_aids(truth, other, middle_s, photos=False):
    """As `pose_aids`. Every step is off by 5% of its length, and every reading jitters by 2 mm."""
    times, rng = truth.times, np.random.default_rng(0)
    steps = np.diff(truth.world_from_cam[:, :3, 3], axis=0, prepend=truth.world_from_cam[:1, :3, 3])
    steps += (0.01 if photos else 0.05) * np.linalg.norm(steps, axis=1, keepdims=True) * rng.normal(size=steps.shape)
    centres = np.cumsum(steps, axis=0) + rng.normal(0, 0.002, steps.shape)
    poses, upright = placed(truth.world_from_cam, centres), np.tile(np.eye(4), (len(times), 1, 1))
    other, late = np.resize(other, poses.shape), (times > middle_s)[:, None]
    changed = {
        "noisy": (motion((1, 2, 0), (9, 0, 5)) @ poses, ""),
        "no orientation": (placed(upright, centres), ""),
        "a body's pose": (poses @ invert(BODY_FROM_OPTICAL) @ motion(shift=(-0.15, 0, -0.3)), ""),
        "millimetres": (placed(poses, 1000 * centres), "millimetres"),
        "still": (upright, "stands still"),
        "another stretch": (other, "another recording"),
        "another stretch, no orientation": (placed(upright, other[:, :3, 3]), "another recording"),
    }
    aids = {name: Aid(Trajectory(times, each), cause) for name, (each, cause) in changed.items()}
    if photos:
        return aids
    noisy, slips = Trajectory(times, poses), late & (times < middle_s + (middle_s - times[0]) / 4)[:, None]
    return aids | {
        "0.5 s late": Aid(replace(noisy, times=times + 0.5)),
        "0.5 s early": Aid(replace(noisy, times=times - 0.5)),
        "a reset": Aid(Trajectory(times, placed(poses, centres - late * (noisy.at(middle_s)[:3, 3] + 1)))),
        "a slip": Aid(Trajectory(times, placed(poses, centres + np.cumsum(0.5 * slips * steps, axis=0)))),
        "a freeze": Aid(Trajectory(times, np.where(late[..., None], noisy.at(middle_s), poses))),
        "nanoseconds": Aid(replace(noisy, times=times * 1e9), "nanoseconds"),
        "another clock": Aid(replace(noisy, times=times + 1000), r"(999\.9|1000\.0)\d s late"),
    }
