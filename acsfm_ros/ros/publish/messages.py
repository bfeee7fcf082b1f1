"""Arrays as standard messages.

rclpy needs an object for each point of a marker and five for each pose of a path, and would hold the GIL for seconds
over a large one. Those two are serialised with one placeholder, which NumPy then replaces, and published as bytes.
"""

import struct

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Point, PoseStamped, Quaternion, TransformStamped, Vector3
from nav_msgs.msg import OccupancyGrid as GridMessage
from nav_msgs.msg import Path
from rclpy.serialization import serialize_message
from sensor_msgs.msg import CameraInfo, Image, PointCloud2, PointField
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from ...geometry.camera import Camera
from ...geometry.poses import Trajectory
from ...io.export.grid import OccupancyGrid
from ...io.tum import quaternion_of

MAX_POINTS, MAX_POSES = 300_000, 10_000
_PLACEHOLDER = -1.2345678e300


def header_of(frame: str, stamp_ns: int) -> Header:
    seconds, nanoseconds = divmod(stamp_ns, 10**9)
    return Header(frame_id=frame, stamp=Time(sec=seconds, nanosec=nanoseconds))


def stamp_ns_of(header: Header) -> int:
    return int(header.stamp.sec * 10**9 + header.stamp.nanosec)


def pose_message(header: Header, pose: np.ndarray) -> PoseStamped:
    message = PoseStamped(header=header)
    position, turn = message.pose.position, message.pose.orientation
    position.x, position.y, position.z = pose[:3, 3].tolist()
    turn.x, turn.y, turn.z, turn.w = quaternion_of(pose).tolist()
    return message


def transform_message(pose: PoseStamped, child: str) -> TransformStamped:
    message, position = TransformStamped(header=pose.header, child_frame_id=child), pose.pose.position
    message.transform.translation = Vector3(x=position.x, y=position.y, z=position.z)
    message.transform.rotation = pose.pose.orientation
    return message


def cloud_message(header: Header, points: np.ndarray, rgb: np.ndarray, source: np.ndarray | None = None) -> PointCloud2:
    """Thinned evenly to `MAX_POINTS`. RViz reads colour from the bits of one FLOAT32."""
    kept = _thinned(len(points), MAX_POINTS)
    names = ["x", "y", "z", "rgb"] + ([] if source is None else ["source"])
    rows = np.empty((len(kept), len(names)), "<f4")
    rows[:, :3] = points[kept]
    rows.view("<u4")[:, 3] = rgb[kept] @ np.array([1 << 16, 1 << 8, 1], np.uint32)
    if source is not None:
        rows[:, 4] = source[kept]
    fields = [PointField(name=name, offset=4 * i, datatype=PointField.FLOAT32, count=1) for i, name in enumerate(names)]
    message = PointCloud2(header=header, height=1, width=len(rows), fields=fields, is_dense=True)
    message.point_step, message.row_step = 4 * len(names), rows.nbytes
    message.data.frombytes(rows.tobytes())
    return message


def image_message(header: Header, image: np.ndarray, encoding: str) -> Image:
    message = Image(header=header, height=image.shape[0], width=image.shape[1], encoding=encoding, step=image[0].nbytes)
    message.data.frombytes(np.ascontiguousarray(image).data.cast("B"))
    return message


def info_message(header: Header, camera: Camera) -> CameraInfo:
    message = CameraInfo(header=header, width=camera.width, height=camera.height, distortion_model=camera.model)
    message.d = list(camera.distortion)
    message.k, message.r = camera.matrix.ravel(), np.eye(3).ravel()
    message.p = (camera.matrix @ np.eye(3, 4)).ravel()
    return message


def grid_message(header: Header, grid: OccupancyGrid) -> GridMessage:
    message = GridMessage(header=header)
    info = message.info
    info.map_load_time, info.resolution = header.stamp, float(grid.resolution_m)
    info.height, info.width = grid.cells.shape
    info.origin.position.x, info.origin.position.y, info.origin.position.z = map(float, grid.origin)
    message.data.frombytes(grid.cells.tobytes())
    return message


def path_bytes(header: Header, trajectory: Trajectory) -> bytes:
    """A serialised Path, thinned evenly to `MAX_POSES`."""
    kept = _thinned(len(trajectory), MAX_POSES)
    stamps_ns = np.rint(trajectory.times[kept] * 1e9).astype(np.int64)
    poses = trajectory.world_from_cam[kept]
    if not len(kept):
        return bytes(serialize_message(Path(header=header)))
    # The first pose ends on a multiple of eight bytes, so all later ones are padded alike.
    first = pose_message(header_of(header.frame_id, int(stamps_ns[0])), poses[0])
    first.pose.orientation = Quaternion(w=_PLACEHOLDER)
    data = bytes(serialize_message(Path(header=header, poses=[first])))
    head = bytearray(data[: data.rindex(struct.pack("d", _PLACEHOLDER)) - 3 * 8])
    name = header.frame_id.encode() + b"\0"
    struct.pack_into("I", head, 16 + len(name) + -len(name) % 4, len(kept))
    layout = [("sec", "i4"), ("nanosec", "u4"), ("length", "u4"), ("name", f"S{len(name)}"), ("pose", "f8", 7)]
    rows = np.zeros(len(kept), np.dtype(layout, align=True))
    rows["sec"], rows["nanosec"] = np.divmod(stamps_ns, 10**9)
    rows["length"], rows["name"] = len(name), name
    rows["pose"] = np.column_stack([poses[:, :3, 3], quaternion_of(poses)])
    return bytes(head) + rows["pose"][0, 3:].tobytes() + rows[1:].tobytes()


def marker_bytes(header: Header, name: str, kind: int, points: np.ndarray, rgb: np.ndarray, width: float = 1) -> bytes:
    """A serialised MarkerArray of one marker: points (n, 3), and uint8 colours for each point or each triangle."""
    width = float(width)
    marker = Marker(header=header, ns=name, type=kind, scale=Vector3(x=width, y=width, z=width))
    marker.color = ColorRGBA(r=1.0, g=1.0, b=1.0, a=1.0)
    if not len(points):  # RViz calls an empty marker an error
        marker.action = Marker.DELETE
        return bytes(serialize_message(MarkerArray(markers=[marker])))
    marker.points, marker.colors = [Point(x=_PLACEHOLDER)], [ColorRGBA()]
    data = bytes(serialize_message(MarkerArray(markers=[marker])))
    start = data.rindex(struct.pack("d", _PLACEHOLDER))
    colours = np.column_stack([rgb / 255, np.ones(len(rgb))]).astype("f4")
    # Points and colours are multiples of eight bytes, so what follows them stays aligned.
    parts = struct.pack("I", len(points)), points.astype("f8").tobytes(), struct.pack("I", len(rgb)), colours.tobytes()
    return b"".join([data[: start - 4], *parts, data[start + 24 + 4 + 16 :]])


def _thinned(count: int, most: int) -> np.ndarray:
    """Indices spread evenly from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)
