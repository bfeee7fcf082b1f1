"""Seeded matches with exact truth, for the estimators' tests and benchmarks."""

from dataclasses import dataclass

import cv2
import numpy as np

from acsfm_ros import Camera
from acsfm_ros.geometry.poses import pose_from, transform

PINHOLE = Camera.pinhole(640, 480, 500, 500, 319.5, 239.5)


@dataclass
class Scene:
    points: np.ndarray  # in the first camera's frame
    second_from_first: np.ndarray
    exact1: np.ndarray
    exact2: np.ndarray
    pixels1: np.ndarray
    pixels2: np.ndarray
    right: np.ndarray


def make_scene(seed, n=200, share=0.7, noise_px=0.5, camera=PINHOLE, planar=False, baseline=1.0, window_px=None):
    """Points 3 to 9 away, or on a tilted plane, that both views see. Wrong matches fill the image or a window."""
    rng = np.random.default_rng(seed)
    while True:
        direction, normal = rng.normal(size=3), np.array([*rng.uniform(-0.5, 0.5, 2), 1])
        pose = pose_from(cv2.Rodrigues(rng.normal(size=3) * 0.12)[0], baseline * direction / np.linalg.norm(direction))
        exact1 = rng.uniform((0, 0), camera.size, (3 * n + 20, 2))
        rays = camera.bearings(exact1)
        points = rays * (5 / (rays @ normal) if planar else rng.uniform(3, 9, len(rays)))[:, None]
        exact2 = camera.project(transform(pose, points))
        seen = np.flatnonzero(((exact2 >= 0) & (exact2 < camera.size)).all(1))[:n]
        if len(seen) == n:
            break
    exact1, exact2 = exact1[seen], exact2[seen]
    pixels1, pixels2 = (exact + rng.normal(size=(n, 2)) * noise_px for exact in (exact1, exact2))
    right = rng.permutation(n) < round(share * n)
    wrong = exact2 + in_disc(rng, n, window_px) if window_px else rng.uniform((0, 0), camera.size, (n, 2))
    return Scene(points[seen], pose, exact1, exact2, pixels1, np.where(right[:, None], pixels2, wrong), right)


def in_disc(rng, n, radius):
    angle = rng.uniform(0, 2 * np.pi, n)
    return radius * np.sqrt(rng.random((n, 1))) * np.c_[np.cos(angle), np.sin(angle)]


def unrelated(seed, layout, n=100):
    """(pixels1, pixels2, points) with no geometry between them."""
    rng = np.random.default_rng(seed)

    def spread():
        if layout == "clustered":
            centres = rng.uniform((50, 50), (590, 430), (rng.integers(1, 6), 2))
            return centres[rng.integers(len(centres), size=n)] + rng.normal(size=(n, 2)) * rng.uniform(3, 30)
        return rng.uniform((0, 0), PINHOLE.size, (n, 2))

    pixels1, pixels2, depths = spread(), spread(), rng.uniform(3, 9, (n, 1))
    if layout == "duplicated":  # whole matches, exactly or nearly, or one side only
        copies = rng.integers(rng.integers(5, n // 2), size=n)
        jitter = rng.normal(size=(2, n, 2)) * rng.choice([0, 0.1, 0.5])
        pixels2 = pixels2[copies] + jitter[1]
        if rng.random() < 0.7:
            pixels1, depths = pixels1[copies] + jitter[0], depths[copies]
    return pixels1, pixels2, PINHOLE.bearings(pixels1) * depths


def pose_error_deg(pose, truth):
    """The larger of the errors in rotation and in the translation's direction."""
    turn = np.linalg.norm(cv2.Rodrigues(pose[:3, :3] @ truth[:3, :3].T)[0])
    a, b = pose[:3, 3], truth[:3, 3]
    return np.degrees(max(turn, np.arctan2(np.linalg.norm(np.cross(a, b)), a @ b)))
