"""The scene's main directions: where line segments vanish, and the normals of planes. Most are vertical or level."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

MOST_VANISHING, MOST_PLANES, TRIALS = 5, 3, 64
ALONG_RAD = 0.025
"""A segment belongs to a direction if it points to it, in the image, within this angle."""
THICKNESS, NEIGHBOURS = 0.008, 12
"""A point belongs to a plane within this share of its distance from the cameras. A trial plane fits so many points."""
FEWEST = 8
LINES_RAD, PLANE_RAD = 0.01, 0.035
"""How far buildings, lenses and poses put a direction off, however many segments or points measure it."""
SAME_RAD = 0.08
SUREST = 0.95


@dataclass(frozen=True)
class Axis:
    direction: np.ndarray
    """A unit vector of either sign."""
    covariance: np.ndarray
    """(3, 3) in square radians. It has full rank, but only its part across the direction has a meaning."""
    belief: float
    """The probability that it is vertical or level, and neither slanted nor chance."""


def vanishing_axes(ends: np.ndarray, repeats: float) -> list[Axis]:
    """From the world's bearings (n, 2, 3) to the ends of segments, of which each is there about `repeats` times."""
    normals, middles = cross(ends[:, 0], ends[:, 1]), unit(ends.sum(axis=1))
    lengths = np.linalg.norm(normals, axis=1)
    normals, weights = unit(normals), np.sqrt(lengths)
    normals, middles, weights = (each.astype(np.float32) for each in (normals, middles, weights))
    random, total, axes = np.random.default_rng(0), weights.sum(), []
    for _ in range(MOST_VANISHING):
        if len(normals) < FEWEST:
            break
        first, second = np.searchsorted(weights.cumsum(), random.random((2, TRIALS)) * 0.999 * weights.sum())
        trials, few = unit(cross(normals[first], normals[second]) + 1e-9), slice(0, None, len(normals) // 400 + 1)
        direction = trials[(weights[few] @ _kernel(_misses(normals[few], middles[few], trials.T) / 2)).argmax()]
        for widening in (4, 2, 1, 1):
            leverage = weights * _kernel(_misses(normals, middles, direction) / widening) / _sines(middles, direction)
            scatter = (normals.T * leverage) @ normals
            direction = np.linalg.eigh(scatter)[1][:, 0]
        misses = _misses(normals, middles, direction)
        belief = _belief(misses, weights / total, repeats)
        if belief:
            information = scatter / (total / len(ends) * repeats * ALONG_RAD**2 / 2)
            axes.append(_axis(direction, information, LINES_RAD, belief))
        normals, middles, weights = (each[misses > 9] for each in (normals, middles, weights))
    return axes


def plane_axes(points: np.ndarray, ranges: np.ndarray) -> list[Axis]:
    """From points (n, 3) and their distances (n,) from a camera that sees them."""
    if len(points) < 2 * NEIGHBOURS:
        return []
    size, total = np.median(ranges), len(points)
    points, slack = ((points - np.median(points, axis=0)) / size).astype(np.float32), THICKNESS * ranges / size
    trials, axes = _local_planes(points), []
    misses = np.square((trials[:, :3] @ points.T + trials[:, 3:]) / slack.astype(np.float32))
    votes, free = _kernel(misses) - 0.5 * _kernel(misses / 4), np.ones(total, bool)
    for _ in range(MOST_PLANES):
        best = (votes @ free).argmax()
        own, gaps = points[free], misses[best, free]
        if len(own) < 2 * NEIGHBOURS:
            break
        for widening in (4, 2, 1, 1):
            weights = _kernel(gaps / widening) / slack[free] ** 2
            offsets = own - weights @ own / weights.sum()
            scatter = (offsets.T * weights) @ offsets
            normal = np.linalg.eigh(scatter)[1][:, 0]
            gaps = np.square(offsets @ normal / slack[free])
        if belief := _belief(gaps, np.full(len(own), 0.5 / total), 2):
            axes.append(_axis(normal, scatter * min(1, 2 * NEIGHBOURS / np.count_nonzero(gaps < 1)), PLANE_RAD, belief))
        free[free] = gaps > 4
    return axes


def distinct(axes: list[Axis]) -> list[Axis]:
    """Parallel axes as one. Two that are square imply a third, which is as likely as they to be the vertical."""
    kept: list[Axis] = []
    for axis in axes:
        if (same := _parallel_to(axis, kept)) is None:
            kept.append(axis)
        else:
            kept[same] = _fused(kept[same], axis)
    for first, second in combinations(sorted(kept, key=lambda axis: -axis.belief)[:3], 2):
        normal = unit(cross(first.direction, second.direction))
        variance = normal @ (first.covariance + second.covariance) @ normal
        third = Axis(normal, variance * np.eye(3), first.belief * second.belief)
        if abs(first.direction @ second.direction) < SAME_RAD / 2 and _parallel_to(third, kept) is None:
            kept.append(third)
    return kept


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.sqrt(np.square(vectors).sum(axis=-1, keepdims=True)) + 1e-30)


def cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """As `np.cross`, in a fifth of its time on small arrays."""
    return first[..., [1, 2, 0]] * second[..., [2, 0, 1]] - first[..., [2, 0, 1]] * second[..., [1, 2, 0]]


def _sines(middles: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return 1.001 - np.square(middles @ directions)


def _misses(normals: np.ndarray, middles: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The square of the angle by which each segment points past each direction, in tolerances."""
    return np.square(normals @ (directions / ALONG_RAD)) / _sines(middles, directions)


def _kernel(misses: np.ndarray) -> np.ndarray:
    return 1 / np.square(1 + misses)


def _belief(misses: np.ndarray, shares: np.ndarray, repeats: float) -> float:
    """Chance puts half as much within the tolerance as between it and three times it. What counts is the excess."""
    within, beside = misses < 1, (misses >= 1) & (misses < 9)
    count, chance = np.count_nonzero(within), np.count_nonzero(beside) / 2
    if count < FEWEST or count < chance + 2 * np.sqrt(repeats * (chance + 1)):
        return 0.0
    excess = max(shares @ within - shares @ beside / 2, 0)
    return float(SUREST * excess**2 / (excess**2 + 0.05**2))


def _axis(direction: np.ndarray, information: np.ndarray, systematic_rad: float, belief: float) -> Axis:
    direction = direction.astype(float)
    along = np.outer(direction, direction)
    information = (np.eye(3) - along) @ information @ (np.eye(3) - along) + 1e8 * along + np.eye(3)
    return Axis(direction, np.linalg.inv(information) + systematic_rad**2 * np.eye(3), belief)


def _local_planes(points: np.ndarray) -> np.ndarray:
    """Planes (t, 4) through the neighbourhoods of evenly chosen points."""
    seeds = points[:: len(points) // TRIALS + 1]
    distances = np.square(points).sum(axis=1) - 2 * seeds @ points.T
    near = points[np.argpartition(distances, NEIGHBOURS, axis=1)[:, :NEIGHBOURS]]
    centres = near.mean(axis=1, keepdims=True)
    normals = np.linalg.eigh((near - centres).swapaxes(1, 2) @ (near - centres))[1][:, :, 0]
    return np.column_stack([normals, -(normals * centres[:, 0]).sum(axis=1)])


def _parallel_to(axis: Axis, others: list[Axis]) -> int | None:
    """The first that is very near, or fairly near and within three standard deviations."""
    for index, other in enumerate(others):
        gap = other.direction * np.copysign(1, other.direction @ axis.direction) - axis.direction
        if gap @ gap < (2 * SAME_RAD) ** 2 and (
            gap @ gap < SAME_RAD**2 or gap @ np.linalg.solve(axis.covariance + other.covariance, gap) < 9
        ):
            return index
    return None


def _fused(first: Axis, second: Axis) -> Axis:
    """Both share the errors of the poses and the lens, so the result is little surer than the surer one."""
    ours, theirs = np.linalg.inv(first.covariance), np.linalg.inv(second.covariance) * second.belief / 2
    covariance = np.linalg.inv(ours + theirs)
    step = covariance @ theirs @ (second.direction * np.sign(first.direction @ second.direction) - first.direction)
    return Axis(unit(first.direction + step), covariance, max(first.belief, second.belief))
