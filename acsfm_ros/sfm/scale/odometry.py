"""Metres from odometry. It scales a map early, but bends it only once the images have verified it."""

import json
from dataclasses import replace

import numpy as np

from ...records.quality import Quality
from ..aids.legs import Legs
from ..aids.odometry import FEWEST_LEGS, Odometry
from ..aids.verdict import TOO_SHORT, UNSETTLED, OdometryVerdict
from ..map import Map
from ..map.spans import LONG, REACH, SLIP

SETTLED = 0.015
"""A scale is applied when its standard error is below this, or twice this if the odometry is verified; and again when
it has changed by more than twice this."""
JUDGED, JUDGED_EVERY = 400, (8, REACH - 4)
"""A running map is judged by so many of its newest keyframes: often until that is conclusive, then at intervals."""


class Scale:
    def __init__(self, world: Map, is_timed: bool, state: dict[str, np.ndarray] | None) -> None:
        self._world, self._odometry = world, Odometry(is_timed)
        self._long, self._fewest_legs = (LONG, FEWEST_LEGS) if is_timed else (LONG / 4, 1)  # photos lie far apart
        self._first_id = self._judged_id = self._calibration_id = self._next_id()
        stored = json.loads(state["odometry"].tobytes()) if state and "odometry" in state else {}
        self._stored = {int(map_id): OdometryVerdict(**fields) for map_id, fields in stored.items()}
        self._verdicts: dict[int, OdometryVerdict] = {}
        self._scaled: set[int] = set()
        """The maps whose metres rest on this odometry."""
        self._astray = np.empty(0, int)
        """Keyframes at which it did not follow the camera."""
        self._is_doubted = False

    def add_odometry(self, times: np.ndarray, odom_from_cam: np.ndarray) -> None:
        if self._odometry.add(times, odom_from_cam):
            self._first_id = self._next_id()

    def decides(self, rows: np.ndarray, final: bool) -> bool:
        """Whether this map's metres are left to the odometry: there is some, and it has not been left out."""
        verdict = self._verdict(rows)
        return len(self._odometry) > 0 and not verdict.is_contradicted and not (final and verdict.fault)

    def state(self) -> dict[str, np.ndarray]:
        verdicts = {map_id: verdict.fields() for map_id, verdict in (self._stored | self._verdicts).items()}
        return {"odometry": np.frombuffer(json.dumps(verdicts).encode(), np.uint8)}

    def added_to(self, quality: Quality, rows: np.ndarray) -> Quality:
        stored = self._stored.get(map_id := self._world.map_of(rows))
        if not len(self._odometry) or (stored and map_id not in self._verdicts):
            return stored.added_to(quality) if stored else quality
        verdict = self._verdict(rows)
        if not verdict.fault and not self._world.keyframes["metric"][rows[0]]:
            verdict = OdometryVerdict(f"{UNSETTLED} {verdict.error:.1%}")
        return verdict.added_to(quality)

    def review(self, rows: np.ndarray) -> None:
        """Before a map's final adjustment: bring the positions that will bend it up to date, or take them away."""
        if rows[0] >= self._world.frozen and self._world.keyframes["metric"][rows[0]]:
            self.correction(rows, final=True)

    def correction(self, rows: np.ndarray, final: bool) -> float:
        """The factor that brings a map to metres, or 1. It marks the map as metric, or takes that back."""
        keyframes, before, factor = self._world.keyframes, self._verdict(rows), 1.0
        own = rows[keyframes["id"][rows] >= self._first_id][0 if final else -JUDGED :]
        if not len(self._odometry) or not len(own):
            return 1.0
        is_open = not before.is_contradicted and not (before.is_verified and keyframes["metric"][rows[0]])
        wait = len(own) // 16 if is_open else np.clip(len(own) // 3, *JUDGED_EVERY)
        if final or self._next_id() >= self._judged_id + wait:
            factor = self._adopt(rows, self._judge(own, before, final), final)
        else:
            own = own[-REACH:]
        if self._verdict(rows).is_verified and keyframes["metric"][rows[0]]:
            centres = self._odometry.at(keyframes["time"][own])[:, :3, 3]
            is_frozen = (centres[1:] == centres[:-1]).all(axis=1)
            centres[1:][is_frozen | np.isin(keyframes["id"][own[1:]], self._astray)] = np.nan
            self._world.set_keyframes(own[1:], odometry=centres[1:])
        elif before.is_verified:
            self._world.set_keyframes(rows, odometry=np.nan)
        return factor

    def _judge(self, own: np.ndarray, before: OdometryVerdict, final: bool) -> OdometryVerdict:
        keyframes, odometry, self._judged_id = self._world.keyframes[own], self._odometry, self._next_id()
        legs = Legs.along(keyframes["time"], keyframes["pose"], keyframes["distance"], self._long)
        if len(legs) < self._fewest_legs:
            return OdometryVerdict(TOO_SHORT)
        is_due = final or self._judged_id >= self._calibration_id
        if is_due or ((verdict := odometry.judge(legs)).is_contradicted and before.support):
            wait = len(legs) * (2 if before.is_verified else 0.5)  # ever longer, since it costs
            self._calibration_id = self._judged_id + int(np.clip(wait, 2, JUDGED / 2))
            odometry.calibrate(legs)
            verdict = odometry.judge(legs, explain=final)
        self._astray = keyframes["id"][list(verdict.astray)]
        return verdict

    def _adopt(self, rows: np.ndarray, verdict: OdometryVerdict, final: bool) -> float:
        """Claim metres, correct them or take them back. Gives the factor."""
        metric, map_id = self._world.keyframes["metric"], self._world.map_of(rows)
        is_ours, off = map_id in self._scaled, abs(np.log(verdict.metres_per_unit))
        if metric[rows[0]] and not is_ours and not verdict.fault and off > SLIP:
            fault = f"its distances are {verdict.metres_per_unit:.2f} times those of the map, which is in metres"
            verdict = replace(verdict, fault=fault, against=verdict.support, support=0)
        is_refuted = verdict.is_contradicted or (final and verdict.against > 0)
        if (verdict.fault and is_ours and not is_refuted) or (verdict.fault == TOO_SHORT and map_id in self._stored):
            return 1.0
        self._verdicts[map_id] = verdict
        self._is_doubted |= verdict.is_contradicted
        is_settled = verdict.error < (2 * SETTLED if verdict.is_verified else 0 if self._is_doubted else SETTLED)
        if is_ours and is_refuted:
            self._scaled.remove(map_id)
            self._world.set_keyframes(rows, metric=False)
        elif is_ours and (final or off > 2 * SETTLED):
            return verdict.metres_per_unit
        elif not metric[rows[0]] and not verdict.fault and (final or is_settled):
            self._scaled.add(map_id)
            self._world.set_keyframes(rows, metric=True)
            return verdict.metres_per_unit
        return 1.0

    def _verdict(self, rows: np.ndarray) -> OdometryVerdict:
        return self._verdicts.get(self._world.map_of(rows), OdometryVerdict(TOO_SHORT))

    def _next_id(self) -> int:
        return int(self._world.keyframes["id"][-1]) + 1 if self._world.count else 0
