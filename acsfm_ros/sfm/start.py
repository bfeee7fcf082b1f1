"""Starting a map. Until parallax is measured its points all lie at one distance, which is enough to follow a turn."""

import numpy as np

from ..acransac import Outcome, estimate_essential
from ..geometry.poses import invert
from ..geometry.rays import RHO
from .frames import Frames
from .locate import Located, flow_window_px, locate, refine_pose
from .map import Map
from .refine import measure_distance, refine
from .tracker import common

LEAST_PARALLAX_DEG = 1.0
PATIENT_PARALLAX_DEG = 6.0
"""A plane's two poses are kept until a third view decides, or until the parallax is this large."""
FEWEST_SHARED = 30


def poses_from_pair(world: Map, first: int, second: int) -> tuple[list[Located], float, np.ndarray, np.ndarray]:
    """Each pose of the second keyframe that its tracks from the first allow, scaled to keep the points' median
    distance; the parallax in degrees, 0 for a mere turn; and the shared points with their slots in the second."""
    camera, features = world.camera_of(second), world.keyframes["features"][second]
    _, ours, slots = np.intersect1d(world.seen[first], world.seen[second, :features], return_indices=True)
    ours, slots = ours[world.seen[first, ours] >= 0], slots[world.seen[first, ours] >= 0]
    points, pixels = world.seen[second, slots], world.pixels[second, slots]
    fit = estimate_essential(
        world.pixels[first, ours, :2], pixels[:, :2], camera, max_iterations=300, window_px=flow_window_px(camera)
    )
    if fit is None or fit.outcome == Outcome.ROTATION_ONLY:
        return [], 0.0 if fit else np.nan, points, slots
    rays = np.ones((len(points), 7))
    rays[:, :3], rays[:, 3:RHO] = (
        world.poses[first, :3, 3],
        camera.bearings(world.pixels[first, ours, :2]) @ world.poses[first, :3, :3].T,
    )
    rays[:, RHO] = 0.05
    candidates = []
    for second_from_first in (fit.second_from_first, *fit.alternatives):
        first_from_second = invert(second_from_first)
        unit = refine_pose(camera, world.poses[first] @ first_from_second, rays, np.full(len(rays), 1e-3), pixels, 0)
        if unit is not None:
            scale = np.median((unit.rho / world.points["ray"][points, RHO])[unit.inliers])
            first_from_second[:3, 3] *= scale
            pose = world.poses[first] @ first_from_second
            candidates.append(Located(pose, unit.rho / scale, unit.errors_px, unit.threshold_px, unit.log10_nfa))
    return candidates, fit.parallax_deg, points, slots


def try_to_start(world: Map, frames: Frames) -> bool:
    """Measure the first depths between the newest keyframe and the oldest that shares enough tracks with it."""
    row = world.count - 1
    shared = world.shared_with(row)[:row]
    enough = np.flatnonzero(shared >= max(FEWEST_SHARED, 0.3 * shared.max(initial=0)))
    if not len(enough):
        return False
    first = enough[0]
    candidates, parallax_deg, points, slots = poses_from_pair(world, first, row)
    if not candidates or parallax_deg < LEAST_PARALLAX_DEG:
        return False
    chosen = candidates[0]
    if len(candidates) > 1:
        errors = [_error_between(world, frames, first, candidate, points, slots) for candidate in candidates]
        if not max(errors) > 1.3 * min(errors) and parallax_deg < PATIENT_PARALLAX_DEG:
            return False
        chosen = candidates[int(np.argmin(errors))]
    world.points["ray"][points[chosen.inliers], RHO] = chosen.rho[chosen.inliers]
    world.points["parallax_px"][points[chosen.inliers]] = np.radians(parallax_deg) * world.camera_of(row).focal_px
    for later in range(first + 1, row + 1):
        own = np.flatnonzero(np.isin(world.seen[later], points[chosen.inliers]))
        known = world.seen[later, own]
        problem = world.points["ray"][known], world.stiffness(known), world.pixels[later, own]
        located = chosen if later == row else locate(world.camera_of(later), world.poses[later], *problem)
        if located is not None:
            world.move(np.array([later]), located.world_from_cam @ invert(world.poses[later]))
    rows = world.rows_of(world.keyframes["map"][row])
    world.keyframes["started"][rows] = True
    refine(world, rows, 20)
    world.keyframes["threshold_px"][rows] = np.minimum(world.keyframes["threshold_px"][rows], 3 * chosen.threshold_px)
    for each in rows:
        measure_distance(world, each)
        frames.pose_again(world, each)
    return True


def _error_between(
    world: Map, frames: Frames, first: int, candidate: Located, points: np.ndarray, slots: np.ndarray
) -> float:
    """The mean error, under this candidate's depths, of the frame halfway between the two keyframes."""
    ids = world.keyframes["id"][first:]
    between = [tracks for keyframe in ids[:-1] for _, tracks in frames.tracks[keyframe]][1:]
    if not between:
        return np.inf
    order = np.argsort(slots)
    order = order[candidate.inliers[order]]
    tracks = between[len(between) // 2]
    ours, theirs = common(frames.track_ids[ids[-1]][slots[order]], tracks.ids)
    rays = world.points["ray"][points[order[ours]]]
    rays[:, RHO] = candidate.rho[order[ours]]
    located = refine_pose(
        world.camera_of(first), world.poses[first], rays, np.full(len(rays), 1e12), tracks.pixels[theirs]
    )
    return float(np.minimum(located.errors_px, 3 * candidate.threshold_px).mean()) if located else 1e9
