"""What became of the odometry in one map."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from ...records.quality import Quality

CONCLUSIVE = 3
"""So many legs end to end verify odometry, or contradict it."""
TOO_SHORT = "the camera moved too little, or has too few views, to measure a scale by it"
UNSETTLED = "so far it gives the scale only to"


@dataclass(frozen=True)
class OdometryVerdict:
    fault: str = ""
    """Why it gives no scale."""
    against: float = 0.0
    support: float = 0.0
    """Both in legs laid end to end."""
    metres_per_unit: float = 1.0
    error: float = np.inf
    """The relative standard error of that."""
    findings: str = ""
    astray: tuple[int, ...] = ()
    """The views at the end of the legs that it does not follow."""

    @property
    def is_contradicted(self) -> bool:
        return self.against >= CONCLUSIVE

    @property
    def is_verified(self) -> bool:
        return self.support >= CONCLUSIVE

    def fields(self) -> dict[str, Any]:
        """For a map file."""
        return asdict(replace(self, astray=()))

    def added_to(self, quality: Quality) -> Quality:
        if self.fault:
            return replace(quality, aids=quality.aids | {"odometry": f"left out: {self.fault}"})
        return replace(
            quality, scale_percent=100 * self.error, aids=quality.aids | {"odometry": f"used: {self.findings}"}
        )
