"""The distance between two cameras is known: from odometry, from their height above the floor, or as the gauge."""

from dataclasses import dataclass

import numpy as np

from ..state import Kind
from .factor import Factor
from .same_spot import shift_between


@dataclass(frozen=True)
class Distance(Factor):
    KINDS = Kind.POSE, Kind.POSE
    lengths: np.ndarray

    def linearise(self, values: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        shifts, jacobians = shift_between(*values)
        lengths = np.linalg.norm(shifts, axis=1, keepdims=True) + 1e-300
        return lengths - self.lengths[:, None], (shifts / lengths)[:, None, None] @ jacobians
