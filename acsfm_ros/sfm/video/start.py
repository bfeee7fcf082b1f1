"""Starting a map. Until parallax is measured its points all lie at one distance, which is enough to follow a turn."""

from dataclasses import dataclass

import cv2
import numpy as np

from ...acransac import Outcome, estimate_essential
from ...arrays import common
from ...geometry.poses import invert, pose_from
from ...geometry.rays import RHO
from ..map import Map
from ..map.adjustment import PATIENCE, refine
from ..map.storage import FEWEST_SHARED
from .frames import TrackedFrames
from .locate import Located, best_of, flow_window_px, locate, refine_pose

LEAST_PARALLAX_DEG = 1.0
DECISIVE, PATIENT_PARALLAX_DEG = 1.3, 4.0
"""Hypotheses are kept until all but one fit so many times worse, or until the best has this much parallax."""
SAME_DIRECTION = 0.97
"""The cosine between two directions of travel."""
ON_TRIAL = 8
"""So many first keyframes of a map test its start against every hypothesis."""


@dataclass(frozen=True)
class Pair:
    """What the tracks between two keyframes say of the second one's pose."""

    points: np.ndarray
    slots: np.ndarray
    """Of the shared points, in the second keyframe."""
    hypotheses: list[Located]
    """Each pose that they allow, scaled to keep the points' median distance."""
    turned: np.ndarray | None = None
    """The second one's pose, if they show a turn on the spot."""


def poses_from_pair(world: Map, first: int, second: int, settled: bool = False) -> Pair:
    """A `settled` pose gets no hypotheses if the tracks give its own direction of travel and no other."""
    camera, features = world.camera_of(second), world.keyframes["features"][second]
    points, ours, slots = np.intersect1d(world.seen[first], world.seen[second, :features], return_indices=True)
    points, ours, slots = points[points >= 0], ours[points >= 0], slots[points >= 0]
    before, marks, origin = world.pixels[first, ours, :2], world.pixels[second, slots], world.poses[first]
    fit = estimate_essential(before, marks[:, :2], camera, max_iterations=300, window_px=flow_window_px(camera))
    if fit is None or fit.outcome == Outcome.ROTATION_ONLY:
        return Pair(points, slots, [], fit and origin @ invert(fit.second_from_first))
    own_way = (invert(world.poses[second]) @ origin)[:3, 3]
    if settled and fit.outcome == Outcome.GENERAL and _same_way(fit.second_from_first[:3, 3], own_way):
        return Pair(points, slots, [])
    bearings, rays = camera.bearings(before), np.full((len(points), 7), 0.05)
    rays[:, :3], rays[:, 3:RHO] = origin[:3, 3], bearings @ origin[:3, :3].T
    hypotheses, directions, slack = [], np.empty((0, 3)), np.full(len(rays), 1e-3)
    planar = _planar_poses(bearings[fit.inliers], camera.bearings(marks[fit.inliers, :2]))
    incumbent = [invert(world.poses[second]) @ origin] if (world.poses[second] != origin)[:3, 3].any() else []
    for motion in (fit.second_from_first, *fit.alternatives, *incumbent, *planar):
        pose = origin @ invert(pose_from(motion[:3, :3], motion[:3, 3] / np.linalg.norm(motion[:3, 3])))
        if (unit := refine_pose(camera, pose, rays, slack, marks, 0)) is None:
            continue
        triangulated = np.column_stack([rays[:, :RHO], unit.rho])
        unit = best_of([unit, refine_pose(camera, pose, triangulated, slack, marks)]) or unit
        shift = unit.world_from_cam[:3, 3] - origin[:3, 3]
        if not (directions @ shift > SAME_DIRECTION * np.linalg.norm(shift)).any():
            directions = np.vstack([directions, shift / np.linalg.norm(shift)])
            scale = np.median((unit.rho / world.points["ray"][points, RHO])[unit.inliers])
            pose = pose_from(unit.world_from_cam[:3, :3], origin[:3, 3] + scale * shift)
            hypotheses.append(Located(pose, unit.rho / scale, unit.errors_px, unit.threshold_px, unit.log10_nfa))
    return Pair(points, slots, hypotheses)


def _same_way(one: np.ndarray, other: np.ndarray) -> bool:
    return bool(one @ other > SAME_DIRECTION * np.linalg.norm(one) * np.linalg.norm(other))


