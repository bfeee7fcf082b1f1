"""The unknowns of an adjustment. All but the points come in blocks of six."""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from ..geometry.lens import CX, CY, FX, FY, K1, K2
from ..geometry.rays import step_pose
from ..jit import F64x2, F64x3, I64x1, kernel


class Kind(IntEnum):
    """What a block is, and what the six numbers of its step mean."""

    POSE = 0
    """A turn and a shift, both in the pose's own frame. A pose that sees no point serves for a rig's extrinsics."""
    VECTOR = 1
    """Added as they are: a velocity, biases. Those that no factor uses stay as they were."""
    LENS = 2
    """The logarithm of the focal length, k1, k2, the centre in focal lengths, and padding."""


@dataclass(frozen=True)
class State:
    poses: np.ndarray
    """(k, 4, 4): world_from_cam."""
    rays: np.ndarray
    """(n, 7): see `geometry/rays.py`."""
    lenses: np.ndarray
    """(l, 13): see `geometry/lens.py`."""
    vectors: np.ndarray = field(default_factory=lambda: np.empty((0, 6)))

    def __getitem__(self, kind: Kind) -> np.ndarray:
        return (self.poses, self.vectors, self.lenses)[kind]

    def copy(self) -> "State":
        return State(*(np.array(a, np.float64, order="C") for a in (self.poses, self.rays, self.lenses, self.vectors)))

    def step(self, kind: Kind, which: np.ndarray, steps: np.ndarray) -> None:
        """Move some blocks of one kind, in place."""
        if kind == Kind.POSE:
            _step_poses(self.poses, which, steps)
        elif kind == Kind.VECTOR:
            self.vectors[which] += steps
        else:
            self.lenses[which, FX : FY + 1] *= np.exp(steps[:, :1])
            self.lenses[which, K1 : K2 + 1] += steps[:, 1:3]
            self.lenses[which, CX : CY + 1] += steps[:, 3:5] * self.lenses[which, FX : FY + 1]


@kernel
def _step_poses(poses: F64x3, which: I64x1, steps: F64x2) -> None:
    for i, pose in enumerate(which):
        step_pose(poses, pose, steps[i], 0)
