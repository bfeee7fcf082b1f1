"""Metres from the camera's height: claimed once the floor is found, and checked again as the map grows.

In a metric map, the floor's scale is integrated along the path into an odometry of our own, which holds off drift.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np

from ...geometry.rays import positions
from ...records.quality import Quality
from ..gravity.alignment import GravityAlignment
from ..map import Map
from .ground import MOST_PERCENT, NO_FLOOR, NOT_NEEDED, Verdict, judge, plane_below

CHANGED = 0.03
"""A running map is scaled again when it is off by this share."""
SAME_FLOOR = 0.2
"""In a metric map, a plane whose distance differs more from the camera's height is something else."""
NEAR = 3.0
"""A hand bobs, so the height at a keyframe is that of all within this many heights of it."""
WAITING, WATCHING = (2, 0.1), (8, 0.2)
"""Before and after it is metric, a map is judged again when it has grown by so many keyframes and by this share."""


class Floor:
    def __init__(
        self, world: Map, gravity: GravityAlignment, height_m: float, state: dict[str, np.ndarray] | None
    ) -> None:
        self._world, self._gravity, self._height_m = world, gravity, height_m
        self._settled = set(world.keyframes["map"][world.keyframes["metric"]].tolist())
        """Stored maps that are metric keep their unit."""
        stored = json.loads(state["floor"].tobytes()) if state and "floor" in state else {}
        self._verdicts = {int(map_id): Verdict(**fields) for map_id, fields in stored.items()}
        self._judged_at: dict[int, int] = {}

    def state(self) -> dict[str, np.ndarray]:
        verdicts = {map_id: asdict(verdict) for map_id, verdict in self._verdicts.items()}
        return {"floor": np.frombuffer(json.dumps(verdicts).encode(), np.uint8)}

    def added_to(self, quality: Quality, rows: np.ndarray) -> Quality:
        first = self._world.keyframes[rows[0]]
        verdict = self._verdicts.get(int(first["map"]))
        if verdict is None and not self._height_m:
            return quality
        if verdict is None or first["metric"] == bool(verdict.fault):
            verdict = NOT_NEEDED if first["metric"] else NO_FLOOR
        return verdict.added_to(quality)

    def correction(self, rows: np.ndarray, final: bool, pieces: Sequence[np.ndarray] = ()) -> float:
        """The factor that brings a map to metres, or 1. It marks the map as metric, or takes that back.

        If the map is cut into trusted `pieces`, its scale may change at a cut: the floor of each must agree.
        """
        world, keyframes = self._world, self._world.keyframes
        map_id, was_metric = int(keyframes["map"][rows[0]]), bool(keyframes["metric"][rows[0]])
        if not self._height_m:
            return 1.0
        if was_metric and len(rows) > 3:
            self._measure(rows)
        count, share = WATCHING if was_metric else WAITING
        is_due = len(rows) - self._judged_at.get(map_id, 2) >= max(count, share * len(rows))
        if map_id in self._settled or not (final or is_due):
            return 1.0
        self._judged_at[map_id], centres = len(rows), world.poses[rows, :3, 3]
        verdict = self._judge(rows, rows)
        parts = [self._judge(piece, rows) for piece in pieces if len(piece) < len(rows) and verdict.percent]
        if parts and (verdict.percent > MOST_PERCENT or any(_differs(part, verdict) for part in parts)):
            verdict = replace(verdict, fault="the floor gives the map's pieces different scales", refutes=True)
        off = abs(verdict.metres_per_unit - 1)
        if was_metric and not verdict.refutes and off < verdict.percent / 50 + CHANGED:
            verdict = replace(verdict if verdict.percent else self._verdicts.get(map_id, verdict), fault="")
        self._verdicts[map_id] = verdict
        world.set_keyframes(rows, metric=not verdict.fault)
        if verdict.fault:
            world.set_keyframes(rows, odometry=np.nan)
        if verdict.fault or (was_metric and (not off or (off < CHANGED and not final))):
            return 1.0
        world.set_keyframes(rows, odometry=centres * verdict.metres_per_unit)
        return verdict.metres_per_unit

    def _judge(self, own: np.ndarray, rows: np.ndarray) -> Verdict:
        """Some of a map's `rows`."""
        up, error_deg = self._gravity.up(rows), self._gravity.error_deg(rows)
        return judge(self._world.poses[own, :3, 3], self._points(own), up, error_deg, self._height_m)

    def _points(self, rows: np.ndarray) -> np.ndarray:
        return positions(self._world.solid_rays(rows))

    def _measure(self, rows: np.ndarray) -> None:
        """Give a position in metres to the keyframe whose points have just been measured."""
        row, centres, odometry = rows[-3], self._world.poses[:, :3, 3], self._world.keyframes["odometry"]
        plane = plane_below(self._points(rows[-8:]) - centres[row], self._gravity.up(rows))
        if plane and plane.is_lowest and abs(plane.height / self._height_m - 1) < SAME_FLOOR:
            others = centres[rows[-64:]] - centres[row]
            near = others[np.linalg.norm(others, axis=1) < NEAR * plane.height]
            known = rows[(rows < row) & ~np.isnan(odometry[rows, 0])][-1:]
            step = (centres[row] - centres[known]) * self._height_m / (plane.height + np.median(near @ plane.normal))
            self._world.set_keyframes(row, odometry=(odometry[known] + step).sum(axis=0))


def _differs(part: Verdict, whole: Verdict) -> bool:
    return bool(part.percent) and abs(part.metres_per_unit / whole.metres_per_unit - 1) > part.percent / 100 + CHANGED