def _planar_poses(before: np.ndarray, after: np.ndarray) -> list[np.ndarray]:
    """The two poses of the plane that fits best. Over a short baseline, any shallow scene allows both."""
    ahead = (before[:, 2] > 0.2) & (after[:, 2] > 0.2)
    views = [rays[ahead, :2] / rays[ahead, 2:] for rays in (before, after)]
    if ahead.sum() < 8 or (homography := cv2.findHomography(*views)[0]) is None:
        return []
    motions = zip(*cv2.decomposeHomographyMat(homography, np.eye(3))[1:])
    return [pose_from(turn, t[:, 0]) for turn, t, normal in motions if normal[2, 0] > 0 and t.any()]


def first_partner(world: Map, rows: np.ndarray) -> int | None:
    """The first of these keyframes that shares enough tracks with the last."""
    followed = world.seen[rows[-1], : world.keyframes["features"][rows[-1]]]
    shared = np.isin(world.seen[rows[:-1]], followed[followed >= 0]).sum(axis=1)
    enough = rows[:-1][shared >= max(FEWEST_SHARED, 0.3 * shared.max(initial=0))]
    return int(enough[0]) if len(enough) else None


def rate(world: Map, frames: TrackedFrames, first: int, pair: Pair) -> np.ndarray:
    """How badly each of the pair's hypotheses fits, on a scale of their own."""
    return np.array(
        [_error(world, frames, first, pair, each) for each in pair.hypotheses] if pair.hypotheses[1:] else [1.0]
    )


def try_to_start(world: Map, frames: TrackedFrames, rows: np.ndarray) -> bool:
    """Measure the first depths, between the last of these keyframes and an earlier one. Gives whether they started."""
    if (first := first_partner(world, rows)) is None:
        return False
    if not (pair := poses_from_pair(world, first, row := rows[-1])).hypotheses:
        return False
    errors = rate(world, frames, first, pair)
    chosen, is_alone = pair.hypotheses[errors.argmin()], np.count_nonzero(errors < DECISIVE * errors.min()) == 1
    if (parallax := parallax_deg(world, first, pair, chosen)) < (
        LEAST_PARALLAX_DEG if is_alone else PATIENT_PARALLAX_DEG
    ):
        return False
    points = pair.points[chosen.inliers]
    parallax_px = np.radians(parallax) * world.camera_of(row).focal_px
    world.set_points(points, rho=chosen.rho[chosen.inliers], parallax_px=parallax_px)
    for later in rows[rows > first]:
        problem = world.view_of(later, np.flatnonzero(np.isin(world.seen[later], points)))
        located = chosen if later == row else locate(world.camera_of(later), world.poses[later], *problem)
        if located is not None:
            world.move(np.array([later]), located.world_from_cam @ invert(world.poses[later]))
    world.set_keyframes(rows, started=True)
    refine(world, rows, 20)
    world.set_keyframes(
        rows, threshold_px=world.keyframes["threshold_px"][rows].clip(0, PATIENCE * chosen.threshold_px)
    )
    settle(world, frames, rows)
    return True


def settle(world: Map, frames: TrackedFrames, rows: np.ndarray) -> None:
    """After these keyframes have found new depths."""
    for row in rows:
        world.measure_distance(row)
        frames.pose_again(world, row)


def parallax_deg(world: Map, first: int, pair: Pair, hypothesis: Located) -> float:
    shift = hypothesis.world_from_cam[:3, 3] - world.poses[first, :3, 3]
    across = np.linalg.norm(np.cross(world.points["ray"][pair.points, 3:RHO], shift), axis=1)
    return float(np.degrees(np.median((across * hypothesis.rho)[hypothesis.inliers])))


def _error(world: Map, frames: TrackedFrames, first: int, pair: Pair, hypothesis: Located) -> float:
    """The mean error under this hypothesis's depths, in the second keyframe and in two third views between the two."""
    ids, order = world.keyframes["id"][first:], np.argsort(pair.slots)
    between = [tracks for keyframe in ids[:-1] for _, tracks in frames.tracks.get(keyframe, ())][1:]
    most_px = PATIENCE * min(each.threshold_px for each in pair.hypotheses)
    errors = [hypothesis.errors_px]
    for tracks in between[len(between) // 2 :: len(between) // 4 + 1]:
        ours, theirs = common(frames.track_ids[ids[-1]][pair.slots[order]], tracks.ids)
        rays, marks = world.points["ray"][pair.points[order[ours]]], world.pixels[-1, pair.slots[order[ours]]]
        rays[:, RHO], marks[:, :2] = hypothesis.rho[order[ours]], tracks.pixels[theirs]
        located = refine_pose(world.camera_of(first), world.poses[first], rays, np.full(len(rays), 1e12), marks)
        errors.append(located.errors_px if located else np.full(len(rays), most_px))
    return float(np.minimum(np.concatenate(errors), most_px).mean()) + 1e-9
