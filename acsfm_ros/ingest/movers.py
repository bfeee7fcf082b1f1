"""Things that move through the view, which must not be taken for the scene.

A mover can hold most of the corners, and one camera motion can fit it and half the scene fairly well, so counting
inliers does not find it. But it is an island: corners that move as one, amid others that move otherwise and spread
wider. Those others are the scene. Their motion is fitted without the island, which is then tested against it.
"""

from collections import deque
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ..acransac import Outcome, estimate_essential, estimate_homography
from ..geometry.camera import Camera
from ..geometry.coverage import ISLAND_SHARE, coverage, without

BASELINE = 3
"""Motion is measured over up to so many keyframes."""
FEWEST_ON_ISLAND, FEWEST_IN_SCENE = 15, 30
LARGEST_SHARE = 0.5
"""Of the image. What covers more is the scene."""
COMPACT = 0.75
"""An island's RMS radius is at most this share of the scene's."""
CELLS, COARSE_CELLS = 32, 10
"""Along the image's diagonal: in the grid that outlines an island, and in the one that counts the area of corners."""
MISFIT, FINEST_PX = 4.0, 0.2
"""Corners do not share a motion if they miss it by so many times the scene's median error, which is at least this."""
MODEL_ERROR = 0.1
"""A still thing may miss the scene's motion by this share of the flow, through a wrong lens or a rolling shutter."""
PROBATION, SUSPICION = 60, 2
"""A mover returns to the scene once it has fitted at so many keyframes in a row, and sooner if it never failed to."""
SENTINELS, MARGIN_PX = 60, 12
"""So many of a mover's corners are still followed, to know where it is. No others are kept this near to their hull."""
ITERATIONS, THOROUGH = 60, 500
"""A motion that an island misses is fitted again with more samples."""


@dataclass
class Mover:
    ids: np.ndarray
    claimed: np.ndarray
    """Its tracks that have not been reported yet, followed or not."""
    failures: int = 0
    """At so many keyframes no camera motion explained both it and the scene."""
    keyframes_left: int = SUSPICION

    @property
    def is_proven(self) -> bool:
        return self.failures > 1

    def fail(self) -> None:
        self.failures += 1
        self.keyframes_left = PROBATION if self.is_proven else SUSPICION


