"""The dense stage: stereo per keyframe, agreement between keyframes, fusion."""

from dataclasses import replace

import numpy as np

from ..config import Config
from ..records import DenseModel, DepthMap, Keyframe, MapUpdate
from .agreement import agree
from .atlas import Atlas
from .fusion import Volume, empty_model
from .selection import select_sources
from .stereo import measure
from .views import View

LEAST_POINTS = 8
WAIT_KEYFRAMES, WAIT_S = 2, 0.5


class DenseMapper:
    """Keyframes and map updates in; depth maps and their fused surface out. One thread at a time may use it."""

    def __init__(self, config: Config) -> None:
        self._atlas = Atlas()
        self._waiting: list[int] = []
        self._active_map = -1

    def add_keyframe(self, keyframe: Keyframe) -> None:
        if keyframe.id not in self._atlas.views:
            self._atlas.add(keyframe)
            self._waiting.append(keyframe.id)

    def add_update(self, update: MapUpdate) -> list[DepthMap]:
        """Follow the map, and measure the keyframes whose turn has come. Gives their depth maps."""
        return self._advance(update, final=False)

    def depth_maps(self) -> list[DepthMap]:
        """Every depth map, at the current poses and scale."""
        return [self._current(v) for v in self._atlas.views.values() if v.measured is not None and v.map_id >= 0]

    def snapshot(self) -> DenseModel:
        """A coarse surface of the active map."""
        return self._fuse(2.5)

    def finish(self, update: MapUpdate) -> DenseModel:
        """The surface of the active map at the final poses."""
        self._advance(update, final=True)
        return self._fuse(1)

    def _advance(self, update: MapUpdate, final: bool) -> list[DepthMap]:
        self._atlas.follow(update)
        self._active_map = update.active_map
        views, done = self._atlas.views, []
        self._waiting = [key for key in self._waiting if key in views]
        for view in [views[key] for key in self._waiting]:
            if view.map_id < 0 or len(view.points()) < LEAST_POINTS:
                continue
            later = update.keyframes[update.keyframes > view.id]
            if not final and (view.is_photo or len(later) < 2):
                continue
            self._waiting.remove(view.id)
            sources = select_sources(view, self._atlas.near(view, 40))
            if sources and (found := measure(view, sources)):
                view.sources, view.scale = [source.id for source in sources], 1.0
                origin = np.zeros(found[0].shape, np.uint8)
                view.measured = DepthMap(
                    view.id, view.time, view.map_id, view.ideal, view.world_from_cam, *found, origin, view.colour()
                )
                done.append(view.measured)
        return done

    def _current(self, view: View) -> DepthMap:
        assert view.measured is not None
        depth = view.measured.depth * np.float32(view.scale)
        return replace(view.measured, map_id=view.map_id, world_from_cam=view.world_from_cam, depth=depth)

    def _fuse(self, coarseness: float) -> DenseModel:
        maps = {m.keyframe: m for m in self.depth_maps() if m.map_id == self._active_map}
        views = [self._atlas.views[key] for key in maps]
        if not views:
            return empty_model()
        agreed = [agree(maps[v.id], [maps[o.id] for o in self._atlas.near(v, 12, True)], 0.8) for v in views]
        voxel = coarseness * 1.8 * np.median([np.median(v.sightings["depth"]) / v.ideal.focal_px for v in views])
        volume = Volume(float(voxel), views[0].centre)
        for depth_map, keys in zip(agreed, [volume.reserve(m) for m in agreed]):
            volume.add(depth_map, keys)
        return volume.surface(1.0)
