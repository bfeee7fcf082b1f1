"""Short legs of the camera's path, each laid on the odometry's by a similarity of its own.

So the odometry's frame and drift do not matter, and a slip or a reset spoils only the legs that hold it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...geometry.poses import Trajectory, angle_of
from ..map.spans import LONG, REACH

STOPS, FEWEST_STEPS = 6, 3
"""A leg is sampled at so many views, and spans at least so many steps between views."""
TURNING_RAD, TURN_SLACK = np.radians(2), 0.2
"""A leg shows a turn above this angle, and two turns agree to within this share."""
LEAP, STALL = 8.0, 0.1
"""Odometry has been reset if a step is so many times too long, and has frozen if it misses this share of a leg."""


@dataclass(frozen=True)
class Legs:
    views: np.ndarray
    """(n, STOPS): indices into the path."""
    times: np.ndarray
    poses: np.ndarray
    """(n, STOPS, 4, 4), by the images."""
    distances: np.ndarray
    """(n,): the scene's."""
    path: Trajectory

    @classmethod
    def along(cls, times: np.ndarray, poses: np.ndarray, distances: np.ndarray, long: float = LONG) -> "Legs":
        """One for each view, from the nearest earlier one that is the share `long` of the scene's distance away."""
        last, centres = np.arange(len(times)), poses[:, :3, 3]
        earlier = last[:, None] - np.arange(max(min(FEWEST_STEPS, len(times) - 1), 2), REACH + 1)
        far = np.linalg.norm(centres[earlier.clip(0)] - centres[:, None], axis=2) > long * distances[:, None]
        far &= earlier >= 0
        last = last[far.any(axis=1)]
        views = np.linspace(earlier[last, far[last].argmax(axis=1)], last, STOPS, axis=1).round().astype(int)
        return cls(views, times[views], poses[views], distances[last], Trajectory(times, poses))

    def stopping_at(self, times: np.ndarray) -> "Legs":
        """Legs of the same path, with its poses at these times for views."""
        distances = np.interp(times, self.times[:, -1], self.distances)
        return Legs.along(times, self.path.sample(times), distances)

    @property
    def first_s(self) -> float:
        return float(self.path.times[0])

    def __len__(self) -> int:
        return len(self.views)

    def __getitem__(self, which: np.ndarray) -> "Legs":
        return Legs(self.views[which], self.times[which], self.poses[which], self.distances[which], self.path)

    def doubled(self) -> "Legs":
        """Each joined to the one that ends where it begins. Jitter counts for less in these, another path for more."""
        earlier = np.searchsorted(self.views[:, -1], self.views[:, 0])
        later = np.flatnonzero(self.views[earlier, -1] == self.views[:, 0])
        stops = (self.views, self.times, self.poses)
        views, times, poses = (np.hstack([each[earlier[later], ::2], each[later, 1::2]]) for each in stops)
        return Legs(views, times, poses, self.distances[later], self.path)

    @property
    def independent(self) -> float:
        """How many would fit end to end."""
        return float((1 / (self.views[:, -1] - self.views[:, 0])).sum() + 0.5) if len(self) else 0.0


class Match:
    """Legs against the odometry's poses (..., n, STOPS, 4, 4) at their times. Results are (..., n)."""

    def __init__(self, legs: Legs, odometry: np.ndarray) -> None:
        self.legs, self.odometry = legs, odometry
        self.covered = np.isfinite(odometry[..., 0, 0]).all(axis=-1)
        ours, theirs = legs.poses[..., :3, 3], np.nan_to_num(odometry[..., :3, 3])
        steps, their_steps = (np.linalg.norm(np.diff(path, axis=-2), axis=-1) for path in (ours, theirs))
        shares = steps / steps.sum(axis=-1, keepdims=True)
        rest = their_steps.sum(axis=-1, keepdims=True) - their_steps
        leaps = (their_steps * (1 - shares) > LEAP * rest * np.maximum(shares, STALL)).any(axis=-1)
        self.stalled = self.covered & ((shares * (their_steps == 0)).sum(axis=-1) > STALL)
        self.known = self.covered & ~self.stalled & ~leaps
        """The legs over which the odometry ran without a break."""
        ours, theirs = (path - path.mean(axis=-2, keepdims=True) for path in (ours, theirs))
        along = np.linalg.svd(ours.swapaxes(-1, -2) @ theirs, compute_uv=False).sum(axis=-1)
        size, their_size = ((path**2).sum(axis=(-1, -2)) + 1e-100 for path in (ours, theirs))
        self.log_scale = np.log(their_size / size) / 2
        """Of metres per unit."""
        self.misfit = np.sqrt(np.maximum(1 - along**2 / (size * their_size), 0))
        """What the similarity leaves, as a share of the leg's size."""

    @cached_property
    def turns_rad(self) -> tuple[np.ndarray, np.ndarray]:
        """The larger of the two turns, and their difference. Angles are the same in every frame on the robot."""
        ours, theirs = (
            angle_of(poses[..., :1, :3, :3].swapaxes(-1, -2) @ poses[..., 1:, :3, :3])
            for poses in (self.legs.poses, np.nan_to_num(self.odometry))
        )
        has_orientation = (theirs * self.covered[..., None]).max(initial=0) > 1e-4
        return np.maximum(ours, theirs).mean(-1) * has_orientation, np.abs(ours - theirs).mean(-1) * has_orientation

    @property
    def turning(self) -> np.ndarray:
        return self.known & (self.turns_rad[0] > TURNING_RAD)

    def turns_agree(self) -> bool | None:
        """None if nothing has turned, or the odometry has no orientation."""
        turn_rad, gap_rad = (each[self.turning] for each in self.turns_rad)
        return bool(np.median(gap_rad / turn_rad) < TURN_SLACK) if len(turn_rad) else None

    def costs(self, with_turns: bool) -> np.ndarray:
        """(...): the mean disagreement in shape, scale and turn. Infinite unless a third of the legs are known."""
        count = self.known.sum(axis=-1, keepdims=True)
        usual = np.take_along_axis(np.sort(np.where(self.known, self.log_scale, np.inf)), count // 2, axis=-1)
        gaps = self.misfit + np.abs(self.log_scale - np.where(count, usual, 0))
        if with_turns:
            gaps = gaps + self.turns_rad[1] / (self.turns_rad[0] + TURNING_RAD)
        mean = (np.minimum(gaps, 0.5) * self.known).sum(axis=-1) / np.maximum(count[..., 0], 1)
        return np.where(3 * count[..., 0] >= len(self.legs), mean, np.inf)
