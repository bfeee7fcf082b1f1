"""Where the corners of one frame are in the next.

Seeds give a smooth guess of the motion everywhere. Pyramidal flow corrects the guess, and each corner is then aligned
to the patch that it was born with, so that it does not slide.
"""

import math
from typing import Annotated

import cv2
import numba
import numpy as np

from ..acransac import estimate_fundamental
from ..geometry.coverage import ISLAND_SHARE, coverage, without
from ..geometry.patches import (
    AREA,
    SAME_PATCH,
    SIDE,
    TEMPLATE,
    F,
    Packed,
    align,
    cut,
    cut_one,
    find_one,
    pack,
    sample,
    set_warp,
    smooth,
    upright,
    workspace,
)
from ..jit import Bool1, F32x2, F64x1, F64x2, U8x2, helper, kernel
from ..matching import Descriptors
from .continuity import confirmed, is_continuous
from .corners import describe, detect
from .motion import guess_warp, weigh_seeds

LEVELS = 4
SEEDS = 48
RENEW = 0.8
"""If a smaller share of the corners is found by their birth patches, the rest are tried by their last look."""
MOST_STRETCH = 1.5
"""A patch that has grown or shrunk by more is cut again."""
ATTEMPTS, DECOYS = 4, 80
"""A corner is looked for at most so often. If that leaves doubt, so many are also looked for in the wrong place."""
FAIR_MATCH, MOST_SLIDE_PX = 0.6, 3.0
AGAIN = np.array([[0, 0, -1, 0], [0, 0, 0, -1], [1, 0, 2, 0], [0, 1, 0, 2]], float)
"""Takes a move (x, y, x', y') to the same one from where it ended."""

Levels = Annotated[tuple[np.ndarray, ...], numba.types.UniTuple(numba.uint32[:, ::1], LEVELS)]


class Pyramid:
    def __init__(self, grey: np.ndarray) -> None:
        self.images = [smooth(grey), cv2.pyrDown(grey)]
        while len(self.images) < LEVELS:
            self.images.append(cv2.pyrDown(self.images[-1]))
        self.packed = tuple(pack(image) for image in self.images)


