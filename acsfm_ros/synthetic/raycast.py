"""The ray caster. It works on one tile of pixels at a time, in float32 loops that vectorise.

A row of `boxes` is: centre (3), half size (3), cos and sin of yaw, BGR (3), distance from the camera.
A row of `layers[box]` is: cells from metres (2x2), softness, grey range, hue range, seed; unused rows are zero.
"""

import math

import numpy as np
from numpy import float32 as f32
from numpy import uint32 as u32

from ..jit import F32x1, F32x2, F32x3, I32x1, U8x3, helper, inline, kernel

COS, SIN, COLOUR, DISTANCE = 6, 7, 8, 11
SHADOW_M = 0.3
"""How far the soft shadow of a corner reaches."""
SKY_BGR = (235, 215, 190)
# Rows of the scratch array: the ray in the world, the hit on its face, the pixel's size there, light, BGR gain.
RX, RY, RZ, U, V, SPAN, LIGHT, GAIN = range(8)


@inline
def _to_box(box: F32x1, x: f32, y: f32) -> tuple[f32, f32]:
    return box[COS] * x + box[SIN] * y, box[COS] * y - box[SIN] * x


@inline
def _unit(value: f32) -> f32:
    return min(max(value, f32(0)), f32(1))


@inline
def _hash(x: u32, y: u32) -> u32:
    mixed = u32(x ^ y)
    mixed = u32(u32(mixed ^ (mixed >> u32(15))) * u32(0x2C1B3C6D))
    return u32(u32(mixed ^ (mixed >> u32(13))) * u32(0x297A2D39))


@inline
def _byte(bits: u32, shift: int) -> f32:
    return f32(np.int32((bits >> u32(shift)) & u32(255)))


@helper
def _outside(box: F32x1, pose: F32x2, planes: F32x2) -> bool:
    """Whether the box lies wholly behind one of the planes (k, 3), given by world normals through the camera."""
    for k in range(len(planes)):
        x, y, z = planes[k, 0], planes[k, 1], planes[k, 2]
        a, b = _to_box(box, x, y)
        centre = x * (box[0] - pose[0, 3]) + y * (box[1] - pose[1, 3]) + z * (box[2] - pose[2, 3])
        if centre + abs(a) * box[3] + abs(b) * box[4] + abs(z) * box[5] < 0:
            return True
    return False


@helper
def _intersect(box: F32x1, index: int, pose: F32x2, work: F32x2, ranges: F32x1, faces: I32x1) -> bool:
    """Keep the nearer hit of each ray, with its face as 4 box + axis. False once every ray ends before the box."""
    ox, oy = _to_box(box, box[0] - pose[0, 3], box[1] - pose[1, 3])
    oz, hx, hy, hz, cos, sin = box[2] - pose[2, 3], box[3], box[4], box[5], box[COS], box[SIN]
    distance, open_rays = box[DISTANCE], False
    for i in range(len(ranges)):
        ix = f32(1) / (cos * work[RX, i] + sin * work[RY, i] + f32(1e-20))
        iy = f32(1) / (cos * work[RY, i] - sin * work[RX, i] + f32(1e-20))
        iz = f32(1) / (work[RZ, i] + f32(1e-20))
        nx, ny, nz = ox * ix - hx * abs(ix), oy * iy - hy * abs(iy), oz * iz - hz * abs(iz)
        near = max(nx, max(ny, nz))
        far = min(ox * ix + hx * abs(ix), min(oy * iy + hy * abs(iy), oz * iz + hz * abs(iz)))
        before = ranges[i]
        hit = (near > f32(0)) & (near <= far) & (near < before)
        face = np.int32(4 * index + (0 if near == nx else 1 if near == ny else 2))
        faces[i] = face if hit else faces[i]
        ranges[i] = near if hit else before
        open_rays |= before > distance
    return open_rays


