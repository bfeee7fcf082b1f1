"""Two cameras stand in one place, as in a turn on the spot."""

import numpy as np

from ..state import Kind
from .factor import Factor


class SameSpot(Factor):
    KINDS = Kind.POSE, Kind.POSE

    def linearise(self, values: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        return shift_between(*values)


def shift_between(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the centres of the first poses to those of the second, in the world, with its Jacobians."""
    jacobians = np.zeros((len(first), 2, 3, 6))
    jacobians[:, 0, :, 3:], jacobians[:, 1, :, 3:] = -first[:, :3, :3], second[:, :3, :3]
    return second[:, :3, 3] - first[:, :3, 3], jacobians
