"""The order of calls between the stages.

    frame ─► ingest ─► tracks ─► SfM's tracker ─► pose
               └─► keyframe ─► SfM's mapper ⇄ scheduler ⇄ estimator
                                  └─► map update ─► followers: the dense mapper, the map file

`System` takes what ingest gives, and has no threads of its own. `pipeline.py` and the SfM's node call `track` on one
thread and the rest on another.
"""

from collections.abc import Iterable, Iterator
from typing import Protocol

from .config import Config
from .io.recorder import Recorder
from .pairs import PairScheduler
from .records import Keyframe, MapUpdate, Outcome, Pose, SparseModel, Tracks, TwoView
from .sfm import Sfm
from .twoview import PoseEstimator
from .workers import SERIAL_BLAS, Stopwatch, in_order

PAIRS_AHEAD = 4


class Follower(Protocol):
    """It is shown each keyframe, and then every change of the map."""

    def add_keyframe(self, keyframe: Keyframe) -> object: ...

    def add_update(self, update: MapUpdate) -> object: ...


class System:
    """The stages round one SfM. Without `pairing`, pairs are chosen and verified elsewhere and come to `add_pair`."""

    def __init__(
        self,
        config: Config,
        sfm: Sfm,
        recorder: Recorder | None = None,
        watch: Stopwatch | None = None,
        pairing: bool = True,
    ) -> None:
        timed, self._recorder, self._streams = (watch or Stopwatch()).stage, recorder, sfm.IS_TIMED
        self.sfm, self._state = timed("incremental_sfm", sfm), timed("map_file", sfm).state
        self._pairing: tuple[PairScheduler, PoseEstimator] | None = None
        if pairing:
            self._pairing = (
                timed("pair_scheduler", PairScheduler(config)),
                timed("pose_estimator", PoseEstimator(config)),
            )
        self.followers: list[Follower] = list(self._pairing or ())
        self.newest: Keyframe | None = None

    def resume(self, stored: Iterable[Keyframe]) -> MapUpdate:
        """Show the followers the map that the SfM goes on from."""
        for keyframe in stored:
            for follower in self.followers:
                follower.add_keyframe(keyframe)
        return self._shared(self.sfm.update())

    def begin_recording(self) -> None:
        self.sfm.begin_recording()
        if self._recorder:
            self._recorder.begin_recording()

    def add_frame(self, tracks: Tracks, keyframe: Keyframe | None) -> Pose:
        pose = self.track(tracks)
        if keyframe:
            self.add_keyframe(keyframe)
        return pose

    def track(self, tracks: Tracks) -> Pose:
        pose = self.sfm.track(tracks)
        if self._recorder:
            self._recorder.add_pose(pose)
        return pose

    def add_keyframe(self, keyframe: Keyframe) -> MapUpdate:
        """Grow the map, then verify the pairs that may close a loop. Photos are paired after the last one."""
        with SERIAL_BLAS:
            for follower in self._everyone():
                follower.add_keyframe(keyframe)
            update, self.newest = self._shared(self.sfm.add_keyframe(keyframe)), keyframe
            if self._streams:
                self._add_pairs(ahead=0)
        return update

    def add_pair(self, pair: TwoView) -> MapUpdate | None:
        update = self.sfm.add_pair(pair)
        return update and self._shared(update)

    def checkpoint(self, patient: bool = False) -> None:
        if self._recorder:
            self._recorder.checkpoint(self._state, patient)

    def finish(self) -> tuple[MapUpdate, SparseModel]:
        """Adjust each map as a whole, and pose every frame against it. Mapping may go on afterwards."""
        self.checkpoint()  # an exit may not wait for the adjustment
        if self.newest or not len(self.sfm.whole_map_ids()):
            self._add_pairs(PAIRS_AHEAD)
        update, model = self.sfm.finish(), self.sfm.model()
        if self._recorder:
            self._recorder.is_held &= not model.has_poses
            if not self._streams:
                self._recorder.set_online(model.trajectory)
        return update, model

    def _add_pairs(self, ahead: int) -> None:
        for pair in verified_pairs(*self._pairing, ahead) if self._pairing else ():
            self.add_pair(pair)

    def _everyone(self) -> list[Follower]:
        return [*self.followers, self._recorder] if self._recorder else self.followers

    def _shared(self, update: MapUpdate) -> MapUpdate:
        for follower in self._everyone():
            follower.add_update(update)
        return update


def verified_pairs(scheduler: PairScheduler, estimator: PoseEstimator, ahead: int = 0) -> Iterator[TwoView]:
    """Answer the scheduler until it asks no more, with so many requests under way on other threads."""
    estimate, take = estimator.estimate, scheduler.next_request
    for pair in in_order(estimate, take, ahead) if ahead else map(estimate, iter(take, None)):
        scheduler.add_result(pair)
        if pair.outcome != Outcome.NONE_YET:
            yield pair
