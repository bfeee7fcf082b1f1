"""A lens is near a given one. That holds what the motion cannot show."""

from dataclasses import dataclass

import numpy as np

from ...geometry.lens import CX, CY, FX, FY, K1, K2
from ..state import Kind
from .factor import Factor


@dataclass(frozen=True)
class LensPrior(Factor):
    """Its five residuals are those of a lens's step."""

    KINDS = (Kind.LENS,)
    lenses: np.ndarray

    def linearise(self, values: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        gaps, zooms = values[0] - self.lenses, (values[0][:, FX] / self.lenses[:, FX])[:, None]
        centres = gaps[:, CX : CY + 1] / self.lenses[:, FX : FY + 1]
        jacobians = np.tile(np.eye(5, 6), (len(gaps), 1, 1, 1))
        jacobians[:, 0, 3:] *= zooms[..., None]
        return np.hstack([np.log(zooms), gaps[:, K1 : K2 + 1], centres]), jacobians
