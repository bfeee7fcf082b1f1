"""A map as a binary COLMAP model: cam_from_world with w first, and pixel centres at halves."""

import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ...geometry.camera import Camera
from ...geometry.poses import invert, transform
from ...records import SparseModel
from ..map_file import MapFile
from ..tum import quaternion_of

PINHOLE, OPENCV, OPENCV_FISHEYE, FULL_OPENCV = 1, 4, 5, 6
_FEATURE = np.dtype([("pixel", "<f8", 2), ("point", "<i8")])
_POINT = np.dtype([("id", "<u8"), ("xyz", "<f8", 3), ("rgb", "u1", 3), ("error", "<f8"), ("length", "<u8")])


def write_colmap(folder: Path, model: SparseModel, map_file: MapFile) -> None:
    """cameras.bin, images.bin, points3D.bin and images/. Ids count from 1."""
    (folder / "images").mkdir(parents=True)
    fields = map_file.keyframe_fields()
    names = _image_names({keyframe: fields[keyframe] for keyframe in model.keyframes.tolist()})
    observations = model.observations[np.isin(model.observations["keyframe"], model.keyframes)]
    observations = observations[np.argsort(observations["keyframe"], kind="stable")]
    starts, ends = (np.searchsorted(observations["keyframe"], model.keyframes, side) for side in ("left", "right"))
    tracks, errors_px = np.empty((len(observations), 2), "<u4"), np.empty(len(observations))
    images = []
    for keyframe, cam_from_world, start, end in zip(names, invert(model.world_from_cam), starts, ends):
        seen, camera_id = observations[start:end], fields[keyframe]["camera_id"]
        tracks[start:end, 0], tracks[start:end, 1] = keyframe + 1, np.arange(len(seen))
        pixels = model.cameras[camera_id].project(transform(cam_from_world, model.points[seen["point"]]))
        errors_px[start:end] = np.nan_to_num(np.linalg.norm(pixels - seen["pixel"], axis=1))
        features = np.empty(len(seen), _FEATURE)
        features["pixel"], features["point"] = seen["pixel"] + 0.5, seen["point"] + 1
        pose = (*np.roll(quaternion_of(cam_from_world), 1), *cam_from_world[:3, 3])
        head = struct.pack("<I7dI", keyframe + 1, *pose, camera_id + 1) + names[keyframe].encode() + b"\0"
        images.append(head + struct.pack("<Q", len(seen)) + features.tobytes())
        (folder / "images" / names[keyframe]).write_bytes(map_file.jpeg(keyframe))

    used = sorted({fields[keyframe]["camera_id"] for keyframe in names})
    _write_list(folder / "cameras.bin", [_camera(camera_id, model.cameras[camera_id]) for camera_id in used])
    _write_list(folder / "images.bin", images)
    _write_list(folder / "points3D.bin", _points(model, observations["point"], tracks, errors_px))


def read_image_names(folder: Path) -> list[str]:
    """Those in images.bin, as far as it can be read."""
    names, start = [], 8
    with suppress(OSError, ValueError, OverflowError, struct.error):
        data = (folder / "images.bin").read_bytes()
        while start < len(data):
            end = data.index(0, start := start + struct.calcsize("<I7dI"))
            names.append(data[start:end].decode())
            start = end + 9 + _FEATURE.itemsize * struct.unpack_from("<Q", data, end + 1)[0]
    return names


def _image_names(fields: dict[int, dict[str, Any]]) -> dict[int, str]:
    """The input files' own names where those tell the keyframes apart, else the keyframes' ids."""
    stems = [Path(entry["name"]).stem for entry in fields.values()]
    if not all(stem and stem.isprintable() for stem in stems) or len(set(stems)) < len(stems):
        stems = [f"{keyframe:06d}" for keyframe in fields]
    return {keyframe: f"{stem}.jpg" for keyframe, stem in zip(fields, stems)}


def _camera(camera_id: int, camera: Camera) -> bytes:
    d = camera.distortion
    if camera.model == "equidistant":
        kind = OPENCV_FISHEYE
    elif any(d[4:]):
        kind, d = FULL_OPENCV, (*d, 0, 0, 0)[:8]
    else:
        kind, d = (OPENCV, d[:4]) if any(d) else (PINHOLE, ())
    values = (camera.fx, camera.fy, camera.cx + 0.5, camera.cy + 0.5, *d)
    return struct.pack(f"<IiQQ{len(values)}d", camera_id + 1, kind, *camera.size, *values)


def _points(model: SparseModel, point_of: np.ndarray, tracks: np.ndarray, errors_px: np.ndarray) -> list[bytes]:
    lengths = np.bincount(point_of, minlength=len(model.points))
    points = np.empty(len(lengths), _POINT)
    points["id"], points["xyz"], points["rgb"] = np.arange(len(points)) + 1, model.points, model.colours
    points["error"] = np.bincount(point_of, errors_px, len(points)) / np.maximum(lengths, 1)
    points["length"] = lengths
    heads, size = points.tobytes(), _POINT.itemsize
    tails, bounds = tracks[np.argsort(point_of, kind="stable")].tobytes(), [0, *(8 * np.cumsum(lengths)).tolist()]
    return [heads[i * size : (i + 1) * size] + tails[bounds[i] : bounds[i + 1]] for i in np.flatnonzero(lengths)]


def _write_list(path: Path, entries: list[bytes]) -> None:
    path.write_bytes(struct.pack("<Q", len(entries)) + b"".join(entries))
