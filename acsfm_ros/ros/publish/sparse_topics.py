"""The SfM node's whole-map topics: the path, the sparse cloud and the pose graph."""

import functools
from collections.abc import Callable

import numpy as np
from nav_msgs.msg import Path
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Header
from visualization_msgs.msg import Marker, MarkerArray

from ...geometry.poses import Trajectory
from ...records import SparseModel
from ..node import StageNode
from .messages import cloud_message, marker_bytes, path_bytes
from .snapshots import Snapshot

EDGE_RGB, CAMERA_RGB = (90, 200, 90), (70, 140, 255)
MAX_EDGES = 20_000
# The eight lines of a pyramid that opens along optical z.
_CORNERS = np.array([[0, 0, 0], [-0.6, -0.45, 1], [0.6, -0.45, 1], [0.6, 0.45, 1], [-0.6, 0.45, 1]])
_PYRAMID = _CORNERS[[0, 1, 0, 2, 0, 3, 0, 4, 1, 2, 2, 3, 3, 4, 4, 1]]


class SparseTopics:
    def __init__(self, node: StageNode) -> None:
        self._path = Snapshot(node, Path, "path", 0.9)
        self._cloud = Snapshot(node, PointCloud2, "sparse_cloud", 0.9)
        self._graph = Snapshot(node, MarkerArray, "pose_graph", 0.9)

    def refresh(self, version: object, header: Header, model: Callable[[], SparseModel]) -> None:
        model = functools.cache(model)
        self._path.refresh(version, lambda: path_bytes(header, _whole_path(model())))
        self._cloud.refresh(version, lambda: cloud_message(header, model().points, model().colours))
        self._graph.refresh(version, lambda: _graph_bytes(header, model()))

    def clear(self, header: Header) -> None:
        nothing = np.empty((0, 3), np.uint8)
        self._path.clear(Path(header=header))
        self._cloud.clear(cloud_message(header, nothing, nothing))
        self._graph.clear(marker_bytes(header, "pose_graph", Marker.LINE_LIST, nothing, nothing))


def _whole_path(model: SparseModel) -> Trajectory:
    """One recording after another. Their clocks may differ, which does not matter for drawing."""
    paths = *model.earlier, model.trajectory
    return Trajectory(np.concatenate([p.times for p in paths]), np.concatenate([p.world_from_cam for p in paths]))


def _graph_bytes(header: Header, model: SparseModel) -> bytes:
    """A line for each edge and a pyramid for each keyframe, sized by the depth of the scene."""
    size = 0.03 * float(np.median(model.observations["depth"])) if len(model.observations) else 0.05
    poses = model.world_from_cam
    edges = model.edges[np.isin(model.edges, model.keyframes).all(axis=1)][-MAX_EDGES:]
    order = np.argsort(model.keyframes)
    lines = poses[order[np.searchsorted(model.keyframes, edges, sorter=order)], :3, 3].reshape(-1, 3)
    pyramids = (size * _PYRAMID @ poses[:, :3, :3].swapaxes(1, 2) + poses[:, None, :3, 3]).reshape(-1, 3)
    colours = np.repeat([EDGE_RGB, CAMERA_RGB], [len(lines), len(pyramids)], axis=0)
    return marker_bytes(header, "pose_graph", Marker.LINE_LIST, np.vstack([lines, pyramids]), colours, size / 20)
