"""`incremental_sfm` for photos in any order: it gathers keyframes and verified pairs, and builds when asked to."""

import numpy as np

from ...config import Config
from ...geometry.poses import BODY_FROM_OPTICAL, Trajectory, invert
from ...geometry.rays import marks_of
from ...records import Home, Keyframe, MapUpdate, Pose, State, Tracks, TwoView
from ..map import Map
from ..map.covisibility import covisible_in
from ..map.frames import Frames
from ..stage import Sfm
from .growth import FINAL_STEPS, Growth
from .matches import Matches
from .polish import compress, polish
from .tracks import join

CENTRING_VIEWS = 6
"""With so many photos for each camera, its principal point is estimated too."""


class PhotoSfm(Sfm):
    """`finish` does all the work, and may be called again after more photos."""

    IS_TIMED, SHOWN_VIEWS, UNMAPPED = False, 2, "too little in common with other photos: take them a step apart"

    def __init__(
        self, config: Config, poses: Trajectory | None = None, state: dict[str, np.ndarray] | None = None
    ) -> None:
        world = Map(state, 0, 0, config.localize)
        super().__init__(config, poses, state, world, Frames(None if config.localize else state))
        self._matches = Matches(world, state)
        self._growth = Growth(world, self._matches)
        self._jpegs: dict[int, np.ndarray] = {}
        """By row, for the photos of this run that are in no map yet."""

    def track(self, tracks: Tracks) -> Pose:
        reason = "photos are posed after the last one"
        return Pose(tracks.frame, tracks.time, State.INITIALISING, reason, None, 0, False)

    def add_keyframe(self, keyframe: Keyframe) -> MapUpdate:
        world = self._world
        if world.row_of(keyframe.id) is None:
            world.set_camera(keyframe.camera_id, world.cameras.get(keyframe.camera_id, keyframe.camera))
            world.begin_map(row := world.add_keyframe(keyframe, marks_of(keyframe.pixels)), -1)
            self._frames.add(keyframe.time, keyframe.id, np.eye(4))
            self._alignment.gravity.look_at(keyframe, age=0)
            self._jpegs[row], (across, down) = compress(keyframe.image), np.rint(keyframe.pixels).astype(int).T
            self._matches.colours.append(keyframe.image[down, across, ::-1])
        return self._update(np.empty(0, int), [], world.home.map_id)

    def add_pair(self, pair: TwoView) -> None:
        self._matches.add(pair)

    def finish(self) -> MapUpdate:
        world, loops = self._world, len(self._world.loops)
        self._trust.forget()
        world.set_home(Home())
        if self._config.localize:
            self._localise()
        else:
            self._build()
        for rows in (maps := self._results.maps()):
            if len(world.points_of(rows)):
                self._trust.judge(rows, keep_all=True)
            self._alignment.apply(rows, final=True)
        if self._stays_home and maps:
            world.set_home(Home(world.map_of(maps[0]), bool(world.keyframes["metric"][maps[0][0]]), True))
        self.loops, self._corrections = self.loops + len(world.loops) - loops, self._corrections + 1
        return self.update()

    def state(self) -> dict[str, np.ndarray]:
        return super().state() | self._matches.state()

    def _covisible(self, observations: np.ndarray) -> np.ndarray:
        return covisible_in(observations)

    def _localise(self) -> None:
        for rows in self._results.maps():
            for row in self._world.rows_of(-1):
                if self._growth.resect(row, self._world.map_of(rows)):
                    join(self._world, self._matches, row, create=False)

    def _build(self) -> None:
        world, maps = self._world, self._world.keyframes["map"]
        for rows in self._results.maps()[1:] if self._jpegs else ():  # new photos may bridge these to the largest
            if not world.keyframes["metric"][rows[0]]:
                world.unpose(rows)
        if self._given is not None and len(rows := world.rows_of(-1)):
            self._place(rows, self._given)
        for rows in map(world.rows_of, self._growth.build_maps()):
            world.move(rows, BODY_FROM_OPTICAL @ invert(world.poses[rows[0]]))
        for rows in map(world.rows_of, set(maps[list(self._jpegs)].tolist()) - {-1}):
            polish(world, rows[np.isin(rows, list(self._jpegs))], self._jpegs)
            centres = len(rows) >= CENTRING_VIEWS * len(set(world.keyframes["camera"][rows].tolist()))
            for _ in range(2):  # the second is rid of what the first dropped, and moves the lens's prior on
                self._growth.adjust(rows, FINAL_STEPS, centres)
        self._jpegs = {row: jpeg for row, jpeg in self._jpegs.items() if maps[row] < 0}

    def _place(self, rows: np.ndarray, poses: Trajectory) -> None:
        """At their given poses, once the pairs have borne those out. Maps of their own first find unknown lenses."""
        world, pairs = self._world, self._matches.pairs["rows"]
        if self._check and self._jpegs:
            if not all(world.camera_of(row).calibrated for row in rows):
                self._growth.build_maps()
                world.unpose(rows)
            own = pairs[np.isin(pairs, rows).all(axis=1)].tolist()
            self._check.judge_photos(world, rows, {(a, b): self._matches.pixels(a, b) for a, b in own})
        if found := {row: pose for row in rows if (pose := poses.at(world.keyframes["time"][row])) is not None}:
            self._growth.map_at_given_poses(np.array(list(found)), np.array(list(found.values())))
