"""How far one map can be trusted. An uncertainty is one standard deviation, and None where nothing measures it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from ..optimise.uncertainty import Uncertainty, spread_of

ELSEWHERE = "in another map, which could not be joined to this one"


@dataclass(frozen=True)
class Stretch:
    """Consecutive frames that have no pose in the map."""

    first_s: float
    last_s: float
    frames: int
    cause: str


def stretches_of(times: Sequence[float], causes: Sequence[str]) -> tuple[Stretch, ...]:
    """From each frame's time, and the cause of its having no pose, which is empty if it has one."""
    groups = [(cause, [time for time, _ in own]) for cause, own in groupby(zip(times, causes), lambda frame: frame[1])]
    return tuple(Stretch(float(own[0]), float(own[-1]), len(own), cause) for cause, own in groups if cause)


@dataclass(frozen=True)
class Quality:
    reprojection_px: float | None = None
    """The median error of the observations, at the working resolution."""
    position: float | None = None
    """Of the camera's centres, as an RMS in the map's unit, once a similarity has been taken out."""
    orientation_deg: float | None = None
    focal_percent: float | None = None
    """None for a calibration that was given."""
    scale_percent: float | None = None
    """Of the metre. None unless the map is metric."""
    gravity_deg: float | None = None
    unposed: tuple[Stretch, ...] = ()
    aids: dict[str, str] = field(default_factory=dict)
    """For each of `poses`, `odometry` and `camera_height` that was given: "used…" or "left out: " and the cause."""

    @classmethod
    def of(cls, known: Uncertainty | None, world_from_cam: np.ndarray, is_given: bool) -> "Quality":
        """Of a map with these keyframes. Given poses are as good as their source, which is not known."""
        if known is None:
            return cls()
        position = None if is_given else known.position * spread_of(world_from_cam[:, :3, 3])
        orientation_deg = None if is_given else known.orientation_deg
        return cls(known.reprojection_px, position, orientation_deg, 100 * known.focal or None)

    def as_dict(self) -> dict[str, Any]:
        """For JSON, with three significant digits in each figure."""
        values = asdict(self) | {"unposed": [asdict(stretch) for stretch in self.unposed]}
        return {name: float(f"{value:.3g}") if isinstance(value, float) else value for name, value in values.items()}

    def line(self, metric: bool) -> str:
        """In plain words."""
        phrases = []
        if self.position is not None and self.orientation_deg is not None:
            length = f"{_rounded(1000 * self.position)} mm" if metric else f"{_rounded(self.position)} units"
            phrases.append(f"poses are good to about {length} and {_rounded(self.orientation_deg)}°")
        for name, value, unit in [
            ("the focal length", self.focal_percent, "%"),
            ("the metre", self.scale_percent, "%"),
            ("the vertical", self.gravity_deg, "°"),
        ]:
            if value is not None:
                phrases.append(f"{name} {'' if phrases else 'is good '}to {_rounded(value)}{unit}")
        sentences = [", ".join(phrases)] if phrases else []
        if self.unposed:
            longest = max(self.unposed, key=lambda stretch: stretch.frames)
            count = sum(stretch.frames for stretch in self.unposed)
            sentences.append(
                f"{count:,} frame(s) have no pose in this map, most from {longest.first_s:.1f} s on ({longest.cause})"
            )
        sentences += [
            f"{aid.replace('_', ' ')} was left out" for aid, fate in self.aids.items() if "left out" in fate[:8]
        ]
        return "; ".join(sentences) or "not measured yet"


def _rounded(value: float) -> str:
    return f"{float(f'{value:.2g}'):,.10g}"
