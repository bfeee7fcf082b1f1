"""`dense_mapper`: depth, the dense cloud, the mesh and the occupancy grid."""

from dataclasses import replace
from typing import Any

import numpy as np
from nav_msgs.msg import OccupancyGrid as GridMessage
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from std_msgs.msg import Header
from visualization_msgs.msg import Marker, MarkerArray

from ...dense import DenseMapper
from ...io.export.grid import OccupancyGrid, occupancy_grid
from ...io.formats.anchor_files import load_anchors
from ...io.formats.settings import read_mask
from ...records import DenseModel, DepthMap, MapUpdate
from ..node import OK, Status
from ..publish.messages import cloud_message, grid_message, header_of, image_message, info_message, marker_bytes
from ..publish.snapshots import Snapshot
from ..settings import path_of
from ..transport.protocol import DENSE, Export, Exported, Step
from .follower import FollowerNode

MAX_TRIANGLES = 100_000
RETRY_S = 0.1
"""How soon a snapshot that was not yet due is tried again."""


class DenseNode(FollowerNode):
    role = DENSE

    def __init__(self) -> None:
        super().__init__()
        self._depth = self.create_publisher(Image, "acsfm/depth", 5)
        self._depth_info = self.create_publisher(CameraInfo, "acsfm/camera_info", 5)
        self._cloud = Snapshot(self, PointCloud2, "dense_cloud", 0.4)
        self._mesh = Snapshot(self, MarkerArray, "mesh", 2.0)
        self._grid = Snapshot(self, GridMessage, "map", 1.0)
        self.create_timer(RETRY_S, self._retry, clock=self.steady)

    def new_stage(self) -> DenseMapper:
        self._update: MapUpdate | None = None
        self._stamps_ns: dict[int, int] = {}
        self._stamp_ns = self._depth_maps = 0
        mask = read_mask(path_of(self.settings.mask_file)) if self.settings.mask_file else None
        return DenseMapper(self.settings.config, load_anchors(self.settings.config), mask)

    def on_reset(self) -> None:
        header, nothing = self._header(), np.empty((0, 3), np.uint8)
        self._cloud.clear(cloud_message(header, nothing, nothing))
        self._mesh.clear(marker_bytes(header, "mesh", Marker.TRIANGLE_LIST, nothing, nothing))
        self._clear_grid()

    def _clear_grid(self) -> None:
        self._grid.clear(grid_message(self._header(), OccupancyGrid(np.full((1, 1), -1, np.int8), 0.05, (0, 0, 0))))

    def apply(self, step: Step) -> None:
        for keyframe, stamp_ns in zip(step.keyframes, step.stamps_ns):
            self._stamps_ns[keyframe.id] = stamp_ns
            self.stage.add_keyframe(keyframe)
        update = _seen_from_home(step.update)
        if self._update and self._update.metric and not update.metric:  # its scale has been refuted
            self._clear_grid()
        self._update = update
        for depth_map in self.stage.add_update(update):
            self._publish_depth(depth_map, update)
        for culled in step.update.culled.tolist():
            self._stamps_ns.pop(culled, None)
        self._refresh()

    def process(self, record: Any) -> None:
        if isinstance(record, Export):
            height_m = self.settings.camera_height_m
            others = {
                key: (surface, occupancy_grid(depth_maps, height_m) if key in record.metric_maps else None)
                for key, (surface, depth_maps) in self.stage.finish_others(record.update).items()
            }
            dense = self.stage.finish(record.update)
            self.send(self.to_sfm, Exported(record.number, dense, self._occupancy(record.update), others))
            self._depth_maps += 1
            live, saved = self._update, record.update
            if live and (live.active_map != saved.active_map or not np.array_equal(live.map_ids, saved.map_ids)):
                self.stage.add_update(live)  # the topics show all of `map`, as it is now
        else:
            super().process(record)

    def _retry(self) -> None:
        if not self.work.backlog:
            self.work.put(self._refresh)

    def own_status(self) -> Status:
        return OK, "running" if self.settings.dense else "idle, since dense is false"

    def values(self) -> dict[str, object]:
        return super().values() | {"depth_maps": self._depth_maps, "rate_hz": self.rate_hz("depth", self._depth_maps)}

    def _header(self) -> Header:
        """Stamped with the newest keyframe that has depth."""
        return header_of(self.settings.map_frame, self._stamp_ns)

    def _publish_depth(self, depth_map: DepthMap, update: MapUpdate) -> None:
        self._depth_maps += 1
        self._stamp_ns = self._stamps_ns.get(depth_map.keyframe, self._stamp_ns)
        if update.metric and depth_map.map_id == update.active_map:
            header = header_of(self.settings.camera_frame, self._stamp_ns)
            self._depth_info.publish(info_message(header, depth_map.camera))
            self._depth.publish(image_message(header, depth_map.depth.astype("<f4"), "32FC1"))

    def _refresh(self) -> None:
        if not self._depth_maps or (update := self._update) is None:
            return
        version = self.epoch, self._depth_maps, update.corrections, update.active_map
        header, surface = self._header(), self.stage.snapshot
        self._cloud.refresh(version, lambda: _cloud_message(header, surface(mesh=False)))
        self._mesh.refresh(version, lambda: _mesh_bytes(header, surface(mesh=True)))
        self._grid.refresh(version, lambda: self._grid_message(header, update))

    def _grid_message(self, header: Header, update: MapUpdate) -> GridMessage | None:
        if update.metric and self.settings.anchors:
            self.stage.snapshot(mesh=False)  # it adds the anchors' obstacles, also when nobody asks for the cloud
        grid = self._occupancy(update)
        return grid_message(header, grid) if grid else None

    def _occupancy(self, update: MapUpdate) -> OccupancyGrid | None:
        if not update.metric:
            return None
        views = [view for view in self.stage.depth_maps() if view.map_id == update.active_map]
        return occupancy_grid(views, self.settings.camera_height_m)


def _seen_from_home(update: MapUpdate) -> MapUpdate:
    """The stage shows the active map, and the topics must show `map` wherever the camera is."""
    home = update.home
    return replace(update, active_map=home.map_id, metric=home.metric) if home.map_id >= 0 else update


def _cloud_message(header: Header, surface: DenseModel) -> PointCloud2:
    return cloud_message(header, surface.points, surface.colours, surface.source)


def _mesh_bytes(header: Header, surface: DenseModel) -> bytes:
    """One colour for each triangle. Too large a mesh has its vertices merged in ever larger cubes."""
    vertices, triangles = surface.vertices, surface.triangles
    cube = float(np.linalg.norm(np.diff(vertices[triangles[:100, :2]], axis=1), axis=2).mean()) if len(triangles) else 0
    while len(triangles) > MAX_TRIANGLES:
        cube *= 1.1 * (len(triangles) / MAX_TRIANGLES) ** 0.5
        cells = np.floor(vertices / cube).astype(np.int64) @ [1 << 42, 1 << 21, 1]
        _, first, cell_of = np.unique(cells, return_index=True, return_inverse=True)
        merged = first[cell_of][surface.triangles]
        triangles = merged[(merged != np.roll(merged, 1, axis=1)).all(axis=1)]
    colours = surface.vertex_colours[triangles].mean(axis=1)
    return marker_bytes(header, "mesh", Marker.TRIANGLE_LIST, vertices[triangles].reshape(-1, 3), colours)
