"""Tracks for photos, grown one verified link at a time.

Matches are not chained into tracks beforehand: on a façade, one wrong match along an epipolar line would fuse two
windows. A feature joins a point only if the point projects onto it, and leaves it only for a longer track.
"""

import math

import numpy as np

from ...geometry.lens import bearing_of, in_front, project_point
from ...geometry.rays import RHO, sight
from ...jit import Bool1, F32x2, F64x1, F64x2, F64x3, I32x1, I32x2, helper, kernel

LEAST_ANGLE_RAD = math.radians(1.5)


@helper
def _error_px(poses: F64x3, lenses: F64x2, view: int, rays: F64x2, point: int, pixels: F32x2, feature: int) -> float:
    x, y, z, _, _, _ = sight(poses, view, rays, point)
    if not in_front(lenses[view], x, y, z):
        return math.inf
    seen = project_point(lenses[view], x, y, z)
    return math.sqrt((seen[0] - pixels[feature, 0]) ** 2 + (seen[1] - pixels[feature, 1]) ** 2)


@helper
def _direction(poses: F64x3, lenses: F64x2, view: int, pixels: F32x2, feature: int) -> tuple[float, float, float]:
    """A feature's unit ray in the world."""
    x, y, z = bearing_of(lenses[view], np.float64(pixels[feature, 0]), np.float64(pixels[feature, 1]))
    return (
        poses[view, 0, 0] * x + poses[view, 0, 1] * y + poses[view, 0, 2] * z,
        poses[view, 1, 0] * x + poses[view, 1, 1] * y + poses[view, 1, 2] * z,
        poses[view, 2, 0] * x + poses[view, 2, 1] * y + poses[view, 2, 2] * z,
    )


@kernel
def settle_links(
    links: I32x2, view_of: I32x1, pixels: F32x2, poses: F64x3, lenses: F64x2, limits_px: F64x1, in_map: Bool1,
    point_of: I32x1, rays: F64x2, lengths: I32x1, taken: Bool1, count: int, create: bool,
) -> int:  # fmt: skip
    """Let one view's features join the points of their partners in `links` (l, 2), or else `create` points.

    `poses` (world_from_cam), `lenses`, `limits_px` and `in_map` are by view. `lengths` counts each point's features; a
    point with fewer than two is dead. `taken` marks the view's own points. Gives the new `count` of points.
    """
    for i in range(len(links)):
        own, other = np.int64(links[i, 0]), np.int64(links[i, 1])
        view, there = np.int64(view_of[own]), np.int64(view_of[other])
        mine, theirs = np.int64(point_of[own]), np.int64(point_of[other])
        if not in_map[there]:
            continue
        if lengths[theirs] >= 2:
            better = lengths[theirs] > lengths[mine] or (lengths[theirs] == lengths[mine] and theirs < mine)
            if taken[theirs] or not better:
                continue
            if _error_px(poses, lenses, view, rays, theirs, pixels, own) < limits_px[view]:
                point_of[own], taken[theirs], taken[mine] = theirs, True, False
                lengths[mine] -= 1
                lengths[theirs] += 1
        elif create and lengths[mine] < 2:
            a, b = _direction(poses, lenses, view, pixels, own), _direction(poses, lenses, there, pixels, other)
            cosine = along_a = along_b = 0.0
            for k in range(3):
                baseline = poses[there, k, 3] - poses[view, k, 3]
                cosine, along_a, along_b = cosine + a[k] * b[k], along_a + a[k] * baseline, along_b + b[k] * baseline
                rays[count, k], rays[count, 3 + k] = poses[view, k, 3], a[k]
            rays[count, RHO] = (1 - cosine * cosine) / (along_a - cosine * along_b)
            if not (cosine < math.cos(LEAST_ANGLE_RAD) and 0 < rays[count, RHO] < math.inf):
                continue
            if _error_px(poses, lenses, there, rays, count, pixels, other) < max(limits_px[view], limits_px[there]):
                point_of[own], point_of[other], lengths[count], taken[count] = count, count, 2, True
                count += 1
    return count
