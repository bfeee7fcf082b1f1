"""Bundle adjustment of a part of the map, and removal of what does not fit afterwards."""

from collections.abc import Collection

import numpy as np

from ...geometry.camera import Camera
from ...geometry.lens import LENS_SIZE, bearing_of
from ...geometry.rays import RHO, distances_from
from ...jit import F32x2, F64x2, F64x3, I64x1, kernel
from ...optimise.bundle import Adjusted, adjust
from .spans import weighted_spans
from .storage import DEPTH_PRIOR_PX, MEASURED_PX, Map, Observations

FINAL_STRICTNESS = 0.35
"""Cauchy's scale is the a contrario threshold, and this share of it once no drift is left to explain large errors."""
PATIENCE = 3.0
"""An observation goes when its error is this many thresholds: below that it may be a sign of drift, not a mistake."""
BLIND_PX = 1.0
"""A point that would show less parallax even at its prior distance stays there. Any depth fits the noise, and those
that it suggests drift to infinity, which would give the rest of the map another scale."""
GAUGE_PX = 2000.0
"""The cost, as an error in one image, of changing the held distance by the scene's own."""
TRUSTED_AT = 240
"""A calibration that has shown no distortion in so many keyframes is not tested again."""
NOTICEABLE = 0.002
"""Distortion found in a calibration that states none is adopted if it moves a corner by this share of the width."""


