"""Relative pose: the essential run, and the names of its degenerate outcomes, which the NFA does not see."""

import math

import cv2
import numpy as np

from ..geometry.camera import Camera
from ..geometry.outcome import Outcome
from ..geometry.poses import pose_from
from ..geometry.solvers.memory import i64, start_of
from ..geometry.solvers.vectors import FOCAL, MODEL_SIZE, TRANSLATION, apply, dot, load_matrix, plus
from ..jit import F32x1, F64x1, I32x1, kernel
from .fits import RelativePoseFit
from .matches import TARGET, column, place_of
from .models import ESSENTIAL, HOMOGRAPHY, ROTATION
from .run import Matches, Run
from .state import ITERATION

EXPLAINED_SHARE = 0.9
"""A rotation or a plane names the outcome if it explains this share of the essential matrix's inliers."""
TRANSFER_SLACK = 1.5
"""A transfer error has two dimensions, so its limit is wider than the epipolar threshold."""
FEW_INLIERS = 16
"""A rotation is a homography, but among fewer inliers than this only the rotation may be meaningful."""
RIVAL_ITERATIONS = 12
ROTATION_ITERATIONS = 50
SAME_POSE = 0.05
"""Poses whose entries all differ by less than this are one solution."""


class EssentialRun:
    """A search for one pair's relative pose that can be suspended. See `estimate_essential` for the arguments."""

    def __init__(
        self,
        pixels1: np.ndarray,
        pixels2: np.ndarray,
        camera: Camera,
        camera2: Camera | None = None,
        best_first: bool = False,
        *,
        window_px: float | None = None,
    ) -> None:
        self._matches = Matches(pixels1, pixels2, camera, camera2 or camera, True, window_px)
        self._run = Run(ESSENTIAL, self._matches, best_first)

    @property
    def iterations(self) -> int:
        """Samples drawn so far. Set it to skip those that another process has already drawn in vain."""
        return self._run.iterations

    @iterations.setter
    def iterations(self, count: int) -> None:
        self._run.state[ITERATION] = count

    @property
    def confident(self) -> bool:
        """Whether more iterations would be of no use."""
        return self._run.confident

    def run(self, iterations: int) -> RelativePoseFit | None:
        """Draw up to `iterations` more samples. Gives the best meaningful pose so far."""
        if self._run.advance(iterations):
            return self._named()
        # Five matches with no parallax at all give no essential matrix.
        turn = Run(ROTATION, self._matches, least_share=0.5)
        found = turn.advance(min(iterations, ROTATION_ITERATIONS))
        return rotation_fit(turn) if found and 2 * len(turn.inlier_slots()) > self._matches.distinct else None

    def try_poses(self, second_from_first: np.ndarray) -> RelativePoseFit | None:
        """Judge poses (w, 4, 4) that came from elsewhere by NFA = w n C(n, k) alpha^k, and refine the meaningful ones.

        No sample is drawn, and a later `run` goes on from the best of them.
        """
        poses = np.asarray(second_from_first, np.float64)
        if poses.shape[-2:] != (4, 4) or not np.isfinite(poses).all():
            raise ValueError("second_from_first must be finite and of shape (w, 4, 4)")
        return self._named() if self._run.advance(0, _models_of(poses.reshape(-1, 4, 4))) else None

    def _named(self) -> RelativePoseFit:
        run, inliers = self._run, self._run.inlier_slots()
        plane = explaining(HOMOGRAPHY, run, inliers)
        if (plane or len(inliers) < FEW_INLIERS) and (turn := explaining(ROTATION, run, inliers)):
            return rotation_fit(turn)
        pose, parallax_deg = _pose_of(run), _parallax_deg(run, inliers)
        if not plane:
            return RelativePoseFit(*run.verdict(), pose, Outcome.GENERAL, parallax_deg)
        return RelativePoseFit(*run.verdict(), pose, Outcome.PLANAR, parallax_deg, _twin(plane, run, inliers))


def explaining(kind: int, run: Run, inliers: np.ndarray) -> Run | None:
    """The run of a transfer model that explains nearly all of an epipolar run's inlier slots, if there is one."""
    rival = Run(kind, run.matches, least_share=EXPLAINED_SHARE * len(inliers) / run.matches.distinct)
    if not rival.advance(RIVAL_ITERATIONS, pool=inliers):
        return None
    explained = len(rival.within(TRANSFER_SLACK * run.threshold_px, inliers))
    # The free epipole can always be placed to take in two wrong matches.
    return rival if explained >= EXPLAINED_SHARE * (len(inliers) - 2) else None


def rotation_fit(run: Run) -> RelativePoseFit:
    return RelativePoseFit(*run.verdict(), _pose_of(run), Outcome.ROTATION_ONLY, _parallax_deg(run, run.inlier_slots()))


def _twin(plane: Run, run: Run, inliers: np.ndarray) -> tuple[np.ndarray, ...]:
    """The plane's other pose, if it too has the inliers in front of both cameras."""
    _, turns, shifts, _ = cv2.decomposeHomographyMat(plane.matrix, np.eye(3))
    poses = pose_from(np.array(turns), np.array(shifts)[..., 0])
    # Each rotation comes with both signs of its translation.
    gaps = abs(poses[:, :3, :3] - run.matrix).sum((1, 2))
    twin = Run(ESSENTIAL, run.matches)
    if not twin.advance(0, _models_of(poses[gaps >= gaps.mean()])):
        return ()
    explained = len(twin.within(TRANSFER_SLACK * run.threshold_px, inliers))
    distinct = abs(_pose_of(twin) - _pose_of(run)).max() > SAME_POSE
    return (_pose_of(twin),) if distinct and explained >= EXPLAINED_SHARE * len(inliers) else ()


def _pose_of(run: Run) -> np.ndarray:
    return pose_from(run.matrix, run.model[TRANSLATION:FOCAL])


def _models_of(poses: np.ndarray) -> np.ndarray:
    """A pose that does not move gets an arbitrary direction: any explains a pure rotation."""
    models = np.ones((len(poses), MODEL_SIZE))
    shifts = np.where(poses[:, :3, 3].any(1, keepdims=True), poses[:, :3, 3], 1.0)
    models[:, :TRANSLATION] = poses[:, :3, :3].reshape(-1, 9)
    models[:, TRANSLATION:FOCAL] = shifts / np.linalg.norm(shifts, axis=1, keepdims=True)
    return models


def _parallax_deg(run: Run, inliers: np.ndarray) -> float:
    chords2 = np.empty(len(inliers))
    _squared_chords(run.matches.blocks, inliers, run.model, chords2)
    chords2.partition(len(inliers) // 2)
    return math.degrees(2 * math.asin(min(math.sqrt(chords2[len(inliers) // 2]) / 2, 1)))


@kernel
def _squared_chords(blocks: F32x1, slots: I32x1, model: F64x1, out: F64x1) -> None:
    data, turn = start_of(blocks), load_matrix(start_of(model), 0)
    for i in range(len(slots)):
        at = place_of(i64(slots[i]))
        apart = plus(apply(turn, column(data, at)), -1.0, column(data, at + TARGET))
        out[i] = dot(apart, apart)
