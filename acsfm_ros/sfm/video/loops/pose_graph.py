"""Spreading a loop's error over a similarity pose graph.

Each keyframe gets a correction in the world's frame. Rotation, scale and position are solved in turn, as linear
least-squares problems on one graph Laplacian; bundle adjustment then removes what that leaves.
"""

import cv2
import numpy as np

from ....geometry.poses import angle_of, invert, pose_from, scale_of, transform
from ....jit import F64x1, I32x2, I64x1, I64x2, kernel
from ...map.storage import Map

FEWEST_POINTS = 5


def edges_of(world: Map, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs (e, 2) of these rows that see a point one after the other, and for how many points."""
    table = _edges(world.seen, np.asarray(rows, np.int64), len(world.points))
    return table[:, :2], table[:, 2]


def way_between(world: Map, rows: np.ndarray, start: int, end: int) -> float:
    """The shortest way along the graph: turns in radians, plus shifts as shares of the scene's distance."""
    edges, counts = edges_of(world, rows)
    first, second = (edges := edges[counts >= FEWEST_POINTS]).T
    gaps = invert(world.poses[first]) @ world.poses[second]
    lengths = np.linalg.norm(gaps[:, :3, 3], axis=1) / world.keyframes["distance"][first] + angle_of(gaps)
    ways = np.where(np.arange(world.count) == start, 0, np.inf)
    _relax(edges, lengths + 1e-3, ways)
    return float(ways[end])


def spread(world: Map, rows: np.ndarray, held: int, moved: int, correction: np.ndarray) -> None:
    """Move `moved` by the similarity, and the rows after `held` smoothly with it. The older ones stay."""
    edges, counts = edges_of(world, rows)
    chain = np.column_stack([rows[:-1], rows[1:]])  # keeps the graph connected
    edges, weights = np.vstack([edges, chain]), np.append(counts, np.full(len(chain), 1e-3))
    last_held = max(held, world.frozen - 1)
    used = edges[:, 1] > last_held
    nodes, edges = np.unique(edges[used], return_inverse=True)
    free = nodes > last_held
    ends = np.append(np.flatnonzero(~free), np.searchsorted(nodes, moved))
    graph = world.poses[nodes, :3, 3], world.keyframes["distance"][nodes], edges.reshape(-1, 2), weights[used]
    world.move(nodes[free], spread_over(*graph, ends, correction)[free])


def spread_over(
    centres: np.ndarray,
    distances: np.ndarray,
    edges: np.ndarray,
    weights: np.ndarray,
    ends: np.ndarray,
    correction: np.ndarray,
) -> np.ndarray:
    """A similarity (k, 4, 4) for each camera of a connected graph, from their centres (k, 3), their distances to their
    scene, and edges (e, 2). The last of the `ends` gets the correction, and the others none."""
    first, second = edges.T

    def solve(weights: np.ndarray, at_ends: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """x with these values at the ends that minimises sum w |x[second] - x[first] - step|^2."""
        laplacian, rhs = np.zeros((len(centres), len(centres))), np.zeros((len(centres), at_ends.shape[1]))
        for a, b, sign in ((first, second, -1), (second, first, 1)):
            np.add.at(laplacian, (a, a), weights)
            np.add.at(laplacian, (a, b), -weights)
            np.add.at(rhs, a, sign * weights[:, None] * steps)
        laplacian[ends], rhs[ends] = 0, at_ends
        laplacian[ends, ends] = 1
        return np.linalg.solve(laplacian, rhs)

    share = solve(weights, (ends == ends[-1])[:, None], np.zeros((len(first), 1)))[:, 0]
    scale = float(scale_of(correction))
    turn = cv2.Rodrigues(correction[:3, :3] / scale)[0]
    linear = np.array([scale**part * cv2.Rodrigues(part * turn)[0] for part in share])
    steps = ((linear[first] + linear[second]) / 2 @ (centres[second] - centres[first])[..., None])[..., 0]
    distance = (distances * scale**share)[first]
    at_ends = np.vstack([centres[ends[:-1]], transform(correction, centres[ends[-1]])])
    moved_centres = solve(weights / distance**2, at_ends, steps)
    return pose_from(linear, moved_centres - (linear @ centres[..., None])[..., 0])


@kernel
def _edges(seen: I32x2, rows: I64x1, points: int) -> np.ndarray:
    table, count = np.empty((len(rows) * seen.shape[1], 3), np.int64), 0
    last_row, place = np.zeros(points, np.int32), np.zeros(len(seen), np.int64)  # both count from 1
    for row in rows:
        begin = count
        for point in seen[row]:
            if point >= 0:
                before, last_row[point] = last_row[point] - 1, row + 1
                if before >= 0:
                    if place[before] <= begin:
                        table[count, 0], table[count, 1], table[count, 2] = before, row, 0
                        count = place[before] = count + 1
                    table[place[before] - 1, 2] += 1
    return table[:count]


@kernel
def _relax(edges: I64x2, lengths: F64x1, ways: F64x1) -> None:
    """Bellman-Ford. The edges are in order of time, so few sweeps each way suffice; importing SciPy takes longer."""
    changed = True
    while changed:
        changed = False
        for step in range(2 * len(edges)):
            i = min(step, 2 * len(edges) - 1 - step)
            for side in range(2):
                if ways[edges[i, side]] + lengths[i] < ways[edges[i, 1 - side]]:
                    ways[edges[i, 1 - side]], changed = ways[edges[i, side]] + lengths[i], True
