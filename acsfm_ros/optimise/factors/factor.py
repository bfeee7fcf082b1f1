"""What the adjuster needs of a measurement: its residual, its Jacobians and its covariance."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..state import Kind, State


@dataclass(frozen=True)
class Factor(ABC):
    """m measurements of one kind. Each has r residuals, which depend on one block of each of the u `KINDS`."""

    KINDS: ClassVar[tuple[Kind, ...]]
    unknowns: np.ndarray
    """(m, u): each block's index among those of its kind."""
    covariances: np.ndarray
    """(m, r, r)."""

    @abstractmethod
    def linearise(self, values: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """From the u arrays of its blocks: prediction less measurement (m, r), and the Jacobians (m, u, r, 6)."""

    def at(self, state: State) -> tuple[np.ndarray, np.ndarray]:
        return self.linearise([state[kind][which] for kind, which in zip(self.KINDS, self.unknowns.T)])


def independent(sigmas: np.ndarray) -> np.ndarray:
    """Covariances from standard deviations (m, r)."""
    return np.square(sigmas)[:, None] * np.eye(sigmas.shape[1])
