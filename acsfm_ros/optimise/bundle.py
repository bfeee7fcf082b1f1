"""Bundle adjustment of poses, points and lenses: Levenberg-Marquardt on the Schur complement, in one kernel.

It minimises  sum s^2 log(1 + |projection - pixel|^2 / s^2) + sum w (rho - rho0)^2,  in squared pixels.
The second sum holds the depths that no parallax measures.
"""

import math
from dataclasses import dataclass

import numpy as np

from ..geometry.lens import CX, CY, FX, FY, K1, K2
from ..geometry.rays import RHO, marks_of
from ..geometry.skyline import back_substitute, row_origins, solve
from ..jit import Bool1, F32x2, F64x1, F64x2, F64x3, I32x1, I32x2, I64x1, helper, inline, kernel
from .reprojection import measure
from .schur import add_spans, apply, eliminate, span_of, whiten

CONVERGED = 1e-4
"""A step that lowers the cost by less than this share is the last."""
UPHILL = 2
"""So many steps in a row may raise the cost before they are undone: a long step leaves a curved valley, such as that of
a focal length along a road, and the next one drops back into it."""
LENS_INFORMATION = (3e2, 1e3, 3e3, 1e4, 1e4, 1.0)
"""Holds a lens's unknowns at their starting values while the motion cannot show them."""


@dataclass(frozen=True)
class Adjusted:
    world_from_cam: np.ndarray
    rays: np.ndarray
    lenses: np.ndarray
    errors_px: np.ndarray
    """For each observation."""
    parallax_px: np.ndarray
    """For each point: how far its images would move, root sum of squares, if it went to infinity."""
    draws: np.ndarray
    """(d, k + l, 6): errors of the poses, as `step_pose` takes them, and then of the lenses, drawn from their joint
    covariance for an error of one pixel in each coordinate. What is held has none."""


def adjust(
    world_from_cam: np.ndarray,
    rays: np.ndarray,
    lenses: np.ndarray,
    views: np.ndarray,
    points: np.ndarray,
    pixels: np.ndarray,
    *,
    free: np.ndarray,
    scale_px: np.ndarray | float,
    iterations: int,
    lens_of_view: np.ndarray | int = 0,
    free_lenses: np.ndarray | bool = False,
    free_focals: bool = True,
    free_centres: bool = False,
    depth_prior: np.ndarray | None = None,
    spans: np.ndarray | None = None,
    draws: int = 0,
) -> Adjusted:
    """Adjust the `free` ones of the poses (k, 4, 4), all rays (n, 7), and the free ones of the lenses (l, 13).

    Observation i says that pose views[i] sees ray points[i] at pixels[i], which may be marks (see `marks_of`).
    `points` must not decrease. `scale_px` is Cauchy's s, for all views or for each. `depth_prior` (n, 2) holds rho0
    and w. `spans` (m, 4) are known distances between cameras: two poses in increasing order, the length, and the
    weight of its squared error. A free lens has free radial distortion, and a free focal length and centre as asked.

    Damping holds the gauge, so no pose need be fixed. Poses that share points are best given nearby indices. The
    `draws` describe the problem as it stands before the first step.
    """
    poses, rays, lenses = (np.array(a, np.float64, order="C") for a in (world_from_cam, rays, lenses))
    is_free = np.concatenate([free, np.broadcast_to(free_lenses, len(lenses))])
    errors, parallax = np.empty(len(views)), np.empty(len(rays))
    noise = np.random.default_rng(0).normal(size=(draws, 6 * is_free.sum())) if draws else np.empty((0, 0))
    _adjust(
        poses, rays, lenses,
        np.where(is_free, np.cumsum(is_free) - 1, -1),
        np.full(len(poses), lens_of_view, np.int64),
        np.full(len(poses), scale_px, np.float64),
        np.zeros((len(rays), 2)) if depth_prior is None else np.ascontiguousarray(depth_prior, np.float64),
        np.ascontiguousarray(points, np.int32), np.ascontiguousarray(views, np.int32), marks_of(pixels),
        np.zeros((0, 4)) if spans is None else np.ascontiguousarray(spans, np.float64),
        np.array([free_focals, free_centres]), iterations, errors, parallax, noise,
    )  # fmt: skip
    drawn = np.zeros((draws, len(is_free), 6))
    drawn[:, is_free] = noise.reshape(draws, is_free.sum(), 6)
    return Adjusted(poses, rays, lenses, errors, parallax, drawn)


@inline
def _lens_offsets(lenses: F64x2, start: F64x2, i: int) -> tuple[float, float, float, float, float, float]:
    return (
        math.log(lenses[i, FX] / start[i, FX]),
        lenses[i, K1] - start[i, K1],
        lenses[i, K2] - start[i, K2],
        (lenses[i, CX] - start[i, CX]) / start[i, FX],
        (lenses[i, CY] - start[i, CY]) / start[i, FY],
        0.0,
    )


