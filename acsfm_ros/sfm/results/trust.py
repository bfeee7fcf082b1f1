"""Which parts of a finished map can be trusted. The rest is withheld from the result, but stays in the map, where
later frames may yet make it sure.

A map is cut at each contested step. What is too uncertain is cut at its loosest step, and the pieces are judged in
turn. Each that passes is given as a map of its own.
"""

import functools
from dataclasses import astuple, dataclass, fields, replace
from itertools import pairwise

import numpy as np

from ...optimise.uncertainty import Draws, Uncertainty, inflation
from ..map import Map
from .evidence import UNCERTAIN, draws_of, flaw_of, passes

FEWEST_IN_PIECE = 12
"""Of many pieces some would pass by luck, so a piece must be this long, and counts as no surer for being short."""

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
        return self._world.map_of(rows) in self._verdicts

    def forget(self) -> None:
        """The maps are changing."""
        self._verdicts, self._was_shown = {}, False

    def state(self) -> dict[str, np.ndarray]:
        trusted = np.concatenate([np.zeros(0, PART), *self._verdicts.values()]).astype(PART)
        return {"trusted": trusted, "judged": np.array(list(self._verdicts), np.int32)}

    def judge(self, rows: np.ndarray, keep_all: bool) -> None:
        """Of one whole map."""
        ids, map_id, draws = self._world.keyframes["id"], self._world.map_of(rows), draws_of(self._world, rows)
        pieces = [] if draws is None else [rows] if keep_all or self._was_shown else self._trusted(rows, draws)
        parts = [(map_id, *ids[piece[[0, -1]]], *astuple(draws.of(piece))) for piece in pieces if draws]
        self._verdicts[map_id] = np.array(parts, PART)
        self._measured.pop(map_id, None)

    def parts_of(self, rows: np.ndarray) -> list[Part]:
        """Of one map, the one with most keyframes first. That keeps the map's id; another takes its last keyframe's."""
        map_id, ids = self._world.map_of(rows), self._world.keyframes["id"][rows]
        if map_id not in self._verdicts:
            return [Part(map_id, rows)]
        own = self._verdicts[map_id].tolist()
        parts = [Part(last, rows[(ids >= first) & (ids <= last)], Uncertainty(*rest)) for _, first, last, *rest in own]
        parts.sort(key=lambda part: -len(part.rows))
        return [replace(part, id=map_id) for part in parts[:1]] + parts[1:]

    def enforce(self, maps: list[np.ndarray]) -> None:
        """Make each trusted part of these maps a map, and leave the rest unstarted, so that nothing is localised in it.
        Only for a map that will not be stored again."""
        for rows, parts in [(rows, self.parts_of(rows)) for rows in maps]:
            self._world.set_keyframes(rows, started=False, map=-1)
            for part in parts:
                self._world.set_keyframes(part.rows, started=True, map=part.id)
        self.forget()

    def whole(self, rows: np.ndarray) -> Part:
        """One map as it stands. It is measured again only when it has grown by a fifth, to bound the cost."""
        map_id = self._world.map_of(rows)
        if len(rows) > 1.2 * self._measured.get(map_id, (0, None))[0]:
            draws = draws_of(self._world, rows)
            self._measured[map_id] = len(rows), draws.of(rows) if draws else None
        return Part(map_id, rows, self._measured[map_id][1])

    def cause(self, rows: np.ndarray) -> str:
        """Why what is withheld of this map is."""
        return flaw_of(self._world, rows) or UNCERTAIN

    def _trusted(self, rows: np.ndarray, draws: Draws) -> list[np.ndarray]:
        world, cuts = self._world, self._world.contested_among(rows)
        looseness = functools.cache(lambda: draws.looseness(rows, world.keyframes["distance"][rows]))
        pieces, waiting = [], list(pairwise([0, *cuts, len(rows)]))
        while waiting:
            start, end = waiting.pop()
            if end - start < min(FEWEST_IN_PIECE, len(rows)):
                continue
            if passes(world, rows[start:end], draws, inflation(end - start) / inflation(len(rows))):
                pieces.append(rows[start:end])
            else:
                cut = start + 1 + int(looseness()[start : end - 1].argmax())
                waiting += [(start, cut), (cut, end)]
        return pieces
