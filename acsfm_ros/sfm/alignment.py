"""Keeps a map's world upright and, given a source of scale, in metres."""

import numpy as np

from ..geometry.poses import invert, move_cameras, pose_from
from .level import Level, base_at_origin
from .map import Map
from .scale import Scale


class Alignment:
    def __init__(self, world: Map, level: Level, camera_height_m: float) -> None:
        self._world, self._stored = world, world.count
        self.level = level
        self.scale = Scale(world, self.level, camera_height_m)

    def apply(self, rows: np.ndarray, final: bool = False) -> bool:
        """Move the map of these rows if it needs it, and say whether it did. A stored map keeps its axes."""
        world, mount = self._world, self.level.base_from_cam
        if rows[0] < world.frozen:
            return False
        is_new = rows[0] >= self._stored
        turn = self.level.correction(rows, final)
        self.scale.measure(rows)
        new_from_old = pose_from(self.scale.correction(rows, final) * turn, np.zeros(3))
        if np.array_equal(new_from_old, np.eye(4)):
            return False
        if is_new and mount is not None and world.keyframes["metric"][rows[0]]:
            new_from_old = (
                base_at_origin(move_cameras(new_from_old, world.poses[rows[0]]) @ invert(mount)) @ new_from_old
            )
        world.move(rows, new_from_old)
        return True
