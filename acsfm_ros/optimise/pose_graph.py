"""A similarity pose graph, over which a loop's error is spread.

Each camera gets a correction in the world's frame. Rotation, scale and position are solved in turn, as linear
least-squares problems on one sparse graph Laplacian; bundle adjustment then removes what that leaves. SciPy's sparse
modules are imported at the first loop, since most short runs have none.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from ..geometry.poses import angle_of, invert, pose_from, scale_of, transform, turn_from


@dataclass(frozen=True)
class PoseGraph:
    world_from_cam: np.ndarray
    distances: np.ndarray
    """(k,): from each camera to its scene. Shifts count as shares of it."""
    constraints: np.ndarray
    """(e, 2): pairs of cameras whose relative pose is to stay as it is,"""
    weights: np.ndarray
    """and how firmly."""

    def way(self, start: int, end: int) -> float:
        """The shortest way along the constraints: turns in radians, plus shifts."""
        from scipy.sparse import csgraph, csr_matrix

        first, second = np.unique(self.constraints, axis=0).T
        gaps = invert(self.world_from_cam[first]) @ self.world_from_cam[second]
        lengths = np.linalg.norm(gaps[:, :3, 3], axis=1) / self.distances[first] + angle_of(gaps)
        graph = csr_matrix((lengths + 1e-3, (first, second)), (len(self.distances),) * 2)
        return float(csgraph.dijkstra(graph, directed=False, indices=start)[end])

    def spread(self, held: np.ndarray, moved: int, correction: np.ndarray) -> np.ndarray:
        """A similarity (k, 4, 4) for each camera: this one for `moved`, and none for the `held`."""
        from scipy.sparse import csr_matrix, diags, linalg

        centres, count = self.world_from_cam[:, :3, 3], len(self.distances)
        chain = np.arange(count - 1)[:, None] + [0, 1]  # too weak to matter, but it keeps the graph connected
        edges, weights = np.vstack([self.constraints, chain]), np.append(self.weights, np.full(len(chain), 1e-5))
        signs, starts = np.tile([-1.0, 1.0], len(edges)), np.arange(0, edges.size + 1, 2)
        differences, (first, second) = csr_matrix((signs, edges.ravel(), starts), (len(edges), count)), edges.T
        free = np.setdiff1d(np.arange(count), [*held, moved])

        def solve(weights: np.ndarray, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
            """Change the free values to minimise  sum w |value[second] - value[first] - step|^2."""
            weighted = differences[:, free].T @ diags(weights)
            laplacian = (weighted @ differences[:, free]).tocsc()
            values[free] += linalg.splu(laplacian).solve(weighted @ (steps - differences @ values)) if len(free) else 0
            return values

        shares = solve(weights, np.eye(1, count, moved)[0], np.zeros(len(edges)))
        scale = float(scale_of(correction))
        turn = cv2.Rodrigues(correction[:3, :3] / scale)[0][:, 0]
        linear = (scale**shares)[:, None, None] * turn_from(shares[:, None] * turn)
        steps = ((linear[first] + linear[second]) / 2 @ (centres[second] - centres[first])[..., None])[..., 0]
        places = centres.copy()
        places[moved] = transform(correction, centres[moved])
        places = solve(weights / (self.distances * scale**shares)[first] ** 2, places, steps)
        return pose_from(linear, places - (linear @ centres[..., None])[..., 0])
