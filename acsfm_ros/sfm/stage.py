"""The `incremental_sfm` stage for video."""

from dataclasses import replace

import numpy as np

from ..config import Config
from ..errors import InputError
from ..geometry.patches import Packed
from ..geometry.poses import Trajectory
from ..geometry.rays import positions
from ..records import Home, Keyframe, MapUpdate, Pose, SparseModel, State, Tracks, TwoView
from ..records.quality import ELSEWHERE, Quality, Stretch, stretches_of
from .aids.poses import PoseCheck
from .alignment import Alignment
from .floor import Floor
from .frames import Frames
from .given import GivenPoseMapper
from .home import NOT_JOINED, home_in, home_state, next_home
from .level import Level
from .loops import Tie, close_loop, find_revisit, find_tie, merge_maps
from .map import Map
from .mapper import Mapper
from .pose_graph import edges_of
from .refine import FINAL_STRICTNESS, calibrate
from .reports import covisible_with, sightings_of
from .scale import Scale
from .tracker import ADVICE, GIVEN, NO_PARALLAX, NOT_GIVEN, NOT_IN_MAP, UNPOSED, Tracker, snapshot_of
from .trust import NO_DEPTH, Part, Trust

NO_PART = Part(-1, np.empty(0, int))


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
        if state:
            if poses is not None and len(state["keyframes"]) and GIVEN not in state["frames"]["keyframe"]:
                raise InputError(
                    "the stored map was made without given poses, so it is not in their frame: use a new map"
                )
            world.restore(state)
            world.frozen = world.count if config.localize else 0
            self._loops, self._corrections = state["counts"].tolist()
        self._mapper = Mapper(world, self._frames) if poses is None else GivenPoseMapper(world, self._frames, poses)
        self._level = Level(world, state, is_given=poses is not None)
        self._floor = Floor(world, self._level, config.camera_height_m, state)
        self._scale, self._check = Scale(world, state), PoseCheck(poses) if poses else None
        self._alignment, self._tracker = Alignment(world, self._level, self._floor, self._scale), Tracker(poses)
        self._trust = Trust(world, None if config.localize else state)

    @property
    def loops(self) -> int:
        """Loops closed and maps merged."""
        return self._loops

    def stay_home(self, resumed: bool) -> None:
        """Give poses only in the home map. A stored map is that for good, unless its own run is being resumed."""
        self._stays_home, world = True, self._world
        if not (world.home.is_final or (resumed and world.home.map_id >= 0)) and len(
            rows := next(iter(self._maps()), NO_PART.rows)
        ):
            world.home = Home(int(world.keyframes["map"][rows[0]]), bool(world.keyframes["metric"][rows[0]]), True)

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
            self._level.look_at(keyframe.id, keyframe.image)
        if len(rows) and image is not None and self._given is None:
            if tie := find_revisit(world, world.count - 1, image):
                rows = np.union1d(rows, self._join(tie, image))
            self._corrections += self._alignment.apply(world.rows_of(world.keyframes["map"][-1]))
        return self._publish(rows, culled)

    def add_pair(self, pair: TwoView) -> MapUpdate | None:
        """A pair that comes so late that its image is gone cannot be verified, and is ignored."""
        if self._given is not None or (image := self._mapper.image_of(pair.second)) is None:
            return None
        tie = find_tie(self._world, pair, image)
        return self._publish(self._join(tie, image)) if tie else None

    def add_odometry(self, time: float, odom_from_cam: np.ndarray) -> None:
        """The optical frame's pose in metres, in any world frame. It may come before its keyframe or a little after."""
        self._scale.add_odometry(np.array([time]), odom_from_cam[None])

    def set_odometry(self, odometry: Trajectory) -> None:
        """All of it at once."""
        self._scale.add_odometry(odometry.times, odometry.world_from_cam)

    def set_mount(self, base_from_cam: np.ndarray) -> None:
        """How the optical frame sits on a robot that stands level. Without it, up is taken from the scene."""
        self._level.base_from_cam = base_from_cam

    def finish(self) -> MapUpdate:
        """Adjust each map as a whole and pose every frame against it. Mapping may go on afterwards."""
        self._catch_up()
        world = self._world
        if self._check:
            self._check.finish()
        settled: set[int] = set()  # a lens is found in the largest map that it filmed
        for rows in self._maps() if self._frames.track_ids else ():
            if self._given is None:
                self._scale.review(rows)
                for _ in range(0 if world.camera_of(rows[-1]).calibrated else 2):  # each moves the lens's prior on
                    calibrate(world, rows[rows >= world.frozen], 20, held=settled)
                calibrate(world, rows[rows >= world.frozen], 5, strictness=FINAL_STRICTNESS, held=settled)
                for row in rows:
                    self._frames.pose_again(world, row)
                self._trust.judge(rows, keep_all=self._config.localize)
                self._alignment.apply(rows, True, *[part.rows for part in self._trust.parts_of(rows)[:1]])
            else:
                calibrate(world, rows, 8, move=False)
                self._trust.judge(rows, keep_all=True)
                self._level.correction(rows, final=True)
            settled.update(world.keyframes["camera"][rows].tolist())
            self._corrections += 1
            self._publish(rows[:0])
        for rows in self._maps():
            if not self._trust.is_judged(rows):  # as a killed run left it
                self._trust.judge(rows, keep_all=self._given is not None or self._config.localize)
        return self.update()

    def update(self) -> MapUpdate:
        """All maps as they stand, or their trusted parts once they are finished, with the largest as the active one."""
        keyframes, parts, map_ids = self._world.keyframes, self._parts(), np.full(self._world.count, -1, np.int32)
        for part in parts:
            map_ids[part.rows] = part.id
        largest = parts[0] if parts else NO_PART
        update = self._update(rows := np.flatnonzero(keyframes["started"]), [], largest.id)
        return replace(update, map_ids=map_ids[rows], metric=bool(keyframes["metric"][largest.rows].any()))

    def model(self, map_id: int | None = None) -> SparseModel:
        """One whole map; by default the largest trusted part of any, with the others."""
        self._catch_up()
        if map_id is not None:
            rows = self._world.rows_of(map_id)
            return self._model(Part(map_id, rows) if len(rows) else NO_PART, self._parts())
        largest, *others = (self._model(part, parts) for parts in [self._parts()] for part in parts or [NO_PART])
        return replace(largest, others=tuple(others))

    def quality(self, map_id: int) -> Quality:
        """Of one whole map as it grows. Its uncertainties may be those of a few keyframes ago."""
        rows = self._world.rows_of(map_id)
        return self._quality(self._trust.whole(rows) if len(rows) else NO_PART)

    def _model(self, part: Part, parts: list[Part]) -> SparseModel:
        world, keyframes, rows = self._world, self._world.keyframes, part.rows
        sightings = sightings_of(world, rows)
        points, sightings["point"] = np.unique(sightings["point"], return_inverse=True)
        edges, counts = edges_of(world, rows)
        (*earlier, trajectory), frames = self._frames.trajectories(world, rows)
        return SparseModel(
            dict(world.cameras), keyframes["id"][rows], world.poses[rows],
            positions(world.points["ray"][points]), world.points["colour"][points], sightings,
            keyframes["id"][edges[counts >= 10]], trajectory,
            bool(keyframes["metric"][rows].any()), len(frames), len(parts), self._loops,
            self._level.up(rows) if self._given is not None and len(rows) else np.array([0.0, 0.0, 1.0]),
            tuple(earlier), replace(self._quality(part), unposed=self._unposed(frames, part, parts)), map_id=part.id,
        )  # fmt: skip

    def state(self) -> dict[str, np.ndarray]:
        """Copies of all that is needed to go on later."""
        self._catch_up()
        counts = np.array([self._loops, self._corrections])
        parts = self._world.state() | self._level.state() | self._floor.state() | self._trust.state()
        parts |= self._scale.state() | home_state(self._world.home)
        return parts | self._frames.state() | {"counts": counts}

    def _quality(self, part: Part) -> Quality:
        if not len(rows := part.rows):
            return Quality()
        is_levelled = part.id == self._world.keyframes["map"][rows[0]]  # a lesser part hangs on it by a loose step
        quality = Quality.of(part.uncertainty, self._world.poses[rows], is_given=self._given is not None)
        quality = self._floor.added_to(
            replace(quality, gravity_deg=self._level.error_deg(rows) if is_levelled else None), rows
        )
        quality = self._scale.added_to(quality, rows)
        return self._check.added_to(quality) if self._check else quality

    def _unposed(self, frames: np.ndarray, own: Part, parts: list[Part]) -> tuple[Stretch, ...]:
        """Which of these frames are not in this part, and why."""
        ids, lost = self._world.keyframes["id"], ADVICE[State.LOST] if self._given is None else NOT_GIVEN
        causes = dict.fromkeys(ids.tolist(), NOT_IN_MAP if self._config.localize else NO_DEPTH)
        for rows in filter(self._trust.is_judged, self._maps()):
            causes |= dict.fromkeys(ids[rows].tolist(), self._trust.cause(rows))
        for part in (*parts, own):
            causes |= dict.fromkeys(ids[part.rows].tolist(), "" if part is own else ELSEWHERE)
        causes |= {GIVEN: "", UNPOSED: lost}
        return stretches_of(frames["time"].tolist(), [causes.get(key, lost) for key in frames["keyframe"].tolist()])

    def _join(self, tie: Tie, image: Packed) -> np.ndarray:
        maps = self._world.keyframes["map"]
        self._trust.forget()
        self._loops, self._corrections = self._loops + 1, self._corrections + 1
        return (close_loop if maps[tie.held] == maps[tie.moved] else merge_maps)(self._world, tie, image)

    def _catch_up(self) -> None:
        while self._tracker.seen:
            self._frames.add(*self._tracker.seen.popleft())

    def _maps(self) -> list[np.ndarray]:
        """The rows of each started map, from the one with most frames; when localising, of each stored map."""
        stored = self._world.keyframes[: self._world.frozen or None]
        return sorted(map(self._world.rows_of, np.unique(stored["map"][stored["started"]])), key=self._rank)

    def _parts(self) -> list[Part]:
        """The largest first. A metric home counts as that, so that the saved grid is in the frame that a robot has."""
        home, parts = self._world.home, [part for rows in self._maps() for part in self._trust.parts_of(rows)]
        return sorted(parts, key=lambda part: (not (home.metric and part.id == home.map_id), self._rank(part.rows)))

    def _rank(self, rows: np.ndarray) -> tuple[int, int]:
        return -np.isin(self._frames.table["keyframe"], self._world.keyframes["id"][rows]).sum(), -len(rows)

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
            sightings_of(world, rows), covisible, np.array(culled, np.int32),
            bool(posed["metric"][posed["map"] == active].any()), self._corrections, world.home,
        )  # fmt: skip
