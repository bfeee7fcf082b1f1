"""Checked depth maps fused into a cloud and a mesh: once and finely, or coarsely as the map grows."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from ...records import DenseModel, DepthMap
from ..views import View
from .cloud import Cloud, Points
from .mesh import NO_MESH, Volume

CELL_PX = 1.4
"""The side of a cell of the cloud, in pixels at the typical depth."""
VOXEL_CELLS = 1.8
"""The side of a voxel of the mesh."""
LEAST_WEIGHT = 0.95
"""Of the pixels in a cell, for it to give a point."""
FEW_VIEWS = 20
"""With fewer maps than this, one of them is enough for a piece of the mesh."""
PREVIEW_CELLS = 300_000
"""A preview with more cells than this starts again, coarser."""
PREVIEW_STRIDE, PREVIEW_COARSENESS = 2, 2.3


def empty_model() -> DenseModel:
    vectors, colours, _ = NO_MESH
    return DenseModel(vectors, vectors, colours, np.empty(0, np.uint8), *NO_MESH)


def cell_size(views: list[View]) -> float:
    return CELL_PX * float(np.median([view.typical_depth / view.ideal.focal_px for view in views]))


def fuse(maps: list[DepthMap], cell: float, pool: Executor) -> DenseModel:
    """The cloud, on one of the pool's threads, and meanwhile the mesh."""
    origin, least_views = maps[0].world_from_cam[:3, 3], 1 if len(maps) < FEW_VIEWS else 2

    def points() -> Points:
        cloud = Cloud(cell, origin)
        for depth_map in maps:
            cloud.add(depth_map)
        return cloud.points(LEAST_WEIGHT)

    cloud, volume = pool.submit(points), Volume(VOXEL_CELLS * cell, origin)
    for depth_map in maps:
        volume.add(depth_map)
    mesh = volume.mesh(least_views)
    return DenseModel(*cloud.result(), *mesh)


class Preview:
    """A coarse model of bounded size. It takes in only new maps, until the old ones have moved."""

    def __init__(self, checked: Callable[[View], DepthMap]) -> None:
        self._checked, self._coarseness = checked, PREVIEW_COARSENESS
        self._volume: Volume | None = None
        self._start(1, np.zeros(3))

    def model(self, views: list[View], mesh: bool) -> DenseModel:
        cell = self._coarseness * cell_size(views)
        if self._is_stale(views, cell):
            self._start(cell, views[0].centre)
        if mesh and self._volume is None:
            self._volume = Volume(VOXEL_CELLS * self._cloud.cell, self._cloud.origin)
        for view in views:
            if view.id in (self._meshed if mesh else self._places):
                continue
            depth_map = thinned(self._checked(view))
            if view.id not in self._places:
                self._cloud.add(depth_map)
                self._places[view.id] = _place(view)
            if len(self._cloud) > PREVIEW_CELLS:
                self._coarseness *= 1.6
                self._start(1, np.zeros(3))
                return self.model(views, mesh)
            if mesh and self._volume:
                self._volume.add(depth_map)
                self._meshed.add(view.id)
        return DenseModel(
            *self._cloud.points(LEAST_WEIGHT / 2), *(self._volume.mesh(1) if mesh and self._volume else NO_MESH)
        )

    def _start(self, cell: float, origin: np.ndarray) -> None:
        self._cloud = Cloud(cell, origin)
        self._volume = None
        self._places: dict[int, np.ndarray] = {}
        self._meshed: set[int] = set()

    def _is_stale(self, views: list[View], cell: float) -> bool:
        moves = [np.abs(_place(view) - self._places[view.id]).max() for view in views if view.id in self._places]
        return not moves or max(moves) > 2 * cell or not 0.67 < cell / self._cloud.cell < 1.5


def _place(view: View) -> np.ndarray:
    """Two points of the world that move with a view's depth."""
    return view.centre + view.scale * np.array([[0.5, 0, 1], [-0.5, 0, 1]]) @ view.world_from_cam[:3, :3].T


def thinned(depth_map: DepthMap) -> DepthMap:
    layers = {
        name: np.ascontiguousarray(getattr(depth_map, name)[::PREVIEW_STRIDE, ::PREVIEW_STRIDE])
        for name in ("depth", "confidence", "source", "image")
    }
    lens = {
        name: getattr(depth_map.camera, name) / PREVIEW_STRIDE for name in ("width", "height", "fx", "fy", "cx", "cy")
    }
    return replace(depth_map, camera=replace(depth_map.camera, **lens), **layers)
