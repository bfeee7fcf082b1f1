"""One picture of a result: the geometry from behind the camera's path and from above, beside a view of the input."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from ...geometry.poses import invert, pose_from, transform
from ...jit import F32x2, F64x2, U8x2, U8x3, kernel
from ...records import DenseModel, SparseModel

MAIN_SIZE, SIDE_SIZE, CAPTION_PX = (1120, 840), (480, 420), 48
BACKGROUND, TEXT = (38, 32, 28), (225, 220, 215)
MAX_POINTS = 600_000
FRUSTA = 30


class _Cloud(NamedTuple):
    points: np.ndarray
    normals: np.ndarray
    """Zero where unknown."""
    colours: np.ndarray
    spacing: float
    """Between neighbours; 0 for a sparse cloud."""


def render_preview(
    sparse: SparseModel, dense: DenseModel | None, level_from_world: np.ndarray, photo: np.ndarray, caption: str
) -> np.ndarray:
    """A BGR image. Surfaces that face away are left out, which opens a room like a doll's house."""
    cloud = _cloud(sparse, dense)
    poses = level_from_world @ (sparse.trajectory.world_from_cam if sparse.trajectory else sparse.world_from_cam)
    sample = transform(level_from_world, cloud.points[:: len(cloud.points) // 5000 + 1])
    if len(sample):
        away = np.linalg.norm(sample - np.median(sample, axis=0), axis=1)
        sample = sample[away <= np.percentile(away, 97 if cloud.spacing else 88)]
    subject = np.concatenate([sample, poses[:, :3, 3]])
    forward = poses[:, :3, 2].mean(0)
    heading = math.atan2(forward[1], forward[0])

    def panel(size: tuple[int, int], pitch_deg: float, distance: float) -> np.ndarray:
        screen_from_level, eye = _viewpoint(subject, heading, math.radians(pitch_deg), distance, size)
        image = _draw_cloud(cloud, screen_from_level @ level_from_world, transform(invert(level_from_world), eye), size)
        _draw_path(image, screen_from_level, poses, 0.012 * float(np.linalg.norm(np.ptp(subject, axis=0))))
        return image

    side = np.vstack([_labelled(panel(SIDE_SIZE, 90, 20), "from above"), _labelled(_boxed(photo), "a keyframe")])
    picture = np.hstack([panel(MAIN_SIZE, 32, 1.1), side])
    picture[:, MAIN_SIZE[0]] = picture[SIDE_SIZE[1], MAIN_SIZE[0] :] = 70
    return np.vstack([picture, _labelled(np.full((CAPTION_PX, picture.shape[1], 3), 20, np.uint8), caption)])


def _cloud(sparse: SparseModel, dense: DenseModel | None) -> _Cloud:
    if dense is None or not len(dense.triangles):
        points = np.array(sparse.points, order="C")
        lightened = (70 + 0.72 * sparse.colours).astype(np.uint8, order="C")
        return _Cloud(points, np.zeros(points.shape, np.float32), lightened, 0.0)
    a, b, c = dense.vertices[dense.triangles[:: len(dense.triangles) // 5000 + 1]].transpose(1, 0, 2)
    area = np.linalg.norm(np.cross(b - a, c - a), axis=1).mean() / 2 * len(dense.triangles)
    stride = len(dense.points) // MAX_POINTS + 1
    points, normals, colours = (np.array(a[::stride], order="C") for a in (dense.points, dense.normals, dense.colours))
    return _Cloud(np.asarray(points, np.float64), normals, colours, math.sqrt(area / max(len(points), 1)))


def _viewpoint(
    subject: np.ndarray, heading: float, pitch: float, distance: float, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """A 3x4 projection that fills the panel with the subject from `distance` times its size away, and its centre."""
    right = np.array([math.sin(heading), -math.cos(heading), 0])
    ahead = np.array([math.cos(heading) * math.cos(pitch), math.sin(heading) * math.cos(pitch), -math.sin(pitch)])
    extent = max(float(np.linalg.norm(np.ptp(subject, axis=0))), 1e-6)
    eye = (subject.min(0) + subject.max(0)) / 2 - ahead * distance * extent
    eye_from_level = invert(pose_from(np.column_stack([right, np.cross(ahead, right), ahead]), eye))
    local = transform(eye_from_level, subject)
    flat = local[:, :2] / local[:, 2:]
    focal = 0.9 * (size / np.maximum(np.ptp(flat, axis=0), 1e-6)).min()
    cx, cy = np.divide(size, 2) - focal * (flat.min(0) + flat.max(0)) / 2
    return np.array([[focal, 0, cx], [0, focal, cy], [0, 0, 1]]) @ eye_from_level[:3], eye[None]


def _draw_cloud(cloud: _Cloud, screen_from_world: np.ndarray, eye: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    image = np.full((size[1], size[0], 3), BACKGROUND, np.uint8)
    nearness = np.zeros(image.shape[:2], np.float32)
    focal = float(np.linalg.norm(np.cross(screen_from_world[0, :3], screen_from_world[2, :3])))
    least_px = 0.5 if cloud.spacing else size[0] / 750
    _splat(*cloud[:3], screen_from_world, eye, 0.95 * focal * cloud.spacing, least_px, image, nearness)
    if not cloud.spacing:
        return image
    # Darken what lies just behind an edge, so that shapes stand out without lighting.
    behind = (cv2.dilate(nearness, np.ones((3, 3), np.uint8)) - nearness) * focal / np.maximum(nearness, 1e-30)
    shade = np.where(nearness > 0, 1 - np.clip(behind / 80 - 0.05, 0, 0.5), 1).astype(np.float32)
    return cv2.multiply(image, cv2.merge([shade] * 3), dtype=cv2.CV_8U)


def _draw_path(image: np.ndarray, screen_from_level: np.ndarray, poses: np.ndarray, frustum: float) -> None:
    """From yellow at the start to red at the end."""

    def line(points: np.ndarray, index: int, thickness: int) -> None:
        screen = transform(screen_from_level, points)
        sixteenths = np.clip(16 * screen[:, :2] / screen[:, 2:], -1e6, 1e6).astype(np.int32)
        cv2.polylines(image, [sixteenths], False, (60, 230 - 170 * index / len(poses), 255), thickness, cv2.LINE_AA, 4)

    corners = frustum * np.array([[0, 0, 0], [-0.6, -0.45, 1], [0.6, -0.45, 1], [0.6, 0.45, 1], [-0.6, 0.45, 1]])
    step = len(poses) // FRUSTA + 1
    for index in range(0, len(poses), step):
        line(poses[index : index + step + 1, :3, 3], index, 2 if image.shape[1] > SIDE_SIZE[0] else 1)
        line(transform(poses[index], corners[[0, 1, 2, 0, 3, 4, 0, 1, 4, 3, 2]]), index, 1)


def _boxed(photo: np.ndarray) -> np.ndarray:
    scale = min(SIDE_SIZE[0] / photo.shape[1], (SIDE_SIZE[1] - CAPTION_PX) / photo.shape[0])
    small = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    box = np.full((SIDE_SIZE[1], SIDE_SIZE[0], 3), BACKGROUND, np.uint8)
    top, left = (SIDE_SIZE[1] + CAPTION_PX - small.shape[0]) // 2, (SIDE_SIZE[0] - small.shape[1]) // 2
    box[top : top + small.shape[0], left : left + small.shape[1]] = small
    return box


def _labelled(image: np.ndarray, text: str) -> np.ndarray:
    return cv2.putText(image, text, (16, 31), cv2.FONT_HERSHEY_SIMPLEX, 0.6, TEXT, 1, cv2.LINE_AA)


@kernel
def _splat(
    points: F64x2,
    normals: F32x2,
    colours: U8x2,
    screen: F64x2,
    eye: F64x2,
    radius: float,
    least_px: float,
    image: U8x3,
    nearness: F32x2,
) -> None:
    """Draw each point that faces the eye as a square `radius` / depth pixels to each side, the nearest on top."""
    height, width = nearness.shape
    for i in range(len(points)):
        u, v, z, facing = screen[0, 3], screen[1, 3], screen[2, 3], 0.0
        for k in range(3):
            u += screen[0, k] * points[i, k]
            v += screen[1, k] * points[i, k]
            z += screen[2, k] * points[i, k]
            facing += normals[i, k] * (eye[0, k] - points[i, k])
        if not (z > 0 and facing >= -0.2 * z and 0 <= u < width * z and 0 <= v < height * z):
            continue
        u, v, half = u / z + 0.5, v / z + 0.5, min(max(radius / z, least_px), 6.0)
        for row in range(max(int(v - half), 0), min(int(v + half), height)):
            for column in range(max(int(u - half), 0), min(int(u + half), width)):
                if nearness[row, column] * z < 1:
                    nearness[row, column] = 1 / z
                    for k in range(3):
                        image[row, column, k] = colours[i, 2 - k]
