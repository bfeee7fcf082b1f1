"""Which parts of a finished map can be trusted. The rest is withheld from the result, but stays in the map, where
later frames may yet make it sure.

A map that is too uncertain as a whole is cut at its loosest step, and its pieces are judged in
turn. Each that passes is given as a map of its own.
"""

from dataclasses import astuple, dataclass, fields, replace

import numpy as np

from ..geometry.poses import angle_of, invert
from ..geometry.uncertainty import DRAWS, MOST_VIEWS, Draws, Uncertainty, inflation
from .locate import FEWEST_INLIERS
from .map import MEASURED_PX, Map, Observations
from .refine import Problem
from .start import FEWEST_SHARED

MOST_POSITION, MOST_ORIENTATION_DEG = 0.08, 2.4
"""A little under the errors at which poses are of no use. The second grows in a long map, as drift does."""
PIECE_MARGIN, FEWEST_IN_PIECE = 0.8, 12
"""Of many pieces some would pass by luck, so a piece is held to this share of the limits, and to this length.
It is not taken to be any surer for being short."""
SWEEP_RAD, SWEEP_RATIO = 2.0, 4.0
"""A camera that turned so far, and so many times as far as it moved in units of the scene's distance, all but stayed
on the spot. Its orientations are the result, and its positions are given with their uncertainty, however large."""
ROUGH = 2.0
"""A keyframe whose threshold is more than so many times the map's usual one is biased, and counts for less."""
NO_DEPTH = "no parallax: move sideways"
UNCERTAIN = "the poses are too uncertain to trust: the images are blurred, dark or bare, or the camera moved too little"

PART = np.dtype(
    [("map", "i4"), ("first", "i4"), ("last", "i4"), *((field.name, "f8") for field in fields(Uncertainty))], align=True
)
"""A trusted part: the keyframes of one map from the id `first` to the id `last`."""


@dataclass(frozen=True)
class Part:
    id: int
    rows: np.ndarray
    uncertainty: Uncertainty | None = None


