"""Lens equations for compiled code.

A lens is 13 numbers: fisheye flag, fx, fy, cx, cy, then k1 k2 p1 p2 k3 k4 k5 k6 (OpenCV's rational model)
or k1 k2 k3 k4 (Kannala and Brandt's equidistant model).
"""

import math

import numpy as np

from ..jit import F64x1, F64x2, helper, inline, kernel

FISHEYE, FX, FY, CX, CY, K1, K2 = range(7)
LENS_SIZE = 13

Projection = tuple[float, float, float, float, float, float, float, float]


@inline
def in_front(lens: F64x1, x: float, y: float, z: float) -> bool:
    """Whether the lens equation holds for this direction: a fisheye sees past 90 degrees."""
    return z > 1e-3 * (abs(x) + abs(y)) or (lens[FISHEYE] != 0 and z > -0.5 * math.sqrt(x * x + y * y))


@inline
def project_point(lens: F64x1, x: float, y: float, z: float) -> Projection:
    """Pixel (u, v) of a point in the optical frame, then du/d(x, y, z) and dv/d(x, y, z)."""
    fx, fy = lens[FX], lens[FY]
    if lens[FISHEYE] != 0:
        r2 = x * x + y * y + 1e-18 * z * z
        r = math.sqrt(r2)
        theta = math.atan2(r, z)
        t2 = theta * theta
        gain = theta * (1 + t2 * (lens[5] + t2 * (lens[6] + t2 * (lens[7] + t2 * lens[8])))) / r
        slope = (1 + t2 * (3 * lens[5] + t2 * (5 * lens[6] + t2 * (7 * lens[7] + t2 * 9 * lens[8])))) / (r2 + z * z)
        bend = (slope * z - gain) / r2
        return (
            fx * gain * x + lens[CX], fy * gain * y + lens[CY],
            fx * (gain + bend * x * x), fx * bend * x * y, -fx * slope * x,
            fy * bend * x * y, fy * (gain + bend * y * y), -fy * slope * y,
        )  # fmt: skip
    k1, k2, p1, p2, k3, k4, k5, k6 = lens[5], lens[6], lens[7], lens[8], lens[9], lens[10], lens[11], lens[12]
    w = 1 / z
    a, b = x * w, y * w
    r2 = a * a + b * b
    below = 1 / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
    gain = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) * below
    bend = 2 * below * (k1 + r2 * (2 * k2 + r2 * 3 * k3) - gain * (k4 + r2 * (2 * k5 + r2 * 3 * k6)))
    aa = gain + bend * a * a + 2 * p1 * b + 6 * p2 * a
    ab = bend * a * b + 2 * p1 * a + 2 * p2 * b
    bb = gain + bend * b * b + 6 * p1 * b + 2 * p2 * a
    return (
        fx * (gain * a + 2 * p1 * a * b + p2 * (r2 + 2 * a * a)) + lens[CX],
        fy * (gain * b + p1 * (r2 + 2 * b * b) + 2 * p2 * a * b) + lens[CY],
        fx * w * aa, fx * w * ab, -fx * w * (aa * a + ab * b),
        fy * w * ab, fy * w * bb, -fy * w * (ab * a + bb * b),
    )  # fmt: skip


@helper
def bearing_of(lens: F64x1, u: float, v: float) -> tuple[float, float, float]:
    """The unit ray through a pixel, by Newton's method on the sphere."""
    x, y, z = (u - lens[CX]) / lens[FX], (v - lens[CY]) / lens[FY], 1.0
    if lens[FISHEYE] != 0:
        theta = math.sqrt(x * x + y * y) + 1e-12
        x, y, z = x * math.sin(theta) / theta, y * math.sin(theta) / theta, math.cos(theta)
    for _ in range(20):
        shrink = 1 / math.sqrt(x * x + y * y + z * z)
        x, y, z = x * shrink, y * shrink, z * shrink
        pu, pv, ux, uy, uz, vx, vy, vz = project_point(lens, x, y, z)
        du, dv = u - pu, v - pv
        if du * du + dv * dv < 1e-14:
            break
        uu, uv, vv = ux * ux + uy * uy + uz * uz, ux * vx + uy * vy + uz * vz, vx * vx + vy * vy + vz * vz
        a, b = (vv * du - uv * dv) / (uu * vv - uv * uv), (uu * dv - uv * du) / (uu * vv - uv * uv)
        x, y, z = x + a * ux + b * vx, y + a * uy + b * vy, z + a * uz + b * vz
    shrink = 1 / math.sqrt(x * x + y * y + z * z)
    return x * shrink, y * shrink, z * shrink


@kernel
def project_points(lens: F64x1, points: F64x2) -> np.ndarray:
    pixels = np.empty((len(points), 2))
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        u, v = project_point(lens, x, y, z)[:2] if in_front(lens, x, y, z) else (np.nan, np.nan)
        pixels[i, 0], pixels[i, 1] = u, v
    return pixels


@kernel
def unproject_pixels(lens: F64x1, pixels: F64x2) -> np.ndarray:
    bearings = np.empty((len(pixels), 3))
    for i in range(len(pixels)):
        bearings[i, 0], bearings[i, 1], bearings[i, 2] = bearing_of(lens, pixels[i, 0], pixels[i, 1])
    return bearings
