"""Closes the seam where a map has grown round a block from both sides and, having drifted, does not meet itself."""

import numpy as np

from ...geometry.poses import angle_of, invert, move_cameras, scale_of
from ...geometry.rays import move_rays, positions
from ..video.loops.pose_graph import spread_over
from .map import PhotoMap

MET_SHARE = 0.1
"""A verified pair is met if this share of its links has both ends on one point that a third view confirms.
Two views alone agree on a wrong depth when the drift is along their baseline."""
LEAST_LINKS, LEAST_SHARED = 30, 3
DRIFT_SHIFT, DRIFT_RAD, DRIFT_LOG_SCALE = 0.25, 0.02, 0.05
"""The most drift that is believed, for each pair on the way round; the shift is in the pairs' own baselines."""


class Seams:
    """Of one map as it stands: the pairs that it meets, and the views that have pairs which it does not."""

    def __init__(self, photos: PhotoMap, map_id: int) -> None:
        self._photos, self._views = photos, photos.members(map_id)
        own = np.flatnonzero((photos.views["map"][photos.pairs["views"]] == map_id).all(axis=1))
        ends = (photos.point_of[photos.pair_links[pair]].T for pair in own)
        shared = np.array([np.count_nonzero((a == b) & (photos.lengths[a] > 2)) for a, b in ends])
        pairs = photos.pairs[own]
        is_met = shared >= MET_SHARE * pairs["links"]
        self._edges = pairs["views"][is_met]
        self._ways: dict[int, list[int]] = {view: [] for view in self._views.tolist()}
        for first, second in pairs["views"][is_met].tolist():
            self._ways[first].append(second)
            self._ways[second].append(first)
        unmet = pairs[~is_met & (pairs["links"] >= LEAST_LINKS)]
        self.across: dict[int, list[int]] = {}
        """For a view at a seam, the views on the other side, the best tied first."""
        for first, second in unmet["views"][np.argsort(-unmet["links"], kind="stable")].tolist():
            # Views with a neighbour in common are no seam: their pair has little parallax, or is wrong.
            if set(self._ways[first]).isdisjoint(self._ways[second]):
                self.across.setdefault(first, []).append(second)
                self.across.setdefault(second, []).append(first)

    def close(self, view: int, world_from_cam: np.ndarray, features: np.ndarray, points: np.ndarray) -> bool:
        """Bend the map, if drift could explain it, to give a view the pose at which its `features` see the `points`."""
        photos, held = self._photos, self.across[view][0]
        before = photos.world_from_cam[view]
        own = photos.point_of[features]
        both = photos.lengths[own] >= 2
        points, own = (
            (points[both], own[both]) if both.sum() >= LEAST_SHARED else (points, photos.observations([view])[1])
        )
        scale = _distance(photos, points, world_from_cam) / _distance(photos, own, before)
        correction = world_from_cam @ np.diag([scale, scale, scale, 1]) @ invert(before)
        way = photos.world_from_cam[self._way(view, held), :3, 3]
        gap, steps = invert(before) @ world_from_cam, np.linalg.norm(np.diff(way, axis=0), axis=1)
        is_drift = np.linalg.norm(gap[:3, 3]) < DRIFT_SHIFT * steps.sum() and angle_of(gap) < DRIFT_RAD * len(steps)
        if not is_drift or not abs(np.log(scale_of(correction))) < DRIFT_LOG_SCALE * len(steps):
            return False
        views, poses = self._views, photos.world_from_cam[self._views]
        seen = [photos.observations([member])[1] for member in views]
        loose = np.stack([np.arange(len(views) - 1), np.arange(1, len(views))], axis=1)  # keeps the graph connected
        edges = np.vstack([np.searchsorted(views, self._edges), loose])
        weights, ends = (
            np.append(np.ones(len(self._edges)), np.full(len(loose), 1e-6)),
            np.searchsorted(views, [held, view]),
        )
        # Every pair is strained alike, for its length: a kink at one weak pair would be past adjustment's reach.
        lengths = np.linalg.norm(poses[edges[:, 0], :3, 3] - poses[edges[:, 1], :3, 3], axis=1) * weights
        strides = np.bincount(edges.ravel(), lengths.repeat(2)) / np.bincount(edges.ravel(), weights.repeat(2))
        corrections = spread_over(poses[:, :3, 3], strides + 1e-9, edges, weights, ends, correction)
        photos.world_from_cam[views] = move_cameras(corrections, poses)
        moved, first = np.unique(np.concatenate(seen), return_index=True)
        owners = np.repeat(np.arange(len(views)), list(map(len, seen)))[first]
        photos.rays[moved] = move_rays(corrections[owners], photos.rays[moved])
        return True

    def _way(self, start: int, end: int) -> list[int]:
        """The views on a shortest way through met pairs; only the start if there is none."""
        reached, before = [start], {start: start}
        for view in reached:
            found = [other for other in self._ways[view] if other not in before]
            before.update(dict.fromkeys(found, view))
            reached += found
        way = [end if end in before else start]
        while way[-1] != start:
            way.append(before[way[-1]])
        return way


def _distance(photos: PhotoMap, points: np.ndarray, world_from_cam: np.ndarray) -> float:
    gaps = positions(photos.rays[points]) - world_from_cam[:3, 3]
    return float(np.median(np.linalg.norm(gaps, axis=1))) if len(points) else 1.0
