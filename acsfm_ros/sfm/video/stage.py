"""The `incremental_sfm` stage for video."""

from dataclasses import replace

import numpy as np

from ...config import Config
from ...errors import InputError
from ...geometry.patches import Packed
from ...geometry.poses import Trajectory
from ...records import Home, Keyframe, MapUpdate, Pose, SparseModel, Tracks, TwoView
from ...records.quality import Quality
from ..aids.poses import PoseCheck
from ..gravity.alignment import GravityAlignment
from ..map.adjustment import FINAL_STRICTNESS, calibrate
from ..map.covisibility import covisible_with, observations_of
from ..map.home import NOT_JOINED, home_in, home_state, next_home
from ..map.storage import Map
from ..scale.floor import Floor
from ..scale.odometry import Scale
from .alignment import Alignment
from .frames import Frames
from .given import GivenPoseMapper
from .loops.closing import LoopConstraint, close_loop, find_constraint, find_revisit, merge_maps
from .mapper import Mapper
from .results import NO_PART, Results
from .tracker import GIVEN, NO_PARALLAX, NOT_IN_MAP, Tracker, snapshot_of
from .trust import Part, Trust


class IncrementalSfm:
    """One thread may call `track` while another calls the rest.

    With `poses`, frames are not located but placed there. `state` is an earlier `state()` to go on from.
    """

    def __init__(
        self, config: Config, poses: Trajectory | None = None, state: dict[str, np.ndarray] | None = None
    ) -> None:
        self._config, self._given = config, poses
        self._world = world = Map(slots=config.max_tracks * 7 // 4)
        self._frames = Frames(state["frames"], state.get("recordings")) if state and not config.localize else Frames()
        self._loops = self._corrections = 0
        world.home, self._stays_home = home_in(state), False
        self._stored_frames = state["frames"]["keyframe"] if state else np.empty(0, np.int32)
        """The keyframe of each."""
        if state:
            if poses is not None and len(state["keyframes"]) and GIVEN not in self._stored_frames:
                raise InputError(
                    "the stored map was made without given poses, so it is not in their frame: use a new map"
                )
            world.restore(state)
            world.frozen = world.count if config.localize else 0
            self._loops, self._corrections = state["counts"].tolist()
        self._mapper = Mapper(world, self._frames) if poses is None else GivenPoseMapper(world, self._frames, poses)
        self._gravity = GravityAlignment(world, state, is_given=poses is not None)
        self._floor = Floor(world, self._gravity, config.camera_height_m, state)
        self._scale, self._check = Scale(world, state), PoseCheck(poses) if poses else None
        self._alignment, self._tracker = Alignment(world, self._gravity, self._floor, self._scale), Tracker(poses)
        self._trust = Trust(world, state)
        aids = [self._floor.added_to, self._scale.added_to]
        if check := self._check:
            aids.append(lambda quality, rows: check.added_to(quality))
        self._results = Results(world, self._frames, self._trust, self._gravity, aids, poses is not None)
        if config.localize:
            self._judge_the_rest(keep_all=GIVEN in self._stored_frames)
            self._trust.enforce(self._results.maps())

    @property
    def loops(self) -> int:
        """Loops closed and maps merged."""
        return self._loops

    def stay_home(self, resumed: bool) -> None:
        """Give poses only in the home map. A stored map is that for good, unless its own run is being resumed."""
        self._stays_home, world = True, self._world
        stored = [world.keyframes[part.rows] for part in self._results.parts()]
        if stored and not (world.home.is_final or (resumed and world.home.map_id >= 0)):
            first = max(stored, key=lambda keyframes: np.isin(self._stored_frames, keyframes["id"]).sum())[0]
            world.home = Home(int(first["map"]), bool(first["metric"]), True)

    def begin_recording(self) -> None:
        """The frames to come are counted, and their path is given, apart from the stored ones."""
        self._frames.begin_recording()

    def track(self, tracks: Tracks) -> Pose:
        return self._tracker.track(tracks)

    def add_keyframe(self, keyframe: Keyframe) -> MapUpdate:
        self._catch_up()
        if self._check:
            self._check.add_keyframe(keyframe)
        self._trust.forget()
        culled = self._mapper.cull()
        world, rows = self._world, self._mapper.add(keyframe)
        if (image := self._mapper.image_of(keyframe.id)) is not None:
            self._gravity.look_at(keyframe.id, keyframe.image)
        if len(rows) and image is not None and self._given is None:
            if constraint := find_revisit(world, world.count - 1, image):
                rows = np.union1d(rows, self._join(constraint, image))
            self._corrections += self._alignment.apply(world.rows_of(world.keyframes["map"][-1]))
        return self._publish(rows, culled)

    def add_pair(self, pair: TwoView) -> MapUpdate | None:
        """A pair that comes so late that its image is gone cannot be verified, and is ignored."""
        if self._given is not None or (image := self._mapper.image_of(pair.second)) is None:
            return None
        constraint = find_constraint(self._world, pair, image)
        return self._publish(self._join(constraint, image)) if constraint else None

    def add_odometry(self, time: float, odom_from_cam: np.ndarray) -> None:
        """The optical frame's pose in metres, in any world frame. It may come before its keyframe or a little after."""
        self._scale.add_odometry(np.array([time]), odom_from_cam[None])

    def set_odometry(self, odometry: Trajectory) -> None:
        """All of it at once."""
        self._scale.add_odometry(odometry.times, odometry.world_from_cam)

    def set_mount(self, base_from_cam: np.ndarray) -> None:
        """How the optical frame sits on a robot that stands level. Without it, up is taken from the scene."""
        self._gravity.base_from_cam = base_from_cam

    def finish(self) -> MapUpdate:
        """Adjust each map as a whole and pose every frame against it. Mapping may go on afterwards."""
        self._catch_up()
        world = self._world
        if self._check:
            self._check.finish()
        settled: set[int] = set()  # a lens is found in the largest map that it filmed
        for rows in self._results.maps() if self._frames.track_ids else ():
            if self._given is None:
                self._scale.review(rows)
                for _ in range(0 if world.camera_of(rows[-1]).calibrated else 2):  # each moves the lens's prior on
                    calibrate(world, rows[rows >= world.frozen], 20, held=settled)
                calibrate(world, rows[rows >= world.frozen], 5, strictness=FINAL_STRICTNESS, held=settled)
                for row in rows:
                    self._frames.pose_again(world, row)
                self._trust.judge(rows, keep_all=self._config.localize)
                self._alignment.apply(rows, True, [part.rows for part in self._trust.parts_of(rows)])
            else:
                calibrate(world, rows, 8, move=False)
                self._trust.judge(rows, keep_all=True)
                self._gravity.correction(rows, final=True)
            settled.update(world.keyframes["camera"][rows].tolist())
            self._corrections += 1
            self._publish(rows[:0])
        self._judge_the_rest(keep_all=self._given is not None or self._config.localize)
        return self.update()

    def update(self) -> MapUpdate:
        """All maps as they stand or, once finished, their trusted parts. The largest is the active one."""
        keyframes, parts = self._world.keyframes, self._results.parts()
        map_ids = np.full(len(keyframes), -1, np.int32)
        for part in parts:
            map_ids[part.rows] = part.id
        largest = parts[0] if parts else NO_PART
        update = self._update(rows := np.flatnonzero(keyframes["started"]), [], largest.id)
        return replace(update, map_ids=map_ids[rows], metric=bool(keyframes["metric"][largest.rows].any()))

    def model(self, map_id: int | None = None) -> SparseModel:
        """One whole map; by default the largest trusted part of any, with the others."""
        self._catch_up()
        shown = parts = self._results.parts()
        if map_id is not None:
            shown = [Part(map_id, rows)] if len(rows := self._world.rows_of(map_id)) else []
        largest, *others = (self._results.model(part, parts, self._loops) for part in shown or [NO_PART])
        return replace(largest, others=tuple(others))

    def quality(self, map_id: int) -> Quality:
        """Of one whole map as it grows. Its uncertainties may be those of a few keyframes ago."""
        rows = self._world.rows_of(map_id)
        return self._results.quality(self._trust.whole(rows) if len(rows) else NO_PART)

    def state(self) -> dict[str, np.ndarray]:
        """Copies of all that is needed to go on later."""
        self._catch_up()
        counts = np.array([self._loops, self._corrections])
        parts = self._world.state() | self._gravity.state() | self._floor.state() | self._trust.state()
        parts |= self._scale.state() | home_state(self._world.home)
        return parts | self._frames.state() | {"counts": counts}

    def _judge_the_rest(self, keep_all: bool) -> None:
        """A run that was killed leaves its maps unjudged."""
        for rows in self._results.maps():
            if not self._trust.is_judged(rows):
                self._trust.judge(rows, keep_all)

    def _join(self, constraint: LoopConstraint, image: Packed) -> np.ndarray:
        maps = self._world.keyframes["map"]
        self._trust.forget()
        self._loops, self._corrections = self._loops + 1, self._corrections + 1
        return (close_loop if maps[constraint.held] == maps[constraint.moved] else merge_maps)(
            self._world, constraint, image
        )

    def _catch_up(self) -> None:
        while self._tracker.seen:
            self._frames.add(*self._tracker.seen.popleft())

    def _publish(self, rows: np.ndarray, culled: list[int] | None = None) -> MapUpdate:
        world = self._world
        if self._stays_home and world.count:
            world.home = next_home(world, world.home)
        if not world.count or (track_ids := self._frames.track_ids.get(world.keyframes["id"][-1])) is None:
            return self._update(rows, [], -1)
        newest = world.keyframes[-1]
        is_stored = newest["map"] in world.keyframes["map"][: world.frozen]
        withheld = NOT_IN_MAP if self._config.localize and not is_stored else "" if newest["started"] else NO_PARALLAX
        if self._stays_home and world.home.map_id not in (-1, newest["map"]) and withheld != NOT_IN_MAP:
            withheld = NOT_JOINED
        self._tracker.follow(snapshot_of(world, world.count - 1, track_ids), withheld)
        return self._update(rows, culled or [], int(newest["map"]))

    def _update(self, rows: np.ndarray, culled: list[int], active: int) -> MapUpdate:
        world = self._world
        posed = world.keyframes[world.keyframes["started"]]
        covisible = covisible_with(world, world.count - 1) if world.count else np.empty((0, 3), np.int32)
        return MapUpdate(
            dict(world.cameras), posed["id"].copy(), posed["pose"].copy(), posed["map"].copy(), active,
            observations_of(world, rows), covisible, np.array(culled, np.int32),
            bool(posed["metric"][posed["map"] == active].any()), self._corrections, world.home,
        )  # fmt: skip
