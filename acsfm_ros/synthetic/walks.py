"""Camera paths, with the sway of a hand."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ..geometry.poses import Trajectory, pose_from
from .rooms import ROOM_M

RATE_HZ = 30
LAP_S = 18
EYE_HEIGHT_M = 1.4
STRIDE_M_S = 0.7


def look_at(eye: ArrayLike, target: ArrayLike) -> np.ndarray:
    """world_from_cam of an upright camera: (4, 4) for points (3,), or (n, 4, 4) for points (n, 3)."""
    forward = np.subtract(target, eye, dtype=float)
    forward /= np.linalg.norm(forward, axis=-1, keepdims=True)
    right = np.cross(forward, [0, 1e-9, 1])
    right /= np.linalg.norm(right, axis=-1, keepdims=True)
    return pose_from(np.stack([right, np.cross(forward, right), forward], -1), np.asarray(eye))


def walk_through(eyes: ArrayLike, targets: ArrayLike, frames: int) -> Trajectory:
    """A steady path at 30 Hz through evenly timed positions (k, 3), each looking at its target (k, 3)."""

    def spread(points: ArrayLike) -> np.ndarray:
        columns = np.atleast_2d(points).T
        return np.column_stack([np.interp(np.linspace(0, len(c) - 1, frames), np.arange(len(c)), c) for c in columns])

    return Trajectory(np.arange(frames) / RATE_HZ, look_at(spread(eyes), spread(targets)))


def _hand_held(times: np.ndarray, ground: np.ndarray, heading: np.ndarray, seed: int) -> Trajectory:
    """Poses above ground positions (n, 2), looking along headings (n,) and a little down."""
    random = np.random.default_rng(seed)
    hertz = np.array([0.13, 0.4, 1.1]) * random.uniform(0.8, 1.2, (6, 3))
    sway = np.sin(2 * np.pi * (times[:, None, None] * hertz + random.random((6, 3)))) @ [1, 0.3, 0.07]
    eyes = np.column_stack([ground, np.full(len(times), EYE_HEIGHT_M)]) + sway[:, :3] * [0.03, 0.03, 0.08]
    heading = heading + 0.05 * sway[:, 3]
    poses = look_at(eyes, eyes + np.column_stack([np.cos(heading), np.sin(heading), 0.06 * sway[:, 4] - 0.22]))
    rolls = np.array([cv2.Rodrigues(np.array([0, 0, 0.02 * roll]))[0] for roll in sway[:, 5]])
    return Trajectory(times, poses @ pose_from(rolls, np.zeros(3)))


def room_walk(frames: int, seed: int) -> Trajectory:
    """Sideways round the middle of a room, looking across it."""
    times = np.arange(frames) / RATE_HZ
    angle = 2 * np.pi * times / LAP_S - 2.2
    return _hand_held(times, np.column_stack([1.5 * np.cos(angle), 1.15 * np.sin(angle)]), angle + np.pi, seed)


def building_walk(frames: int, seed: int) -> tuple[Trajectory, int]:
    """Round each block of 2x2 rooms and on to the next; also the number of blocks that this takes."""
    lap = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0), (1, 0)])
    blocks = int(frames / RATE_HZ * STRIDE_M_S / (4 * ROOM_M[0] + 2 * ROOM_M[1])) + 1
    corners = np.concatenate([lap + np.array([2 * block, 0]) for block in range(blocks + 1)]) * ROOM_M[:2]
    reached_s = np.r_[0, np.cumsum(np.linalg.norm(np.diff(corners, axis=0), axis=1))] / STRIDE_M_S
    margin = 6 * RATE_HZ
    times = np.arange(-margin, frames + margin) / RATE_HZ
    ground = np.column_stack([np.interp(times, reached_s, column) for column in corners.T])
    ground[:margin, 0] = times[:margin] * STRIDE_M_S
    ground = cv2.GaussianBlur(ground, (1, 2 * margin + 1), 0, sigmaY=1.5 * RATE_HZ)
    step = np.gradient(ground, axis=0)
    heading = np.arctan2(step[:, 1], step[:, 0]) + 0.45 * np.cos(2 * np.pi * times / 11)
    kept = slice(margin, -margin)
    return _hand_held(times[kept], ground[kept], heading[kept], seed), blocks
