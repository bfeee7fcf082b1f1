"""How cameras are held and moved: weak evidence of up, which picks among the scene's axes."""

import numpy as np

from ...arrays import evenly

ROLL_RAD, NADIR_RAD = 0.06, 0.04
"""The usual errors of holding the horizon level, and of pointing straight down."""
PITCH_SINES = np.sin(np.radians([-90, -75, -60, -45, -20, 0, 15, 30, 90]))
PITCH_DENSITY = np.array([0.12, 0.25, 0.4, 0.65, 1.1, 1.4, 0.35, 0.12, 0.005])
"""Per radian: cameras look ahead or down far more often than up."""
NADIR, SIDEWAYS, HEAD_DOWN, ANYHOW = 0.003, 0.015, 0.005, 0.06
"""The shares of views that are taken straight down, turned to either side, upside down, and at any angle."""
SURVEY = 0.05
"""The share that is taken straight down, if the path runs far up or down the image."""
LEVEL_PATH, LONG_PATH, SLOPE_RAD = 25, 0.3, 0.025
"""A path that reaches this share of the scene's distance makes an up that levels it up to so many times likelier."""
STEADY_PITCH_RAD = 0.1
MOST_VIEWS = 8


class Habit:
    def __init__(self, world_from_cam: np.ndarray, distance: float) -> None:
        """`distance` is the scene's, in the unit of the poses."""
        rotations = world_from_cam[:, :3, :3]
        self._axes = rotations[evenly(len(rotations), MOST_VIEWS)].transpose(2, 0, 1).astype(np.float32)
        self._attitudes = 1 + min(2 * rotations.var(axis=0).sum(), 1.5)
        gaze = _covariance(rotations[:, :, 2])
        self._gaze = (gaze + STEADY_PITCH_RAD**2 * np.eye(3)).astype(np.float32)
        path = _covariance(world_from_cam[:, :3, 3] / distance) + 1e-4 * np.eye(3)
        lengthwise = (rotations[:, :, 1] @ path * rotations[:, :, 1]).sum(axis=1).mean() ** 2
        self._nadir = NADIR + SURVEY * lengthwise / (lengthwise + LONG_PATH**4)
        spreads, directions = np.linalg.eigh(path)
        self.viewpoints = min(1 + 5 * np.sqrt(spreads.sum()) + 3 * np.sqrt(np.trace(gaze)), 4)
        """Neighbouring views repeat each other's errors. All are worth about so many independent ones."""
        self._travel, self._slopes = directions.T[1:], spreads[0] / spreads[1:, None] / self.viewpoints + SLOPE_RAD**2
        reach = spreads[1:, None] / (spreads[1:, None] + LONG_PATH**2)
        self._gains = LEVEL_PATH * reach * (1 + 3 * reach[0])  # a climb may be straight, but seldom covers an area

    def log_density(self, ups: np.ndarray, blur_rad: float) -> np.ndarray:
        """For unit vectors (3, n), up to a constant. Cameras mostly turn about the vertical, and move across it."""
        right, down, ahead = self._axes @ ups
        pitch = np.interp(ahead, PITCH_SINES, PITCH_DENSITY).astype(np.float32)
        level = _peak(right**2, 3 * ROLL_RAD**2) * np.clip(1 - 5 * down, HEAD_DOWN, 1)
        sideways = 0.37 / ROLL_RAD * pitch * _peak(down**2, 3 * ROLL_RAD**2)
        held = (
            pitch * (0.37 / ROLL_RAD * level + ANYHOW / np.pi * np.clip(0.5 - 2 * down, 0.1, 2)) + SIDEWAYS * sideways
        )
        width = NADIR_RAD**2 + blur_rad**2
        held += self._nadir / (np.pi * width) * _peak(2 + 2 * ahead, width)
        slopes = self._slopes + 2 * blur_rad**2
        path = 1 + self._gains * np.sqrt(self._slopes / slopes) * _peak((self._travel @ ups) ** 2, slopes)
        nod = (self._gaze @ ups * ups).sum(axis=0)
        each, all_sideways = (self._attitudes * np.log(density).mean(axis=0) for density in (held, sideways))
        return np.logaddexp(each, all_sideways + np.log(SIDEWAYS / 2)) + np.log(path[0] * path[1]) - 0.75 * np.log(nod)


def _peak(squares: np.ndarray, width: np.ndarray | float) -> np.ndarray:
    return 1 / np.square(1 + squares / width)


def _covariance(vectors: np.ndarray) -> np.ndarray:
    offsets = vectors - vectors.mean(axis=0)
    return offsets.T @ offsets / len(vectors)
