"""Which keyframes are measured, and against which others."""

import numpy as np

from ..views import View

PROBES = np.array(np.meshgrid(np.linspace(0.04, 0.96, 9), np.linspace(0.04, 0.96, 7))).reshape(2, -1).T
"""Places in the image, as shares of its size, that stand for all of it."""
LEAST_PARALLAX, MOST_PARALLAX = np.radians([1, 45])
GOOD_PARALLAX = np.radians([6, 18])
MOST_ZOOM = 1.7
MOST_SOURCES = 5
LEAST_WORTH = 0.02
SAME_PLACE = np.radians(1.5)
ENOUGH_VIEWS = 28
COVERED = 0.9
"""The share of its probes at which a view adds nothing."""


def select_sources(view: View, others: list[View]) -> list[View]:
    """Greedily, the views that add most parallax where there is little yet, and from different places."""
    sees, parallax = _compare(view, others)
    narrow, wide = GOOD_PARALLAX
    gain = np.minimum(parallax / narrow, 1) ** 1.5 * (wide / np.maximum(parallax, wide)) ** 2
    gain *= sees & (parallax > LEAST_PARALLAX)
    centres = np.array([other.centre for other in others]).reshape(-1, 3)
    baselines = np.linalg.norm(centres - view.centre, axis=1) + 1e-30
    novelty, have = np.ones(len(others)), np.full(len(PROBES), 0.3)
    chosen: list[View] = []
    while len(chosen) < min(MOST_SOURCES, len(others)):
        worth = novelty * (gain / have).mean(1)
        if worth[best := int(worth.argmax())] < LEAST_WORTH:
            break
        chosen.append(others[best])
        have += gain[best]
        novelty *= np.minimum(np.linalg.norm(centres - centres[best], axis=1) / (0.7 * baselines), 1)
    return chosen


def is_redundant(view: View, measured: list[View]) -> bool:
    """Whether measured views stand almost in its place, or see nearly all that it sees many times over."""
    sees, parallax = _compare(view, measured)
    covered = (sees & (parallax < SAME_PLACE)).any(0) | (sees.sum(0) >= ENOUGH_VIEWS)
    return bool(covered.mean() >= COVERED)


def _compare(view: View, others: list[View]) -> tuple[np.ndarray, np.ndarray]:
    """For each other view and each probe (k, n): whether it sees the probe alike, and with what parallax."""
    points = _probes(view) @ view.world_from_cam[:3, :3].T
    poses = np.array([other.world_from_cam for other in others]).reshape(-1, 4, 4)
    lenses = np.array([(o.ideal.fx, o.ideal.fy, o.ideal.cx, o.ideal.cy, *o.ideal.size) for o in others])
    focal, middle, size = np.split(lenses.reshape(-1, 1, 6), 3, axis=-1)
    rays = points + (view.centre - poses[:, None, :3, 3])
    local = rays @ poses[:, :3, :3]
    pixels = local[..., :2] / np.maximum(local[..., 2:], 1e-30) * focal + middle
    own, theirs = np.linalg.norm(points, axis=-1), np.linalg.norm(rays, axis=-1) + 1e-30
    parallax = np.arccos(np.clip((rays * points).sum(-1) / (own * theirs), -1, 1))
    zoom = own / theirs * focal[..., 0] / view.ideal.fx
    alike = (np.abs(np.log(zoom)) < np.log(MOST_ZOOM)) & (parallax < MOST_PARALLAX) & (local[..., 2] > 0)
    return alike & ((pixels > 0) & (pixels < size)).all(-1), parallax


def _probes(view: View) -> np.ndarray:
    """(n, 3) in the optical frame: each probe at the median depth of the five observations nearest to it."""
    points, camera = view.points(), view.ideal
    rays = np.column_stack([PROBES * camera.size, np.ones(len(PROBES))]) @ np.linalg.inv(camera.matrix).T
    nearest = np.argsort(-rays @ (points / np.linalg.norm(points, axis=1, keepdims=True)).T, axis=1)[:, :5]
    return rays * np.median(points[nearest, 2], axis=1)[:, None]