class Problem:
    """The points of some keyframes, and their poses if `move`. The other keyframes that see those points are held,
    and so is the first if there is no other."""

    def __init__(self, world: Map, rows: np.ndarray, move: bool = True) -> None:
        points = world.points_of(rows)
        self.world, self.seen = world, world.observations(points[world.views[points] > 1])
        self.free = np.zeros(world.count, bool)
        self.free[rows[rows >= world.frozen]] = move
        if len(self.seen.rows) and self.free[self.seen.rows].all():
            self.free[self.seen.rows.min()] = False
        thresholds_px = world.keyframes["threshold_px"]  # 0 for a map's first keyframe, which nothing located
        self.thresholds_px = np.maximum(thresholds_px, np.sort(thresholds_px[rows])[len(rows) // 2] or 1.0)
        self.priors_px = np.full(len(self.seen.points), DEPTH_PRIOR_PX)

    def solve(
        self,
        iterations: int,
        lenses: Collection[int] = (),
        free_focals: bool = True,
        strictness: float = 1,
        start: tuple[np.ndarray, np.ndarray] | None = None,
        draws: int = 0,
    ) -> Adjusted:
        """`start` is other poses and rays than the map's to begin from."""
        world, seen, ids = self.world, self.seen, sorted(self.world.cameras)
        poses, rays = start or (world.poses, world.points["ray"][seen.points])
        prior_rho = world.points["prior_rho"][seen.points]
        return adjust(
            poses, rays, np.array([world.cameras[key].lens for key in ids]),
            seen.rows, seen.index, seen.pixels,
            free=self.free, scale_px=strictness * self.thresholds_px, iterations=iterations,
            lens_of_view=np.searchsorted(ids, world.keyframes["camera"]),
            free_lenses=np.array([key in lenses for key in ids]), free_focals=free_focals,
            depth_prior=np.column_stack([prior_rho, (self.priors_px / prior_rho) ** 2]),
            spans=np.vstack([weighted_spans(world, np.flatnonzero(self.free)), self._gauge()]), draws=draws,
        )  # fmt: skip

    def compare(self, start: tuple[np.ndarray, np.ndarray], iterations: int) -> tuple[Adjusted, Adjusted, float]:
        """The map adjusted, other poses and rays adjusted, and the cost of those as a share of the map's."""
        results = self.solve(iterations // 2), self.solve(iterations, start=start)
        ours, theirs = (np.log1p((each.errors_px / self.thresholds_px[self.seen.rows]) ** 2).sum() for each in results)
        return *results, float(theirs / ours)

    def _gauge(self) -> np.ndarray:
        """With so few keyframes held, the depth priors would change the scale: hold the longest distance from one.

        Verified odometry sets a metric map's scale, and across a turn on the spot only those priors can.
        """
        world, rows = self.world, np.flatnonzero(np.bincount(self.seen.rows))
        held = rows[~self.free[rows]]
        is_driven = np.isfinite(world.keyframes["odometry"][rows]).any()
        if len(held) > 2 or is_driven or world.keyframes["turned"][rows].any():
            return np.empty((0, 4))
        lengths = np.linalg.norm(world.poses[rows, :3, 3] - world.poses[held[0], :3, 3], axis=1)
        ends = sorted([held[0], rows[lengths.argmax()]])
        return np.array([[*ends, lengths.max(), (GAUGE_PX / world.keyframes["distance"][held[0]]) ** 2]])

    def adopt(self, result: Adjusted) -> None:
        world, seen = self.world, self.seen
        world.poses[self.free] = result.world_from_cam[self.free]
        world.points["ray"][seen.points], world.points["parallax_px"][seen.points] = result.rays, result.parallax_px
        measured = result.parallax_px > MEASURED_PX
        world.points["prior_rho"][seen.points[measured]] = result.rays[measured, RHO]
        if world.keyframes["turned"][self.free].any():
            _hold_blind(world, seen)
        _drop(world, seen, result.errors_px > PATIENCE * self.thresholds_px[seen.rows])
        rows = np.flatnonzero(self.free)
        lenses = np.array([world.camera_of(row).lens for row in rows]).reshape(len(rows), LENS_SIZE)
        which, slots = np.nonzero((world.seen[rows] >= 0) & (world.views[world.seen[rows]] == 1))
        lone = world.seen[rows[which], slots]  # seen once, so they must follow their keyframe
        world.points["ray"][lone, :RHO] = _rays_through(
            lenses, world.poses[rows], which.copy(), world.pixels[rows[which], slots]
        )


@kernel
def _rays_through(lenses: F64x2, poses: F64x3, views: I64x1, marks: F32x2) -> np.ndarray:
    rays = np.empty((len(views), 6))
    for i, view in enumerate(views):
        x, y, z = bearing_of(lenses[view], np.float64(marks[i, 0]), np.float64(marks[i, 1]))
        for c in range(3):
            rays[i, c], rays[i, 3 + c] = (
                poses[view, c, 3],
                poses[view, c, 0] * x + poses[view, c, 1] * y + poses[view, c, 2] * z,
            )
    return rays


def _hold_blind(world: Map, seen: Observations) -> None:
    """Put the points that were only seen from one spot back at their prior distance."""
    centres, starts = world.poses[seen.rows, :3, 3], np.searchsorted(seen.index, np.arange(len(seen.points)))
    baselines = np.maximum.reduceat(np.linalg.norm(centres - centres[starts][seen.index], axis=1), starts)
    blind = seen.points[baselines * world.points["prior_rho"][seen.points] * world.camera_of(-1).focal_px < BLIND_PX]
    world.points["ray"][blind, RHO] = world.points["prior_rho"][blind]


def _drop(world: Map, seen: Observations, wrong: np.ndarray) -> None:
    wrong &= seen.rows >= world.frozen
    world.observe(seen.rows[wrong], seen.slots[wrong], -1)
    world.points["parallax_px"][seen.points[world.views[seen.points] < 2]] = 0


def refine(world: Map, rows: np.ndarray, iterations: int, move: bool = True) -> None:
    """Adjust these keyframes' points and, if `move`, their poses."""
    if len(rows) and len((problem := Problem(world, rows, move)).seen.points):
        problem.adopt(problem.solve(iterations))


def calibrate(
    world: Map, rows: np.ndarray, iterations: int, move: bool = True, strictness: float = 1, held: Collection[int] = ()
) -> None:
    """`refine`, with the lenses not `held`: those of uncalibrated cameras, or else the distortion of nominal ones."""
    if not len(rows) or not len((problem := Problem(world, rows, move)).seen.points):
        return
    used = set(world.keyframes["camera"][rows].tolist()).difference(held)
    unknown = {key for key in used if not world.cameras[key].calibrated}
    doubted = {key for key in used & world.nominal if len(rows) < TRUSTED_AT or any(world.cameras[key].distortion)}
    lenses = unknown or (doubted if move else set())
    result = problem.solve(iterations, lenses, bool(unknown), strictness)
    cameras = {key: _plausible(world.cameras[key], lens) for key, lens in zip(sorted(world.cameras), result.lenses)}
    found = {key: camera for key in lenses if (camera := cameras[key]) and (unknown or _bends(camera))}
    if len(found) < len(lenses):
        result = problem.solve(iterations, strictness=strictness)
    else:
        world.cameras.update(found)
    problem.adopt(result)


def _plausible(camera: Camera, lens: np.ndarray) -> Camera | None:
    """The camera with this lens, unless that makes no sense or folds the image over."""
    try:
        camera = camera.with_lens(lens)
    except ValueError:
        return None
    corner = np.zeros((1, 2))
    return camera if np.abs(camera.project(camera.bearings(corner))).max() < 0.1 else None


def _bends(camera: Camera) -> bool:
    corner = np.array([0.05 * camera.width, 0.05 * camera.height, 1])
    bent = camera.project(np.linalg.solve(camera.matrix, corner)[None])[0]
    return bool(np.linalg.norm(bent - corner[:2]) > NOTICEABLE * camera.width)


def measure_distance(world: Map, row: int) -> None:
    points = world.seen[row][world.is_measured(world.seen[row])]
    if len(points) >= 10:
        distances = distances_from(world.poses[row], world.points["ray"][points])
        world.keyframes["distance"][row] = np.partition(distances, len(points) // 2)[len(points) // 2]
