"""Keeps a map's world upright and, given a source of scale, in metres."""

from collections.abc import Sequence

import numpy as np

from ..geometry.poses import invert, move_cameras, pose_from
from .gravity.alignment import GravityAlignment, base_at_origin
from .map import Map
from .scale.floor import Floor
from .scale.odometry import Scale


class Alignment:
    def __init__(self, world: Map, height_m: float, is_timed: bool, state: dict[str, np.ndarray] | None) -> None:
        self._world, self.gravity = world, GravityAlignment(world, state)
        self.floor, self.scale = Floor(world, self.gravity, height_m, state), Scale(world, is_timed, state)

    def state(self) -> dict[str, np.ndarray]:
        return self.gravity.state() | self.floor.state() | self.scale.state()

    def apply(self, rows: np.ndarray, final: bool = False, trusted: Sequence[np.ndarray] = ()) -> bool:
        """Move the map of these rows if it needs it, and say whether it did.

        A stored map keeps its axes, and one at given poses its unit too. Up is taken from the first of the `trusted`
        pieces, by default from all rows.
        """
        world, mount = self._world, self.gravity.base_from_cam
        if rows[0] < world.frozen:
            return False
        turn = self.gravity.correction(trusted[0] if trusted else rows, final)
        if world.is_given(rows):
            return False
        if is_turned := not np.array_equal(turn, np.eye(3)):  # the floor is looked for in the level map
            world.move(rows, pose_from(turn, np.zeros(3)))
        factor = self.scale.correction(rows, final)
        if not self.scale.decides(rows, final):
            factor = self.floor.correction(rows, final, trusted)
        new_from_old = pose_from(factor * np.eye(3), np.zeros(3))
        if factor == 1 and not is_turned:
            return False
        if world.map_of(rows) not in world.stored and mount is not None and world.keyframes["metric"][rows[0]]:
            new_from_old = (
                base_at_origin(move_cameras(new_from_old, world.poses[rows[0]]) @ invert(mount)) @ new_from_old
            )
        if not np.array_equal(new_from_old, np.eye(4)):
            world.move(rows, new_from_old)
        return True