@helper
def _shade(boxes: F32x2, face: int, pose: F32x2, pixel: f32, work: F32x2, ranges: F32x1, faces: I32x1) -> None:
    """Find each ray's place on this face, and the light there: by the normal, less the shadows of near boxes."""
    box, axis = boxes[face >> 2], face & 3
    ox, oy = _to_box(box, pose[0, 3] - box[0], pose[1, 3] - box[1])
    oz, cos, sin = pose[2, 3] - box[2], box[COS], box[SIN]
    side = f32(1) if (ox if axis == 0 else oy if axis == 1 else oz) > 0 else f32(-1)
    nx = side * (cos if axis == 0 else -sin if axis == 1 else f32(0))
    ny = side * (sin if axis == 0 else cos if axis == 1 else f32(0))
    nz = side if axis == 2 else f32(0)
    light = f32(0.93) + f32(0.11) * nx + f32(0.05) * ny + f32(0.12) * nz
    for i in range(len(ranges)):
        dx, dy, dz = cos * work[RX, i] + sin * work[RY, i], cos * work[RY, i] - sin * work[RX, i], work[RZ, i]
        x, y, z = ox + ranges[i] * dx, oy + ranges[i] * dy, oz + ranges[i] * dz
        facing = abs(dx if axis == 0 else dy if axis == 1 else dz)
        work[U, i], work[V, i] = y if axis == 0 else x, y if axis == 2 else z
        work[SPAN, i], work[LIGHT, i] = ranges[i] * pixel / math.sqrt(facing + f32(1e-3)), light
    for row in range(GAIN, GAIN + 3):
        for i in range(len(ranges)):
            work[row, i] = 1

    # A box shades the points whose probe, held SHADOW_M off the face, comes within SHADOW_M of it.
    reach = f32(SHADOW_M)
    px, py, pz = pose[0, 3] + reach * nx, pose[1, 3] + reach * ny, pose[2, 3] + reach * nz
    first = 0
    while faces[first] != face:
        first += 1
    at = ranges[first]
    cx, cy, cz, spread = at * work[RX, first], at * work[RY, first], at * work[RZ, first], np.int32(0)
    for i in range(len(ranges)):
        x, y, z = ranges[i] * work[RX, i] - cx, ranges[i] * work[RY, i] - cy, ranges[i] * work[RZ, i] - cz
        spread = max(spread, np.int32(f32(1e3) * math.sqrt(x * x + y * y + z * z)) if faces[i] == face else np.int32(0))
    radius = f32(spread) * f32(1e-3) + reach
    for other in range(len(boxes)):
        if boxes[other, DISTANCE] > at + radius + reach:
            break
        qx, qy, qz = px - boxes[other, 0], py - boxes[other, 1], pz - boxes[other, 2]
        hx, hy, hz, cos, sin = boxes[other, 3], boxes[other, 4], boxes[other, 5], boxes[other, COS], boxes[other, SIN]
        if other == face >> 2 or _gap(qx + cx, qy + cy, qz + cz, hx, hy, hz, cos, sin) > radius:
            continue
        sides = min(hx, reach) * min(hy, reach), min(hx, reach) * min(hz, reach), min(hy, reach) * min(hz, reach)
        weight = f32(0.22 / SHADOW_M**2) * max(sides[0], max(sides[1], sides[2]))
        for i in range(len(ranges)):
            x, y, z = qx + ranges[i] * work[RX, i], qy + ranges[i] * work[RY, i], qz + ranges[i] * work[RZ, i]
            near = _unit(f32(1) - _gap(x, y, z, hx, hy, hz, cos, sin) * f32(1 / SHADOW_M))
            work[LIGHT, i] *= f32(1) - weight * near * near


@inline
def _gap(x: f32, y: f32, z: f32, hx: f32, hy: f32, hz: f32, cos: f32, sin: f32) -> f32:
    a, b, c = (
        max(abs(cos * x + sin * y) - hx, f32(0)),
        max(abs(cos * y - sin * x) - hy, f32(0)),
        max(abs(z) - hz, f32(0)),
    )
    return f32(math.sqrt(a * a + b * b + c * c))


