"""Which other views a keyframe is matched against."""

import numpy as np

from .views import View

SAMPLES = 64
LEAST_PARALLAX = np.radians(1.0)


def compare(view: View, others: list[View]) -> tuple[np.ndarray, np.ndarray]:
    """For each other view and a sample of this one's points (k, n): whether it sees the point alike, and the parallax."""
    points = view.points()
    points = points[:: len(points) // SAMPLES + 1] @ view.world_from_cam[:3, :3].T
    poses = np.array([other.world_from_cam for other in others]).reshape(-1, 4, 4)
    rays = points + (view.centre - poses[:, None, :3, 3])
    local = rays @ poses[:, :3, :3]
    lenses = np.array([(c.fx, c.fy, c.cx, c.cy, c.width, c.height) for c in (o.ideal for o in others)]).reshape(
        -1, 1, 6
    )
    pixels = local[..., :2] / np.maximum(local[..., 2:], 1e-12) * lenses[..., :2] + lenses[..., 2:4]
    near, far = np.linalg.norm(points, axis=-1), np.linalg.norm(rays, axis=-1) + 1e-30
    parallax = np.arccos(np.clip((rays * points).sum(-1) / (near * far), -1, 1))
    zoom = near / far * lenses[..., 0] / view.ideal.fx
    alike = (zoom > 0.6) & (zoom < 1.7) & (parallax < np.radians(45)) & (local[..., 2] > 0)
    return alike & ((pixels > 0) & (pixels < lenses[..., 4:])).all(-1), parallax


def select_sources(view: View, others: list[View]) -> list[View]:
    """Greedily, the views that add most parallax to points that have little yet, from different places."""
    sees, parallax = compare(view, others)
    best = np.radians(6.0)
    gain = (
        sees
        * (parallax > LEAST_PARALLAX)
        * np.minimum(parallax / best, 1) ** 1.5
        * np.minimum(best * 2.0 / (parallax + 1e-9), 1) ** 2
    )
    centres = np.array([other.centre for other in others]).reshape(-1, 3)
    baselines = np.linalg.norm(centres - view.centre, axis=1) + 1e-30
    novelty, have, chosen = (
        np.array([1.0 if abs(o.time - view.time) < 3.0 else 1.0 for o in others]),
        np.zeros(gain.shape[1]),
        [],
    )
    while len(chosen) < min(5, len(others)):
        worth = novelty * (gain / (1 + have)).mean(1)
        if worth[pick := int(worth.argmax())] < 0.01:
            break
        chosen.append(others[pick])
        have += gain[pick]
        novelty *= np.minimum(np.linalg.norm(centres - centres[pick], axis=1) / (0.7 * baselines), 1)
    return chosen
