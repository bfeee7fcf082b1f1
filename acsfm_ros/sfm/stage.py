"""What `incremental_sfm` does alike for video and photos. They differ only in how the map grows."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar

import numpy as np

from ..config import Config
from ..geometry.poses import Trajectory
from ..records import Home, Keyframe, MapUpdate, Pose, SparseModel, Tracks, TwoView
from ..records.quality import Quality
from .aids.poses import PoseCheck
from .alignment import Alignment
from .map import Map
from .map.covisibility import observations_of
from .map.frames import Frames
from .results.models import NO_PART, Results
from .results.trust import Part, Trust


class Sfm(ABC):
    """One thread may call `track` while another calls the rest.

    With `poses`, frames are not located but placed there. `state` is an earlier `state()` to go on from.
    """

    IS_TIMED: ClassVar[bool]
    """Whether the keyframes' times are those of a moving camera."""
    SHOWN_VIEWS: ClassVar[int]
    """A point is given out once so many keyframes see it."""
    UNMAPPED: ClassVar[str]
    """Why a keyframe is in no map that has started."""

    def __init__(
        self, config: Config, poses: Trajectory | None, state: dict[str, np.ndarray] | None, world: Map, frames: Frames
    ) -> None:
        self._config, self._given, self._world, self._frames = config, poses, world, frames
        self.loops, self._corrections = map(int, state["counts"] if state else (0, 0))
        """Loops closed and maps merged; and those with all other changes that moved old poses."""
        self._stored_frames = state["frames"]["keyframe"].copy() if state else np.empty(0, np.int32)
        """The keyframe of each."""
        self._stays_home, self._check = False, PoseCheck(poses) if poses else None
        self._alignment, self._trust = (
            Alignment(world, config.camera_height_m, self.IS_TIMED, state),
            Trust(world, state),
        )
        parts = self._trust, self._alignment, self._check
        self._results = Results(world, frames, *parts, self.SHOWN_VIEWS, self.UNMAPPED, poses is not None)

    @abstractmethod
    def track(self, tracks: Tracks) -> Pose: ...

    @abstractmethod
    def add_keyframe(self, keyframe: Keyframe) -> MapUpdate: ...

    @abstractmethod
    def add_pair(self, pair: TwoView) -> MapUpdate | None: ...

    @abstractmethod
    def finish(self) -> MapUpdate:
        """Adjust each map as a whole and pose every frame against it. Mapping may go on afterwards."""

    @abstractmethod
    def _covisible(self, observations: np.ndarray) -> np.ndarray:
        """For an update that holds these."""

    def stay_home(self, resumed: bool) -> None:
        """Give poses only in the home map. A stored map is that for good, unless its own run is being resumed."""
        self._stays_home, world = True, self._world
        stored = [world.keyframes[part.rows] for part in self._results.parts()]
        is_kept = world.home.is_final or (resumed and world.home.map_id >= 0)
        if stored and not (is_kept and (not world.frozen or len(world.rows_of(world.home.map_id)))):
            first = max(stored, key=lambda keyframes: np.isin(self._stored_frames, keyframes["id"]).sum())[0]
            world.set_home(Home(int(first["map"]), bool(first["metric"]), True))

    def begin_recording(self) -> None:
        """The frames to come are counted, and their path is given, apart from the stored ones."""
        self._frames.begin_recording()

    def add_odometry(self, time: float, odom_from_cam: np.ndarray) -> None:
        """The optical frame's pose in metres, in any world frame. It may come before its keyframe or a little after."""
        self.set_odometry(Trajectory(np.array([time]), odom_from_cam[None]))

    def set_odometry(self, odometry: Trajectory) -> None:
        """All of it at once. Localisation has no use for it, and keeps none."""
        if not self._config.localize:
            self._alignment.scale.add_odometry(odometry.times, odometry.world_from_cam)

    def set_mount(self, base_from_cam: np.ndarray) -> None:
        """How the optical frame sits on a robot that stands level. Without it, up is taken from the scene."""
        self._alignment.gravity.base_from_cam = base_from_cam

    def update(self) -> MapUpdate:
        """All maps as they stand or, once finished, their trusted parts. The largest is the active one."""
        keyframes, parts = self._world.keyframes, self._results.parts()
        map_ids = np.full(len(keyframes), -1, np.int32)
        for part in parts:
            map_ids[part.rows] = part.id
        largest = parts[0] if parts else NO_PART
        update = self._update(rows := np.flatnonzero(keyframes["started"]), [], largest.id)
        return replace(update, map_ids=map_ids[rows], metric=bool(keyframes["metric"][largest.rows].any()))

    def whole_map_ids(self) -> np.ndarray:
        """For the keyframes of `update`, had nothing been cut or withheld."""
        return self._world.keyframes["map"][self._world.keyframes["started"]]

    def model(self, map_id: int | None = None) -> SparseModel:
        """One whole map; by default the largest trusted part of any, with the others."""
        shown = parts = self._results.parts()
        if map_id is not None:
            shown = [Part(map_id, rows)] if len(rows := self._world.rows_of(map_id)) else []
        largest, *others = (self._results.model(part, parts, self.loops) for part in shown or [NO_PART])
        return replace(largest, others=tuple(others))

    def quality(self, map_id: int) -> Quality:
        """Of one whole map as it grows. Its uncertainties may be those of a few keyframes ago."""
        rows = self._world.rows_of(map_id)
        return self._results.quality(self._trust.whole(rows) if len(rows) else NO_PART)

    def state(self) -> dict[str, np.ndarray]:
        """All that is needed to go on later. The arrays are not copies, and hold only until the next call."""
        parts = self._world.state() | self._frames.state() | self._alignment.state() | self._trust.state()
        return parts | {"counts": np.array([self.loops, self._corrections])}

    def _update(self, rows: np.ndarray, culled: list[int], active: int) -> MapUpdate:
        world, observations = self._world, observations_of(self._world, rows, self.SHOWN_VIEWS)
        posed = world.keyframes[world.keyframes["started"]]
        return MapUpdate(
            dict(world.cameras), posed["id"].copy(), posed["pose"].copy(), posed["map"].copy(), active,
            observations, self._covisible(observations), np.array(culled, np.int32),
            bool(posed["metric"][posed["map"] == active].any()), self._corrections, world.home,
        )  # fmt: skip
