"""Every way in which a map changes. Nothing else writes to its tables."""

from typing import Any

import numpy as np

from ...arrays import grown
from ...geometry.camera import Camera
from ...geometry.poses import BODY_FROM_OPTICAL, move_cameras, scale_of
from ...geometry.rays import RHO, distances_from, move_rays
from ...jit import I32x1, I32x2, I64x1, kernel
from ...records import Home, Keyframe
from .storage import FEWEST_INLIERS, LOOP, POINT, Tables


class Map(Tables):
    def set_camera(self, key: int, camera: Camera, is_nominal: bool = False) -> None:
        self.cameras[key] = camera
        self.nominal |= {key} if is_nominal else set()

    def set_home(self, home: Home) -> None:
        self.home = home

    # Keyframes.

    def add_keyframe(self, keyframe: Keyframe, marks: np.ndarray) -> int:
        """A row with these features and no points, in the place and the map of the last."""
        self._widen(len(marks))
        row, self.count = self.count, self.count + 1
        tables = (grown(table, self.count) for table in (self._keyframes, self._seen, self._pixels))
        self._keyframes, self._seen, self._pixels = tables
        self.keyframes[row] = self.keyframes[row - 1]
        self.seen[row], self.pixels[row], self.pixels[row, : len(marks)] = -1, 0, marks
        self.set_keyframes(row, id=keyframe.id, time=keyframe.time, camera=keyframe.camera_id, features=len(marks))
        self.set_keyframes(row, odometry=np.nan, turned=False, given=False)
        return row

    def set_keyframes(self, rows: np.ndarray | int, **columns: Any) -> None:
        """Their points stay where they are: see `move`."""
        for name, values in columns.items():
            self.keyframes[name][rows] = values

    def begin_map(self, rows: np.ndarray | int, map_id: int) -> None:
        """Put keyframes at the origin of a map that has not started."""
        self.set_keyframes(rows, map=map_id, pose=BODY_FROM_OPTICAL, started=False, metric=False, turned=False)
        self.set_keyframes(rows, unit=1, distance=1, threshold_px=0)

    def measure_distance(self, row: int) -> None:
        points = self.seen[row][self.is_measured(self.seen[row])]
        if len(points) >= FEWEST_INLIERS:
            distances = distances_from(self.poses[row], self.points["ray"][points])
            self.set_keyframes(row, distance=np.partition(distances, len(points) // 2)[len(points) // 2])

    def remove_keyframe(self, row: int) -> None:
        """The next one takes over what was in doubt about its step."""
        self.observe(row, np.arange(self.seen.shape[1]), -1)
        if (key := int(self.keyframes["id"][row])) in self.contested:
            self.contested = self.contested - {key} | set(self.keyframes["id"][row + 1 : row + 2].tolist())
        if row + 1 < self.count and (own := self.doubts["keyframe"] == key).any():
            self.doubts["keyframe"][own] = self.keyframes["id"][row + 1]
            this_from_next = self.poses[row, :3, :3].T @ self.poses[row + 1, :3, :3]
            self.doubts["turn"][own] = self.doubts["turn"][own] @ this_from_next
        self.loops = self.loops[(self.loops["keyframes"] != key).all(axis=1)]
        self.keyframes["turned"][row + 1 : row + 2] &= self.keyframes["turned"][row]
        for table in (self.keyframes, self.seen, self.pixels):
            table[row:-1] = table[row + 1 :]
        self.count -= 1

    def contest(self, rows: np.ndarray) -> None:
        self.contested.update(self.keyframes["id"][rows].tolist())

    def replace_doubts(self, since: int, doubts: np.ndarray) -> None:
        """Those that arose after the keyframe with this id give way."""
        self.doubts = np.append(self.doubts[self.doubts["version"] <= since], doubts)

    # Points.

    def add_points(self, rays: np.ndarray, colours: np.ndarray) -> np.ndarray:
        """Gives their rows, which stay free until something sees them."""
        rows = len(self.views) + len(rays) - np.count_nonzero(self.views == 0)
        self.points, self.patches, self.views = (grown(a, rows) for a in (self.points, self.patches, self.views))
        points = np.flatnonzero(self.views == 0)[: len(rays)]
        self.points[points] = np.zeros(1, POINT)
        self.set_points(points, ray=rays, prior_rho=rays[:, RHO], colour=colours)
        return points

    def set_points(self, points: np.ndarray, **columns: Any) -> None:
        """`rho` is the last number of the ray, and `patch` the table beside the points."""
        parts = {"rho": self.points["ray"][:, RHO], "patch": self.patches}
        for name, values in columns.items():
            (parts[name] if name in parts else self.points[name])[points] = values

    def observe(
        self, rows: np.ndarray | int, slots: np.ndarray, points: np.ndarray | int, marks: np.ndarray | None = None
    ) -> None:
        """Say which points these slots see, -1 for none, and perhaps where."""
        if marks is not None:
            self.pixels[rows, slots] = marks
        rows, slots, points = (np.full(len(slots), a, np.int64) for a in (rows, slots, points))
        _observe(self.seen, self.views, rows, slots, points)

    def merge_points(self, kept: np.ndarray, dropped: np.ndarray) -> None:
        """Make each dropped point one with its kept partner, unless one keyframe sees both."""
        free = ~np.isin(kept, dropped)
        ours, theirs = self.observations(kept[free]), self.observations(dropped[free])
        both = np.isin(theirs.index * self.count + theirs.rows, ours.index * self.count + ours.rows)
        moved = ~np.isin(theirs.index, theirs.index[both])
        self.observe(theirs.rows[moved], theirs.slots[moved], ours.points[theirs.index[moved]])

    # Whole maps.

    def add_loop(self, first: int, second: int, points: int) -> None:
        self.loops = np.append(self.loops, np.array([(self.keyframes["id"][[first, second]], points)], LOOP))

    def move(self, rows: np.ndarray, new_from_old: np.ndarray) -> None:
        """Apply a similarity, one for all or one each, to keyframes and to the points that they were first to see."""
        new_from_old, scale = np.broadcast_to(new_from_old, (len(rows), 4, 4)), scale_of(new_from_old)
        self.poses[rows] = move_cameras(new_from_old, self.poses[rows])
        self.keyframes["unit"][rows] *= scale
        self.keyframes["distance"][rows] *= scale
        seen = self.observations(self.points_of(rows))
        place = np.full(self.count, -1)
        place[rows] = np.arange(len(rows))
        host = place[seen.rows[np.searchsorted(seen.index, np.arange(len(seen.points)))]]
        points, motion = seen.points[host >= 0], new_from_old[host[host >= 0]]
        scale = scale_of(motion)
        self.points["ray"][points] = move_rays(motion, self.points["ray"][points])
        self.points["prior_rho"][points] /= scale
        self.points["axes"][points] = (
            self.points["axes"][points] @ motion[:, :3, :3].swapaxes(1, 2) / scale[:, None, None]
        )

    def unpose(self, rows: np.ndarray) -> None:
        """Leave these keyframes in no map, and with no points."""
        which, slots = np.nonzero(self.seen[rows] >= 0)
        self.observe(rows[which], slots, -1)
        self.begin_map(rows, -1)
        self.stored &= set(self.keyframes["map"].tolist())

    def return_to(self, row: int) -> None:
        """Undo the newest map back to its first keyframe, as it was before any depth was measured."""
        while self.count > row + 1:
            self.remove_keyframe(self.count - 1)
        first, rho = self.keyframes[row], 1 / self.keyframes["distance"][row]
        self.set_keyframes(row, started=False, threshold_px=0)
        self.set_points(self.points_of(row), parallax_px=0, rho=rho, prior_rho=rho)
        self.contested.discard(first["id"])
        self.replace_doubts(first["id"], self.doubts[:0])


@kernel
def _observe(seen: I32x2, views: I32x1, rows: I64x1, slots: I64x1, points: I64x1) -> None:
    for i in range(len(rows)):
        if seen[rows[i], slots[i]] >= 0:
            views[seen[rows[i], slots[i]]] -= 1
        if points[i] >= 0:
            views[points[i]] += 1
        seen[rows[i], slots[i]] = points[i]
