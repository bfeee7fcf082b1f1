"""The views, kept at the poses and the scale of the latest map."""

import numpy as np

from ..geometry.poses import invert
from ..records import MapUpdate
from .views import View

GAUGES = 4
"""Keyframes whose distances tell a view's change of scale, where its own sources cannot."""


def nearest(view: View, views: list[View]) -> list[View]:
    """The others among these views, from the one whose place and direction are most like its own."""
    others = [other for other in views if other is not view]
    poses = np.array([other.world_from_cam for other in others]).reshape(-1, 4, 4)
    shift = np.linalg.norm(poses[:, :3, 3] - view.centre, axis=1) / view.typical_depth
    turn = np.linalg.norm(poses[:, :3, 2] - view.world_from_cam[:3, 2], axis=1)
    return [others[i] for i in np.argsort(shift + turn, kind="stable").tolist()]


class Atlas:
    """A view that the SfM no longer poses moves with the keyframe of its map that was then nearest."""

    def __init__(self) -> None:
        self.views: dict[int, View] = {}
        self._last: MapUpdate | None = None

    def follow(self, update: MapUpdate) -> None:
        """Take on an update's poses, cameras and observations."""
        still = self._carry(last := self._last or update, update)
        self._last = update
        for row, key in enumerate(update.keyframes.tolist()):
            if (view := self.views.get(key)) and (key not in still or view.map_id < 0):
                view.world_from_cam, view.map_id = update.world_from_cam[row].copy(), int(update.map_ids[row])
                view.carrier = key
                view.set_camera(update.cameras.get(view.camera_id, view.camera))
        for view in self.views.values() if update.cameras != last.cameras else ():
            view.set_camera(update.cameras.get(view.camera_id, view.camera))
        observations = update.observations[
            (update.observations["depth"] > 0) & np.isfinite(update.observations["depth"])
        ]
        observations = observations[np.argsort(observations["keyframe"], kind="stable")]
        keys, starts = np.unique(observations["keyframe"], return_index=True)
        for key, seen in zip(keys.tolist(), np.split(observations, starts[1:])):
            if view := self.views.get(key):
                view.observations, view.typical_depth = seen.copy(), float(np.median(seen["depth"]))

    def measured(self, map_id: int) -> list[View]:
        return [view for view in self.views.values() if view.sources and view.map_id == map_id >= 0]

    def near(self, view: View, count: int, measured: bool = False) -> list[View]:
        """The nearest other views of its map."""
        others = [o for o in self.views.values() if o.map_id == view.map_id and (o.sources or not measured)]
        return nearest(view, others)[:count]

    def _carry(self, old: MapUpdate, new: MapUpdate) -> set[int]:
        """Rescale the views whose surroundings moved, and move those without a pose. Gives the unmoved keyframes."""
        keys, i, j = np.intersect1d(old.keyframes, new.keyframes, assume_unique=True, return_indices=True)
        before, after, maps = old.world_from_cam[i], new.world_from_cam[j], old.map_ids[i]
        moved = (before != after).any((1, 2)) | (maps != new.map_ids[j])
        row_of, still = {key: row for row, key in enumerate(keys.tolist())}, set(keys[~moved].tolist())
        for view in self.views.values():
            if view.carrier in still or (view.map_id < 0 and view.carrier not in row_of):  # a withheld one may return
                continue
            mates = np.flatnonzero(maps == view.map_id)
            if not len(mates):
                view.map_id = -1
                continue
            distances = np.linalg.norm(before[mates, :3, 3] - view.centre, axis=1)
            parent = row_of.get(view.id, row_of.get(view.carrier, mates[distances.argmin()]))
            view.carrier = int(keys[parent])
            if not moved[parent]:
                continue
            gauges = [row_of[key] for key in view.sources if key in row_of and row_of[key] != parent]
            gauges = gauges or mates[np.argsort(distances)[: GAUGES + 1]].tolist()
            was, now = (np.linalg.norm(p[gauges, :3, 3] - p[parent, :3, 3]) for p in (before, after))
            growth = float(now / was) if was > 0 and now > 0 else 1.0
            view.is_adjusted = True
            view.scale *= growth
            view.typical_depth *= growth
            view.observations = view.observations.copy()  # Stereo that is under way keeps the old ones.
            view.observations["depth"] *= growth
            if view.carrier != view.id:
                parent_from_cam = invert(before[parent]) @ view.world_from_cam
                parent_from_cam[:3, 3] *= growth
                view.world_from_cam, view.map_id = after[parent] @ parent_from_cam, int(new.map_ids[j[parent]])
        return still
