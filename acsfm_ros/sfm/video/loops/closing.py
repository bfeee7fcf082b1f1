"""What a verified pair or a revisit means for the map: a loop, a relocalisation, a merge of two maps, or nothing."""

import numpy as np

from ....geometry.patches import Packed, mark
from ....geometry.rays import RHO, distances_from
from ....records import Outcome, TwoView
from ...map import Map
from ...map.adjustment import refine
from ...map.covisibility import covisibility_of
from ...map.loops import LoopConstraint, bend
from ...map.storage import FEWEST_SHARED
from ..locate import locate
from ..projection import search_by_projection
from .recognition import looks_the_same
from .revisits import FEWEST_MATCHES, revisit

SEAM = 8
"""Keyframes adjusted on either side of a constraint."""
SLIGHT = 0.01
"""A correction below this, in radians and as a share of the scene's distance, is left to bundle adjustment, so
that going over old ground costs no adjustment of the whole loop."""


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
    differ = same & (theirs != ours)
    loop = LoopConstraint(held, moved, pose, float(scale), theirs[differ], ours[differ])
    is_known = (same_map and _is_slight(world, loop)) or looks_the_same(world, held, moved, pose, image, theirs)
    return loop if is_known else None


def _is_slight(world: Map, loop: LoopConstraint) -> bool:
    return bool((loop.size(world) / [1, 1, 10]).max() < SLIGHT)


def close_loop(world: Map, loop: LoopConstraint, image: Packed) -> np.ndarray:
    """Gives the rows that were adjusted: none if the correction is too large to be drift."""
    rows, is_slight = world.rows_of(world.keyframes["map"][loop.held]), _is_slight(world, loop)
    if not (is_slight or bend(world, loop, fixed=max(loop.held, world.frozen))):
        return rows[:0]
    _weld(world, loop, image)
    rows = rows[-SEAM:] if is_slight else rows[max(np.searchsorted(rows, loop.held) - SEAM, 0) :]
    refine(world, rows, 2)
    return rows


def merge_maps(world: Map, loop: LoopConstraint, image: Packed) -> np.ndarray:
    """Bring the lesser map into the world of the better one. Gives the rows that were adjusted."""
    keyframes, correction = world.keyframes, loop.correction(world)
    sides = [(world.rows_of(keyframes["map"][row]), row) for row in (loop.held, loop.moved)]
    ranks = [
        (rows[0] < world.frozen, keyframes["metric"][row], keyframes["started"][row], -rows[0]) for rows, row in sides
    ]
    at_home = [keyframes["map"][row] == world.home.map_id for _, row in sides]
    forward = (at_home[0], ranks[0]) > (at_home[1], ranks[1])
    rows, keeper = (sides[1][0], keyframes[loop.held]) if forward else (sides[0][0], keyframes[loop.moved])
    world.move(rows, correction if forward else np.linalg.inv(correction))
    world.set_keyframes(rows, map=keeper["map"], started=keeper["started"], metric=keeper["metric"])
    world.set_keyframes(rows, threshold_px=keyframes["threshold_px"][rows].clip(keeper["threshold_px"]))
    _weld(world, loop, image)
    if keeper["started"]:
        refine(world, np.union1d(rows, sides[1][0][-SEAM:]), 6)
    return world.rows_of(keeper["map"])


def _weld(world: Map, loop: LoopConstraint, image: Packed) -> None:
    world.merge_points(loop.kept, loop.dropped)
    search_by_projection(world, loop.moved, image)
