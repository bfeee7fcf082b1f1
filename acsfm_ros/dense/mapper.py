"""The dense stage: stereo per keyframe, agreement between keyframes, shape anchors, fusion."""

import copy
import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..config import Config
from ..records import DenseModel, DepthMap, Keyframe, MapUpdate, Origin
from ..workers import CORES, StagePool
from .atlas import Atlas, nearest
from .fusion.surface import Preview, cell_size, empty_model, fuse, thinned
from .stereo.agreement import agree, bend, vetoed
from .stereo.multi_view import measure
from .stereo.selection import is_redundant, select_sources
from .views import Layers, View

if TYPE_CHECKING:
    from .anchors import ShapeAnchors

LEAST_OBSERVATIONS = 8
PATIENCE = 10
"""Keyframes after which one without parallax is left for the end."""
CANDIDATES = 48
"""The nearest views, among which sources are chosen and coverage is counted."""
JUDGES, QUICK_JUDGES = 16, 4
"""The depth maps that one is checked against: at the end, and for streaming."""
FARTHEST_JUDGE = 80
"""By rank. The nearest views share a map's mistakes, so half of its judges are spread this far."""
COMPLETED_AT_ONCE = 4
"""The newest views, which a snapshot gives to the anchors."""
WITNESSES = slice(12, 96, 4)
"""By rank: the views that may veto what anchors and planes add."""
BENDS = 4
WAIT_S = 0.51
"""How long after its own time a keyframe may wait for further sources: half of the second within which live geometry is
due, and clear of any whole number of frames."""
MOST_AT_ONCE = 320
"""More depth maps than this are finished in batches, and fused ever more coarsely, so that memory stays bounded."""
THREADS = min(CORES, 4)
"""More would only wait for Python's lock. No result depends on their number."""


