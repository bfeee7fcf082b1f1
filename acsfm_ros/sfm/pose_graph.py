"""Spreading a loop's error over a similarity pose graph.

Each keyframe gets a correction in the world's frame. Rotation, scale and position are solved in turn, as linear
least-squares problems on one graph Laplacian; bundle adjustment then removes what that leaves.
"""

import cv2
import numpy as np

from ..geometry.poses import pose_from, scale_of, transform
from .map import Map


def edges_of(world: Map, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs (e, 2) of rows that see a point one after the other, and for how many points."""
    seen = world.observations(world.points_of(rows))
    same = seen.index[1:] == seen.index[:-1]
    keys, counts = np.unique((seen.rows[:-1] * world.count + seen.rows[1:])[same], return_counts=True)
    return np.column_stack(np.divmod(keys, world.count)), counts


def spread(world: Map, rows: np.ndarray, held: int, moved: int, correction: np.ndarray) -> np.ndarray:
    """A similarity (k, 4, 4) for each of the rows: none for `held`, `correction` for `moved`, and smooth between."""
    edges, counts = edges_of(world, rows)
    chain = np.column_stack([np.arange(len(rows) - 1), np.arange(1, len(rows))])  # keeps the graph connected
    edges, weights = np.vstack([np.searchsorted(rows, edges), chain]), np.append(counts, np.full(len(chain), 1e-3))
    ends = np.searchsorted(rows, [held, moved])
    return spread_over(world.poses[rows, :3, 3], world.keyframes["distance"][rows], edges, weights, ends, correction)


def spread_over(
    centres: np.ndarray,
    distances: np.ndarray,
    edges: np.ndarray,
    weights: np.ndarray,
    ends: np.ndarray,
    correction: np.ndarray,
) -> np.ndarray:
    """`spread` on any connected graph: cameras' centres (k, 3) and distances to their scene, and edges (e, 2)."""
    first, second = edges.T

    def solve(weights: np.ndarray, at_ends: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """x with these values at the two ends that minimises sum w |x[second] - x[first] - step|^2."""
        laplacian, rhs = np.zeros((len(centres), len(centres))), np.zeros((len(centres), at_ends.shape[1]))
        for a, b, sign in ((first, second, -1), (second, first, 1)):
            np.add.at(laplacian, (a, a), weights)
            np.add.at(laplacian, (a, b), -weights)
            np.add.at(rhs, a, sign * weights[:, None] * steps)
        laplacian[ends], rhs[ends] = 0, at_ends
        laplacian[ends, ends] = 1
        return np.linalg.solve(laplacian, rhs)

    share = solve(weights, np.array([[0.0], [1.0]]), np.zeros((len(first), 1)))[:, 0]
    scale = float(scale_of(correction))
    turn = cv2.Rodrigues(correction[:3, :3] / scale)[0]
    linear = np.array([scale**part * cv2.Rodrigues(part * turn)[0] for part in share])
    steps = ((linear[first] + linear[second]) / 2 @ (centres[second] - centres[first])[..., None])[..., 0]
    distance = (distances * scale**share)[first]
    at_ends = np.array([centres[ends[0]], transform(correction, centres[ends[1]])])
    moved_centres = solve(weights / distance**2, at_ends, steps)
    return pose_from(linear, moved_centres - (linear @ centres[..., None])[..., 0])
