"""A video's frames keep their tracks for a while, to be posed again once the map round them is better."""

from collections import defaultdict

import numpy as np

from ...geometry.poses import invert
from ...records import Tracks
from ..map import Map
from ..map.frames import GIVEN, Frames
from .tracker import snapshot_of

MOST_TRACKED = 10_000
"""So many frames keep their tracks, about 6 kB each. Older ones are posed for good, and then follow their keyframe."""


class TrackedFrames(Frames):
    def __init__(self, state: dict[str, np.ndarray] | None) -> None:
        super().__init__(state)
        self.track_ids: dict[int, np.ndarray] = {}
        """Those of each keyframe's features."""
        self.tracks: dict[int, list[tuple[int, Tracks]]] = defaultdict(list)
        """The frames from each keyframe to the next, with their rows."""
        self._newest = -1

    def add_tracked(self, tracks: Tracks, keyframe: int, keyframe_from_cam: np.ndarray) -> None:
        self._newest = max(self._newest, tracks.keyframe)
        if len(tracks.ids) and keyframe != GIVEN:
            self.tracks[self._newest].append((self._count, tracks))
        self.add(tracks.time, keyframe, keyframe_from_cam)

    def pose_again(self, world: Map, row: int) -> None:
        """Pose a keyframe's frames against the map as it is now."""
        if (keyframe := int(world.keyframes["id"][row])) not in self.tracks or keyframe not in self.track_ids:
            return
        snapshot = snapshot_of(world, row, self.track_ids[keyframe], in_hindsight=True)
        start = snapshot.world_from_keyframe
        for frame, tracks in self.tracks[keyframe]:
            pose = start if tracks.keyframe == keyframe else snapshot.pose_of(tracks, start)[0]
            if pose is not None:
                self._table[frame], start = (tracks.time, keyframe, snapshot.relative(pose)), pose

    def forget_old_tracks(self, world: Map) -> None:
        while self.tracks and self.tracks[oldest := next(iter(self.tracks))][0][0] < self._count - MOST_TRACKED:
            if (row := world.row_of(oldest)) is not None:
                self.pose_again(world, row)
            del self.tracks[oldest]

    def hand_over(self, world: Map, row: int, heir: int) -> None:
        """Before a keyframe is culled, tie its frames for good to another."""
        keyframe = int(world.keyframes["id"][row])
        self.pose_again(world, row)
        own = np.flatnonzero(self.table["keyframe"] == keyframe)
        relative = invert(world.poses[heir]) @ self._poses(world, own, np.full(len(own), row))
        relative[:, :3, 3] /= world.keyframes["unit"][heir]
        self.table["keyframe_from_cam"][own], self.table["keyframe"][own] = relative, world.keyframes["id"][heir]
        self.track_ids.pop(keyframe, None)
        self.tracks.pop(keyframe, None)