class Movers:
    def __init__(self, camera: Camera) -> None:
        self._camera = camera
        self._lenses = [camera] if camera.calibrated else _likely_lenses(camera)
        self._keyframes: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=BASELINE)
        self._movers: list[Mover] = []
        self._reviews = 0
        self.found = np.empty(0, np.int64)
        """The tracks that the last review proved to be on a mover."""

    @property
    def has_new(self) -> bool:
        """Whether the last review gave a mover its proof."""
        return any(mover.failures == 2 and mover.keyframes_left == PROBATION for mover in self._movers)

    def holds(self, ids: np.ndarray) -> np.ndarray:
        """Which of these tracks are on a mover."""
        return np.isin(ids, np.concatenate([m.ids for m in self._movers])) if self._movers else np.zeros(len(ids), bool)

    def remember(self, ids: np.ndarray, pixels: np.ndarray) -> None:
        """A keyframe's tracks."""
        self._keyframes.append((ids, pixels))

    def review(self, ids: np.ndarray, pixels: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """Find and release movers, and clear them out of the half-size mask `allowed`. Gives which tracks to keep."""
        self.found = self.found[:0]
        self._reviews += 1
        # Baselines overlap, so with nothing suspected every second keyframe is enough.
        if self._keyframes and (self._movers or self._reviews <= 2 * BASELINE or self._reviews % 2):
            self._judge(ids, pixels)
        for mover in self._movers:
            if mover.is_proven:
                self.found, mover.claimed = np.union1d(self.found, mover.claimed), mover.claimed[:0]
        if not self._movers:
            return np.ones(len(ids), bool)
        # One with few corners left needs new ones, which it will claim at the next keyframe.
        outlined = [pixels[np.isin(ids, mover.ids)] for mover in self._movers if len(mover.ids) >= SENTINELS / 3]
        clear = without(np.ones_like(allowed), outlined, MARGIN_PX)
        allowed *= clear
        columns, rows = np.clip(pixels / 2, 0, np.subtract(clear.shape[::-1], 1)).astype(int).T
        return self.holds(ids) | (clear[rows, columns] > 0)

    def _judge(self, ids: np.ndarray, pixels: np.ndarray) -> None:
        if self._movers:
            self._grow(*_moves(*self._keyframes[-1], ids, pixels))
        for keyframe in self._keyframes:  # the oldest that shares enough, else the newest. A mover outlasts the scene.
            shared, moves = _moves(*keyframe, ids, pixels)
            if len(shared) > len(ids) / 2 and coverage(moves[:, 2:], pixels) > 1.5 * ISLAND_SHARE:
                break
        scene = ~self.holds(shared)
        self._movers = [mover for mover in self._movers if self._stays(mover, shared, moves, scene)]
        unclaimed = scene = ~self.holds(shared)
        for _ in range(2):  # the first motion may be that of a wall
            if (group := self._commonest(moves, unclaimed, unclaimed)) is None:
                return
            unclaimed, island, rest = unclaimed & ~group, self._island(moves[:, 2:], group, scene), scene & ~group
            if not self._is_surrounded(moves[:, 2:], island, rest):
                continue
            if self._is_surrounded(moves[:, 2:], island, self._dissenters(moves, island, rest)):
                mover = Mover(shared[island], shared[island])
                if not self._fit_together(moves, island, rest):
                    mover.fail()
                if mover.failures or not self._movers:
                    for other in self._movers:  # it was judged against a scene that this one was part of
                        other.failures, other.keyframes_left = 0, SUSPICION
                    self._movers.append(mover)
                    return self._grow(*_moves(*self._keyframes[-1], ids, pixels))

    def _grow(self, ids: np.ndarray, moves: np.ndarray) -> None:
        """Give each mover the corners that go with it now: new ones on it, and no longer those that it has shed."""
        free = np.ones(len(ids), bool)
        for mover in self._movers:
            own = np.isin(ids, mover.ids) & free
            if (group := self._commonest(moves, own, free)) is None:
                mover.ids = ids[:0]
                continue
            others = free & ~group
            if np.count_nonzero(group & ~own) > np.count_nonzero(others):  # just now it moves as the scene does
                group &= own
            island = group & own | self._island(moves[:, 2:], group, others)
            mover.ids, free = ids[island][_sentinels(moves[island, 2:])], free & ~island
            mover.claimed = np.union1d(mover.claimed, ids[island])
        self._movers = [mover for mover in self._movers if len(mover.ids)]

    def _stays(self, mover: Mover, ids: np.ndarray, moves: np.ndarray, scene: np.ndarray) -> bool:
        own = np.isin(ids, mover.ids)
        mover.keyframes_left -= 1
        if own.sum() >= FEWEST_ON_ISLAND:
            if _area(moves[own, 2:]) > LARGEST_SHARE * self._camera.width * self._camera.height:
                return False
            is_due = not mover.is_proven or mover.keyframes_left < PROBATION - 10
            can_tell = is_due and scene.sum() >= FEWEST_IN_SCENE
            if can_tell and self._dissenters(moves, own, scene).any() and not self._fit_together(moves, own, scene):
                mover.fail()
        return mover.keyframes_left > 0

    def _commonest(self, moves: np.ndarray, fitted: np.ndarray, among: np.ndarray) -> np.ndarray | None:
        """Which moves `among` these share the most meaningful homography of the `fitted` ones."""
        if fitted.sum() < FEWEST_ON_ISLAND // 2:
            return None
        fit = estimate_homography(moves[fitted, :2], moves[fitted, 2:], self._camera.size, max_iterations=ITERATIONS)
        if fit is None:
            return None
        errors_px = np.hypot(*(cv2.perspectiveTransform(moves[None, :, :2], fit.matrix)[0] - moves[:, 2:]).T)
        return among & (errors_px < max(fit.threshold_px, MISFIT * FINEST_PX))

    def _cells(self, pixels: np.ndarray, count: int) -> np.ndarray:
        return np.clip(pixels * (count / np.hypot(*self._camera.size)), 0, count - 1).astype(int) @ [1, count]

    def _island(self, pixels: np.ndarray, group: np.ndarray, scene: np.ndarray) -> np.ndarray:
        """Those of the group in the largest connected region where it outnumbers the rest of the scene."""
        cells = self._cells(pixels, CELLS)
        votes = np.bincount(cells, np.where(group, 1, -2.0 * scene), CELLS * CELLS).reshape(CELLS, CELLS)
        labels = cv2.connectedComponents(np.uint8(cv2.GaussianBlur(votes, (5, 5), 1) > 0))[1].ravel()[cells] * group
        return labels == np.bincount(labels, minlength=2)[1:].argmax() + 1

    def _is_surrounded(self, pixels: np.ndarray, island: np.ndarray, rest: np.ndarray) -> bool:
        if island.sum() < FEWEST_ON_ISLAND or rest.sum() < FEWEST_IN_SCENE:
            return False
        cells = self._cells(pixels, COARSE_CELLS)
        is_smaller = len(np.unique(cells[island])) < len(np.unique(cells[rest]))
        is_compact = pixels[island].var(axis=0).sum() < COMPACT**2 * pixels[rest].var(axis=0).sum()
        most = LARGEST_SHARE * self._camera.width * self._camera.height
        return bool(is_smaller and is_compact and _area(pixels[island]) < most)

    def _dissenters(self, moves: np.ndarray, island: np.ndarray, scene: np.ndarray) -> np.ndarray:
        """Those of the scene that share its one motion, if that leaves the island unexplained. Else none."""
        flow_px = np.median(np.hypot(*(moves[scene, 2:] - moves[scene, :2]).T))
        for iterations in ITERATIONS, THOROUGH:
            errors_px = _errors(self._camera, moves, scene, iterations)
            limit_px = max(2 * MISFIT * _noise_px(errors_px, scene), MODEL_ERROR * flow_px)
            if np.median(errors_px[:, island], axis=1).min() <= limit_px:
                return np.zeros_like(scene)
        return scene & (errors_px[0] < MISFIT * _noise_px(errors_px, scene))

    def _fit_together(self, moves: np.ndarray, island: np.ndarray, scene: np.ndarray) -> bool:
        """Whether one motion explains both nearly as well as the scene's own explains it. A scene with little
        parallax allows many, and so does an unknown lens. The lens that serves is kept."""
        limit_px = MISFIT / 2 * _noise_px(_errors(self._camera, moves, scene, THOROUGH), scene)
        for camera in self._lenses:
            errors_px = _errors(camera, moves, scene | island, THOROUGH)
            if np.maximum(*(np.median(errors_px[:, part], axis=1) for part in (island, scene))).min() < limit_px:
                self._camera = camera
                return True
        return False


def _likely_lenses(guess: Camera) -> list[Camera]:
    """Wider and longer ones, with straight lines and with a barrel's."""
    return [
        replace(guess, fx=zoom * guess.fx, fy=zoom * guess.fy, model=model, distortion=())
        for zoom in (1, 0.7, 1.4)
        for model in ("plumb_bob", "equidistant")
    ]


def _errors(camera: Camera, moves: np.ndarray, fitted: np.ndarray, iterations: int) -> np.ndarray:
    """How far each move is from what a still point could do: a row for each motion that the `fitted` allow."""
    fit = estimate_essential(moves[fitted, :2], moves[fitted, 2:], camera, max_iterations=iterations)
    if fit is None:
        return np.full((1, len(moves)), np.inf)
    motions, after = np.array([fit.second_from_first, *fit.alternatives]), camera.bearings(moves[:, 2:])
    turned = camera.bearings(moves[:, :2]) @ motions[:, :3, :3].swapaxes(1, 2)
    if fit.outcome == Outcome.ROTATION_ONLY:
        return camera.focal_px * np.linalg.norm(after - turned, axis=2)
    normals = np.cross(motions[:, None, :3, 3], turned)
    across = np.abs((normals * after).sum(axis=2)) / (np.linalg.norm(normals, axis=2) + 1e-12)
    is_behind = (np.cross(after, turned) * normals).sum(axis=2) < 0  # it moves along its line, but the wrong way
    return camera.focal_px * np.where(is_behind, np.linalg.norm(after - turned, axis=2), across)


def _noise_px(errors_px: np.ndarray, scene: np.ndarray) -> float:
    return max(float(np.median(errors_px[0, scene])), FINEST_PX)


def _sentinels(pixels: np.ndarray) -> np.ndarray:
    """The corners of their hull, and some within."""
    hull = cv2.convexHull(np.float32(pixels), returnPoints=False)[:, 0]
    return np.union1d(hull, np.arange(len(pixels))[:: len(pixels) // SENTINELS + 1])


def _moves(old_ids: np.ndarray, old_pixels: np.ndarray, ids: np.ndarray, pixels: np.ndarray) -> tuple[np.ndarray, ...]:
    """The tracks in both sets, and their moves (x, y, x', y')."""
    shared, old, new = np.intersect1d(old_ids, ids, assume_unique=True, return_indices=True)
    return shared, np.hstack([old_pixels[old], pixels[new]])


def _area(pixels: np.ndarray) -> float:
    return cv2.contourArea(cv2.convexHull(np.float32(pixels)))
