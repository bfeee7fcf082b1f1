"""Answers pair requests: match, test the walks' poses, else sample, then look for more matches."""

import math
from collections import OrderedDict
from dataclasses import dataclass

import numpy as np

from ..acransac import EssentialRun, RelativePoseFit, estimate_fundamental
from ..acransac.nfa import CONVINCING_LOG10_NFA
from ..config import Config
from ..geometry.camera import Camera
from ..geometry.poses import angle_of, invert
from ..geometry.triangulation import ray_distances
from ..matching import Descriptors
from ..records import Keyframe, MapUpdate, Outcome, PairRequest, TwoView
from .hashing import more_matches

DISTINCT_RATIO = 0.8
LOOSE_SHARE, LOOSE_LOG10_NFA = 0.005, -0.5
"""Rows of windows fit many poses roughly. A threshold over this share of the diagonal needs this NFA per inlier."""
OVERRULING_LOG10_NFA, CONTRARY_RAD = -50.0, math.radians(15)
FINISHING_ITERATIONS = 200
"""Once a batch has found a model, the search goes on for at most this long to better it."""
CACHED_PAIRS = 4096


@dataclass(frozen=True)
class View:
    camera_id: int
    pixels: np.ndarray
    descriptors: Descriptors
    is_photo: bool


class PoseEstimator:
    """An answer depends only on the request and the cameras, so any estimator may take any request.

    Several threads may call `estimate` at once.
    """

    def __init__(self, config: Config) -> None:
        self._views: dict[int, View] = {}
        self._cameras: dict[int, Camera] = {}
        self._matches: OrderedDict[tuple[int, int], tuple[np.ndarray, float]] = OrderedDict()

    def add_keyframe(self, keyframe: Keyframe) -> None:
        self._cameras.setdefault(keyframe.camera_id, keyframe.camera)
        descriptors = Descriptors(keyframe.descriptors)
        self._views[keyframe.id] = View(keyframe.camera_id, keyframe.pixels, descriptors, keyframe.is_photo)

    def add_update(self, update: MapUpdate) -> None:
        self._cameras.update(update.cameras)
        for keyframe in update.culled.tolist():
            self._views.pop(keyframe, None)

    def estimate(self, request: PairRequest) -> TwoView:
        """A keyframe that is unknown, or was culled, has no matches."""
        first, second = self._views.get(request.first), self._views.get(request.second)
        if first is None or second is None or first.is_photo != second.is_photo:
            return _no_model(request, 0, 0.0)
        matches, distinct_ratio = self._match(request, first, second)
        tentative, iterations = len(matches), request.iterations * (distinct_ratio >= request.least_distinct_ratio)
        if not iterations and not (len(request.walks) and first.is_photo):  # a video has a walk for most pairs
            return _no_model(request, tentative, distinct_ratio)
        pixels = first.pixels.take(matches[:, 0], axis=0), second.pixels.take(matches[:, 1], axis=0)
        cameras = self._cameras[first.camera_id], self._cameras[second.camera_id]
        run = EssentialRun(*pixels, *cameras, best_first=True)
        fit = run.try_poses(request.walks) if len(request.walks) else None
        if not (by_walk := _convinces(fit, cameras[1])):
            fit = _sample(run, request.spent, iterations)
        if (
            fit is None
            or not (by_walk or _convinces(fit, cameras[1]))
            or (first.is_photo and _contradicted(fit, request.walks))
        ):
            return _no_model(request, tentative, distinct_ratio)

        pose, inliers, threshold_px = fit.second_from_first, fit.inliers, fit.threshold_px
        epipolar = _cross_matrix(pose[:3, 3]) @ pose[:3, :3]
        if first.is_photo and fit.outcome == Outcome.GENERAL and not (cameras[0].calibrated and cameras[1].calibrated):
            # A wrong focal length loses matches, or widens the threshold, where a fundamental matrix does neither.
            free = estimate_fundamental(*pixels, cameras[1].size, True, max_iterations=FINISHING_ITERATIONS)
            if free and free.log10_nfa < fit.log10_nfa:
                inliers, threshold_px = free.inliers, free.threshold_px
                epipolar = cameras[1].matrix.T @ free.matrix @ cameras[0].matrix
        matches = matches.compress(inliers, axis=0)
        inlier_ratio = len(matches) / tentative
        if fit.outcome != Outcome.ROTATION_ONLY:
            matches = np.concatenate([matches, self._more(first, second, epipolar, threshold_px, matches)])
        rays = (c.bearings(v.pixels.take(m, axis=0)) for c, v, m in zip(cameras, (first, second), matches.T))
        return TwoView(
            request.first, request.second, fit.outcome, pose, matches, threshold_px, fit.log10_nfa,
            _depths(pose, *rays), tentative, distinct_ratio, inlier_ratio, request.spent + request.iterations, by_walk,
        )  # fmt: skip

    def _match(self, request: PairRequest, first: View, second: View) -> tuple[np.ndarray, float]:
        """Tentative matches, best first, and their share of distinct ones. They are kept for the pair's next batch."""
        if (found := self._matches.get(pair := (request.first, request.second))) is None:
            matches, ratios = first.descriptors.match(second.descriptors)
            found = self._matches[pair] = matches, int(np.sum(ratios < DISTINCT_RATIO)) / max(len(ratios), 1)
            if len(self._matches) > CACHED_PAIRS:
                self._matches.popitem(last=False)
        return found

    def _more(
        self, first: View, second: View, epipolar: np.ndarray, threshold_px: float, inliers: np.ndarray
    ) -> np.ndarray:
        one, other = self._cameras[first.camera_id], self._cameras[second.camera_id]
        bearings = one.bearings(first.pixels), other.bearings(second.pixels)
        descriptors = first.descriptors.values, second.descriptors.values
        return more_matches(epipolar, threshold_px / other.focal_px, bearings, descriptors, inliers)


def _no_model(request: PairRequest, tentative: int, distinct_ratio: float) -> TwoView:
    return TwoView(
        request.first, request.second, Outcome.NONE_YET, np.eye(4), np.empty((0, 2), np.int32), 0.0, math.inf,
        tentative=tentative, distinct_ratio=distinct_ratio, spent=request.spent + request.iterations,
    )  # fmt: skip


def _sample(run: EssentialRun, spent: int, iterations: int) -> RelativePoseFit | None:
    run.iterations = spent
    fit = run.run(iterations) if iterations else None
    return run.run(FINISHING_ITERATIONS) if fit and not run.confident else fit


def _convinces(fit: RelativePoseFit | None, camera: Camera) -> bool:
    if fit is None or fit.log10_nfa > CONVINCING_LOG10_NFA:
        return False
    is_tight = fit.threshold_px < LOOSE_SHARE * math.hypot(camera.width, camera.height)
    return is_tight or fit.log10_nfa < LOOSE_LOG10_NFA * int(fit.inliers.sum())


def _contradicted(fit: RelativePoseFit, walks: np.ndarray) -> bool:
    """Whether a weak fit turns quite otherwise than every walk does, as one between look-alike façades would."""
    if not len(walks) or fit.log10_nfa < OVERRULING_LOG10_NFA:
        return False
    return bool(angle_of(walks @ invert(fit.second_from_first)).min() > CONTRARY_RAD)


def _cross_matrix(vector: np.ndarray) -> np.ndarray:
    x, y, z = vector.tolist()
    return np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])


def _depths(second_from_first: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    depths = ray_distances(first @ second_from_first[:3, :3].T, second, -second_from_first[:3, 3])[0]
    return np.where(depths > 0, depths, np.nan).astype(np.float32)
