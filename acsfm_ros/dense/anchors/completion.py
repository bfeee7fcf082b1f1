"""The whole method: pool stereo, find anchors, merge planes, fill each depth map."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import cv2
import numpy as np

from ...geometry.poses import invert
from ...records import DepthMap, Origin
from .database import AnchorDatabase
from .evidence import LEAST_WEIGHT, Evidence, pool
from .filling import anchor_surface, enlarge, filled, plane_surface, straightened
from .forest import Forest
from .layout import Facet, Layout
from .matching import PROPAGATIONS, Query
from .occlusion import openings, sky, unoccluding
from .patches import grid_size
from .planes import find_planes
from .segments import Segments
from .transfer import blend

GUIDE_WEIGHT = 0.7
"""Of an anchor's surface as evidence for planes."""
SEED_ANCHORS = 8
NEIGHBOURS_PER_TURN = 10
"""Views that show the same things take turns at the windows: with 32 neighbours, each searches a quarter."""


class Step(IntEnum):
    """The method's steps, for measuring what each adds."""

    ANCHORS = 1
    PROPAGATION = 2
    PLANES = 3
    OCCLUSION = 4


@dataclass(frozen=True)
class _Study:
    """What is known of one view before the map's planes are."""

    stereo: DepthMap
    neighbours: list[DepthMap]
    map_from_cam: np.ndarray
    evidence: Evidence
    anchors: tuple[np.ndarray, np.ndarray]
    guided: Evidence
    """The evidence, with the anchors' surface where that is surer."""
    segments: Segments
    facets: list[Facet]


@dataclass(frozen=True)
class ShapeAnchors:
    """Completes stereo depth maps. It keeps no state, so threads may share one."""

    database: AnchorDatabase
    forest: Forest
    last_step: Step = Step.OCCLUSION
    neighbours: int = 32
    """How many neighbours are worth giving for each map."""

    def complete(self, depth_map: DepthMap, neighbours: list[DepthMap]) -> DepthMap:
        """One map, from its own anchors and planes."""
        return self.complete_all([depth_map], [neighbours])[0]

    def complete_all(
        self, maps: list[DepthMap], neighbours: list[list[DepthMap]], run: Callable[..., Iterable[Any]] = map
    ) -> list[DepthMap]:
        """Maps of one world, which share their planes. Neighbours come nearest first. `run` may be a pool's map."""
        studies = list(run(lambda own, others: self._study(own, others, maps[0].world_from_cam), maps, neighbours))
        layout = Layout.of([facet for study in studies for facet in study.facets])
        witnesses = {study.stereo.keyframe: study.evidence.as_map(study.stereo) for study in studies}
        return list(run(lambda study: self._fill(study, layout, witnesses), studies))

    def query(self, depth_map: DepthMap, neighbours: list[DepthMap]) -> Query:
        """The windows of a map, ready to be matched."""
        return self._look(depth_map, neighbours)[2]

    def _look(self, depth_map: DepthMap, neighbours: list[DepthMap]) -> tuple[np.ndarray, Evidence, Query]:
        width, height = grid_size(*depth_map.camera.size)
        image = cv2.resize(depth_map.image, (width, height), interpolation=cv2.INTER_AREA)
        evidence = pool(depth_map, neighbours, image)
        camera, weight = depth_map.camera.resized(width, height), evidence.weight * (evidence.weight > LEAST_WEIGHT)
        return image, evidence, Query(self.database, camera, image, evidence.inverse, weight)

    def _study(self, stereo: DepthMap, neighbours: list[DepthMap], world_from_map: np.ndarray) -> _Study:
        image, evidence, query = self._look(stereo, neighbours)
        turns = 1 + len(neighbours) // NEIGHBOURS_PER_TURN
        share = slice(stereo.keyframe % turns, None, turns)
        anchors, probability = query.anchors(self.forest, PROPAGATIONS * (self.last_step >= Step.PROPAGATION), share)
        windows = query.windows[anchors.window]
        inverse, weight = blend(windows, anchors.inverse, probability, evidence, self.last_step >= Step.OCCLUSION)
        guided = evidence.guided(inverse, GUIDE_WEIGHT * weight)
        segments, map_from_cam, facets = Segments.of(image), invert(world_from_map) @ stereo.world_from_cam, []
        if self.last_step >= Step.PLANES:
            planes = find_planes(guided, segments, windows[np.argsort(-probability, kind="stable")[:SEED_ANCHORS]])
            facets = [Facet.of(plane, members, guided, map_from_cam) for plane, members in zip(*planes)]
        return _Study(stereo, neighbours, map_from_cam, evidence, (inverse, weight), guided, segments, facets)

    def _fill(self, study: _Study, layout: Layout, witnesses: dict[int, DepthMap]) -> DepthMap:
        result = stereo = study.stereo
        evidence, segments = study.evidence, study.segments
        planes = plane_surface(stereo, study.guided, segments, layout, study.map_from_cam)
        solid = ~sky(segments, evidence, stereo.image)
        if planes and self.last_step >= Step.OCCLUSION:
            solid &= ~enlarge(openings(segments, evidence, planes), stereo.camera.size)
        for origin, surface in [(Origin.ANCHOR, anchor_surface(stereo, *study.anchors)), (Origin.PLANE, planes)]:
            if surface is None:
                continue
            if self.last_step >= Step.OCCLUSION:
                surface = unoccluding(
                    surface, stereo, evidence, [witnesses.get(m.keyframe, m) for m in study.neighbours]
                )
                if origin == Origin.PLANE:
                    result = straightened(result, stereo, surface)
            result = filled(result, surface.where(solid), origin, evidence.noise)
        return result
