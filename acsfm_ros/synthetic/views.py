"""Images of a scene: one view, or a whole walk that is rendered as it is read."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ..geometry.camera import Camera
from ..geometry.poses import Trajectory, angle_of, interpolate, invert
from ..records import Frame
from .raycast import SHADOW_M, cast_tiles
from .rooms import building, furnished_room
from .scene import Box
from .walks import building_walk, room_walk

CAMERA = Camera.pinhole(640, 480, 500, 500, 319.5, 239.5)
TILE, ROW_TILE = (16, 16), (1, 128)
FILTER_PX = 1.3
OPTICS_PX = 0.6
BLUR_SAMPLES = 5


@dataclass(frozen=True)
class Effects:
    """What a real camera does to the image. Poses and depth hold for the middle of the exposure and the middle row."""

    blur_s: float = 0.0
    """The exposure time."""
    rolling_shutter_s: float = 0.0
    """The time from the first row to the last."""
    exposure_stops: float = 0.0
    """The gain swings this far either way, every three seconds."""
    noise: float = 0.0
    """The standard deviation of each pixel, in grey levels."""


@functools.lru_cache(maxsize=4)
def _tiles(camera: Camera, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Unit rays (t, 3, p), the inward normals (t, 4, 3) of planes round them, and the row (t,) of each tile."""
    rows, columns = -(-camera.height // shape[0]), -(-camera.width // shape[1])
    v, u = np.mgrid[: rows * shape[0], : columns * shape[1]]
    pixels = np.stack([np.minimum(u, camera.width - 1), np.minimum(v, camera.height - 1)], -1)
    rays = camera.bearings(pixels.reshape(-1, 2)).reshape(rows, shape[0], columns, shape[1], 3)
    rays = np.ascontiguousarray(rays.transpose(0, 2, 4, 1, 3), np.float32).reshape(rows * columns, 3, -1)
    middle = rays.mean(2)
    down = np.cross(middle, [1, 1e-3, 1e-3])
    across = np.cross(down, middle)
    sides = np.stack([down, -down, across, -across], 1)
    slopes = ((sides @ rays) / (middle[:, None] @ rays)).max(2) + 1e-4
    return rays, slopes[..., None] * middle[:, None] - sides, np.repeat(np.arange(rows), columns)


class _Stage:
    """A scene as the arrays that the ray caster takes."""

    def __init__(self, scene: Sequence[Box]) -> None:
        rows = [[*b.centre, *np.divide(b.size, 2), np.cos(b.yaw), np.sin(b.yaw), *b.colour[::-1], 0] for b in scene]
        self.boxes = np.array(rows, np.float32).reshape(-1, 12)
        self.velocities = np.array([box.velocity for box in scene], np.float32).reshape(-1, 3)
        self.layers = np.zeros((len(scene), max((len(box.material) for box in scene), default=0), 8), np.float32)
        for index, box in enumerate(scene):
            for k, (width, height, turn, *look) in enumerate(box.material):
                cos, sin, seed = np.cos(turn), np.sin(turn), (box.texture * 8 + k) % 2**24
                self.layers[index, k] = [cos / width, sin / width, -sin / height, cos / height, *look, seed]

    def cast(self, camera: Camera, poses: np.ndarray, time: float) -> tuple[np.ndarray, np.ndarray]:
        """BGR (h, w, 3) and depth (h, w) for world_from_cam: one (1, 4, 4), or one for each row (h, 4, 4)."""
        shape = TILE if len(poses) == 1 else ROW_TILE
        rays, planes, tile_rows = _tiles(camera, shape)
        boxes = self.boxes.copy()
        boxes[:, :3] += time * self.velocities
        eye = poses[len(poses) // 2, :3, 3]
        (x, y, z), cos, sin = (eye - boxes[:, :3]).T, boxes[:, 6], boxes[:, 7]
        beyond = np.abs(np.column_stack([cos * x + sin * y, cos * y - sin * x, z])) - boxes[:, 3:6]
        boxes[:, 11] = np.linalg.norm(np.maximum(beyond, 0), axis=1) - np.linalg.norm(poses[0, :3, 3] - eye)
        ahead = (boxes[:, :3] - eye) @ poses[len(poses) // 2, :3, 2]
        aside = np.sqrt(np.maximum(x * x + y * y + z * z - ahead**2, 0))
        field = np.arccos(rays[:, 2].min()) + angle_of(invert(poses[0]) @ poses[-1])
        off_view = aside * np.cos(field) - ahead * np.sin(field) - np.linalg.norm(boxes[:, 3:6], axis=1)
        order = np.flatnonzero((off_view < 2 * SHADOW_M) | (field > np.pi / 2))
        order = order[np.argsort(boxes[order, 11], kind="stable")]
        poses = poses[np.minimum(tile_rows, len(poses) - 1)].astype(np.float32)
        planes = (planes @ np.ascontiguousarray(poses[:, :3, :3].swapaxes(1, 2))).astype(np.float32)
        colours, ranges = np.empty(rays.shape, np.uint8), np.empty(rays.shape[::2], np.float32)
        cast_tiles(rays, planes, poses, boxes[order], self.layers[order], FILTER_PX / camera.focal_px, colours, ranges)

        def untile(values: np.ndarray) -> np.ndarray:
            grid = values.reshape(tile_rows[-1] + 1, -1, *shape).swapaxes(1, 2)
            return np.ascontiguousarray(grid.reshape(len(grid) * shape[0], -1)[: camera.height, : camera.width])

        ranges[np.isinf(ranges)] = np.nan
        image = cv2.merge([untile(colours[:, channel]) for channel in range(3)])
        return cv2.GaussianBlur(image, (3, 3), OPTICS_PX), untile(ranges * rays[:, 2])


def render(
    scene: Sequence[Box], world_from_cam: np.ndarray, camera: Camera = CAMERA, time: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """One view: uint8 BGR (h, w, 3), and float32 depth (h, w) along optical z, NaN where nothing is hit."""
    return _Stage(scene).cast(camera, world_from_cam[None], time)


class Walk:
    """A scene filmed along a trajectory. Iterating gives `Frame`s; nothing is rendered until it is asked for."""

    def __init__(self, scene: Sequence[Box], trajectory: Trajectory, camera: Camera, effects: Effects) -> None:
        self.scene, self.trajectory, self.camera, self.effects = scene, trajectory, camera, effects
        self.times, self.world_from_cam = trajectory.times, trajectory.world_from_cam
        self._stage = _Stage(scene)

    def __len__(self) -> int:
        return len(self.times)

    def __iter__(self) -> Iterator[Frame]:
        for index, time in enumerate(self.times):
            yield Frame.from_image(self.image(index), float(time), self.camera)

    def depth(self, index: int) -> np.ndarray:
        """float32 (h, w) along optical z at the frame's own pose, NaN where nothing is hit."""
        return self._stage.cast(self.camera, self.world_from_cam[index][None], self._elapsed(index))[1]

    def image(self, index: int) -> np.ndarray:
        """uint8 BGR (h, w, 3), with the effects."""
        effects, elapsed = self.effects, self._elapsed(index)
        delays = np.linspace(-0.5, 0.5, BLUR_SAMPLES) * effects.blur_s if effects.blur_s else [0.0]
        images = [self._stage.cast(self.camera, self._row_poses(index, late), elapsed + late)[0] for late in delays]
        if len(images) == 1 and not effects.exposure_stops and not effects.noise:
            return images[0]
        gain = 2 ** (effects.exposure_stops * float(np.sin(2 * np.pi * elapsed / 3)))
        image = np.sum(images, 0, dtype=np.float32) * (gain / len(images))
        if effects.noise:
            random = np.random.default_rng(index % len(self))
            image += effects.noise * random.standard_normal((*image.shape[:2], 1), np.float32)
        return cv2.convertScaleAbs(np.maximum(image, 0))

    def _elapsed(self, index: int) -> float:
        return float(self.times[index] - self.times[0])

    def _row_poses(self, index: int, delay_s: float) -> np.ndarray:
        readout_s = self.effects.rolling_shutter_s
        if not readout_s:
            return self._pose_after(index, delay_s)[None]
        first, last = (self._pose_after(index, delay_s + half * readout_s) for half in (-0.5, 0.5))
        return np.array([interpolate(first, last, share) for share in np.linspace(0, 1, self.camera.height)])

    def _pose_after(self, index: int, delay_s: float) -> np.ndarray:
        pose = self.trajectory.at(self.times[index] + delay_s, slack_s=0) if delay_s else None
        return self.world_from_cam[index] if pose is None else pose


def render_walk(
    frames: int = 150,
    seed: int = 0,
    camera: Camera = CAMERA,
    scene: Sequence[Box] | None = None,
    trajectory: Trajectory | None = None,
    effects: Effects | None = None,
) -> Walk:
    """By default, a hand-held walk at 30 Hz round a furnished room; one lap takes 540 frames."""
    scene = furnished_room(seed) if scene is None else scene
    return Walk(scene, room_walk(frames, seed) if trajectory is None else trajectory, camera, effects or Effects())


def render_building_walk(
    frames: int = 10_000, seed: int = 0, camera: Camera = CAMERA, effects: Effects | None = None
) -> Walk:
    """A walk at 30 Hz through ever new rooms, which closes a loop round each block of four."""
    trajectory, blocks = building_walk(frames, seed)
    return Walk(building(2 * blocks, 2, seed), trajectory, camera, effects or Effects())