class Flow:
    """The corners being followed: their ids, birth patches, and those patches' warps into the newest frame."""

    def __init__(self, pyramid: Pyramid, allowed: np.ndarray) -> None:
        self.pyramid, self._allowed = pyramid, allowed
        self.ids, self._warps, self._patches = np.empty(0, np.int64), np.empty((0, 6)), np.empty((0, AREA), np.uint8)
        self._moved_ids, self._next_moves = self.ids, np.empty((0, 4))

    @property
    def pixels(self) -> np.ndarray:
        return np.ascontiguousarray(self._warps[:, :2])

    def add(self, ids: np.ndarray, pixels: np.ndarray) -> None:
        warps = upright(pixels)
        self.ids, self._warps = np.concatenate([self.ids, ids]), np.concatenate([self._warps, warps])
        self._patches = np.concatenate([self._patches, cut(self.pyramid.packed[0], warps)])

    def follow(self, pyramid: Pyramid, on_mover: np.ndarray) -> np.ndarray:
        """Move on to the next frame, dropping the corners that are not found in it. Gives where the rest were.

        Those `on_mover` have a guess of their own: one smooth motion cannot serve both them and the scene.
        """
        levels, scene, count = (self.pyramid.packed, pyramid.packed), ~on_mover, np.count_nonzero(~on_mover)
        moves, warps, found = np.empty((len(scene), 4)), self._warps.copy(), np.zeros(len(scene), bool)
        moves[:, :2] = before = self.pixels

        def attempt(seeds: np.ndarray, top: int) -> int:
            """For the corners not yet found. Gives how many of the scene's are now."""
            _carry(*levels, seeds, top, self._warps, self._patches, warps, moves, found)
            return int(np.count_nonzero(found & scene))

        was_on = np.isin(self._moved_ids, self.ids[on_mover]) if on_mover.any() else self._moved_ids < 0
        expected = self._next_moves[~was_on][::4].copy()
        total = attempt(_seeds(*levels, expected, before[scene], max(count // SEEDS, 1)), 1)
        if on_mover.any():
            total = attempt(_seeds(*levels, self._next_moves[was_on], before[on_mover], 4), 1)
        is_island = 0 < total < 0.9 * count and coverage(before[found & scene], before[scene]) < ISLAND_SHARE
        if total < 0.5 * count or is_island:  # a mover that is not known yet may be all that was found
            taken = [before[which] for which in (on_mover, found & scene & is_island) if which.any()]
            total = attempt(seeds, 2) if len(seeds := self._seeds_by_matching(pyramid, taken)) else total
        if 0 < total < 0.9 * count:
            total = attempt(moves[found & scene], 2)
        if 0 < total < RENEW * count:
            self._warps[~found] = upright(before[~found])
            self._patches[~found] = cut(self.pyramid.packed[0], self._warps[~found])
            attempt(moves[found & scene], 1)
            found &= self._goes_on(pyramid, warps, found)
        _tidy(pyramid.packed[0], self._allowed, warps, self._patches, found)
        self._moved_ids, self._next_moves = self.ids[found], moves[found] @ AGAIN
        self.pyramid, self._warps = pyramid, warps
        self.keep(found)
        return before[found]

    def keep(self, which: np.ndarray) -> None:
        self.ids, self._warps, self._patches = self.ids[which], self._warps[which], self._patches[which]

    def _goes_on(self, pyramid: Pyramid, warps: np.ndarray, found: np.ndarray) -> bool:
        """Whether more corners were found than a search finds by chance: in the next frame turned upside down."""
        before, stride = self.pyramid.packed, len(found) // DECOYS + 1
        count = int(confirmed(before[1], pyramid.packed[1], self._warps[found], warps[found]).sum())
        if count > RENEW * RENEW * len(found):
            return True
        old, patches = self._warps[::stride].copy(), self._patches[::stride].copy()
        half_turn = np.hstack([old[:, :2], pyramid.images[0].shape[::-1] - old[:, :2]])
        new, hit = old.copy(), np.zeros(len(old), bool)
        _carry(before, pyramid.packed, half_turn, 2, old, patches, new, np.empty((len(old), 4)), hit)
        by_chance = int(confirmed(before[1], pyramid.packed[1], old[hit], new[hit]).sum())
        return is_continuous(count, len(found), by_chance, len(old), ATTEMPTS)

    def _seeds_by_matching(self, pyramid: Pyramid, taken: list[np.ndarray]) -> np.ndarray:
        """For frames too far apart for flow. They begin outside the hull of each `taken` set of pixels."""
        views, masks = (self.pyramid, pyramid), (without(self._allowed, taken, SIDE), self._allowed)
        corners = [detect(view.images[1], np.empty((0, 2)), 700, 6.0, mask) for view, mask in zip(views, masks)]
        if min(map(len, corners)) < 16:
            return np.empty((0, 4))
        before, after = (Descriptors(describe(view.packed[1], at, False)) for view, at in zip(views, corners))
        first, second = before.match(after)[0].T
        seeds = np.hstack([corners[0][first], corners[1][second]])
        size = pyramid.images[0].shape[::-1]
        fit = estimate_fundamental(seeds[:, :2], seeds[:, 2:], size, best_first=True, max_iterations=300)
        return seeds[fit.inliers] if fit else seeds[:0]


@helper
def _descend(before: Levels, after: Levels, x: float, y: float, top: int, motion: F64x1, work: F32x2) -> float:
    """Correct where a pixel goes on each level from `top` to 1 that gives a fair match. Gives the last correlation."""
    warp, template, score = np.empty(6), work[TEMPLATE], 0.0
    for level in range(top, 0, -1):
        scale = 1 / (1 << level)
        set_warp(warp, x * scale, y * scale, 1.0, 0.0, 0.0, 1.0)
        sample(before[level], warp, template, work)
        set_warp(warp, motion[0] * scale, motion[1] * scale, motion[2], motion[3], motion[4], motion[5])
        score = align(after[level], template, warp, False, 0.2, work)
        if score > FAIR_MATCH:
            motion[0], motion[1] = warp[0] / scale, warp[1] / scale
    return score


@kernel
def _seeds(before: Levels, after: Levels, expected: F64x2, pixels: F64x2, stride: int) -> np.ndarray:
    """The moves of some of the pixels, by flow through the whole pyramid from the `expected` moves."""
    seeds, count = np.empty((len(pixels), 4)), 0
    table, motion, work = weigh_seeds(expected), np.empty(6), workspace()
    for n in range(0, len(pixels), stride):
        x, y = pixels[n, 0], pixels[n, 1]
        guess_warp(table, F(x), F(y), motion)
        if _descend(before, after, x, y, np.int64(LEVELS - 1), motion, work) > SAME_PATCH:
            seeds[count, 0], seeds[count, 1], seeds[count, 2], seeds[count, 3] = x, y, motion[0], motion[1]
            count += 1
    return seeds[:count]


@kernel
def _carry(
    before: Levels, after: Levels, seeds: F64x2, top: int,
    old: F64x2, patches: U8x2, warps: F64x2, moves: F64x2, found: Bool1,
) -> None:  # fmt: skip
    """Take the `old` warps of corners not `found` to the next frame, and align their patches there."""
    table, m, work = weigh_seeds(seeds), np.empty(6), workspace()
    for n in range(len(old)):
        if not found[n]:
            x, y, a, b, c, d = old[n, 0], old[n, 1], old[n, 2], old[n, 3], old[n, 4], old[n, 5]
            guess_warp(table, F(x), F(y), m)
            _descend(before, after, x, y, top, m, work)
            warp = warps[n]
            set_warp(
                warp, m[0], m[1], m[2] * a + m[3] * c, m[2] * b + m[3] * d, m[4] * a + m[5] * c, m[4] * b + m[5] * d
            )
            score = find_one(after[0], patches[n], warp, work)
            found[n] = score > SAME_PATCH and max(abs(warp[0] - m[0]), abs(warp[1] - m[1])) < MOST_SLIDE_PX
            moves[n, 2], moves[n, 3] = warp[0], warp[1]


@kernel
def _tidy(image: Packed, allowed: U8x2, warps: F64x2, patches: U8x2, found: Bool1) -> None:
    """Give up corners that are masked, and cut new patches for those whose warp lengthens or shortens a line much."""
    work = workspace()
    for n in range(len(warps)):
        x, y, a, b, c, d = warps[n, 0], warps[n, 1], warps[n, 2], warps[n, 3], warps[n, 4], warps[n, 5]
        found[n] = found[n] and allowed[int(y / 2), int(x / 2)] != 0
        turn, shear = math.sqrt((a + d) ** 2 + (c - b) ** 2) / 2, math.sqrt((a - d) ** 2 + (c + b) ** 2) / 2
        if found[n] and (turn + shear > MOST_STRETCH or turn - shear < 1 / MOST_STRETCH):
            set_warp(warps[n], x, y, 1.0, 0.0, 0.0, 1.0)
            cut_one(image, warps[n], patches[n], work)
