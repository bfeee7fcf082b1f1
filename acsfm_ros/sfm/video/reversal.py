"""Telling a young map from its mirror image in depth.

Over a short baseline, a camera that moves the other way past a scene turned inside out, and turns a little more, sees
nearly the same (Necker's reversal). Bundle adjustment cannot cross from one to the other, so both are adjusted.
"""

import cv2
import numpy as np

from ...geometry.rays import RHO
from ..map import Map
from ..map.adjustment import Problem

SHORT_BASELINE = 0.25
"""As a share of the scene's distance."""
STEPS, BETTER = 8, 0.95


def try_reversed(world: Map, rows: np.ndarray) -> bool:
    """Adopt the reversal of a whole map if it fits better, and say so."""
    distance, centre = np.median(world.keyframes["distance"][rows]), world.poses[rows[0], :3, 3]
    shifts = (world.poses[rows, :3, 3] - centre) / distance
    if np.linalg.norm(shifts, axis=1).max() > SHORT_BASELINE:
        return False
    problem = Problem(world, rows)
    poses, rays = world.poses.copy(), world.points["ray"][problem.seen.points]
    turns = np.array([cv2.Rodrigues(turn)[0] for turn in 2 * np.cross(poses[rows, :3, 2], shifts)])
    poses[rows, :3, :3], poses[rows, :3, 3] = turns @ poses[rows, :3, :3], centre - distance * shifts
    directions = rays[:, 3:RHO] + (rays[:, :3] - centre) / distance
    rays[:, :3], rays[:, 3:RHO] = centre, directions / np.linalg.norm(directions, axis=1, keepdims=True)
    rays[:, RHO] = np.clip(2 - distance * rays[:, RHO], 0.2, 2) / distance
    ours, theirs, share = problem.compare((poses, rays), STEPS)
    problem.adopt(theirs if share < BETTER else ours)
    return share < BETTER
