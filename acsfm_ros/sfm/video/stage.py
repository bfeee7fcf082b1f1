"""The `incremental_sfm` stage for video. `add_keyframe` tells the mapping algorithm."""

import numpy as np

from ...config import Config
from ...errors import InputError
from ...geometry.patches import AREA, Packed
from ...geometry.poses import Trajectory
from ...records import Keyframe, MapUpdate, Pose, SparseModel, Tracks, TwoView
from ..map import Map
from ..map.adjustment import FINAL_STRICTNESS
from ..map.covisibility import covisible_with
from ..map.home import NOT_JOINED, next_home
from ..map.lenses import calibrate
from ..map.loops import LoopConstraint
from ..results.evidence import NO_DEPTH
from ..results.models import NOT_IN_MAP
from ..stage import Sfm
from .frames import TrackedFrames
from .given import GivenPoseMapper
from .loops.closing import close_loop, find_constraint, find_revisit, merge_maps
from .mapper import Mapper
from .review import contest_contradicted
from .tracker import NO_PARALLAX, Tracker, snapshot_of


class IncrementalSfm(Sfm):
    IS_TIMED, SHOWN_VIEWS, UNMAPPED = True, 3, NO_DEPTH
    _frames: TrackedFrames

    def __init__(
        self, config: Config, poses: Trajectory | None = None, state: dict[str, np.ndarray] | None = None
    ) -> None:
        world = Map(state, config.max_tracks * 7 // 4, AREA, config.localize)
        super().__init__(config, poses, state, world, frames := TrackedFrames(None if config.localize else state))
        was_given = world.is_given(np.arange(world.count))
        if poses is not None and world.count and not was_given:
            raise InputError("the stored map was made without given poses, so it is not in their frame: use a new map")
        self._mapper = Mapper(world, frames) if poses is None else GivenPoseMapper(world, frames, poses)
        self._tracker = Tracker(poses)
        if config.localize:
            self._judge_the_rest(keep_all=was_given)
            self._trust.enforce(self._results.maps())

    def track(self, tracks: Tracks) -> Pose:
        return self._tracker.track(tracks)

    def add_keyframe(self, keyframe: Keyframe) -> MapUpdate:
        """Cull, grow and adjust, close a loop if the place is known, then level and scale."""
        world = self._world
        self._catch_up()
        self._trust.forget()
        if self._check:
            self._check.add_keyframe(keyframe)
        culled = self._mapper.cull()
        rows = self._mapper.add(keyframe)
        if (image := self._mapper.image_of(keyframe.id)) is not None:
            self._alignment.gravity.look_at(keyframe, age=keyframe.id - world.keyframes["map"][-1])
        if len(rows) and image is not None and self._given is None:
            rows = np.union1d(rows, self._join(find_revisit(world, world.count - 1, image), image))
            self._corrections += self._alignment.apply(world.rows_of(world.keyframes["map"][-1]))
        return self._publish(rows, culled)

    def add_pair(self, pair: TwoView) -> MapUpdate | None:
        """A pair that comes so late that its image is gone cannot be verified, and is ignored."""
        if self._given is not None or (image := self._mapper.image_of(pair.second)) is None:
            return None
        rows = self._join(find_constraint(self._world, pair, image), image)
        return self._publish(rows) if len(rows) else None

    def finish(self) -> MapUpdate:
        self._catch_up()
        world, keep_all = self._world, self._given is not None or self._config.localize
        if self._check:
            self._check.finish()
        settled: set[int] = set()  # a lens is found in the largest map that it filmed
        for rows in self._results.maps() if self._frames.track_ids else ():
            if self._given is None:
                self._alignment.scale.review(rows)
                for _ in range(0 if world.camera_of(rows[-1]).calibrated else 2):  # each moves the lens's prior on
                    calibrate(world, rows[rows >= world.frozen], 20, held=settled)
                calibrate(world, rows[rows >= world.frozen], 5, FINAL_STRICTNESS, settled)
                for row in rows:
                    self._frames.pose_again(world, row)
                if not keep_all:
                    contest_contradicted(world, rows, self._frames.track_ids, self._mapper.disowned)
            else:
                calibrate(world, rows, 8)
            self._trust.judge(rows, keep_all)
            self._alignment.apply(rows, True, [part.rows for part in self._trust.parts_of(rows)])
            settled.update(world.keyframes["camera"][rows].tolist())
            self._corrections += 1
            self._publish(rows[:0])
        self._judge_the_rest(keep_all)
        return self.update()

    def model(self, map_id: int | None = None) -> SparseModel:
        self._catch_up()
        return super().model(map_id)

    def state(self) -> dict[str, np.ndarray]:
        self._catch_up()
        return super().state()

    def _covisible(self, observations: np.ndarray) -> np.ndarray:
        return covisible_with(self._world, self._world.count - 1) if self._world.count else np.empty((0, 3), np.int32)

    def _judge_the_rest(self, keep_all: bool) -> None:
        """A run that was killed leaves its maps unjudged."""
        for rows in self._results.maps():
            if not self._trust.is_judged(rows):
                self._trust.judge(rows, keep_all)

    def _join(self, loop: LoopConstraint | None, image: Packed) -> np.ndarray:
        """Gives the rows that were adjusted: none if the constraint is not believed."""
        world, maps = self._world, self._world.keyframes["map"]
        if loop is None:
            return np.empty(0, int)
        if len(rows := (close_loop if maps[loop.held] == maps[loop.moved] else merge_maps)(world, loop, image)):
            self._trust.forget()
            self.loops, self._corrections = self.loops + 1, self._corrections + 1
        return rows

    def _catch_up(self) -> None:
        while self._tracker.seen:
            self._frames.add_tracked(*self._tracker.seen.popleft())
        self._frames.forget_old_tracks(self._world)

    def _publish(self, rows: np.ndarray, culled: list[int] | None = None) -> MapUpdate:
        world = self._world
        if self._stays_home and world.count:
            world.set_home(next_home(world, world.home))
        if not world.count or (track_ids := self._frames.track_ids.get(world.keyframes["id"][-1])) is None:
            return self._update(rows, [], -1)
        newest = world.keyframes[-1]
        is_stored = newest["map"] in world.keyframes["map"][: world.frozen]
        withheld = NOT_IN_MAP if self._config.localize and not is_stored else "" if newest["started"] else NO_PARALLAX
        if self._stays_home and world.home.map_id not in (-1, newest["map"]) and withheld != NOT_IN_MAP:
            withheld = NOT_JOINED
        self._tracker.follow(snapshot_of(world, world.count - 1, track_ids), withheld)
        return self._update(rows, culled or [], int(newest["map"]))
