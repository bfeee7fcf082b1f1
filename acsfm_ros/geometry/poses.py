"""Rigid motions and similarities as 4x4 matrices, named `a_from_b` so that a product checks itself.

Every function takes one matrix or a stack of them.
"""

from dataclasses import dataclass, field

import cv2
import numpy as np

BODY_FROM_OPTICAL = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])


def pose_from(rotation: np.ndarray, translation: np.ndarray) -> np.ndarray:
    pose = np.zeros((*np.shape(rotation)[:-2], 4, 4))
    pose[..., :3, :3], pose[..., :3, 3], pose[..., 3, 3] = rotation, translation, 1
    return pose


def invert(pose: np.ndarray) -> np.ndarray:
    """The inverse of a rigid motion."""
    back = np.swapaxes(pose[..., :3, :3], -1, -2)
    return pose_from(back, -(back @ pose[..., :3, 3:])[..., 0])


def transform(a_from_b: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Points (n, 3) of frame b in frame a, by one matrix."""
    return points @ a_from_b[:3, :3].T + a_from_b[:3, 3]


def scale_of(similarity: np.ndarray) -> np.ndarray:
    return np.linalg.norm(similarity[..., :3, 0], axis=-1)


def move_cameras(new_from_old: np.ndarray, old_from_cam: np.ndarray) -> np.ndarray:
    """Rigid camera poses after a similarity of the world."""
    moved = new_from_old @ old_from_cam
    moved[..., :3, :3] /= scale_of(moved)[..., None, None]
    return moved


def angle_of(pose: np.ndarray) -> np.ndarray:
    """The angle of a rotation or rigid motion, in radians."""
    return np.arccos(np.clip((np.trace(pose[..., :3, :3], axis1=-2, axis2=-1) - 1) / 2, -1, 1))


def vector_of(pose: np.ndarray) -> np.ndarray:
    """The axis of a rotation by less than a half turn, as long as its angle."""
    sines = (pose[..., [2, 0, 1], [1, 2, 0]] - pose[..., [1, 2, 0], [2, 0, 1]]) / 2
    return sines / np.maximum(np.sinc(angle_of(pose) / np.pi), 1e-9)[..., None]


def turn_from(vector: np.ndarray) -> np.ndarray:
    """The inverse of `vector_of`, by Rodrigues' formula."""
    cross = np.cross(np.eye(3), vector[..., None, :])
    half_turns = np.linalg.norm(vector, axis=-1)[..., None, None] / np.pi
    return np.eye(3) + np.sinc(half_turns) * cross + np.sinc(half_turns / 2) ** 2 / 2 * cross @ cross


def rotation_of(quaternion: np.ndarray) -> np.ndarray:
    """Rotation matrices (..., 3, 3) of quaternions (..., 4) in the order x, y, z, w."""
    x, y, z, w = np.moveaxis(quaternion / np.linalg.norm(quaternion, axis=-1, keepdims=True), -1, 0)
    halves = [
        [0.5 - y * y - z * z, x * y - z * w, x * z + y * w],
        [x * y + z * w, 0.5 - x * x - z * z, y * z - x * w],
        [x * z - y * w, y * z + x * w, 0.5 - x * x - y * y],
    ]
    return 2 * np.moveaxis(np.array(halves), (0, 1), (-2, -1))


def quaternion_of(pose: np.ndarray) -> np.ndarray:
    """Unit quaternions (..., 4) as x, y, z, w ≥ 0 of rotations or poses: the largest row of 4 q qᵀ, normalised."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = np.moveaxis(pose[..., :3, :3], (-2, -1), (0, 1))
    rows = [
        [1 + xx - yy - zz, xy + yx, xz + zx, zy - yz],
        [xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx],
        [xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy],
        [zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz],
    ]
    outer = np.moveaxis(np.array(rows), (0, 1), (-2, -1))
    largest = np.diagonal(outer, axis1=-2, axis2=-1).argmax(-1)
    row = np.take_along_axis(outer, np.asarray(largest)[..., None, None], -2)[..., 0, :]
    return row / np.copysign(np.linalg.norm(row, axis=-1), row[..., 3])[..., None]


def fit_similarity(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """target_from_source that best moves points (n, 3) onto their partners (Umeyama, 1991)."""
    a, b = source - source.mean(0), target - target.mean(0)
    u, singular, vt = np.linalg.svd(b.T @ a)
    sign = np.array([1, 1, np.sign(np.linalg.det(u @ vt))])
    linear = (u * sign) @ vt * (singular @ sign / max((a**2).sum(), 1e-30))
    return pose_from(linear, target.mean(0) - linear @ source.mean(0))


def interpolate(first: np.ndarray, second: np.ndarray, share: float) -> np.ndarray:
    """The single pose `share` of the way from one to another."""
    turn = cv2.Rodrigues(share * cv2.Rodrigues(first[:3, :3].T @ second[:3, :3])[0])[0]
    return pose_from(first[:3, :3] @ turn, first[:3, 3] + share * (second[:3, 3] - first[:3, 3]))


@dataclass(frozen=True)
class Trajectory:
    """Poses (n, 4, 4) of the optical frame at increasing times (n,) in seconds."""

    times: np.ndarray = field(default_factory=lambda: np.empty(0))
    world_from_cam: np.ndarray = field(default_factory=lambda: np.empty((0, 4, 4)))

    def __len__(self) -> int:
        return len(self.times)

    def at(self, time: float, slack_s: float = 1e-3) -> np.ndarray | None:
        """The interpolated pose, or None outside the span. The slack forgives times rounded in a text file."""
        if not len(self) or not self.times[0] - slack_s <= time <= self.times[-1] + slack_s:
            return None
        after = min(int(np.searchsorted(self.times, time)), len(self) - 1)
        if after == 0 or time >= self.times[after]:
            return self.world_from_cam[after]
        share = (time - self.times[after - 1]) / (self.times[after] - self.times[after - 1])
        return interpolate(self.world_from_cam[after - 1], self.world_from_cam[after], share)

    def sample(self, times: np.ndarray, longest_gap_s: float = np.inf, slack_s: float = 1e-3) -> np.ndarray:
        """`at` for an array of times, with NaN for no pose. There is none within a longer gap either."""
        if len(self) < 2:
            return np.full((*np.shape(times), 4, 4), np.nan)
        after = np.searchsorted(self.times, times).clip(1, len(self) - 1)
        since_s, until_s = times - self.times[after - 1], self.times[after] - times
        share = (since_s / (since_s + until_s)).clip(0, 1)[..., None]
        first, second = self.world_from_cam[after - 1], self.world_from_cam[after]
        turn = turn_from(share * vector_of(first[..., :3, :3].swapaxes(-1, -2) @ second[..., :3, :3]))
        poses = pose_from(first[..., :3, :3] @ turn, (1 - share) * first[..., :3, 3] + share * second[..., :3, 3])
        nearest_s = np.minimum(since_s, until_s)
        poses[(nearest_s < -slack_s) | ((since_s + until_s > longest_gap_s) & (nearest_s > slack_s))] = np.nan
        return poses
