"""Where the camera sits on the body whose poses the odometry gives: hand-eye calibration with an unknown scale.

Over each step, the body's motion (R, t) and the camera's shift c satisfy t + (R - I) lever = scale * body_from_cam c.
"""

import numpy as np

from ...geometry.poses import invert, turn_from
from .legs import Legs

PRIOR = np.array([1, 1, 1, 1, 1, 1, 0.0])
"""The inverse deviations of the lever in metres, of the mount's turn in radians, and of the scale's logarithm."""
SIGNIFICANT = 36.0
"""A lever counts if it is this many variances from none."""


def find_lever(legs: Legs, odometry: np.ndarray) -> tuple[np.ndarray, float]:
    """In metres, or zero unless the steps clearly show it; and the relative error that it leaves in the scale.

    On a circle, a lever cannot be told from a scale. So it is the steps' differences that must show it.
    """
    distinct = np.unique(legs.views[:, :-1], return_index=True)[1]
    body, camera = (
        (invert(path[:, :-1]) @ path[:, 1:]).reshape(-1, 4, 4)[distinct, :3] for path in (odometry, legs.poses)
    )
    swings, theirs, ours = body[..., :3] - np.eye(3), body[..., 3], camera[..., 3]
    u, _, vt = np.linalg.svd(theirs.T @ ours)
    ours = ours @ ((u * [1, 1, np.linalg.det(u @ vt)]) @ vt).T * np.linalg.norm(theirs) / np.linalg.norm(ours)
    lever_m = np.zeros(3)
    for _ in range(8):
        gaps = theirs + swings @ lever_m - ours
        lengths = np.linalg.norm(gaps, axis=1)
        noise_m = np.median(lengths) / 1.5 + 1e-3 * np.linalg.norm(theirs, axis=1).mean() + 1e-12
        weights = 1 / (noise_m**2 + (lengths / 3) ** 2)
        slopes = np.concatenate([swings, np.cross(np.eye(3), ours[:, None]), -ours[..., None]], axis=2)
        covariance = np.linalg.pinv(np.einsum("n,nij,nik->jk", weights, slopes, slopes) + np.diag(PRIOR**2))
        step = -covariance @ (np.einsum("n,nij,ni->j", weights, slopes, gaps) + PRIOR**2 * np.r_[lever_m, 0, 0, 0, 0])
        lever_m, ours = lever_m + step[:3], ours @ turn_from(step[3:6]).T * np.exp(np.clip(step[6], -1, 1))
    if lever_m @ np.linalg.pinv(covariance[:3, :3]) @ lever_m < SIGNIFICANT:
        return np.zeros(3), 0.0
    return lever_m, float(np.sqrt(covariance[6, 6]))
