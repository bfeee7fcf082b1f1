"""The pose graph, and A* walks through it that predict the pose of a new pair (Barath et al., CVPR 2021).

An edge's translation has no length of its own. Each view therefore keeps the depths of its features in a unit of its
own, and a new edge is measured in the units of both its views by the features that it shares with them. Edges are
then similarities, and the pose along a walk is their product. Unlike a triangle of directions, this holds when the
centres are collinear.
"""

import heapq
import itertools
from typing import NamedTuple

import numpy as np

from ..geometry.poses import pose_from
from ..records import TwoView

QUALITY_WEIGHT = 0.8
"""Of a walk's worst inlier ratio, against its views' best similarity to the target."""
MOST_EDGES, MOST_WALKS, MOST_EXPANSIONS = 5, 3, 12
LEAST_SHARED = 3


class Edge(NamedTuple):
    inlier_ratio: float
    end_from_start: np.ndarray


class PoseGraph:
    def __init__(self) -> None:
        self._edges: dict[int, dict[int, Edge]] = {}
        self._depths: dict[int, np.ndarray] = {}

    def add_view(self, view: int, features: int) -> None:
        self._edges[view], self._depths[view] = {}, np.full(features, np.nan, np.float32)

    def remove_view(self, view: int) -> None:
        del self._depths[view]
        for other in self._edges.pop(view):
            del self._edges[other][view]

    def add_edge(self, pair: TwoView) -> None:
        first, second = (self._baseline_in(view, pair, side) for side, view in enumerate((pair.first, pair.second)))
        rotation, direction = pair.second_from_first[:3, :3], pair.second_from_first[:3, 3]
        ahead = pose_from(rotation * (second / first), direction * second)
        back = pose_from(rotation.T * (first / second), -first * direction @ rotation)
        self._edges[pair.first][pair.second] = Edge(pair.inlier_ratio, ahead)
        self._edges[pair.second][pair.first] = Edge(pair.inlier_ratio, back)

    def _baseline_in(self, view: int, pair: TwoView, side: int) -> float:
        """The pair's baseline in the view's unit. With no shared features, the median depth is taken to be 1."""
        features, depths = pair.matches[:, side], pair.depths[:, side]
        known = self._depths[view][features]
        baseline = _median(known / depths) or 1 / (_median(depths) or 1.0)
        self._depths[view][features] = np.where(np.isnan(known), depths * baseline, known)
        return baseline

    def walks(self, start: int, target: int, similarity: dict[int, float]) -> np.ndarray:
        """(w, 4, 4) target_from_start along the best few walks. `similarity` is that of views to the target, 0 to 1."""
        arrivals = self._edges[target]
        found: list[tuple[int, ...]] = []
        frontier: list[tuple[float, float, float, tuple[int, ...]]] = [(0.0, 1.0, 0.0, (start,))] if arrivals else []
        expanded: set[int] = set()
        while frontier and len(found) < MOST_WALKS and len(expanded) < MOST_EXPANSIONS:
            _, quality, likeness, walk = heapq.heappop(frontier)
            if walk[-1] in expanded:
                continue
            expanded.add(walk[-1])
            if walk[-1] in arrivals:
                found.append((*walk, target))
            elif len(walk) < MOST_EDGES:
                for view, edge in self._edges[walk[-1]].items():
                    if view not in expanded:
                        worst = min(quality, edge.inlier_ratio, arrivals.get(view, edge).inlier_ratio)
                        best = max(likeness, similarity.get(view, 0.0))
                        merit = QUALITY_WEIGHT * worst + (1 - QUALITY_WEIGHT) * best + (view in arrivals)
                        heapq.heappush(frontier, (-merit, worst, best, (*walk, view)))
        return np.array([self._compose(walk) for walk in found]).reshape(-1, 4, 4)

    def _compose(self, walk: tuple[int, ...]) -> np.ndarray:
        pose = np.eye(4)
        for start, end in itertools.pairwise(walk):
            pose = self._edges[start][end].end_from_start @ pose
        pose[:3] /= np.sqrt(np.einsum("ij,ij->j", pose[:3], pose[:3]) + 1e-30)
        return pose


def _median(values: np.ndarray) -> float | None:
    """Of about a hundred of the values that are not NaN, if there are enough."""
    values = values[values == values]
    sample = np.sort(values[:: len(values) // 100 + 1])
    return float(sample[len(sample) // 2]) if len(sample) >= LEAST_SHARED else None
