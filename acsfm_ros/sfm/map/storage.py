"""The map, as arrays. Keyframes are rows in order of id; each has a row of slots that name the points it sees.

Slot i holds the keyframe's feature i. The slots after its features hold old points that were found again in it.
"""

from dataclasses import dataclass

import numpy as np

from ...geometry.camera import COEFFICIENTS, Camera
from ...geometry.lens import FX, K1, LENS_SIZE
from ...geometry.patches import AREA
from ...geometry.poses import move_cameras, scale_of
from ...geometry.rays import RHO, move_rays
from ...jit import F32x3, I32x1, I32x2, I64x1, kernel
from ...records import Home

KEYFRAME = np.dtype(
    [
        ("id", "i4"),
        ("time", "f8"),
        ("camera", "i4"),
        ("features", "i4"),
        ("map", "i4"),
        ("started", "?"),  # its map has measured parallax
        ("metric", "?"),
        ("turned", "?"),  # it has no parallax to the row before
        ("pose", "f8", (4, 4)),  # world_from_cam
        ("unit", "f8"),  # the product of every change of scale that it has been through
        ("distance", "f8"),  # the median distance to its points
        ("threshold_px", "f8"),
        ("odometry", "f8", 3),  # its position in metres as another source measured it, or NaN
    ],
    align=True,
)
POINT = np.dtype(
    [
        ("ray", "f8", 7),
        ("prior_rho", "f8"),
        ("parallax_px", "f4"),
        ("axes", "f4", (2, 3)),  # how the ray's direction changes across and down its patch, per pixel
        ("colour", "u1", 3),
    ],
    align=True,
)
CAMERA = np.dtype(
    [
        ("id", "i4"),
        ("size", "i4", 2),
        ("model", "i4"),
        ("calibrated", "?"),
        ("nominal", "?"),
        ("lens", "f8", LENS_SIZE),
    ],
    align=True,
)
DOUBT = np.dtype([("version", "i4"), ("keyframe", "i4"), ("turn", "f8", 3)], align=True)
"""Another version of the map fits as well. In it, all from this keyframe on is turned so, in the keyframe's frame."""
MEASURED_PX = 6.0
"""A point's depth counts as measured above this parallax."""
DEPTH_PRIOR_PX = 0.1
"""Doubling a point's inverse distance from its prior value costs as much as this error in one image."""


@dataclass(frozen=True)
class Observations:
    """Of some points, grouped by point and in order of keyframe within each."""

    points: np.ndarray
    """Rows of the point table."""
    index: np.ndarray
    """For each observation, an index into `points`."""
    rows: np.ndarray
    slots: np.ndarray
    pixels: np.ndarray


