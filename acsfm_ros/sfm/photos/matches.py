"""What a photo collection keeps beside the map: its verified pairs, their links, and the features' colours."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from ...records import Outcome, TwoView
from ..map import Map

PAIR = np.dtype(
    [("rows", "i4", 2), ("links", "i4"), ("parallax_deg", "f4"), ("general", "?"), ("second_from_first", "f4", (4, 4))]
)
"""A verified pair of rows of the map, with its number of links."""


class Matches:
    def __init__(self, world: Map, state: dict[str, np.ndarray] | None) -> None:
        self._world = world
        self._pairs: dict[tuple[int, int], np.void] = {}
        self._links: dict[tuple[int, int], np.ndarray] = {}
        self._neighbours: dict[int, list[tuple[float, int]]] = defaultdict(list)
        self.colours = np.split(state["colours"], world.keyframes["features"].cumsum())[:-1] if state else []
        """For each row, of its features."""
        if state:
            for pair, links in zip(
                state["pairs"].astype(PAIR), np.split(state["links"], state["pairs"]["links"].cumsum())
            ):
                self._add(pair, links)

    @property
    def pairs(self) -> np.ndarray:
        return np.array(list(self._pairs.values()), PAIR)

    def state(self) -> dict[str, np.ndarray]:
        links = np.concatenate([np.empty((0, 2), np.int32), *self._links.values()])
        return {
            "pairs": self.pairs,
            "links": links,
            "colours": np.concatenate([np.empty((0, 3), np.uint8), *self.colours]),
        }

    def add(self, pair: TwoView) -> None:
        """One that is known already, or whose keyframes are not, is ignored."""
        rows = self._world.row_of(pair.first), self._world.row_of(pair.second)
        if pair.outcome != Outcome.NONE_YET and None not in rows and rows not in self._pairs:
            kind = _parallax_deg(pair.depths), pair.outcome == Outcome.GENERAL, pair.second_from_first
            self._add(np.array([(rows, len(pair.matches), *kind)], PAIR)[0], pair.matches.astype(np.int32))

    def slots(self, first: int, second: int) -> np.ndarray:
        """(2, m): the features that are linked in two rows."""
        return self._links[first, second].T if first < second else self._links[second, first].T[::-1]

    def pixels(self, first: int, second: int) -> np.ndarray:
        """(2, m, 2)."""
        return self._world.pixels[[[first], [second]], self.slots(first, second), :2]

    def neighbours(self, row: int, map_id: int) -> list[int]:
        """Those in one map, the widest pair first: it triangulates best."""
        maps = self._world.keyframes["map"]
        return [other for _, other in sorted(self._neighbours[row]) if maps[other] == map_id]

    def links(self, row: int, others: Iterable[int]) -> np.ndarray:
        """(3, l): a slot of the row, the slot that it is linked to, and that one's row."""
        others = list(others)
        parts = [self.slots(row, other) for other in others]
        rows = np.repeat(np.array(others, np.int32), [part.shape[1] for part in parts])
        return np.ascontiguousarray(np.vstack([np.hstack([np.empty((2, 0), np.int32), *parts]), rows]))

    def _add(self, pair: np.void, links: np.ndarray) -> None:
        first, second = pair["rows"].tolist()
        self._pairs[first, second], self._links[first, second] = pair, links
        self._neighbours[first].append((-float(pair["parallax_deg"]), second))
        self._neighbours[second].append((-float(pair["parallax_deg"]), first))


def _parallax_deg(depths: np.ndarray) -> float:
    """The median angle between two rays, from the sides (m, 2) of their triangle with a baseline of 1."""
    first, second = depths[np.isfinite(depths).all(axis=1)].astype(np.float64).T
    if 2 * len(first) <= len(depths):
        return 0.0
    return float(np.degrees(np.arccos(np.median((first**2 + second**2 - 1) / (2 * first * second)).clip(-1, 1))))