@helper
def _add_layer(layer: F32x1, axis: int, work: F32x2) -> None:
    """Add one mosaic, box-filtered to the pixel's size and faded out where its cells are smaller than a pixel."""
    su, sv, tu, tv, softness, grey, hue = layer[0], layer[1], layer[2], layer[3], layer[4], layer[5], layer[6]
    s_density, t_density = math.sqrt(su * su + sv * sv), math.sqrt(tu * tu + tv * tv)
    seed = u32(u32(np.int32(layer[7]) * 3 + axis) * u32(0x9E3779B1))
    for i in range(work.shape[1]):
        s, t = su * work[U, i] + sv * work[V, i], tu * work[U, i] + tv * work[V, i]
        s0, t0 = np.floor(s), np.floor(t)
        s_span, t_span = work[SPAN, i] * s_density, work[SPAN, i] * t_density
        a = _unit((s - s0 - f32(0.5)) / min(s_span + softness, f32(1)) + f32(0.5))
        b = _unit((t - t0 - f32(0.5)) / min(t_span + softness, f32(1)) + f32(0.5))
        fade = _unit(f32(2) - f32(1.5) * max(s_span, t_span)) * f32(1 / 255)
        x0, y0 = u32(u32(np.int32(s0)) * u32(0x8DA6B343) + seed), u32(u32(np.int32(t0)) * u32(0xD8163841))
        x1, y1 = u32(x0 + u32(0x8DA6B343)), u32(y0 + u32(0xD8163841))
        cells = _hash(x0, y0), _hash(x1, y0), _hash(x0, y1), _hash(x1, y1)
        shared = grey * _blend(cells, 24, a, b)
        work[GAIN, i] += fade * (shared + hue * _blend(cells, 16, a, b))
        work[GAIN + 1, i] += fade * shared
        work[GAIN + 2, i] += fade * (shared + hue * _blend(cells, 8, a, b))


@inline
def _blend(cells: tuple[u32, u32, u32, u32], shift: int, a: f32, b: f32) -> f32:
    p, q, r, s = _byte(cells[0], shift), _byte(cells[1], shift), _byte(cells[2], shift), _byte(cells[3], shift)
    low = p + a * (q - p)
    return low + b * (r + a * (s - r) - low) - f32(127.5)


@kernel
def cast_tiles(
    rays: F32x3, planes: F32x3, poses: F32x3, boxes: F32x2, layers: F32x3, pixel: float, colours: U8x3, ranges: F32x2
) -> None:
    """Fill colours (t, 3, p) and ranges (t, p) for unit rays (t, 3, p) in t tiles, each with its own world_from_cam.

    `planes` (t, 4, 3) bound each tile's rays, as world normals. Boxes come nearest first. `pixel` is in radians.
    """
    count = rays.shape[2]
    work, faces = np.empty((GAIN + 3, count), np.float32), np.empty(count, np.int32)
    for tile in range(len(rays)):
        pose, ray, found = poses[tile], rays[tile], ranges[tile]
        for row in range(3):
            x, y, z = pose[row, 0], pose[row, 1], pose[row, 2]
            for i in range(count):
                work[row, i] = x * ray[0, i] + y * ray[1, i] + z * ray[2, i]
                colours[tile, row, i], found[i], faces[i] = SKY_BGR[row], np.inf, -1
        for index in range(len(boxes)):
            box = boxes[index]
            if not _outside(box, pose, planes[tile]) and not _intersect(box, index, pose, work, found, faces):
                break
        for first in range(count):
            face = faces[first]
            if face < 0:
                continue
            _shade(boxes, face, pose, f32(pixel), work, found, faces)
            for k in range(layers.shape[1]):
                if layers[face >> 2, k, 5] > 0:
                    _add_layer(layers[face >> 2, k], face & 3, work)
            for row in range(3):
                base, out = boxes[face >> 2, COLOUR + row], colours[tile, row]
                for i in range(count):
                    value = min(max(base * work[LIGHT, i] * work[GAIN + row, i], f32(0)), f32(255))
                    out[i] = np.uint8(np.int32(value)) if faces[i] == face else out[i]
            for i in range(count):
                faces[i] = np.int32(-1) if faces[i] == face else faces[i]