def grown(array: np.ndarray, rows: int) -> np.ndarray:
    """The array, or a copy with room to spare if it has fewer rows."""
    if rows <= len(array):
        return array
    larger = np.zeros((max(rows, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


class Map:
    def __init__(self, slots: int) -> None:
        self.cameras: dict[int, Camera] = {}
        self.nominal: set[int] = set()
        """The cameras whose calibration came with no distortion at all, which few real lenses bear out."""
        self.points, self.patches = np.zeros(0, POINT), np.zeros((0, AREA), np.uint8)
        self.views = np.zeros(0, np.int32)
        """How many keyframes see each point. A row with none is free."""
        self.count = 0
        self.frozen = 0
        """So many of the first keyframes never move."""
        self.home, self.doubts = Home(), np.zeros(0, DOUBT)
        self.contested: set[int] = set()
        """The ids of keyframes whose step from the one before may follow something that moved."""
        self._keyframes = np.zeros(0, KEYFRAME)
        self._seen, self._pixels = np.zeros((0, slots), np.int32), np.zeros((0, slots, 5), np.float32)

    @property
    def keyframes(self) -> np.ndarray:
        return self._keyframes[: self.count]

    @property
    def seen(self) -> np.ndarray:
        """(k, slots) rows of the point table, -1 in an empty slot. Change it only through `observe`."""
        return self._seen[: self.count]

    @property
    def pixels(self) -> np.ndarray:
        return self._pixels[: self.count]

    @property
    def poses(self) -> np.ndarray:
        return self.keyframes["pose"]

    def row_of(self, keyframe: int) -> int | None:
        row = int(np.searchsorted(self.keyframes["id"], keyframe))
        return row if row < self.count and self.keyframes["id"][row] == keyframe else None

    def camera_of(self, row: int) -> Camera:
        return self.cameras[self.keyframes["camera"][row]]

    def rows_of(self, map_id: int) -> np.ndarray:
        return np.flatnonzero(self.keyframes["map"] == map_id)

    def points_of(self, rows: np.ndarray | int) -> np.ndarray:
        wanted = np.zeros(len(self.points) + 1, bool)
        wanted[self.seen[rows]] = True
        return np.flatnonzero(wanted[:-1])

    def contested_among(self, rows: np.ndarray) -> np.ndarray:
        """Indices into `rows`. The first has no step to contest."""
        return np.flatnonzero(np.isin(self.keyframes["id"][rows[1:]], list(self.contested))) + 1

    def is_measured(self, points: np.ndarray) -> np.ndarray:
        return (self.points["parallax_px"][points] > MEASURED_PX) & (points >= 0)

    def information(self, points: np.ndarray) -> np.ndarray:
        """The weight, in squared pixels, with which all that is known of each point holds its inverse distance."""
        measured = self.points["parallax_px"][points] / self.points["ray"][points, RHO]
        return measured**2 + (DEPTH_PRIOR_PX / self.points["prior_rho"][points]) ** 2

    def add_keyframe(self, pixels: np.ndarray) -> int:
        """A row that starts as a copy of the last, with these features and no points."""
        row, self.count = self.count, self.count + 1
        self._keyframes, self._seen, self._pixels = (
            grown(a, self.count) for a in (self._keyframes, self._seen, self._pixels)
        )
        self.keyframes[row] = self.keyframes[row - 1]
        self.seen[row], self.pixels[row], self.pixels[row, : len(pixels)] = -1, 0, pixels
        entry = self.keyframes[row]
        entry["features"], entry["odometry"], entry["turned"] = len(pixels), np.nan, False
        return row

    def remove_keyframe(self, row: int) -> None:
        self.observe(row, np.arange(self.seen.shape[1]), -1)
        if (key := int(self.keyframes["id"][row])) in self.contested:
            self.contested = self.contested - {key} | set(self.keyframes["id"][row + 1 : row + 2].tolist())
        if row + 1 < self.count and (own := self.doubts["keyframe"] == key).any():
            self.doubts["keyframe"][own] = self.keyframes["id"][row + 1]
            this_from_next = self.poses[row, :3, :3].T @ self.poses[row + 1, :3, :3]
            self.doubts["turn"][own] = self.doubts["turn"][own] @ this_from_next
        self.keyframes["turned"][row + 1 : row + 2] &= self.keyframes["turned"][row]
        for table in (self.keyframes, self.seen, self.pixels):
            table[row:-1] = table[row + 1 :]
        self.count -= 1

    def free_points(self, count: int) -> np.ndarray:
        """Rows of the point table that nothing sees."""
        rows = len(self.views) + count - np.count_nonzero(self.views == 0)
        self.points, self.patches, self.views = (grown(a, rows) for a in (self.points, self.patches, self.views))
        return np.flatnonzero(self.views == 0)[:count]

    def observe(self, rows: np.ndarray | int, slots: np.ndarray, points: np.ndarray | int) -> None:
        """Say which points these slots see: -1 for none."""
        rows, slots, points = (np.full(len(slots), a, np.int64) for a in (rows, slots, points))
        _observe(self.seen, self.views, rows, slots, points)

    def observations(self, points: np.ndarray) -> Observations:
        return Observations(points, *_gather(self.seen, self.pixels, self.views, np.asarray(points, np.int64)))

    def shared_with(self, row: int) -> np.ndarray:
        """For every keyframe, how many points it shares with this one."""
        return _shared(self.seen, self.views, int(row) % self.count)

    def merge(self, kept: np.ndarray, dropped: np.ndarray) -> None:
        """Make each dropped point one with its kept partner, unless one keyframe sees both."""
        free = ~np.isin(kept, dropped)
        ours, theirs = self.observations(kept[free]), self.observations(dropped[free])
        both = np.isin(theirs.index * self.count + theirs.rows, ours.index * self.count + ours.rows)
        moved = ~np.isin(theirs.index, theirs.index[both])
        self.observe(theirs.rows[moved], theirs.slots[moved], ours.points[theirs.index[moved]])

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

    def state(self) -> dict[str, np.ndarray]:
        cameras = np.zeros(len(self.cameras), CAMERA)
        for row, (key, camera) in enumerate(self.cameras.items()):
            model = list(COEFFICIENTS).index(camera.model)
            cameras[row] = key, camera.size, model, camera.calibrated, key in self.nominal, camera.lens
        tables = {"keyframes": self.keyframes, "seen": self.seen, "pixels": self.pixels, "points": self.points}
        tables |= {"patches": self.patches, "cameras": cameras, "doubts": self.doubts}
        tables["contested"] = np.array(sorted(self.contested), np.int32)
        return {name: table.copy() for name, table in tables.items()}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.nominal = set(state["cameras"]["id"][state["cameras"]["nominal"]].tolist())
        for key, size, model, calibrated, _, lens in state["cameras"].tolist():
            (width, height), (fx, fy, cx, cy), name = size, lens[FX:K1], list(COEFFICIENTS)[model]
            self.cameras[key] = Camera(width, height, fx, fy, cx, cy, name, tuple(lens[K1:]), calibrated)
        more = (0, max(self.seen.shape[1] - state["seen"].shape[1], 0))
        self._seen = np.pad(state["seen"], ((0, 0), more), constant_values=-1)
        self._pixels = np.pad(state["pixels"], ((0, 0), more, (0, 0)))
        self._keyframes, self.points = state["keyframes"].astype(KEYFRAME), state["points"].astype(POINT)
        self.patches, self.count = state["patches"].copy(), len(self._keyframes)
        self.doubts = state.get("doubts", self.doubts).astype(DOUBT)
        self.contested = set(map(int, state.get("contested", ())))
        self.keyframes["odometry"] = np.nan  # a new run's odometry has another origin
        self.views = np.bincount(self.seen[self.seen >= 0], minlength=len(self.points)).astype(np.int32)


@kernel
def _observe(seen: I32x2, views: I32x1, rows: I64x1, slots: I64x1, points: I64x1) -> None:
    for i in range(len(rows)):
        if seen[rows[i], slots[i]] >= 0:
            views[seen[rows[i], slots[i]]] -= 1
        if points[i] >= 0:
            views[points[i]] += 1
        seen[rows[i], slots[i]] = points[i]


@kernel
def _shared(seen: I32x2, views: I32x1, row: int) -> np.ndarray:
    """Scans as `_gather` does."""
    wanted, shared, left = np.zeros(len(views) + 1, np.uint8), np.zeros(len(seen), np.int64), 0
    for point in seen[row]:
        if point >= 0 and not wanted[point + 1]:
            wanted[point + 1], left = 1, left + views[point]
    for other in range(len(seen) - 1, -1, -1):
        if left == 0:
            break
        count = 0
        for slot in range(seen.shape[1]):
            count += wanted[np.uint64(seen[other, slot] + 1)]
        shared[other], left = count, left - count
    return shared


@kernel
def _gather(
    seen: I32x2, pixels: F32x3, views: I32x1, points: I64x1
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Scans from the newest keyframe and stops at the last observation, so the cost follows the points' age."""
    ends, count = np.zeros(len(views) + 1, np.int32), 0
    for point in points:
        count += views[point]
        ends[point + 1] = count
    index, rows, slots = np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count, np.int64)
    found = np.empty((count, 5), np.float32)
    for i in range(len(points)):
        for at in range(ends[points[i] + 1] - views[points[i]], ends[points[i] + 1]):
            index[at] = i
    for row in range(len(seen) - 1, -1, -1):
        if count == 0:
            break
        for slot in range(seen.shape[1]):
            key = np.uint64(seen[row, slot] + 1)
            if ends[key]:
                ends[key], count = ends[key] - 1, count - 1
                at = ends[key]
                rows[at], slots[at] = row, slot
                for c in range(5):
                    found[at, c] = pixels[row, slot, c]
    return index, rows, slots, found
