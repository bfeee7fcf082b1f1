"""The graph of verified pairs, and A* walks through it that predict the pose of a new pair (Barath et al., CVPR 2021).

An edge's translation has no length of its own. Each view therefore keeps the depths of its features in a unit of its
own, and a new edge is measured in the units of both its views by the features that it shares with them. Edges are
then similarities, and the pose along a walk is their product. Unlike a triangle of directions, this holds when the
centres are collinear.

A video's neighbours are tracked, not paired, and the SfM has composed and adjusted those edges already. So between two
keyframes of one map, the walk is their relative pose there.
"""

import functools
import heapq
import itertools
from typing import NamedTuple

import numpy as np

from ..geometry.poses import invert, pose_from
from ..records import MapUpdate, TwoView

QUALITY_WEIGHT = 0.8
"""Of a walk's worst inlier ratio, against its views' best similarity to the target."""
MOST_EDGES, MOST_WALKS, MOST_EXPANSIONS = 5, 3, 12
LEAST_SHARED = 3
NO_WALKS = np.empty((0, 4, 4))


class Edge(NamedTuple):
    inlier_ratio: float
    end_from_start: np.ndarray


class ViewGraph:
    def __init__(self) -> None:
        self._edges: dict[int, dict[int, Edge]] = {}
        self._depths: dict[int, np.ndarray] = {}
        self._component: dict[int, set[int]] = {}
        """Views that are, or once were, connected share one set."""
        self.mapped: MapUpdate | None = None

    def add_view(self, view: int, features: int) -> None:
        self._edges[view], self._depths[view] = {}, np.full(features, np.nan, np.float32)
        self._component[view] = {view}

    def remove_view(self, view: int) -> None:
        del self._depths[view]
        self._component.pop(view).remove(view)
        for other in self._edges.pop(view):
            del self._edges[other][view]

    def add_edge(self, pair: TwoView) -> None:
        first, second = (self._baseline_in(view, pair, side) for side, view in enumerate((pair.first, pair.second)))
        rotation, direction = pair.second_from_first[:3, :3], pair.second_from_first[:3, 3]
        ahead = pose_from(rotation * (second / first), direction * second)
        back = pose_from(rotation.T * (first / second), -first * direction @ rotation)
        self._edges[pair.first][pair.second] = Edge(pair.inlier_ratio, ahead)
        self._edges[pair.second][pair.first] = Edge(pair.inlier_ratio, back)
        smaller, larger = sorted((self._component[pair.first], self._component[pair.second]), key=len)
        if smaller is not larger:
            larger |= smaller
            self._component.update(dict.fromkeys(smaller, larger))

    def _baseline_in(self, view: int, pair: TwoView, side: int) -> float:
        """The pair's baseline in the view's unit. With no shared features, the median depth is taken to be 1."""
        features, depths = pair.matches[:, side], pair.depths[:, side]
        known = self._depths[view][features]
        baseline = _median(known / depths) or 1 / (_median(depths) or 1.0)
        self._depths[view][features] = np.where(np.isnan(known), depths * baseline, known)
        return baseline

    def walks(self, start: int, target: int, similarity: dict[int, float]) -> np.ndarray:
        """(w, 4, 4) target_from_start along the best few walks. `similarity` is that of views to the target, 0 to 1."""
        if mapped := self.mapped:
            own = np.isin(mapped.keyframes, [start, target])
            if own.sum() == 2 and np.ptp(mapped.map_ids[own]) == 0:
                first, second = mapped.world_from_cam[own][:: 1 if start < target else -1]
                return (invert(second) @ first)[None]
        if self._component[start] is not self._component[target]:
            return NO_WALKS
        arrivals = self._edges[target]
        found: list[np.ndarray] = []
        frontier: list[tuple[float, float, float, tuple[int, ...]]] = [(0.0, 1.0, 0.0, (start,))]
        expanded: set[int] = set()
        while frontier and len(found) < MOST_WALKS and len(expanded) < MOST_EXPANSIONS:
            _, quality, likeness, walk = heapq.heappop(frontier)
            if (last := walk[-1]) in expanded:
                continue
            expanded.add(last)
            if last in arrivals:
                found.append(self._compose((*walk, target)))
            elif len(walk) < MOST_EDGES:
                # Where the target is one step further, no longer walk is tried: errors grow with every edge.
                edges = self._edges[last]
                for view in (edges.keys() & arrivals.keys()) or edges.keys() - expanded:
                    worst = min(quality, edges[view].inlier_ratio, arrivals.get(view, edges[view]).inlier_ratio)
                    best = max(likeness, similarity.get(view, 0.0))
                    merit = QUALITY_WEIGHT * worst + (1 - QUALITY_WEIGHT) * best + (view in arrivals)
                    heapq.heappush(frontier, (-merit, worst, best, (*walk, view)))
        if not found:
            return NO_WALKS
        poses = np.array(found)
        poses[:, :3] /= np.sqrt(np.einsum("wij,wij->wj", poses[:, :3], poses[:, :3]) + 1e-30)[:, None]
        return poses

    def _compose(self, walk: tuple[int, ...]) -> np.ndarray:
        steps = [self._edges[start][end].end_from_start for start, end in itertools.pairwise(walk)]
        return functools.reduce(np.dot, reversed(steps))


def _median(values: np.ndarray) -> float | None:
    """Of about a hundred of the values that are not NaN, if there are enough."""
    values = values[values == values]
    sample = np.sort(values[:: len(values) // 100 + 1])
    return float(sample[len(sample) // 2]) if len(sample) >= LEAST_SHARED else None
