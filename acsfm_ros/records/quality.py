"""How far one map can be trusted. An uncertainty is one standard deviation, and None where nothing measures it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Stretch:
    """Consecutive frames that have no pose in the map."""

    first_s: float
    last_s: float
    frames: int
    cause: str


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
