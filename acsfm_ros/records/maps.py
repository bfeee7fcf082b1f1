"""Out of `incremental_sfm`. The world has z up; its unit is the metre only where `metric` says so."""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from ..geometry.camera import Camera
from ..geometry.poses import Trajectory
from .quality import Quality

OBSERVATION = np.dtype([("keyframe", "i4"), ("point", "i4"), ("pixel", "f4", 2), ("depth", "f4")])
"""A point with measured depth, as one keyframe sees it. Depth is along optical z."""


class State(IntEnum):
    INITIALISING = 0
    TRACKING = 1
    ROTATION_ONLY = 2
    LOST = 3


@dataclass(frozen=True)
class Pose:
    """The tracker's answer for one frame."""

    frame: int
    time: float
    state: State
    reason: str
    """What keeps the state from being TRACKING, as advice to whoever holds the camera."""
    world_from_cam: np.ndarray | None
    map_id: int
    metric: bool


@dataclass(frozen=True)
class Home:
    """The one map that a host publishes in."""

    map_id: int = -1
    """-1 until a map has started, and for a host that takes poses from any map."""
    metric: bool = False
    is_final: bool = False
    """Whether no other map can take its place."""


@dataclass(frozen=True)
class MapUpdate:
    """The map after one step of mapping. Poses are complete; the rest covers only what the step touched."""

    cameras: dict[int, Camera]
    """By camera id, at the working resolution."""
    keyframes: np.ndarray
    """(k,) int32, increasing: every keyframe that has a pose."""
    world_from_cam: np.ndarray
    """(k, 4, 4), each in the world of its own map."""
    map_ids: np.ndarray
    """(k,) int32. Maps that merge take one id. In a final update, -1 marks a pose that cannot be trusted."""
    active_map: int
    """The map that the camera is in; in the final update, the largest."""
    observations: np.ndarray
    """OBSERVATION records of the keyframes just adjusted: the newest few, or all after a global adjustment."""
    covisible: np.ndarray
    """(c, 3) int32: two keyframes and how many points they share, for the newest keyframe; for photos, for all."""
    culled: np.ndarray
    """int32: keyframes dropped for good by this step."""
    metric: bool
    corrections: int
    """Counts the loops, merges and changes of scale or level: when it grows, old poses have moved."""
    home: Home = Home()


@dataclass(frozen=True)
class SparseModel:
    """One map as it stands, for publishing and export."""

    cameras: dict[int, Camera]
    keyframes: np.ndarray
    """(k,) int32."""
    world_from_cam: np.ndarray
    """(k, 4, 4)."""
    points: np.ndarray
    """(n, 3) float64."""
    colours: np.ndarray
    """(n, 3) uint8 RGB."""
    observations: np.ndarray
    """OBSERVATION records, whose `point` indexes `points`."""
    edges: np.ndarray
    """(e, 2) int32: the pose graph, as keyframe ids."""
    trajectory: Trajectory
    """Every frame posed in this map."""
    metric: bool
    frames: int
    """Frames seen, posed or not."""
    maps: int
    loops: int
    up: np.ndarray = field(default_factory=lambda: np.array([0.0, 0.0, 1.0]))
    """A unit vector: z, except in the frame of given poses."""
    earlier: tuple[Trajectory, ...] = ()
    """The paths of earlier recordings in this map, where the clock started again after them."""
    quality: Quality = field(default_factory=Quality)
    map_id: int = 0
    others: tuple["SparseModel", ...] = ()
    """With the largest map come those that could not be joined to it, by falling size. Each has a world of its own."""

    @property
    def has_poses(self) -> bool:
        """Whether this map or one of the others holds a frame of the last recording."""
        return any(len(model.trajectory) and len(model.keyframes) for model in (self, *self.others))
