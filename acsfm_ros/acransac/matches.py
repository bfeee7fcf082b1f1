"""Matches as the loop reads them: float32 columns in blocks of 64, shuffled, with the repeats last.

A match is a source (a ray or a point), a target ray, and the lens's derivatives at each ray. The derivatives turn
small angles into pixels, so that one residual serves every lens.
"""

import math

import numpy as np

from ..geometry.lens import CX, CY, FISHEYE, FX, FY, K1, LENS_SIZE, bearing_of, project_point
from ..geometry.solvers.memory import Pointer, f32, i64, past, start_of
from ..geometry.solvers.vectors import Vector, dot, load, plus, scaled, store
from ..jit import F32x1, F64x1, F64x2, I32x1, U8x1, helper, inline, kernel

LANES = 64
# Offsets in a block. Each view has a ray, d(ray)/du and d(ray)/dv, then du/d(ray) and dv/d(ray).
RAY, RAY_U, RAY_V, U_RAY, V_RAY, TARGET, BLOCK = (3 * LANES * i for i in (0, 1, 2, 3, 4, 5, 10))
# What `pack` measures: the targets' area and diagonal, and the centre that was taken from source points.
AREA, DIAGONAL, CENTRE, SUMMARY_SIZE = 0, 1, 2, 5

CELLS_PER_MATCH = 64
"""Matches in neighbouring cells of either image are repeats: refined and classified, but never sampled or counted."""
LARGEST_CELL_SHARE = 0.004
"""Of the image's diagonal."""
LIMIT_PX = 1e5
"""No image is larger. A coordinate past this, such as a lost track's marker, must not overflow a sum or an index."""

ONE = f32(1)


@inline
def column(block: Pointer, at: int) -> Vector:
    return block[at], block[at + LANES], block[at + 2 * LANES]


@inline
def set_column(block: Pointer, at: int, a: Vector) -> None:
    block[at], block[at + LANES], block[at + 2 * LANES] = a


@inline
def place_of(slot: int) -> int:
    return (slot >> 6) * BLOCK + (slot & 63)


@inline
def random_below(counter: int, bound: int) -> int:
    """A function of the counter alone (SplitMix64's mixer), so that a resumed run repeats an unbroken one."""
    z = np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (i64(z >> np.uint64(33)) * bound) >> 31


