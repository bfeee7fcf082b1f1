"""The map, as arrays. Keyframes are rows in order of id; each has a row of slots that name the points it sees.

Slot i holds the keyframe's feature i. The slots after its features hold old points that were found again in it.
"""

from dataclasses import astuple, dataclass

import numpy as np

from ...arrays import grown
from ...geometry.camera import COEFFICIENTS, Camera
from ...geometry.lens import FX, K1, LENS_SIZE
from ...geometry.rays import RHO
from ...jit import F32x3, I32x1, I32x2, I64x1, kernel
from ...records import Home

KEYFRAME = np.dtype(
    [
        ("id", "i4"),
        ("time", "f8"),
        ("camera", "i4"),
        ("features", "i4"),
        ("map", "i4"),  # -1 for a photo that has no pose
        ("started", "?"),  # its map has measured parallax
        ("metric", "?"),
        ("given", "?"),  # its pose came from the user, and never changes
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
HOME = np.dtype([("map", "i4"), ("metric", "?"), ("final", "?")])
LOOP = np.dtype([("keyframes", "i4", 2), ("points", "i4")])
"""A loop constraint: the ids of two keyframes, and how many points were found to be the same in both."""
FEWEST_INLIERS, FEWEST_SHARED = 10, 30
"""Fewer points than the first fix no pose, and fewer than the second do not hold two keyframes together."""
MEASURED_PX = 6.0
"""A point's depth counts as measured above this parallax,"""
SOLID_PX = 3 * MEASURED_PX
"""and the point as good enough to show above this."""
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


class Tables:
    """All that can be read of a map. `state` is an earlier `state()`; if `is_frozen`, its keyframes never move."""

    def __init__(self, state: dict[str, np.ndarray] | None, slots: int, patch_area: int, is_frozen: bool) -> None:
        empty = {"keyframes": np.zeros(0, KEYFRAME), "points": np.zeros(0, POINT), "cameras": np.zeros(0, CAMERA)}
        empty |= {"seen": np.zeros((0, 0), np.int32), "pixels": np.zeros((0, 0, 5), np.float32)}
        empty |= {"patches": np.zeros((0, patch_area), np.uint8), "doubts": np.zeros(0, DOUBT)}
        empty |= {"loops": np.zeros(0, LOOP), "contested": np.zeros(0, np.int32), "home": np.zeros(0, HOME)}
        tables = {name: (state or empty).get(name, none).astype(none.dtype) for name, none in empty.items()}
        self._keyframes, self._seen, self._pixels = tables["keyframes"], tables["seen"], tables["pixels"]
        self.points, self.patches = grown(tables["points"], 1), grown(tables["patches"], 1)  # -1 must be an index
        self.count = len(self._keyframes)
        self.doubts, self.loops, self.contested = tables["doubts"], tables["loops"], set(tables["contested"].tolist())
        """`contested` holds the ids of keyframes whose step from the one before may follow something that moved."""
        self.home = Home(*tables["home"].tolist()[0]) if len(tables["home"]) else Home()
        self.cameras = {int(entry["id"]): _camera_of(entry) for entry in tables["cameras"]}
        self.nominal = set(tables["cameras"]["id"][tables["cameras"]["nominal"]].tolist())
        """The cameras whose calibration came with no distortion at all, which few real lenses bear out."""
        self.views = np.bincount(self.seen[self.seen >= 0], minlength=len(self.points)).astype(np.int32)
        """How many keyframes see each point. A row with none is free."""
        self.frozen = self.count * is_frozen
        """So many of the first keyframes never move."""
        self.stored = set(self.keyframes["map"][self.keyframes["started"]].tolist())
        """The maps that keep the axes that they were stored with."""
        self.keyframes["odometry"] = np.nan  # a new run's odometry has another origin
        self._widen(slots)

    @property
    def keyframes(self) -> np.ndarray:
        return self._keyframes[: self.count]

    @property
    def seen(self) -> np.ndarray:
        """(k, slots) rows of the point table, -1 in an empty slot."""
        return self._seen[: self.count]

    @property
    def pixels(self) -> np.ndarray:
        """(k, slots, 5): see `marks_of`."""
        return self._pixels[: self.count]

    @property
    def poses(self) -> np.ndarray:
        return self.keyframes["pose"]

    def row_of(self, keyframe: int) -> int | None:
        row = int(np.searchsorted(self.keyframes["id"], keyframe))
        return row if row < self.count and self.keyframes["id"][row] == keyframe else None

    def camera_of(self, row: int) -> Camera:
        return self.cameras[self.keyframes["camera"][row]]

    def lenses_of(self, rows: np.ndarray) -> np.ndarray:
        lenses = np.reshape([self.cameras[key].lens for key in sorted(self.cameras)], (-1, LENS_SIZE))
        return lenses[np.searchsorted(sorted(self.cameras), self.keyframes["camera"][rows])]

    def map_of(self, rows: np.ndarray) -> int:
        return int(self.keyframes["map"][rows[0]])

    def rows_of(self, map_id: int) -> np.ndarray:
        return np.flatnonzero(self.keyframes["map"] == map_id)

    def points_of(self, rows: np.ndarray | int) -> np.ndarray:
        wanted = np.zeros(len(self.points) + 1, bool)
        wanted[self.seen[rows]] = True
        return np.flatnonzero(wanted[:-1])

    def contested_among(self, rows: np.ndarray) -> np.ndarray:
        """Indices into `rows`. The first has no step to contest."""
        return np.flatnonzero(np.isin(self.keyframes["id"][rows[1:]], list(self.contested))) + 1

    def is_given(self, rows: np.ndarray) -> bool:
        return bool(self.keyframes["given"][rows].any())

    def is_measured(self, points: np.ndarray) -> np.ndarray:
        return (self.points["parallax_px"][points] > MEASURED_PX) & (points >= 0)

    def is_confirmed(self, points: np.ndarray) -> np.ndarray:
        """Whether a second keyframe sees each. Like `is_measured`, it takes -1 for no point."""
        return (self.views[points] > 1) & (points >= 0)

    def is_solid(self, points: np.ndarray, views: int) -> np.ndarray:
        return (self.points["parallax_px"][points] > SOLID_PX) & (self.views[points] >= views)

    def solid_rays(self, rows: np.ndarray) -> np.ndarray:
        """Of the well-measured points that a third view confirms, if there is one."""
        points = self.points_of(rows)
        return self.points["ray"][points[self.is_solid(points, min(3, len(rows)))]]

    def information(self, points: np.ndarray) -> np.ndarray:
        """The weight, in squared pixels, with which all that is known of each point holds its inverse distance."""
        measured = self.points["parallax_px"][points] / self.points["ray"][points, RHO]
        return measured**2 + (DEPTH_PRIOR_PX / self.points["prior_rho"][points]) ** 2

    def view_of(self, row: int, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What it takes to locate a keyframe by these slots: their points' rays and information, and their marks."""
        points = self.seen[row, slots]
        return self.points["ray"][points], self.information(points), self.pixels[row, slots]

    def observations(self, points: np.ndarray) -> Observations:
        return Observations(points, *_gather(self.seen, self.pixels, self.views, np.asarray(points, np.int64)))

    def shared_with(self, row: int) -> np.ndarray:
        """For every keyframe, how many points it shares with this one."""
        return _shared(self.seen, self.views, int(row) % self.count)

    def state(self) -> dict[str, np.ndarray]:
        """The tables themselves, not copies."""
        cameras = np.zeros(len(self.cameras), CAMERA)
        for row, (key, camera) in enumerate(self.cameras.items()):
            model = list(COEFFICIENTS).index(camera.model)
            cameras[row] = key, camera.size, model, camera.calibrated, key in self.nominal, camera.lens
        tables = {"keyframes": self.keyframes, "seen": self.seen, "pixels": self.pixels, "points": self.points}
        tables |= {"patches": self.patches, "cameras": cameras, "doubts": self.doubts, "loops": self.loops}
        tables["home"] = np.array([astuple(self.home)] * (self.home.map_id >= 0), HOME)
        return tables | {"contested": np.array(sorted(self.contested), np.int32)}

    def _widen(self, slots: int) -> None:
        if (more := slots - self._seen.shape[1]) > 0:
            self._seen = np.pad(self._seen, ((0, 0), (0, more)), constant_values=-1)
            self._pixels = np.pad(self._pixels, ((0, 0), (0, more), (0, 0)))


def _camera_of(entry: np.void) -> Camera:
    (width, height), (fx, fy, cx, cy) = entry["size"], entry["lens"][FX:K1]
    model, distortion = list(COEFFICIENTS)[entry["model"]], tuple(entry["lens"][K1:])
    return Camera(width, height, fx, fy, cx, cy, model, distortion, bool(entry["calibrated"]))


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
