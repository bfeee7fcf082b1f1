"""The order of calls between the stages.

    frame ─► ingest ─► tracks ─► SfM's tracker ─► pose
               └─► keyframe ─► SfM's mapper ⇄ scheduler ⇄ estimator
                                  └─► map update ─► followers: the dense mapper, the map file

`System` has no threads of its own. `pipeline.py` spreads its calls over some.
"""

from collections.abc import Iterable, Iterator
from typing import Protocol, cast

import numpy as np

from .config import Config
from .ingest import FrameIngest
from .ingest.photos import PhotoIngest
from .pairs import PairScheduler
from .records import Frame, Keyframe, MapUpdate, Outcome, Pose, TwoView
from .sfm import IncrementalSfm
from .sfm.photos.stage import PhotoSfm
from .twoview import PoseEstimator
from .workers import SERIAL_BLAS, Stopwatch, in_order

PAIRS_AHEAD = 4


class Follower(Protocol):
    """It is shown each keyframe, and then every change of the map."""

    def add_keyframe(self, keyframe: Keyframe) -> object: ...

    def add_update(self, update: MapUpdate) -> object: ...


class System:
    """The stages round one SfM, of video or of photos. Keyframe ids count from `first_keyframe`."""

    def __init__(
        self,
        config: Config,
        sfm: IncrementalSfm | PhotoSfm,
        mask: np.ndarray | None = None,
        first_keyframe: int = 0,
        watch: Stopwatch | None = None,
    ) -> None:
        self.photos, timed = isinstance(sfm, PhotoSfm), (watch or Stopwatch()).stage
        self.ingest: FrameIngest | PhotoIngest
        self.ingest = timed("frame_ingest", (PhotoIngest if self.photos else FrameIngest)(config, mask, first_keyframe))
        self._scheduler = timed("pair_scheduler", PairScheduler(config))
        self._estimator = timed("pose_estimator", PoseEstimator(config))
        self.sfm = timed("incremental_sfm", sfm)
        self.followers: list[Follower] = [self._scheduler, self._estimator]
        self.newest: Keyframe | None = None

    def resume(self, stored: Iterable[Keyframe]) -> None:
        """Show the followers the map that the SfM goes on from."""
        for keyframe in stored:
            self._share_keyframe(keyframe)
        if not self.photos:
            self._share_update(cast(IncrementalSfm, self.sfm).update())

    def add_frame(self, frame: Frame) -> Pose:
        tracks, keyframe = self.ingest.add(frame)
        pose = self.sfm.track(tracks)
        if keyframe:
            self.add_keyframe(keyframe)
        return pose

    def add_keyframe(self, keyframe: Keyframe) -> None:
        """Grow the map, then verify the pairs that may close a loop. Photos are paired after the last one."""
        with SERIAL_BLAS:
            self._share_keyframe(keyframe)
            self._share_update(self.sfm.add_keyframe(keyframe))
            self.newest = keyframe
            if not self.photos:
                self._add_pairs(ahead=0)

    def finish(self) -> MapUpdate:
        """Adjust each map as a whole, and pose every frame against it."""
        if self.photos and (self.newest or not len(self.sfm.model().keyframes)):
            self._add_pairs(PAIRS_AHEAD)
        return self.sfm.finish()

    def _add_pairs(self, ahead: int) -> None:
        for pair in verified_pairs(self._scheduler, self._estimator, ahead):
            if update := self.sfm.add_pair(pair):
                self._share_update(update)

    def _share_keyframe(self, keyframe: Keyframe) -> None:
        for follower in self.followers:
            follower.add_keyframe(keyframe)

    def _share_update(self, update: MapUpdate) -> None:
        for follower in self.followers:
            follower.add_update(update)


def verified_pairs(scheduler: PairScheduler, estimator: PoseEstimator, ahead: int = 0) -> Iterator[TwoView]:
    """Answer the scheduler until it asks no more, with so many requests under way on other threads."""
    estimate, take = estimator.estimate, scheduler.next_request
    for pair in in_order(estimate, take, ahead) if ahead else map(estimate, iter(take, None)):
        scheduler.add_result(pair)
        if pair.outcome != Outcome.NONE_YET:
            yield pair