@kernel
def pack(
    source: F64x2,
    target: F64x2,
    source_lens: F64x1,
    target_lens: F64x1,
    epipolar: bool,
    cells: U8x1,
    blocks: F32x1,
    slots: I32x1,
    summary: F64x1,
) -> int:
    """Fill `blocks` from pixels (n, 2) or points (n, 3) and pixels (n, 2). `cells` is zeroed room, a power of two.

    Gives the number of distinct matches, or -1 if a value is not finite. `slots` (2 n) receives the slot of every
    match, then those of the distinct ones in their given order.
    """
    n, width = source.shape
    first, second, data, slot_of = start_of(source), start_of(target), start_of(blocks), start_of(slots)
    poison = 0.0
    for i in range(n * width):
        poison += first[i] * 0.0
    for i in range(n * 2):
        poison += second[i] * 0.0
    if poison != 0:
        return -1
    if width == 2:
        _mark_repeats(first, n, start_of(cells), len(cells), i64(1), slot_of, start_of(summary))
    else:
        store(start_of(summary), CENTRE, _medoid(first, n))
    _mark_repeats(second, n, start_of(cells), len(cells), i64(2), slot_of, start_of(summary))

    ranked, distinct = past(slot_of, n), 0
    for i in range(n):
        if slot_of[i] == 0:
            other = random_below(i, distinct + 1)
            ranked[distinct] = ranked[other]
            ranked[other] = distinct
            distinct += 1
    kept, repeats = 0, distinct
    centre = load(start_of(summary), CENTRE)
    for i in range(n):
        if slot_of[i] == 0:
            slot_of[i], kept = ranked[kept], kept + 1
        else:
            slot_of[i], repeats = repeats, repeats + 1
        at = place_of(i64(slot_of[i]))
        if width == 2:
            data[at], data[at + LANES] = first[2 * i], first[2 * i + 1]
        else:
            set_column(data, at, plus(load(first, 3 * i), -1.0, centre))
        data[at + TARGET], data[at + TARGET + LANES] = second[2 * i], second[2 * i + 1]
    for slot in range(n, (n + LANES - 1) // LANES * LANES):
        set_column(data, place_of(slot), (0.0, 0.0, 0.0))
        set_column(data, place_of(slot) + TARGET, (0.0, 0.0, 0.0))
    if width == 2:
        _unproject(data, n, start_of(source_lens), epipolar)
    _unproject(past(data, TARGET), n, start_of(target_lens), epipolar)
    return distinct


@helper
def _mark_repeats(pixels: Pointer, n: int, cells: Pointer, size: int, bit: int, marks: Pointer, out: Pointer) -> None:
    """Measure the pixels' spread, as the rectangle with their covariance, and mark those next to an earlier one."""
    su = sv = uu = uv = vv = 0.0
    for i in range(n):
        u, v = _bounded(pixels[2 * i]), _bounded(pixels[2 * i + 1])
        su, sv, uu, uv, vv = su + u, sv + v, uu + u * u, uv + u * v, vv + v * v
    uu, uv, vv = (uu - su * su / n) / n, (uv - su * sv / n) / n, (vv - sv * sv / n) / n
    area, diagonal = 12 * math.sqrt(max(uu * vv - uv * uv, 0.0)), math.sqrt(12 * max(uu + vv, 0.0))
    cell_px = min(math.sqrt(area / (CELLS_PER_MATCH * n)), LARGEST_CELL_SHARE * out[DIAGONAL])
    if bit == 2:
        out[AREA], out[DIAGONAL] = area, diagonal
    per_px, stride, wrap = 1 / max(cell_px, 1e-3), i64(size * 0.381966) | 1, size - 1
    for i in range(n):
        u, v = (_bounded(pixels[2 * i]) + LIMIT_PX) * per_px, (_bounded(pixels[2 * i + 1]) + LIMIT_PX) * per_px
        cell, near = i64(u) + i64(v) * stride, 0
        for row in range(-1, 2):
            at = cell + row * stride
            near |= cells[(at - 1) & wrap] | cells[at & wrap] | cells[(at + 1) & wrap]
        marks[i] |= near & bit
        cells[cell & wrap] |= bit


@inline
def _bounded(coordinate: float) -> float:
    return min(max(coordinate, -LIMIT_PX), LIMIT_PX)


@inline
def _medoid(points: Pointer, n: int) -> Vector:
    """A point amid the others, however far a few of them stray. float32 is precise about it."""
    least, best = math.inf, 0
    for i in range(0, n, n // 8 + 1):
        total = 0.0
        for j in range(0, n, n // 8 + 1):
            gap = plus(load(points, 3 * i), -1.0, load(points, 3 * j))
            total += abs(gap[0]) + abs(gap[1]) + abs(gap[2])
        if total < least:
            least, best = total, i
    return load(points, 3 * best)


@helper
def _unproject(data: Pointer, n: int, lens: Pointer, epipolar: bool) -> None:
    """Replace one view's pixels by rays and derivatives."""
    bent = lens[FISHEYE] != 0
    for k in range(K1, LENS_SIZE):
        bent |= lens[k] != 0
    fx, fy, cx, cy = f32(lens[FX]), f32(lens[FY]), f32(lens[CX]), f32(lens[CY])
    for start in range(0, n, LANES):
        block = past(data, place_of(start))
        if bent:
            for i in range(min(LANES, n - start)):
                ray = bearing_of(lens, np.float64(block[i]), np.float64(block[LANES + i]))
                _, _, ux, uy, uz, vx, vy, vz = project_point(lens, ray[0], ray[1], ray[2])
                set_column(block, RAY + i, ray)
                set_column(block, U_RAY + i, (ux, uy, uz))
                set_column(block, V_RAY + i, (vx, vy, vz))
        else:
            for i in range(LANES):
                x, y = (block[i] - cx) / fx, (block[LANES + i] - cy) / fy
                length = math.sqrt(x * x + y * y + ONE)
                set_column(block, RAY + i, scaled((x, y, ONE), ONE / length))
                set_column(block, U_RAY + i, scaled((ONE, ONE - ONE, -x), fx * length))
                set_column(block, V_RAY + i, scaled((ONE - ONE, ONE, -y), fy * length))
        if epipolar:
            for i in range(LANES):
                u, v = column(block, U_RAY + i), column(block, V_RAY + i)
                uu, uv, vv = dot(u, u), dot(u, v), dot(v, v)
                shrink = ONE / (uu * vv - uv * uv)
                set_column(block, RAY_U + i, scaled(plus(scaled(u, vv), -uv, v), shrink))
                set_column(block, RAY_V + i, scaled(plus(scaled(v, uu), -uv, u), shrink))
