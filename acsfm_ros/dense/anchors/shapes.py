"""A database shape aligned to a window's stereo points, and the distances between the two.

Both are sampled on SIDE x SIDE rays. With s the shape's inverse depth and (u, v) running from -1 to 1 across the
window, the aligned inverse depth is a s + b u + c v + d: a is the scale, and the rest tilts it while planes stay flat.
"""

import numpy as np
from numpy import float32 as f32

from ...jit import F32x2, F32x3, I64x1, inline, kernel

SIDE = 16
SAMPLES = SIDE * SIDE
STEPS = (np.arange(SIDE, dtype=np.float32) + 0.5) / SIDE
ACROSS, DOWN = np.tile(STEPS, SIDE), np.repeat(STEPS, SIDE)
ROBUST_SCALES = (0.3, 0.06, 0.03, 0.02)
"""Of the Cauchy loss in each round, relative to inverse depth."""
TILT_PRIOR = 2e-4
"""The weight, relative to all points', that holds a shape to a change of scale alone."""
BINS = 8
FIRST_BIN = 0.005
"""Distances are relative to the window's depth, and each bin ends at twice the one before."""


def sample_windows(values: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """(n, SAMPLES): the nearest pixels of an image (h, w) on the rays of windows (n, 4)."""
    x = ((windows[:, :1] + windows[:, 2:3] * STEPS) * values.shape[1]).astype(np.intp)
    y = ((windows[:, 1:2] + windows[:, 3:] * STEPS) * values.shape[0]).astype(np.intp)
    return values[y[:, :, None], x[:, None]].reshape(-1, SAMPLES)


@kernel
def sample_shapes(inverse: F32x3, frames: I64x1, windows: F32x2, shapes: F32x2) -> None:
    """Fill shapes (n, SAMPLES) bilinearly from windows (n, 4) of frames (n,) of a stack."""
    _, height, width = inverse.shape
    for n in range(len(frames)):
        frame = inverse[frames[n]]
        for i in range(SAMPLES):
            x = (windows[n, 0] + windows[n, 2] * ACROSS[i]) * width - 0.5
            y = (windows[n, 1] + windows[n, 3] * DOWN[i]) * height - 0.5
            left, top = min(int(x), width - 2), min(int(y), height - 2)
            upper = frame[top, left] + (x - left) * (frame[top, left + 1] - frame[top, left])
            lower = frame[top + 1, left] + (x - left) * (frame[top + 1, left + 1] - frame[top + 1, left])
            shapes[n, i] = upper + (y - top) * (lower - upper)


def align(shapes: np.ndarray, stereo: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shapes fitted to stereo by reweighted least squares, and their (a, b, c, d) (n, 4).

    All arrays are (n, SAMPLES), and both inverse depths have a weighted mean of 1.
    """
    normal = np.empty((len(shapes), 4, 5), np.float32)
    prior = TILT_PRIOR * np.array([[0.0, 0, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 0, 10, 0]])
    terms = np.tile(np.array([1, 0, 0, 0], np.float32), (len(shapes), 1))
    for scale in ROBUST_SCALES:
        normal_equations(shapes, stereo, weights, terms, scale, normal)
        system = normal + prior + 1e-9 * np.eye(4, 5)
        terms = np.linalg.solve(system[..., :4], system[..., 4:])[..., 0].astype(np.float32)
    fitted = terms[:, :1] * shapes + terms[:, 1:] @ np.array([2 * ACROSS - 1, 2 * DOWN - 1, np.ones_like(DOWN)])
    return fitted, terms


@kernel
def normal_equations(shapes: F32x2, stereo: F32x2, weights: F32x2, terms: F32x2, scale: float, normal: F32x3) -> None:
    """Fill [AᵀWA | AᵀWy] (n, 4, 5), where W is the Cauchy weight at the present terms and sums to 1."""
    rows = np.empty((6, SAMPLES), np.float32)
    for n in range(len(shapes)):
        total, a, b, c, d = f32(1e-12), terms[n, 0], terms[n, 1], terms[n, 2], terms[n, 3]
        for i in range(SAMPLES):
            s, u, v, y = shapes[n, i], f32(2) * ACROSS[i] - f32(1), f32(2) * DOWN[i] - f32(1), stereo[n, i]
            error = (a * s + b * u + c * v + d - y) / f32(scale)
            weight = weights[n, i] / (f32(1) + error * error)
            rows[0, i], rows[1, i], rows[2, i], rows[3, i], rows[4, i], rows[5, i] = s, u, v, 1, y, weight
            total += weight
        for j in range(4):
            for k in range(5):
                product = f32(0)
                for i in range(SAMPLES):
                    product += rows[5, i] * rows[j, i] * rows[k, i]
                normal[n, j, k] = product / total


@kernel
def distance_histograms(shapes: F32x2, stereo: F32x2, weights: F32x2, views: F32x2, histograms: F32x3) -> None:
    """Add to (n, 3, BINS): distances from stereo to the shape, from the shape to stereo, and along the rays.

    The first two are to the nearest neighbour in space, using every third stereo point.
    `views` (n, 4) are the windows in normalised image coordinates.
    """
    points, nearest = np.empty((3, SAMPLES), np.float32), np.empty(SAMPLES, np.int32)
    for n in range(len(shapes)):
        left, top, width, height = views[n, 0], views[n, 1], views[n, 2], views[n, 3]
        for i in range(SAMPLES):
            z = f32(1) / max(shapes[n, i], f32(0.1))
            points[0, i], points[1, i], points[2, i] = (left + width * ACROSS[i]) * z, (top + height * DOWN[i]) * z, z
            nearest[i] = 2**30
        for i in range(SAMPLES):
            if not weights[n, i] > 0:
                continue
            z = f32(1) / stereo[n, i]
            histograms[n, 2, _bin(_squared(z - points[2, i], f32(0), f32(0)))] += weights[n, i]
            if i % 3:
                continue
            x, y, least = (left + width * ACROSS[i]) * z, (top + height * DOWN[i]) * z, np.int32(2**30)
            for j in range(SAMPLES):
                squared = _squared(points[0, j] - x, points[1, j] - y, points[2, j] - z)
                nearest[j], least = min(nearest[j], squared), min(least, squared)
            histograms[n, 0, _bin(least)] += weights[n, i]
        for i in range(SAMPLES):
            histograms[n, 1, _bin(nearest[i])] += 1


@inline
def _squared(x: f32, y: f32, z: f32) -> np.int32:
    """In units of FIRST_BIN², as a whole number because a minimum of those vectorises."""
    return np.int32(min((x * x + y * y + z * z) * f32(FIRST_BIN**-2), f32(2**30)))


@inline
def _bin(squared: np.int32) -> int:
    index = 0
    for edge in range(BINS - 1):
        index += squared >= 4**edge
    return index
