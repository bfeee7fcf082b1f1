"""The public estimators. Each gives None if no model is meaningful, and none takes a threshold.

Common arguments:
    best_first: the matches are sorted by quality, so the first are sampled first.
    max_iterations: the most samples to draw. The search stops sooner once it is confident.
    window_px: wrong matches fall within this radius of the right place, as with optical flow or a windowed search.
        By default they are taken to spread as the target pixels do.
"""

import functools
from dataclasses import replace

import numpy as np

from ..geometry.camera import Camera
from ..geometry.outcome import Outcome
from ..geometry.poses import pose_from
from ..geometry.solvers.vectors import FOCAL, TRANSLATION
from .fits import AbsolutePoseFit, FundamentalFit, MatrixFit, RelativePoseFit
from .models import FUNDAMENTAL, HOMOGRAPHY, POSE, POSE_AND_FOCAL, ROTATION
from .relative import EssentialRun, explaining, rotation_fit
from .run import MAX_ITERATIONS, Matches, Run

OFF_PLANE_ITERATIONS = 500


def estimate_essential(
    pixels1: np.ndarray,
    pixels2: np.ndarray,
    camera: Camera,
    camera2: Camera | None = None,
    best_first: bool = False,
    *,
    max_iterations: int = MAX_ITERATIONS,
    window_px: float | None = None,
) -> RelativePoseFit | None:
    """The relative pose of two calibrated views from matched pixels (n, 2), and whether the pair is degenerate."""
    return EssentialRun(pixels1, pixels2, camera, camera2, best_first, window_px=window_px).run(max_iterations)


def estimate_rotation(
    pixels1: np.ndarray,
    pixels2: np.ndarray,
    camera: Camera,
    camera2: Camera | None = None,
    best_first: bool = False,
    *,
    max_iterations: int = MAX_ITERATIONS,
    window_px: float | None = None,
) -> RelativePoseFit | None:
    """The rotation of a camera that turned on the spot, from matched pixels (n, 2)."""
    run = _search(
        ROTATION, Matches(pixels1, pixels2, camera, camera2 or camera, False, window_px), best_first, max_iterations
    )
    return rotation_fit(run) if run else None


def estimate_homography(
    pixels1: np.ndarray,
    pixels2: np.ndarray,
    size: tuple[int, int],
    best_first: bool = False,
    *,
    max_iterations: int = MAX_ITERATIONS,
    window_px: float | None = None,
) -> MatrixFit | None:
    """H with pixels2 ~ H pixels1, for matched pixels (n, 2) in images of `size` (width, height)."""
    camera, ray_from_pixel, pixel_from_ray = _conditioning(*_sides(size))
    run = _search(HOMOGRAPHY, Matches(pixels1, pixels2, camera, camera, False, window_px), best_first, max_iterations)
    if not run:
        return None
    return MatrixFit(*run.verdict(), _normalised(pixel_from_ray.dot(run.matrix).dot(ray_from_pixel)))


def estimate_fundamental(
    pixels1: np.ndarray,
    pixels2: np.ndarray,
    size: tuple[int, int],
    best_first: bool = False,
    *,
    max_iterations: int = MAX_ITERATIONS,
    window_px: float | None = None,
) -> FundamentalFit | None:
    """F of rank two with pixels2' F pixels1 = 0, for matched pixels (n, 2) in images of `size` (width, height)."""
    camera, ray_from_pixel, _ = _conditioning(*_sides(size))
    run = _search(FUNDAMENTAL, Matches(pixels1, pixels2, camera, camera, True, window_px), best_first, max_iterations)
    if not run:
        return None
    if plane := explaining(HOMOGRAPHY, run, run.inlier_slots()):
        # A dominant plane ends the search early with any epipole. Look again, with half of each sample off the plane.
        on = plane.inlier_slots()
        off = np.setdiff1d(run.matches.ranked, on, assume_unique=True)
        again = Run(FUNDAMENTAL, run.matches)
        if again.advance(OFF_PLANE_ITERATIONS, pool=np.r_[off, on[: len(off)]]) and again.log10_nfa < run.log10_nfa:
            run, plane = again, explaining(HOMOGRAPHY, again, again.inlier_slots())
    outcome = Outcome.PLANAR if plane else Outcome.GENERAL
    return FundamentalFit(*run.verdict(), _normalised(ray_from_pixel.T.dot(run.matrix).dot(ray_from_pixel)), outcome)


def estimate_absolute_pose(
    pixels: np.ndarray,
    points: np.ndarray,
    camera: Camera,
    best_first: bool = False,
    *,
    max_iterations: int = MAX_ITERATIONS,
    window_px: float | None = None,
    hold_focal: bool = False,
) -> AbsolutePoseFit | None:
    """The pose of a camera that sees world points (n, 3) at pixels (n, 2).

    An uncalibrated camera's focal length is estimated too, unless `hold_focal` is set.
    """
    kind = POSE if camera.calibrated or hold_focal else POSE_AND_FOCAL
    matches = Matches(points, pixels, None, camera, False, window_px)
    if not (run := _search(kind, matches, best_first, max_iterations)):
        return None
    if kind == POSE_AND_FOCAL:
        factor = run.model[FOCAL]
        if not 0.1 < factor * camera.fx / max(camera.size) < 50:
            return None
        camera = replace(camera, fx=camera.fx * factor, fy=camera.fy * factor)
    turn = run.matrix
    return AbsolutePoseFit(
        *run.verdict(), pose_from(turn, run.model[TRANSLATION:FOCAL] - turn.dot(matches.centre)), camera
    )


def _search(kind: int, matches: Matches, best_first: bool, iterations: int) -> Run | None:
    run = Run(kind, matches, best_first)
    return run if run.advance(iterations) else None


def _sides(size: tuple[int, int]) -> tuple[int, int]:
    try:
        width, height = map(int, size)
    except (TypeError, ValueError, OverflowError):
        width = height = 0
    if min(width, height) < 1:
        raise ValueError(f"size must be the images' (width, height), not {size!r}")
    return width, height


@functools.lru_cache(maxsize=16)
def _conditioning(width: int, height: int) -> tuple[Camera, np.ndarray, np.ndarray]:
    """A nominal camera, whose rays are well-scaled homogeneous coordinates, and its matrix's inverse and matrix."""
    camera = Camera.guess(width, height)
    return camera, np.linalg.inv(camera.matrix), camera.matrix


def _normalised(matrix: np.ndarray) -> np.ndarray:
    return matrix / np.vdot(matrix, matrix) ** 0.5
