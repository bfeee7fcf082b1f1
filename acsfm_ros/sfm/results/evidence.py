"""What one map's observations say of its poses: how uncertain they are, and whether that is good enough."""

from dataclasses import replace

import numpy as np

from ...geometry.coverage import ISLAND_SHARE, coverage
from ...geometry.poses import angle_of, invert
from ...optimise.uncertainty import DRAWS, GROWTH, MOST_VIEWS, Draws, inflation
from ..map import Map
from ..map.adjustment import Problem
from ..map.storage import FEWEST_INLIERS, MEASURED_PX, Observations

MOST_POSITION, MOST_ORIENTATION_DEG = 0.08, 2.4
"""A little under the errors at which poses are of no use. The second grows in a long map, as drift does."""
FLEETING_SHARE, FLEETING_MARGIN = 1 / 3, 2 / 3
"""If this share of the corners is never seen again, as in noisy images, the rest are partly noise too, and the error
exceeds its estimate more often. So the limits shrink by the margin."""
SWEEP_RAD, SWEEP_RATIO = 2.0, 4.0
"""A camera that turned so far, and so many times as far as it moved in units of the scene's distance, all but stayed
on the spot. Its orientations are the result, and its positions are given with their uncertainty, however large."""
ON_SPOT = 0.005
"""A step shorter than this share of the scene's distance measures no depth."""
ROUGH = 2.0
"""A keyframe whose threshold is more than so many times the map's usual one is biased, and counts for less."""
NO_DEPTH = "no parallax: move sideways"
ISLAND = "only a small part of the view fits one motion, and that part may be what moves: mask it"
UNCERTAIN = "the poses are too uncertain to trust: the images are blurred, dark or bare, or the camera moved too little"


def draws_of(world: Map, rows: np.ndarray) -> Draws | None:
    """Of one whole map. Stored keyframes are not known better for being frozen."""
    problem = Problem(world, rows)
    if not len(problem.seen.points):
        return None
    problem.free[rows] = rows > problem.seen.rows.min()
    unknown = {key for key in world.keyframes["camera"][rows].tolist() if not world.cameras[key].calibrated}
    seen, thresholds_px = problem.seen, problem.thresholds_px
    weights = np.minimum(ROUGH * np.median(thresholds_px[rows]) / thresholds_px, 1)[seen.rows] ** 2
    seen.pixels[:, 2:] *= weights[:, None]
    problem.loosen_priors(True)
    result = problem.solve(1, unknown, draws=DRAWS)
    draws = Draws(replace(result, errors_px=result.errors_px / weights), seen.rows, seen.index)
    for doubt in world.doubts:
        if (row := world.row_of(doubt["keyframe"])) is not None and row in rows:
            turn = world.poses[row, :3, :3] @ doubt["turn"] / np.sqrt(2)  # it is as likely right as the map
            draws.add_bend(rows[rows >= row], turn, 0, int(doubt["version"]))
    for row in rows[1:-1][_straddling(seen, world.count)[rows[1:-1]] < FEWEST_INLIERS]:
        if np.isnan(world.keyframes["odometry"][row, 0]):  # so few points may be mismatches: the scale is open
            draws.add_bend(rows[rows >= row], np.zeros(3), 1, int(row))
    return draws


def passes(world: Map, rows: np.ndarray, draws: Draws, margin: float) -> bool:
    """Whether these keyframes, as a map of their own, are within this share of the limits."""
    uncertainty, steps = draws.of(rows), invert(world.poses[rows[:-1]]) @ world.poses[rows[1:]]
    shifts = np.linalg.norm(steps[:, :3, 3], axis=1) / world.keyframes["distance"][rows[1:]]
    sides = _sides_of_turns(world, rows, (shifts < ON_SPOT) | world.keyframes["turned"][rows[1:]])
    formal = [draws.of(side).position / inflation(len(side)) for side in sides if 2 < len(side) < len(rows)]
    position = max(formal) * inflation(len(rows)) if formal else uncertainty.position
    is_sweep = angle_of(steps).sum() > max(SWEEP_RAD, SWEEP_RATIO * shifts.sum())
    lone = np.count_nonzero(world.views[world.points_of(rows)] == 1)
    if lone > FLEETING_SHARE * world.keyframes["features"][rows].sum():
        margin *= FLEETING_MARGIN
    return (
        uncertainty.orientation_deg < margin * MOST_ORIENTATION_DEG * max(len(rows) / MOST_VIEWS, 1) ** GROWTH
        and (is_sweep or position < margin * MOST_POSITION)
        and not flaw_of(world, rows)
    )


def flaw_of(world: Map, rows: np.ndarray) -> str:
    """What makes these keyframes worthless however well they fit, if anything does."""
    parallax_px = world.points["parallax_px"][world.points_of(rows)]
    if np.count_nonzero(parallax_px > 2 * MEASURED_PX) < 2 * FEWEST_INLIERS:  # a wrong lens gives a pan a little too
        return NO_DEPTH
    return ISLAND if np.quantile([_coverage(world, row) for row in rows], 0.25) < ISLAND_SHARE else ""


def _sides_of_turns(world: Map, rows: np.ndarray, is_on_spot: np.ndarray) -> list[np.ndarray]:
    """No single camera can carry the scale through a turn on the spot that leaves its whole view behind. The
    orientations still hold, so the path is judged on each side of such a turn, and its uncertainty tells the rest."""
    turns = np.flatnonzero(np.diff(is_on_spot, prepend=False, append=False)).reshape(-1, 2)
    camera, (before, after) = world.camera_of(rows[0]), world.poses[rows[turns.T]]
    blind = turns[angle_of(invert(before) @ after) > 2 * np.arctan2(camera.width / 2, camera.fx)]
    return np.split(rows, (blind + np.array([1, 0])).ravel())[::2]


def _coverage(world: Map, row: int) -> float:
    """How much of the area of a keyframe's corners those cover that another keyframe confirms."""
    pixels = world.pixels[row, :, :2]
    return coverage(pixels[world.is_confirmed(world.seen[row])], pixels[: world.keyframes["features"][row]])


def _straddling(seen: Observations, count: int) -> np.ndarray:
    """For each of so many rows, how many points are seen both before and after it."""
    starts = np.searchsorted(seen.index, np.arange(len(seen.points) + 1))
    first, last = seen.rows[starts[:-1]], seen.rows[starts[1:] - 1]
    return np.cumsum(np.bincount(first + 1, minlength=count + 1) - np.bincount(last, minlength=count + 1))
