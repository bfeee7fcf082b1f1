"""Mapping at poses that the user already has, in their frame and their metres."""

import numpy as np

from ...geometry.patches import Packed
from ...geometry.poses import Trajectory
from ...records import Keyframe
from ..map import Map
from ..map.adjustment import refine
from .frames import TrackedFrames
from .locate import refine_pose
from .mapper import WINDOW, Mapper
from .projection import search_by_projection

FIRST_DISTANCE_M = 3.0


class GivenPoseMapper(Mapper):
    def __init__(self, world: Map, frames: TrackedFrames, poses: Trajectory) -> None:
        super().__init__(world, frames)
        self._poses = poses

    def add(self, keyframe: Keyframe) -> np.ndarray:
        return np.empty(0, int) if self._poses.at(keyframe.time) is None else super().add(keyframe)

    def _place(self, row: int, image: Packed) -> None:
        world, entry = self.world, self.world.keyframes[row]
        world.set_keyframes(row, pose=self._poses.at(entry["time"]), map=0, started=True, metric=True, given=True)
        world.set_keyframes(row, unit=1, distance=entry["distance"] or FIRST_DISTANCE_M)
        slots = np.flatnonzero(world.seen[row] >= 0)
        if located := refine_pose(world.camera_of(row), entry["pose"], *world.view_of(row, slots), iterations=0):
            self._accept(row, slots, located, True)
        else:
            world.observe(row, slots, -1)

    def _adjust(self, row: int, image: Packed) -> np.ndarray:
        rows = np.arange(row + 1)[-WINDOW:]
        search_by_projection(self.world, row, image)
        refine(self.world, rows[-1:], 3)
        self.world.measure_distance(row)
        return rows