class Trust:
    def __init__(self, world: Map, state: dict[str, np.ndarray] | None) -> None:
        self._world, state = world, state or {"judged": np.empty(0, int), "trusted": np.zeros(0, PART)}
        self._was_shown = "judged" not in state
        """A file that holds no verdicts comes from a release that showed all of it."""
        trusted = state.get("trusted", np.zeros(0, PART)).astype(PART)
        self._verdicts = {int(map_id): trusted[trusted["map"] == map_id] for map_id in state.get("judged", ())}
        """The trusted parts of each map that has been judged and has not changed since."""
        self._measured: dict[int, tuple[int, Uncertainty | None]] = {}

    def is_judged(self, rows: np.ndarray) -> bool:
        return self._map_of(rows) in self._verdicts

    def forget(self) -> None:
        """The maps are changing."""
        self._verdicts, self._was_shown = {}, False

    def state(self) -> dict[str, np.ndarray]:
        trusted = np.concatenate([np.zeros(0, PART), *self._verdicts.values()]).astype(PART)
        return {"trusted": trusted, "judged": np.array(list(self._verdicts), np.int32)}

    def judge(self, rows: np.ndarray, keep_all: bool) -> None:
        """Of one whole map."""
        ids, map_id, draws = self._world.keyframes["id"], self._map_of(rows), self._draws(rows)
        pieces = [] if draws is None else [rows] if keep_all or self._was_shown else self._trusted(rows, draws)
        parts = [(map_id, *ids[piece[[0, -1]]], *astuple(draws.of(piece))) for piece in pieces if draws]
        self._verdicts[map_id] = np.array(parts, PART)

    def parts_of(self, rows: np.ndarray) -> list[Part]:
        """Of one map, the one with most keyframes first. That keeps the map's id; another takes its last keyframe's."""
        map_id, ids = self._map_of(rows), self._world.keyframes["id"][rows]
        if map_id not in self._verdicts:
            return [Part(map_id, rows)]
        own = self._verdicts[map_id].tolist()
        parts = [Part(last, rows[(ids >= first) & (ids <= last)], Uncertainty(*rest)) for _, first, last, *rest in own]
        parts.sort(key=lambda part: -len(part.rows))
        return [replace(part, id=map_id) for part in parts[:1]] + parts[1:]

    def enforce(self, maps: list[np.ndarray]) -> None:
        """Make each trusted part of these maps a map, and leave the rest unstarted, so that nothing is localised in it.
        Only for a map that will not be stored again."""
        keyframes = self._world.keyframes
        for rows, parts in [(rows, self.parts_of(rows)) for rows in maps]:
            keyframes["started"][rows], keyframes["map"][rows] = False, -1
            for part in parts:
                keyframes["started"][part.rows], keyframes["map"][part.rows] = True, part.id
        self.forget()

    def whole(self, rows: np.ndarray) -> Part:
        """One map as it stands. It is measured again only when it has grown by a fifth, to bound the cost."""
        map_id = self._map_of(rows)
        if len(rows) > 1.2 * self._measured.get(map_id, (0, None))[0]:
            draws = self._draws(rows)
            self._measured[map_id] = len(rows), draws.of(rows) if draws else None
        return Part(map_id, rows, self._measured[map_id][1])

    def cause(self, rows: np.ndarray) -> str:
        """Why what is withheld of this map is."""
        return UNCERTAIN if self._has_depth(rows) else NO_DEPTH

    def _map_of(self, rows: np.ndarray) -> int:
        return int(self._world.keyframes["map"][rows[0]])

    def _draws(self, rows: np.ndarray) -> Draws | None:
        """Stored keyframes are not known better for being frozen."""
        world, problem = self._world, Problem(self._world, rows)
        if not len(problem.seen.points):
            return None
        problem.free[rows] = rows > problem.seen.rows.min()
        unknown = {key for key in world.keyframes["camera"][rows].tolist() if not world.cameras[key].calibrated}
        seen, thresholds_px = problem.seen, problem.thresholds_px
        weights = np.minimum(ROUGH * np.median(thresholds_px[rows]) / thresholds_px, 1)[seen.rows] ** 2
        seen.pixels[:, 2:] *= weights[:, None]
        # A depth's prior is its own estimate, and proves nothing. Only across a turn must it carry the scale.
        is_turned = world.keyframes["turned"] | np.append(world.keyframes["turned"][1:], False)
        problem.priors_px[~np.isin(np.arange(len(seen.points)), seen.index[is_turned[seen.rows]])] /= 100
        result = problem.solve(1, unknown, draws=DRAWS)
        draws = Draws(replace(result, errors_px=result.errors_px / weights), seen.rows, seen.index)
        for doubt in world.doubts:
            if (row := world.row_of(doubt["keyframe"])) is not None and row in rows:
                turn = world.poses[row, :3, :3] @ doubt["turn"] / np.sqrt(2)  # it is as likely right as the map
                draws.add_bend(rows[rows >= row], turn, 0, int(doubt["version"]))
        for row in rows[1:-1][_straddling(seen, world.count)[rows[1:-1]] < FEWEST_INLIERS]:
            if np.isnan(world.keyframes["odometry"][row, 0]):  # so few points may be mismatches: the scale is open
                draws.add_bend(rows[rows >= row], np.zeros(3), 1, int(row))
        return draws

    def _has_depth(self, rows: np.ndarray) -> bool:
        """A wrong lens or a rolling shutter gives a pan a little parallax too."""
        parallax_px = self._world.points["parallax_px"][self._world.points_of(rows)]
        return bool(np.count_nonzero(parallax_px > 2 * MEASURED_PX) >= FEWEST_SHARED)

    def _trusted(self, rows: np.ndarray, draws: Draws) -> list[np.ndarray]:
        if self._passes(rows, draws, 1.0):
            return [rows]
        looseness = draws.looseness(rows, self._world.keyframes["distance"][rows])
        pieces, waiting = [], [(0, len(rows))]
        while waiting:
            start, end = waiting.pop()
            cut = start + 1 + int(looseness[start : end - 1].argmax())
            for side in (start, cut), (cut, end):
                if len(piece := rows[slice(*side)]) < FEWEST_IN_PIECE:
                    continue
                if self._passes(piece, draws, PIECE_MARGIN * inflation(len(piece)) / inflation(len(rows))):
                    pieces.append(piece)
                else:
                    waiting.append(side)
        return pieces

    def _passes(self, rows: np.ndarray, draws: Draws, margin: float) -> bool:
        world, uncertainty = self._world, draws.of(rows)
        steps = invert(world.poses[rows[:-1]]) @ world.poses[rows[1:]]
        travel = (np.linalg.norm(steps[:, :3, 3], axis=1) / world.keyframes["distance"][rows[1:]]).sum()
        is_sweep = angle_of(steps).sum() > max(SWEEP_RAD, SWEEP_RATIO * travel)
        return (
            uncertainty.orientation_deg < margin * MOST_ORIENTATION_DEG * max(len(rows) / MOST_VIEWS, 1) ** 0.5
            and (is_sweep or uncertainty.position < margin * MOST_POSITION)
            and self._has_depth(rows)
        )


def _straddling(seen: Observations, count: int) -> np.ndarray:
    """For each of so many rows, how many points are seen both before and after it."""
    starts = np.searchsorted(seen.index, np.arange(len(seen.points) + 1))
    first, last = seen.rows[starts[:-1]], seen.rows[starts[1:] - 1]
    return np.cumsum(np.bincount(first + 1, minlength=count + 1) - np.bincount(last, minlength=count + 1))