class DenseMapper:
    """Keyframes and map updates in; depth maps and their fused surface out. One thread at a time may use it.

    `mask` is an image of any size in which 0 marks the pixels that give no geometry.
    """

    def __init__(self, config: Config, anchors: "ShapeAnchors | None" = None, mask: np.ndarray | None = None) -> None:
        self._mask = None if mask is None else np.uint8(255) * (mask != 0)
        self._anchors = anchors if config.anchors else None
        self._atlas = Atlas()
        self._preview = Preview(self._checked)
        self._waiting: list[int] = []
        self._running: deque[Future[Layers]] = deque()
        self._times = (-np.inf, -np.inf)
        self._active_map = -1
        self._final: list[DepthMap] | None = None

    def add_keyframe(self, keyframe: Keyframe) -> None:
        if keyframe.id not in self._atlas.views:
            self._atlas.views[keyframe.id] = View.of(keyframe, self._mask)
            self._waiting.append(keyframe.id)
            self._times = self._times[1], keyframe.time

    def add_update(self, update: MapUpdate) -> list[DepthMap]:
        """`start_update`, and the depth maps that come of it."""
        return [self._checked(view) for view in self.start_update(update)]

    def start_update(self, update: MapUpdate) -> list[View]:
        """Follow the map, and start measuring the keyframes whose turn has come, on other threads. Gives those."""
        self._follow(update)
        views, newest = self._atlas.views, self._waiting[-PATIENCE:]
        due = [views[key] for key in self._waiting if key in views and self._is_due(views[key], update)]
        measured = self._measure(due)
        tried = {view.id for view in due if view.sources or view.is_spare or view.id not in newest}
        self._waiting = [key for key in self._waiting if key in views and key not in tried]
        return measured

    def snapshot(self, mesh: bool = True) -> DenseModel:
        """A coarse surface of the active map, of bounded size."""
        views = self._atlas.measured(self._active_map)
        for view in views[-COMPLETED_AT_ONCE:]:
            if view.checked is None:
                view.checked = self._completed(view)
        return self._preview.model(views, mesh) if views else empty_model()

    def finish(self, update: MapUpdate) -> DenseModel:
        """The surface of the active map at this update's poses. Mapping may go on afterwards."""
        self._follow(update)
        self._measure([view for view in self._atlas.views.values() if view.map_id == self._active_map])
        if not (views := self._atlas.measured(self._active_map)):
            return empty_model()
        with StagePool(THREADS) as pool:
            if len(views) <= MOST_AT_ONCE:
                self._final = self._reconcile(views, pool)
                return fuse(self._final, cell_size(views), pool)
            starts = range(0, len(views), MOST_AT_ONCE // 2)
            batches = (self._reconcile(views[start : start + MOST_AT_ONCE // 2], pool) for start in starts)
            self._final = [thinned(depth_map) for batch in batches for depth_map in batch]
            return fuse(self._final, cell_size(views) * max(2, math.sqrt(2 * len(views) / MOST_AT_ONCE)), pool)

    def finish_others(self, update: MapUpdate) -> dict[int, tuple[DenseModel, list[DepthMap]]]:
        """By id, the surface and depth maps of each map but the active one. It comes before `finish`."""
        others = sorted(set(update.map_ids.tolist()) - {update.active_map, -1})
        return {other: (self.finish(replace(update, active_map=other)), self.depth_maps()) for other in others}

    def depth_maps(self) -> list[DepthMap]:
        """The active map's checked depth at the current poses and scale; after `finish`, just what it fused."""
        return self._final or [self._checked(view) for view in self._atlas.measured(self._active_map)]

    def _follow(self, update: MapUpdate) -> None:
        self._active_map, self._final = update.active_map, None
        self._atlas.follow(update)
        for key in update.culled.tolist():
            if (view := self._atlas.views.get(key)) and (not view.sources or self._is_redundant(view)):
                del self._atlas.views[key]

    def _is_due(self, view: View, update: MapUpdate) -> bool:
        """A video's keyframe waits for later ones, as long as the next is expected in time. A photo waits for all."""
        if view.is_photo or view.map_id < 0 or not (update.keyframes > view.id).any():
            return False
        before, newest = self._times
        return not 0 <= newest - view.time < WAIT_S - (newest - before)

    def _is_redundant(self, view: View) -> bool:
        return _is_placed(view) and is_redundant(view, self._atlas.near(view, CANDIDATES, measured=True))

    def _measure(self, views: list[View]) -> list[View]:
        """Start stereo for those views that lack depth, add something and have parallax. Gives them."""
        started = []
        for view in views:
            if not _is_placed(view) or (view.sources and not view.is_outdated()):
                continue
            view.is_spare = not view.sources and self._is_redundant(view)
            if not view.is_spare and (sources := select_sources(view, self._atlas.near(view, CANDIDATES))):
                view.sources = [source.id for source in sources]
                view.expect(self._start_stereo(view, sources))
                started.append(view)
        return started

    def _start_stereo(self, view: View, sources: list[View]) -> Future[Layers]:
        """On a thread that ends with the job. It works on copies, so later updates cannot change its result."""
        while len(self._running) > THREADS:
            self._running.popleft().result()
        thread = StagePool(1, "stereo")
        self._running.append(thread.submit(measure, copy.copy(view), [copy.copy(source) for source in sources]))
        thread.shutdown(wait=False)
        return self._running[-1]

    def _checked(self, view: View) -> DepthMap:
        """A view's depth where its nearest neighbours confirm it."""
        if view.checked:
            return view.depth_map(view.checked)
        return agree(view.depth_map(), self._neighbours(view, QUICK_JUDGES))

    def _completed(self, view: View) -> Layers | None:
        """The same, with what anchors add in this one view. They wait for the view to have neighbours."""
        if len(neighbours := self._neighbours(view, 2 * QUICK_JUDGES)) < 2:
            return None
        own = view.depth_map()
        checked = agree(own, neighbours)
        filled = view.cleared(self._anchors.complete(own, neighbours)) if self._anchors else own
        added = filled.source != Origin.STEREO
        depth = np.where(added, filled.depth, checked.depth)
        return Layers.of(depth / view.scale, np.where(added, filled.confidence, checked.confidence), filled.source)

    def _neighbours(self, view: View, count: int) -> list[DepthMap]:
        return [other.depth_map() for other in self._atlas.near(view, count, measured=True)]

    def _reconcile(self, wanted: list[View], pool: Executor) -> list[DepthMap]:
        """These views' depth maps, bent together with their nearest others, completed and checked against them."""
        around = (other for view in wanted for other in self._atlas.near(view, QUICK_JUDGES, measured=True))
        views = list(dict.fromkeys([*wanted, *around]))
        row_of = {view: row for row, view in enumerate(views)}
        ranked = [[row_of[other] for other in nearest(view, views)] for view in views]
        judges = [_judges(rows) for rows in ranked]

        def each(step: Callable[[DepthMap, list[DepthMap]], DepthMap], others: list[list[int]]) -> list[DepthMap]:
            return list(pool.map(lambda own, rows: step(own, [maps[row] for row in rows]), maps, others))

        maps = list(pool.map(View.depth_map, views))
        for _ in range(BENDS):
            maps = each(bend, judges)
        if anchors := self._anchors:
            maps = anchors.complete_all(
                maps, [[maps[r] for r in rows[: anchors.neighbours]] for rows in ranked], pool.map
            )
            maps = list(map(View.cleared, views, maps))
            maps = each(vetoed, [rows[WITNESSES] for rows in ranked])
        return each(agree, judges[: len(wanted)])


def _judges(ranked: list[int]) -> list[int]:
    near, far = ranked[: JUDGES // 2], ranked[JUDGES // 2 : FARTHEST_JUDGE]
    return near + far[:: math.ceil(len(far) / (JUDGES // 2)) or 1]


def _is_placed(view: View) -> bool:
    return view.map_id >= 0 and len(view.points()) >= LEAST_OBSERVATIONS