@helper
def _copy(source: F64x1, target: F64x1) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@helper
def _ties(
    blocks: I64x1, lens_of: I64x1, views: I32x1, points: I32x1, tie_of: I32x2, tie_starts: I64x1, first: I64x1
) -> np.ndarray:
    """Number the ties between points and free blocks, and give each one's block. Lowers the skyline `first`."""
    tie_blocks, count, i = np.empty(2 * len(views), np.int64), 0, 0
    for point in range(len(tie_starts) - 1):
        tie_starts[point], lowest, lens_tie = count, len(first), -1
        while i < len(views) and points[i] == point:
            pose, lens = blocks[views[i]], blocks[len(lens_of) + lens_of[views[i]]]
            if pose >= 0:
                tie_of[i, 0], tie_blocks[count], count, lowest = count, pose, count + 1, min(lowest, pose)
            if lens >= 0 and (lens_tie < 0 or tie_blocks[lens_tie] != lens):
                lens_tie, tie_blocks[count], count = count, lens, count + 1
            tie_of[i, 1], i = lens_tie, i + 1
        for tie in range(tie_starts[point], count):
            first[tie_blocks[tie]] = min(first[tie_blocks[tie]], lowest)
    tie_starts[-1] = count
    return tie_blocks[:count]


@kernel
def _adjust(
    poses: F64x3, rays: F64x2, lenses: F64x2, blocks: I64x1, lens_of: I64x1, scales: F64x1, prior: F64x2,
    points: I32x1, views: I32x1, pixels: F32x2, spans: F64x2, parts: Bool1,
    iterations: int, errors: F64x1, parallax: F64x1, noise: F64x2,
) -> None:  # fmt: skip
    size = 0
    for block in blocks:
        size = max(size, block + 1)
    first = np.empty(size, np.int64)
    for i in range(len(blocks)):
        if blocks[i] >= 0:
            first[blocks[i]] = blocks[i] if i < len(poses) else 0
    tie_of, tie_starts = np.empty((len(views), 2), np.int32), np.empty(len(rays) + 1, np.int64)
    tie_blocks = _ties(blocks, lens_of, views, points, tie_of, tie_starts, first)
    view_starts, order = np.zeros(len(poses) + 2, np.int64), np.empty(len(views), np.int32)
    for view in views:
        view_starts[view + 2] += 1
    for view in range(len(poses)):
        view_starts[view + 2] += view_starts[view + 1]
    for i, view in enumerate(views):
        order[view_starts[view + 1]], view_starts[view + 1] = i, view_starts[view + 1] + 1
    for i in range(len(spans)):
        low, high = blocks[int(spans[i, 0])], blocks[int(spans[i, 1])]
        if 0 <= low < high:
            first[high] = min(first[high], low)
    origins = row_origins(first)
    start, cost, damping, was_undone, steps, uphill = lenses.copy(), np.inf, 1e-6, False, 0, 0
    unknowns = poses.reshape(-1), rays.reshape(-1), lenses.reshape(-1)
    best = np.zeros(poses.size), np.zeros(rays.size), np.zeros(lenses.size)
    while True:
        goes_on = steps < iterations
        matrix, step = np.zeros(goes_on * origins[-1]), np.zeros(6 * size)
        ties, factors = np.zeros((goes_on * len(tie_blocks), 3, 6)), np.zeros((len(rays), 9))
        trial = measure(
            poses, rays, lenses, blocks, lens_of, scales, parts, view_starts, order, points, pixels, tie_of, errors,
            goes_on, matrix, origins, step, ties, factors,
        )  # fmt: skip
        for point in range(len(rays)):
            trial += prior[point, 1] * (rays[point, RHO] - prior[point, 0]) ** 2
        for lens in range(len(lenses)):
            for c, offset in enumerate(_lens_offsets(lenses, start, lens)):
                trial += LENS_INFORMATION[c] * offset * offset
        for i in range(len(spans)):
            trial += spans[i, 3] * (span_of(poses, np.int64(spans[i, 0]), np.int64(spans[i, 1]))[0] - spans[i, 2]) ** 2
        is_better = steps == 0 or was_undone or trial <= cost
        if is_better and (not goes_on or (not was_undone and cost - trial < CONVERGED * trial)):
            break
        uphill = 0 if is_better else uphill + 1
        is_undone = not (is_better or (goes_on and uphill <= UPHILL and trial < np.inf))
        if is_better or is_undone:
            for k in range(3):
                _copy(best[k] if is_undone else unknowns[k], unknowns[k] if is_undone else best[k])
        if is_undone:
            damping, was_undone = max(damping * 30, 1e-4), True
            continue
        if is_better:
            cost, damping = trial, damping if was_undone else max(damping / 10, 1e-8)
        was_undone, steps = False, steps + 1
        measured = parallax if is_better else np.empty(len(rays))  # a step uphill may yet be undone
        whiten(rays, prior, damping, step, ties, tie_blocks, tie_starts, factors, measured)
        add_spans(poses, blocks, spans, matrix, origins, step)
        for row in range(6 * size):
            matrix[origins[row] + row] = matrix[origins[row] + row] * (1 + damping) + 1e-6
        for lens in range(len(lenses)):
            at = 6 * blocks[len(poses) + lens]
            for c, offset in enumerate(_lens_offsets(lenses, start, lens)):
                if at >= 0:
                    matrix[origins[at + c] + at + c] += LENS_INFORMATION[c]
                    step[at + c] -= LENS_INFORMATION[c] * offset
        eliminate(matrix, origins, ties, tie_blocks, tie_starts)
        if solve(matrix, origins, first, step):
            apply(poses, rays, lenses, blocks, step, ties, tie_blocks, tie_starts, factors)
            for draw in range(len(noise) if steps == 1 else 0):
                back_substitute(matrix, origins, first, noise[draw])
        else:
            rays[0, RHO] = np.nan  # counts as a failed step
