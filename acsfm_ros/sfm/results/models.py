"""The maps as results: their order, their models, how good each is, and why frames are missing from it."""

from dataclasses import dataclass, replace

import numpy as np

from ...geometry.rays import positions
from ...records import SparseModel
from ...records.quality import ELSEWHERE, Quality, Stretch, stretches_of
from ..aids.poses import PoseCheck
from ..alignment import Alignment
from ..map import Map
from ..map.covisibility import edges_of, observations_of
from ..map.frames import GIVEN, UNPOSED, Frames
from ..map.storage import FEWEST_INLIERS
from .trust import Part, Trust

LOST = "too few corners: slow down, add light, or return to a mapped place"
NOT_IN_MAP = "not in the map yet: point the camera at a mapped place"
NOT_GIVEN = "the given poses do not span this time"
NO_PART = Part(-1, np.empty(0, int))


@dataclass(frozen=True)
class Results:
    world: Map
    frames: Frames
    trust: Trust
    alignment: Alignment
    check: PoseCheck | None
    shown_views: int
    unmapped: str
    has_given: bool
    """Whether poses are given in this run."""

    def maps(self) -> list[np.ndarray]:
        """The rows of each started map, or when localising of each stored one, by given poses and then frames."""
        stored = self.world.keyframes[: self.world.frozen or None]
        return sorted(map(self.world.rows_of, np.unique(stored["map"][stored["started"]])), key=self._rank)

    def parts(self) -> list[Part]:
        """The largest first. A metric home counts as that, so that the saved grid is in the frame that a robot has."""
        home, parts = self.world.home, [part for rows in self.maps() for part in self.trust.parts_of(rows)]
        return sorted(parts, key=lambda part: (not (home.metric and part.id == home.map_id), self._rank(part.rows)))

    def model(self, part: Part, parts: list[Part], loops: int) -> SparseModel:
        world, keyframes, rows = self.world, self.world.keyframes, part.rows
        observations = observations_of(world, rows, self.shown_views)
        points, observations["point"] = np.unique(observations["point"], return_inverse=True)
        edges, counts = edges_of(world, rows)
        (*earlier, trajectory), frames = self.frames.trajectories(world, rows)
        return SparseModel(
            dict(world.cameras), keyframes["id"][rows], world.poses[rows],
            positions(world.points["ray"][points]), world.points["colour"][points], observations,
            keyframes["id"][edges[counts >= FEWEST_INLIERS]], trajectory,
            bool(keyframes["metric"][rows].any()), len(frames), len(parts), loops,
            self.alignment.gravity.up(rows) if world.is_given(rows) else np.array([0.0, 0.0, 1.0]),
            tuple(earlier), replace(self.quality(part), unposed=self._unposed(frames, part, parts)), map_id=part.id,
        )  # fmt: skip

    def quality(self, part: Part) -> Quality:
        if not len(rows := part.rows):
            return Quality()
        quality = Quality.of(part.uncertainty, self.world.poses[rows], is_given := self.world.is_given(rows))
        if part.id == self.world.map_of(rows):  # a lesser part hangs on the level one by a loose step
            quality = replace(quality, gravity_deg=self.alignment.gravity.error_deg(rows))
        quality = self.alignment.scale.added_to(self.alignment.floor.added_to(quality, rows), rows)
        return self.check.added_to(quality) if self.check and is_given else quality

    def _unposed(self, frames: np.ndarray, own: Part, parts: list[Part]) -> tuple[Stretch, ...]:
        ids, lost = self.world.keyframes["id"], NOT_GIVEN if self.has_given else LOST
        causes = dict.fromkeys(ids.tolist(), NOT_IN_MAP if self.world.frozen else self.unmapped)
        for rows in filter(self.trust.is_judged, self.maps()):
            if sum(len(part.rows) for part in self.trust.parts_of(rows)) < len(rows):
                causes |= dict.fromkeys(ids[rows].tolist(), self.trust.cause(rows))
        for part in (*parts, own):
            causes |= dict.fromkeys(ids[part.rows].tolist(), "" if part is own else ELSEWHERE)
        causes |= {GIVEN: "", UNPOSED: lost}
        return stretches_of(frames["time"].tolist(), [causes.get(key, lost) for key in frames["keyframe"].tolist()])

    def _rank(self, rows: np.ndarray) -> tuple[bool, int, int]:
        frames = np.isin(self.frames.table["keyframe"], self.world.keyframes["id"][rows]).sum()
        return not self.world.is_given(rows), -frames, -len(rows)
