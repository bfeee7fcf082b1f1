"""What a verified pair or a revisit means for the map: a loop, a relocalisation, a merge of two maps, or nothing."""

import math
from dataclasses import dataclass

import numpy as np

from ....geometry.patches import Packed, mark
from ....geometry.poses import angle_of, invert, scale_of
from ....geometry.rays import RHO, distances_from
from ....records import Outcome, TwoView
from ...map.adjustment import refine
from ...map.covisibility import covisibility_of
from ...map.storage import Map
from ..locate import locate
from ..projection import search_by_projection
from ..start import FEWEST_SHARED
from .pose_graph import spread, way_between
from .recognition import looks_the_same
from .revisits import FEWEST_MATCHES, revisit

SEAM = 8
"""Keyframes adjusted on either side of a constraint."""
SLIGHT = 0.01
"""A correction below this, in radians and as a share of the scene's distance, is left to bundle adjustment."""


@dataclass(frozen=True)
class LoopConstraint:
    """Where one keyframe stands in the world as another knows it."""

    held: int
    moved: int
    world_from_cam: np.ndarray
    correction: np.ndarray
    """The similarity that takes the moved keyframe's surroundings there."""
    kept: np.ndarray
    dropped: np.ndarray
    """Pairs of points that are the same."""


def find_constraint(world: Map, pair: TwoView, image: Packed) -> LoopConstraint | None:
    held, moved = world.row_of(pair.first), world.row_of(pair.second)
    if held is None or moved is None or moved < world.frozen or pair.outcome == Outcome.NONE_YET:
        return None
    if not world.keyframes["started"][[held] if held < world.frozen else [held, moved]].any():
        return None
    if covisibility_of(world, moved)[held] >= FEWEST_SHARED:
        return None
    matches = pair.matches[world.seen[held, pair.matches[:, 0]] >= 0]
    start = world.poses[held].copy()
    start[:3, :3] = start[:3, :3] @ pair.second_from_first[:3, :3].T
    theirs, slots = world.seen[held, matches[:, 0]], matches[:, 1]
    return _constraint(world, held, moved, start, theirs, slots, world.pixels[moved, slots], image)


def find_revisit(world: Map, row: int, image: Packed) -> LoopConstraint | None:
    if (seen := revisit(world, row, image)) is None:
        return None
    theirs = seen.points
    observers, maps = world.observations(theirs).rows, world.keyframes["map"]
    held = int(np.bincount(observers[maps[observers] == maps[row]]).argmax())  # a withheld keyframe is in no map
    return _constraint(world, held, row, seen.world_from_cam, theirs, seen.slots, mark(image, seen.pixels), image)


def _constraint(
    world: Map, held: int, moved: int, start: np.ndarray,
    theirs: np.ndarray, slots: np.ndarray, marks: np.ndarray, image: Packed,
) -> LoopConstraint | None:  # fmt: skip
    """From the held keyframe's points, which the moved one seems to see in these slots, at these marks."""
    same_map = world.keyframes["map"][held] == world.keyframes["map"][moved]
    rays, ours = world.points["ray"][theirs], world.seen[moved, slots]
    located = locate(world.camera_of(moved), start, rays, world.information(theirs), marks)
    if located is None:
        return None
    pose, same = located.world_from_cam, located.inliers & (ours >= 0)
    if same.sum() < FEWEST_MATCHES:
        return None
    rays[:, RHO], own = located.rho, np.where(ours[:, None] >= 0, world.points["ray"][ours], rays)
    ratios = distances_from(pose, rays) / distances_from(world.poses[moved], own)
    both = same & world.is_measured(theirs) & world.is_measured(ours)
    if both.sum() < FEWEST_MATCHES // 2 and world.keyframes["started"][[held, moved]].all() and not same_map:
        return None
    scale = (
        np.median(ratios[both]) if both.sum() >= FEWEST_MATCHES // 2 else 1.0 if same_map else np.median(ratios[same])
    )
    if not 1e-4 < scale < 1e4:
        return None
    correction = pose @ np.diag([scale, scale, scale, 1]) @ invert(world.poses[moved])
    constraint = LoopConstraint(
        held, moved, pose, correction, theirs[same & (theirs != ours)], ours[same & (theirs != ours)]
    )
    if is_slight(world, constraint) and same_map:
        return constraint
    if not looks_the_same(world, held, moved, pose, image, theirs):
        return None
    return constraint if not same_map or _could_be_drift(world, constraint) else None


def is_slight(world: Map, constraint: LoopConstraint) -> bool:
    shift, angle, scale = _size(world, constraint)
    return max(shift, angle, scale / 10) < SLIGHT


def close_loop(world: Map, constraint: LoopConstraint, image: Packed) -> np.ndarray:
    """Gives the rows that were adjusted."""
    rows = world.rows_of(world.keyframes["map"][constraint.held])
    slight = is_slight(world, constraint)
    if not slight:
        spread(world, rows, constraint.held, constraint.moved, constraint.correction)
    _weld(world, constraint, image)
    rows = rows[-SEAM:] if slight else rows[max(np.searchsorted(rows, constraint.held) - SEAM, 0) :]
    refine(world, rows, 2)
    return rows


def merge_maps(world: Map, constraint: LoopConstraint, image: Packed) -> np.ndarray:
    """Bring the lesser map into the world of the better one. Gives the rows that were adjusted."""
    keyframes = world.keyframes
    sides = [(world.rows_of(keyframes["map"][row]), row) for row in (constraint.held, constraint.moved)]
    ranks = [
        (rows[0] < world.frozen, keyframes["metric"][row], keyframes["started"][row], -rows[0]) for rows, row in sides
    ]
    at_home = [keyframes["map"][row] == world.home.map_id for _, row in sides]
    forward = (at_home[0], ranks[0]) > (at_home[1], ranks[1])
    rows, keeper = (sides[1][0], constraint.held) if forward else (sides[0][0], constraint.moved)
    world.move(rows, constraint.correction if forward else np.linalg.inv(constraint.correction))
    for name in ("map", "started", "metric"):
        keyframes[name][rows] = keyframes[name][keeper]
    keyframes["threshold_px"][rows] = np.maximum(keyframes["threshold_px"][rows], keyframes["threshold_px"][keeper])
    _weld(world, constraint, image)
    if keyframes["started"][keeper]:
        refine(world, np.union1d(rows, sides[1][0][-SEAM:]), 6)
    return world.rows_of(keyframes["map"][keeper])


def _weld(world: Map, constraint: LoopConstraint, image: Packed) -> None:
    world.merge(constraint.kept, constraint.dropped)
    search_by_projection(world, constraint.moved, image)


def _size(world: Map, constraint: LoopConstraint) -> tuple[float, float, float]:
    """The correction's shift as a share of the scene's distance, its angle, and the logarithm of its scale."""
    gap = invert(world.poses[constraint.moved]) @ constraint.world_from_cam
    shift = np.linalg.norm(gap[:3, 3]) / world.keyframes["distance"][[constraint.held, constraint.moved]].max()
    return float(shift), float(angle_of(gap)), abs(math.log(scale_of(constraint.correction)))


def _could_be_drift(world: Map, constraint: LoopConstraint) -> bool:
    """Whether the correction is small beside the shortest way between the two keyframes through the map."""
    way = way_between(world, world.rows_of(world.keyframes["map"][constraint.held]), constraint.held, constraint.moved)
    shift, angle, scale = _size(world, constraint)
    return bool(shift < 0.03 + 0.25 * way and angle < 0.03 + 0.04 * way and scale < 0.2 + 0.25 * way)
