"""The maps of a video as results: their order, their models, how good each is, and why frames are missing from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...geometry.rays import positions
from ...records import SparseModel, State
from ...records.quality import ELSEWHERE, Quality, Stretch, stretches_of
from ..gravity.alignment import GravityAlignment
from ..map.covisibility import observations_of
from ..map.storage import Map
from .evidence import NO_DEPTH
from .frames import Frames
from .loops.pose_graph import edges_of
from .tracker import ADVICE, GIVEN, NOT_GIVEN, NOT_IN_MAP, UNPOSED
from .trust import Part, Trust

NO_PART = Part(-1, np.empty(0, int))


@dataclass(frozen=True)
class Results:
    world: Map
    frames: Frames
    trust: Trust
    gravity: GravityAlignment
    aids: Sequence[Callable[[Quality, np.ndarray], Quality]]
    """Each adds what became of one aid in the map of some rows."""
    is_given: bool

    def maps(self) -> list[np.ndarray]:
        """The rows of each started map, from the one with most frames; when localising, of each stored map."""
        stored = self.world.keyframes[: self.world.frozen or None]
        return sorted(map(self.world.rows_of, np.unique(stored["map"][stored["started"]])), key=self._rank)

    def parts(self) -> list[Part]:
        """The largest first. A metric home counts as that, so that the saved grid is in the frame that a robot has."""
        home, parts = self.world.home, [part for rows in self.maps() for part in self.trust.parts_of(rows)]
        return sorted(parts, key=lambda part: (not (home.metric and part.id == home.map_id), self._rank(part.rows)))

    def model(self, part: Part, parts: list[Part], loops: int) -> SparseModel:
        world, keyframes, rows = self.world, self.world.keyframes, part.rows
        observations = observations_of(world, rows)
        points, observations["point"] = np.unique(observations["point"], return_inverse=True)
        edges, counts = edges_of(world, rows)
        (*earlier, trajectory), frames = self.frames.trajectories(world, rows)
        return SparseModel(
            dict(world.cameras), keyframes["id"][rows], world.poses[rows],
            positions(world.points["ray"][points]), world.points["colour"][points], observations,
            keyframes["id"][edges[counts >= 10]], trajectory,
            bool(keyframes["metric"][rows].any()), len(frames), len(parts), loops,
            self.gravity.up(rows) if self.is_given and len(rows) else np.array([0.0, 0.0, 1.0]),
            tuple(earlier), replace(self.quality(part), unposed=self._unposed(frames, part, parts)), map_id=part.id,
        )  # fmt: skip

    def quality(self, part: Part) -> Quality:
        if not len(rows := part.rows):
            return Quality()
        quality = Quality.of(part.uncertainty, self.world.poses[rows], self.is_given)
        if part.id == self.world.keyframes["map"][rows[0]]:  # a lesser part hangs on the level one by a loose step
            quality = replace(quality, gravity_deg=self.gravity.error_deg(rows))
        for add in self.aids:
            quality = add(quality, rows)
        return quality

    def _unposed(self, frames: np.ndarray, own: Part, parts: list[Part]) -> tuple[Stretch, ...]:
        ids, lost = self.world.keyframes["id"], NOT_GIVEN if self.is_given else ADVICE[State.LOST]
        causes = dict.fromkeys(ids.tolist(), NOT_IN_MAP if self.world.frozen else NO_DEPTH)
        for rows in filter(self.trust.is_judged, self.maps()):
            if sum(len(part.rows) for part in self.trust.parts_of(rows)) < len(rows):
                causes |= dict.fromkeys(ids[rows].tolist(), self.trust.cause(rows))
        for part in (*parts, own):
            causes |= dict.fromkeys(ids[part.rows].tolist(), "" if part is own else ELSEWHERE)
        causes |= {GIVEN: "", UNPOSED: lost}
        return stretches_of(frames["time"].tolist(), [causes.get(key, lost) for key in frames["keyframe"].tolist()])

    def _rank(self, rows: np.ndarray) -> tuple[int, int]:
        return -np.isin(self.frames.table["keyframe"], self.world.keyframes["id"][rows]).sum(), -len(rows)
