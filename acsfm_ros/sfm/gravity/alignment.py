"""Keeps maps level as they grow, by the camera's mount if it is known, else by the scene."""

import cv2
import numpy as np

from ...arrays import evenly
from ...geometry.poses import pose_from
from ...records import Keyframe
from ..map import Map
from . import Gravity, find_segments, from_mount, from_scene
from .axes import unit

KNOWN = np.dtype([("map", "i4"), ("keyframes", "i4"), ("up", "f8", 3), ("error_deg", "f8")])
"""What was last found of a map: its size then, its up, and the error of the direction that it takes for up."""
Z = np.array([0.0, 0.0, 1.0])
TOLERATED_RAD, TOLERATED_METRIC_RAD = 0.03, 0.01
"""A running map is turned only when it leans by more, since every turn makes the published pose jump,"""
UNNOTICED = 0.003
"""or when that jump is below this share of the scene's distance."""
SURE_DEG, SURE_KEYFRAMES = 2.0, 8
"""Up is estimated again when a map has doubled or, if so many keyframes left less doubt than this, doubled twice."""
THINNING = 12
"""Segments are taken from so many first keyframes of a map, then from every second, every third and so on."""
POINT_VIEWS = 32


class GravityAlignment:
    def __init__(self, world: Map, state: dict[str, np.ndarray] | None) -> None:
        """A stored map keeps its axes, and so does one whose poses are given."""
        self._world = world
        self.base_from_cam: np.ndarray | None = None
        self._segments: dict[int, np.ndarray] = {}
        self._known = {int(entry["map"]): entry for entry in (state or {}).get("gravity", ())}

    def state(self) -> dict[str, np.ndarray]:
        return {"gravity": np.array(list(self._known.values()), KNOWN)}

    def look_at(self, keyframe: Keyframe, age: int) -> None:
        """Show it the newest keyframe, which comes so many after the first of its map."""
        is_due = keyframe.id - next(reversed(self._segments), -1) > age // THINNING
        if is_due and self.base_from_cam is None and not self._world.frozen:
            self._segments[keyframe.id] = find_segments(keyframe.image)

    def up(self, rows: np.ndarray) -> np.ndarray:
        """The unit vector in the map of these rows. It is not z where the map has been left to lean."""
        return np.array(self._last(rows)["up"])

    def error_deg(self, rows: np.ndarray) -> float:
        """Of z or, in the frame of given poses, of `up`."""
        return float(self._last(rows)["error_deg"])

    def correction(self, rows: np.ndarray, final: bool) -> np.ndarray:
        """The rotation that levels a map: when it starts, when it has grown and surely leans, and at the end."""
        first = self._world.keyframes[rows[0]]
        known, is_stored = self._known.get(int(first["map"])), first["map"] in self._world.stored
        if known is not None:
            is_sure = known["error_deg"] < SURE_DEG and known["keyframes"] >= SURE_KEYFRAMES
            growth = 4 if self.base_from_cam is None and is_sure else 2
            if is_stored or (len(rows) < growth * known["keyframes"] and not final):
                return np.eye(3)
        gravity = self._estimate(rows)
        lean = np.arccos(np.clip(gravity.up[2], -1, 1))
        reach = np.linalg.norm(self._world.poses[rows[-1], :3, 3]) / first["distance"]
        is_exact = first["metric"] or self.base_from_cam is not None
        is_due = lean > (TOLERATED_METRIC_RAD if is_exact else TOLERATED_RAD) and gravity.is_better_than(Z)
        is_free = not is_stored and not self._world.is_given(rows)
        if is_free and (final or known is None or lean * reach < UNNOTICED or is_due):
            self._note(rows, Z, gravity.error_deg(gravity.up))
            return cv2.Rodrigues(lean * unit(np.array([gravity.up[1] + 1e-12, -gravity.up[0], 0])))[0]
        self._leave(rows, gravity)
        return np.eye(3)

    def _last(self, rows: np.ndarray) -> np.void:
        if (map_id := self._world.map_of(rows)) not in self._known:
            self._leave(rows, self._estimate(rows))
        elif self._world.is_given(rows):
            self.correction(rows, final=False)
        return self._known[map_id]

    def _leave(self, rows: np.ndarray, gravity: Gravity) -> None:
        self._note(rows, gravity.up, gravity.error_deg(gravity.up if self._world.is_given(rows) else Z))

    def _note(self, rows: np.ndarray, up: np.ndarray, error_deg: float) -> None:
        map_id = self._world.map_of(rows)
        self._known[map_id] = np.array([(map_id, len(rows), up, error_deg)], KNOWN)[0]

    def _estimate(self, rows: np.ndarray) -> Gravity:
        world = self._world
        if self.base_from_cam is not None:
            return from_mount(world.poses[rows], self.base_from_cam)
        ids = world.keyframes["id"][rows].tolist()
        segments = {
            i: (world.camera_of(rows[i]), self._segments[key]) for i, key in enumerate(ids) if key in self._segments
        }
        return from_scene(world.poses[rows], segments, world.solid_rays(rows[evenly(len(rows), POINT_VIEWS)]))


def base_at_origin(world_from_base: np.ndarray) -> np.ndarray:
    """The shift and turn about z that put a robot at the origin, heading along x."""
    turn = cv2.Rodrigues(np.array([0, 0, -np.arctan2(world_from_base[1, 0], world_from_base[0, 0])]))[0]
    return pose_from(turn, -turn @ world_from_base[:3, 3])
