"""Finds the seam where a map has grown round a block from both sides and, having drifted, does not meet itself."""

from collections import defaultdict

import numpy as np

from ...geometry.rays import distances_from
from ..map import Map
from ..map.loops import LoopConstraint, bend
from ..map.storage import FEWEST_SHARED
from .matches import Matches

MET_SHARE = 0.1
"""A verified pair is met if this share of its links has both ends on one point that a third view confirms.
Two views alone agree on a wrong depth when the drift is along their baseline."""


class Seams:
    """Of one map as it stands: the pairs that it meets, and the rows that have pairs which it does not."""

    def __init__(self, world: Map, matches: Matches, map_id: int) -> None:
        self._world, pairs = world, matches.pairs
        pairs = pairs[(world.keyframes["map"][pairs["rows"]] == map_id).all(axis=1)]
        ends = (world.seen[rows[:, None], matches.slots(*rows)] for rows in pairs["rows"])
        shared = np.array([np.count_nonzero((a == b) & (a >= 0) & (world.views[a] > 2)) for a, b in ends])
        is_met = shared >= MET_SHARE * pairs["links"]
        self._met, ways = pairs["rows"][is_met], defaultdict(set)
        for first, second in self._met.tolist():
            ways[first].add(second)
            ways[second].add(first)
        unmet = pairs[~is_met & (pairs["links"] >= FEWEST_SHARED)]
        self.across: dict[int, list[int]] = defaultdict(list)
        """For a row at a seam, the rows on the other side, the one with most links first."""
        for first, second in unmet["rows"][np.argsort(-unmet["links"], kind="stable")].tolist():
            # Rows with a neighbour in common are no seam: their pair has little parallax, or is wrong.
            if ways[first].isdisjoint(ways[second]):
                self.across[first].append(second)
                self.across[second].append(first)

    def close(self, row: int, world_from_cam: np.ndarray, slots: np.ndarray, points: np.ndarray) -> bool:
        """Bend the map, if drift could explain it, to give a row the pose at which these slots see the points."""
        world, held = self._world, self.across[row][0]
        own, distances = world.seen[row, slots], distances_from(world_from_cam, world.points["ray"][points])
        both = world.is_confirmed(own)
        ratios = distances[both] / distances_from(world.poses[row], world.points["ray"][own[both]])
        scale = np.median(ratios if both.sum() >= 3 else distances / world.keyframes["distance"][row])
        loop = LoopConstraint(held, row, world_from_cam, float(scale), points[both], own[both])
        # Every pair is strained alike: a kink at one weak pair would be past adjustment's reach.
        return bend(world, loop, fixed=0, edges=(self._met, np.full(len(self._met), FEWEST_SHARED)))
