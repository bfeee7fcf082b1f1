"""A second opinion on the newest keyframes.

A map with its depths reversed, or on the wrong one of a plane's two poses, fits nearly as well from step to step, and
bundle adjustment cannot leave it. So where the tracks allow another direction of travel, the keyframes are built again
from that, and the two versions are adjusted and compared on the same observations.
"""

import cv2
import numpy as np

from ...geometry.poses import invert, move_cameras
from ...geometry.rays import RHO, distances_from, move_rays
from ..map import Map
from ..map.adjustment import PATIENCE, Problem
from ..map.storage import DEPTH_PRIOR_PX, DOUBT
from .frames import TrackedFrames
from .locate import locate, refine_pose
from .start import LEAST_PARALLAX_DEG, SAME_DIRECTION, first_partner, parallax_deg, poses_from_pair, rate, settle

CONTENDING = 1.5
"""Another pose is followed up unless it fits the pair's own tracks so many times worse than the best."""
STEPS, BETTER = 8, 0.95
"""A version must cost less than this share of the other to be the better one."""
LEAST_DOUBT_RAD = 0.05
"""Versions that end closer together are one, not yet fully adjusted."""


def try_rebuilt(world: Map, frames: TrackedFrames, rows: np.ndarray, settled: bool) -> bool:
    """Adopt another version of these keyframes, the last of their map, if it fits better. Say whether one did."""
    if (first := first_partner(world, rows)) is None:
        return False
    pair, origin = poses_from_pair(world, first, rows[-1], settled), world.poses[first, :3, 3]
    if not pair.hypotheses:
        return False
    shifts = (
        np.array([world.poses[rows[-1]], *(hypothesis.world_from_cam for hypothesis in pair.hypotheses)])[:, :3, 3]
        - origin
    )
    shifts /= np.linalg.norm(shifts, axis=1, keepdims=True) + 1e-300
    if not (is_other := shifts[1:] @ shifts[0] < SAME_DIRECTION).any():
        return False
    errors = rate(world, frames, first, pair)
    hypothesis = pair.hypotheses[best := int(np.where(is_other, errors, np.inf).argmin())]
    if errors[best] > CONTENDING * errors.min() or parallax_deg(world, first, pair, hypothesis) < LEAST_PARALLAX_DEG:
        return False
    problem = Problem(world, rows)
    if (start := _grown(problem, rows, first, hypothesis.world_from_cam)) is None:
        return False
    ours, theirs = problem.solve(STEPS // 2), problem.solve(STEPS, start=start)
    costs = [
        np.log1p((each.errors_px / problem.thresholds_px[problem.seen.rows]) ** 2).sum() for each in (ours, theirs)
    ]
    share = float(costs[1] / costs[0])
    problem.adopt(theirs if share < BETTER else ours)
    if share < BETTER:
        world.replace_doubts(world.keyframes["id"][rows[0]], world.doubts[:0])
        settle(world, frames, rows)
    elif share < 1 / BETTER:
        _doubt(world, rows, theirs.state.poses[rows])
    return share < BETTER


def _doubt(world: Map, rows: np.ndarray, others: np.ndarray) -> None:
    """Note how a version that fits alike parts from the map. Of those that overlap, the one that parts most counts."""
    ids, rotations = world.keyframes["id"][rows], world.poses[rows, :3, :3]
    gaps = others[:, :3, :3] @ rotations.swapaxes(1, 2)
    steps = rotations[1:].swapaxes(1, 2) @ gaps[:-1].swapaxes(1, 2) @ gaps[1:] @ rotations[1:]
    doubts = np.array([(ids[-1], key, cv2.Rodrigues(step)[0][:, 0]) for key, step in zip(ids[1:], steps)], DOUBT)
    overlaps = world.doubts["version"] > ids[0]
    sizes = [np.linalg.norm(each["turn"].sum(axis=0)) for each in (doubts, world.doubts[overlaps])]
    if sizes[0] > max(sizes[1], LEAST_DOUBT_RAD):
        world.replace_doubts(ids[0], doubts)


def _grown(
    problem: Problem, rows: np.ndarray, first: int, last_pose: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Poses and rays from the pair of `first` and the last row: then the keyframes between, then the earlier ones."""
    world, seen = problem.world, problem.seen
    poses, old_rays = world.poses.copy(), world.points["ray"][seen.points]
    rays, information = old_rays.copy(), np.zeros(len(old_rays))
    poses[rows[-1]], neighbour = last_pose, first
    for row in (first, rows[-1], *rows[rows > first][-2::-1], *rows[rows < first][::-1]):
        camera, own = world.camera_of(row), np.flatnonzero(seen.rows == row)
        points, rho = seen.index[own], 1 / world.keyframes["distance"][row]
        is_known = information[points] > 0
        if row != first:
            known = points[is_known]
            view = rays[known], information[known], seen.pixels[own[is_known]]
            located = (
                refine_pose(camera, last_pose, *view, 0) if row == rows[-1] else locate(camera, poses[neighbour], *view)
            )
            if located is None:
                return None
            fits = located.errors_px < PATIENCE * located.threshold_px
            poses[row], rays[known[fits], RHO], rho = located.world_from_cam, located.rho[fits], np.median(located.rho)
            across = np.cross(rays[known[fits], 3:RHO], poses[row, :3, 3] - rays[known[fits], :3])
            information[known[fits]] += camera.focal_px**2 * np.square(across).sum(axis=1)
        new, neighbour = points[~is_known], first if row == rows[rows >= first][:2][-1] else row
        rays[new, :3], rays[new, RHO], information[new] = poses[row, :3, 3], rho, (DEPTH_PRIOR_PX / rho) ** 2
        rays[new, 3:RHO] = camera.bearings(seen.pixels[own[~is_known], :2]) @ poses[row, :3, :3].T
    # The first keyframe keeps its pose and the size of its scene, and points that older ones see keep their place.
    points = seen.index[seen.rows == rows[0]]
    if not len(points):
        return None
    scale = np.median(
        distances_from(world.poses[rows[0]], old_rays[points]) / distances_from(poses[rows[0]], rays[points])
    )
    old_from_new = world.poses[rows[0]] @ np.diag([scale, scale, scale, 1]) @ invert(poses[rows[0]])
    poses[rows], rays = move_cameras(old_from_new, poses[rows]), move_rays(old_from_new, rays)
    older = seen.index[~np.isin(seen.rows, rows)]
    rays[older] = old_rays[older]
    return poses, rays
