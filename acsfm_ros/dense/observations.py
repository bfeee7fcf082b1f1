"""A depth map brought up to date with the sparse map.

Stereo runs on young poses. When bundle adjustment later moves a source, inverse depth w changes to first order by
a w + b + c x + d y: a for the baseline's length, the rest for its rotation. The keyframe's observations give the four.
"""

import numpy as np

from ..geometry.camera import Camera

LEAST_POINTS = 10
SPREAD = 0.01
"""Of good points about the fit, in inverse typical depths."""


def fit_to_points(depth: np.ndarray, confidence: np.ndarray, camera: Camera, points: np.ndarray) -> np.ndarray:
    """Depth (h, w), corrected to pass through points (n, 3) of the optical frame as nearly as the model allows."""
    pixels = np.rint(camera.project(points))
    inside = ((pixels >= 0) & (pixels < camera.size)).all(1)
    x, y = pixels[inside].astype(int).T
    usable = confidence[y, x] > 0
    if usable.sum() < LEAST_POINTS:
        return depth
    x, y, wanted = x[usable], y[usable], points[inside, 2][usable]
    unit = float(np.median(depth[y, x]))
    across, down = (np.linspace(-1, 1, side, dtype=np.float32) for side in camera.size)
    have, trust = unit / depth[y, x], confidence[y, x]
    gain = float(np.median(unit / wanted / have))
    terms, error = np.column_stack([have, np.ones(len(x)), across[x], down[y]]), unit / wanted - gain * have
    left = error
    for spread in SPREAD * np.array([3, 2, 1, 1]):
        weighted = terms.T * trust / (1 + (left / spread) ** 2)
        change = np.linalg.solve(weighted @ terms + np.diag([0.01, 0.1, 0.1, 0.1]), weighted @ error)
        left = error - terms @ change
    a, b, c, d = change.tolist()
    inverse = (gain + a) * unit / depth + (b + c * across) + d * down[:, None]
    return unit / np.where(inverse > 0, inverse, np.float32("nan"))
