"""A loop constraint: whether drift could explain it, and bending the map to meet it."""

import math
from dataclasses import dataclass

import numpy as np

from ...geometry.poses import angle_of, invert
from ...optimise.pose_graph import PoseGraph
from .covisibility import edges_of
from .edits import Map
from .storage import FEWEST_INLIERS

DRIFT_AT_ONCE, DRIFT_ON_THE_WAY = np.array([0.03, 0.03, 0.2]), np.array([0.25, 0.04, 0.25])
"""The largest correction that is believed, as `LoopConstraint.size` gives it: with no way between the two keyframes,
and more for each unit of `PoseGraph.way`. Appearance alone would take a corridor for its twin."""


@dataclass(frozen=True)
class LoopConstraint:
    """Where one keyframe stands, and at which scale, in the world as another knows it."""

    held: int
    moved: int
    world_from_cam: np.ndarray
    scale: float
    kept: np.ndarray
    dropped: np.ndarray
    """Pairs of points that are the same."""

    def correction(self, world: Map) -> np.ndarray:
        """The similarity that takes the moved keyframe's surroundings there."""
        return self.world_from_cam @ np.diag([*[self.scale] * 3, 1]) @ invert(world.poses[self.moved])

    def size(self, world: Map) -> np.ndarray:
        """The correction's shift as a share of the scene's distance, its angle, and the logarithm of its scale."""
        gap = invert(world.poses[self.moved]) @ self.world_from_cam
        shift = np.linalg.norm(gap[:3, 3]) / world.keyframes["distance"][[self.held, self.moved]].max()
        return np.array([shift, angle_of(gap), abs(math.log(self.scale))])


def bend(world: Map, loop: LoopConstraint, fixed: int, edges: tuple[np.ndarray, np.ndarray] | None = None) -> bool:
    """Spread the correction over the map, if it is small beside the shortest way between the two keyframes.

    Given poses and the rows before `fixed` stay. The graph's constraints are the earlier loops and the `edges` with
    their numbers of points, by default those of covisibility. Gives whether it was bent; it then stores this one too.
    """
    rows, ids = world.rows_of(world.keyframes["map"][loop.held]), world.keyframes["id"]
    pairs, counts = edges or edges_of(world, rows)
    earlier = world.loops[np.isin(world.loops["keyframes"], ids[rows]).all(axis=1)]
    pairs = np.vstack([np.searchsorted(rows, pairs), np.searchsorted(ids[rows], earlier["keyframes"])])
    counts, nodes = np.append(counts, earlier["points"]), (world.poses[rows], world.keyframes["distance"][rows])
    held, moved = np.searchsorted(rows, [loop.held, loop.moved])
    firm = counts >= FEWEST_INLIERS // 2
    way = PoseGraph(*nodes, pairs[firm], counts[firm]).way(held, moved)
    if not (loop.size(world) < DRIFT_AT_ONCE + DRIFT_ON_THE_WAY * way).all():
        return False
    stays = (rows < fixed) | (rows == loop.held) | world.keyframes["given"][rows]
    corrections = PoseGraph(*nodes, pairs, counts).spread(np.flatnonzero(stays), moved, loop.correction(world))
    world.move(rows[~stays], corrections[~stays])
    world.add_loop(loop.held, loop.moved, len(loop.kept))
    return True
