"""Which way is up: from the camera's mount if it is known, else from the scene.

Up lies in the plane through the camera and any vertical edge. It is found as the direction that most edges agree on,
near the one that keeps the camera's horizon and its path level.
"""

import cv2
import numpy as np

from ..geometry.camera import Camera
from ..geometry.patches import Packed, structure
from ..geometry.poses import pose_from
from .map import Map

GRID_PX, MOST_EDGES, MOST_KEYFRAMES = 18, 200, 40
TOLERATED_RAD, TOLERATED_METRIC_RAD = 0.15, 0.01
"""A running map is turned only when it leans by more, since every turn makes the published pose jump."""


UNNOTICED = 0.003
"""Or when that jump is below this share of the scene's distance."""
YOUNG = 9
"""Edges are taken from so many first keyframes, and then from every fourth."""


CANDIDATES, HABIT = 300, 2.0
"""So many of the most usual directions are tried, and unusual ones are marked down at this rate."""
_HEIGHTS, _AROUND = (
    np.linspace(-1, 1, 4000),
    np.arange(4000) * np.pi * (3 - 5**0.5),
)  # a Fibonacci sphere, 3 degrees apart
_DIRECTIONS = np.column_stack(
    [np.sqrt(1 - _HEIGHTS**2) * [np.cos(_AROUND), np.sin(_AROUND)][i] for i in (0, 1)] + [_HEIGHTS]
)


class Level:
    def __init__(self, world: Map) -> None:
        self._world = world
        self.base_from_cam: np.ndarray | None = None
        self._edges: dict[int, np.ndarray] = {}
        self._checked: dict[int, int] = {}
        """How many keyframes each map had when it was last checked."""

    def look_at(self, keyframe: int, image: Packed, camera: Camera) -> None:
        """Keep the bearings of a keyframe's straightest edges and the normals of their planes, in its frame."""
        if self.base_from_cam is not None or (len(self._edges) > YOUNG and keyframe % 4):
            return
        pixels = np.mgrid[8 : camera.width - 8 : GRID_PX, 8 : camera.height - 8 : GRID_PX].reshape(2, -1).T
        xx, xy, yy, _ = structure(image, np.array(pixels, np.float32, order="C"))
        straightness = np.hypot(xx - yy, 2 * xy) / (xx + yy + 1)
        best = np.argsort(-straightness)[: min(MOST_EDGES, np.count_nonzero(straightness > 0.85))]
        angle = np.arctan2(2 * xy[best], (xx - yy)[best]) / 2
        along = np.column_stack([-np.sin(angle), np.cos(angle)])
        bearings = camera.bearings(pixels[best])
        normals = np.cross(bearings, camera.bearings(pixels[best] + along))
        self._edges[keyframe] = np.array(
            [bearings, normals / np.linalg.norm(normals, axis=1, keepdims=True)], np.float32
        )
        if len(self._edges) % 64 == 0:
            self._edges = {
                key: self._edges[key] for key in self._edges if key == keyframe or self._world.row_of(key) is not None
            }

    def up(self, rows: np.ndarray) -> np.ndarray:
        """The unit vector, in the world of these keyframes."""
        poses, keyframes = self._world.poses[rows], self._world.keyframes[rows]
        if self.base_from_cam is not None:
            return _unit((poses[:, :3, :3] @ self.base_from_cam[2, :3]).sum(axis=0))
        head = _unit(-poses[:, :3, 1].sum(axis=0))
        path = (poses[:, :3, 3] - poses[:, :3, 3].mean(axis=0)) / keyframes["distance"].mean()
        travel = path.T @ path / len(rows)
        habit = poses[:, :3, 0].T @ poses[:, :3, 0] / len(rows) + travel / (np.trace(travel) + 0.05)
        habit += 0.15 * (np.eye(3) - np.outer(head, head))
        seen = [(pose, self._edges[key]) for pose, key in zip(poses, keyframes["id"]) if key in self._edges]
        seen = seen[:: len(seen) // MOST_KEYFRAMES + 1]
        edges = np.hstack([np.empty((2, 0, 3)), *(edges @ pose[:3, :3].T for pose, edges in seen)])
        candidates = _DIRECTIONS[_DIRECTIONS @ head > 0.6]
        upward = np.maximum(candidates @ poses[:, :3, 2].mean(axis=0), 0)  # cameras look down more often than up
        odd = ((candidates @ habit) * candidates).sum(axis=1) + upward**2
        candidates, odd = candidates[np.argsort(odd)[:CANDIDATES]], np.sort(odd)[:CANDIDATES]
        few = edges[:, :: edges.shape[1] // 600 + 1]
        up = candidates[np.argmax((_agreement(few, candidates.T, 0.04).sum(axis=0) + 1) * np.exp(-HABIT * odd))]
        habit -= 0.14 * (np.eye(3) - np.outer(head, head))
        for tolerance in np.geomspace(0.05, 0.02, 8):
            weights = _agreement(edges, up, tolerance)
            up = _least((edges[1].T * weights) @ edges[1] + (0.005 * weights.sum() + 1) * habit, up)
        return up

    def correction(self, rows: np.ndarray, final: bool) -> np.ndarray:
        """The rotation that levels a map: when it starts, when it has doubled and leans, and at the end."""
        first = self._world.keyframes[rows[0]]
        checked = self._checked.get(first["map"], 0)

        if len(rows) < 2 * checked and not final:
            return np.eye(3)
        self._checked[first["map"]], up = len(rows), self.up(rows)
        lean = np.arccos(np.clip(up[2], -1, 1))
        is_exact = first["metric"] or self.base_from_cam is not None
        reach = np.linalg.norm(self._world.poses[rows[-1], :3, 3]) / first["distance"]
        is_unnoticed = not checked or lean * reach < UNNOTICED
        if not (final or is_unnoticed) and lean < (TOLERATED_METRIC_RAD if is_exact else TOLERATED_RAD):
            return np.eye(3)
        return cv2.Rodrigues(lean * _unit(np.array([up[1] + 1e-12, -up[0], 0])))[0]


def base_at_origin(world_from_base: np.ndarray) -> np.ndarray:
    """The shift and turn about z that put a robot at the origin, heading along x."""
    turn = cv2.Rodrigues(np.array([0, 0, -np.arctan2(world_from_base[1, 0], world_from_base[0, 0])]))[0]
    return pose_from(turn, -turn @ world_from_base[:3, 3])


def _agreement(edges: np.ndarray, ups: np.ndarray, tolerance_rad: float) -> np.ndarray:
    """Near 1 for an edge that points, in the image, within the tolerance of where a vertical would."""
    sines = (edges[1] @ ups) ** 2 / (1.001 - (edges[0] @ ups) ** 2)
    return 1 / (1 + sines / tolerance_rad**2) ** 2


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) + 1e-300)


def _least(form: np.ndarray, side: np.ndarray) -> np.ndarray:
    """The unit vector on this side that minimises a quadratic form."""
    vector = np.linalg.eigh(form)[1][:, 0]
    return vector if vector @ side > 0 else -vector
