"""`incremental_sfm` for photos in any order: it gathers keyframes and verified pairs, and builds when asked to."""

import dataclasses
import json
import threading
from collections import Counter

import numpy as np

from ...config import Config
from ...geometry.camera import Camera
from ...geometry.poses import Trajectory, invert
from ...geometry.rays import positions
from ...optimise.uncertainty import Uncertainty
from ...records import OBSERVATION, Keyframe, MapUpdate, Outcome, Pose, SparseModel, State, Tracks, TwoView
from ...records.quality import ELSEWHERE, Quality, stretches_of
from ..aids.odometry import Odometry
from ..aids.poses import PoseCheck
from ..aids.verdict import OdometryVerdict
from ..gravity import find_segments
from ..scale.ground import NO_FLOOR, NOT_NEEDED, Verdict
from .frame import floor_of, gravity_of, judge_odometry, level_from_world
from .growth import build_maps, dissolve, find_lenses, map_at_given_poses, resect, sharpen
from .map import NO_POINT, PAIR, VIEW, PhotoMap
from .polish import compress

STATE_PREFIX = "photos/"
UNMATCHED = "the photo shares too little with any posed one"
ARRAYS = [field.name for field in dataclasses.fields(PhotoMap) if field.name not in ("cameras", "loops")]


class PhotoSfm:
    """Has `IncrementalSfm`'s interface. `finish` does all the work, and may be called again after more photos."""

    def __init__(
        self, config: Config, poses: Trajectory | None = None, state: dict[str, np.ndarray] | None = None
    ) -> None:
        self._config, self._given = config, poses
        self._lock = threading.RLock()
        self._photos = PhotoMap({})
        self._metric_maps: list[int] = []
        self._gravity: dict[str, tuple[list[float], float]] = {}
        """By map: its up, and the error of that in degrees."""
        self._uncertainties: dict[int, Uncertainty | None] = {}
        self._floors: dict[str, Verdict] = {}
        self._segments: dict[int, np.ndarray] = {}
        self._odometry, self._check = Odometry(timed=False), PoseCheck(poses) if poses else None
        self._driven: dict[str, OdometryVerdict] = {}
        self._base_from_cam: np.ndarray | None = None
        self._corrections = 0
        if state:
            facts = json.loads(state[STATE_PREFIX + "facts"].tobytes())
            cameras = {int(key): Camera(**values) for key, values in facts["cameras"].items()}
            self._photos = PhotoMap(cameras, **{name: state[STATE_PREFIX + name].copy() for name in ARRAYS})
            self._metric_maps, self._photos.loops = facts["metric_maps"], facts["loops"]
            self._gravity = facts.get("gravity", {})
            self._floors = {key: Verdict(**fields) for key, fields in facts.get("floors", {}).items()}
            self._driven = {key: OdometryVerdict(**fields) for key, fields in facts.get("odometry", {}).items()}
        self._photos.index()
        self._new_views: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._jpegs: dict[int, np.ndarray] = {}
        self._new_pairs: list[tuple[np.ndarray, np.ndarray]] = []
        self._view_of_id = {keyframe: view for view, keyframe in enumerate(self._photos.views["id"].tolist())}
        self._first_features = self._photos.starts.tolist()
        self._paired = set(map(tuple, self._photos.pairs["views"].tolist()))
        self._stored_views = len(self._view_of_id)

    def begin_recording(self) -> None:
        """Stored photos are always counted apart from new ones."""

    def track(self, tracks: Tracks) -> Pose:
        return Pose(
            tracks.frame, tracks.time, State.INITIALISING, "photos are posed after the last one", None, 0, False
        )

    def add_odometry(self, time: float, odom_from_cam: np.ndarray) -> None:
        self._odometry.add(np.array([time]), odom_from_cam[None])

    def set_odometry(self, odometry: Trajectory) -> None:
        self._odometry.add(odometry.times, odometry.world_from_cam)

    def set_mount(self, base_from_cam: np.ndarray) -> None:
        self._base_from_cam = base_from_cam

    def add_keyframe(self, keyframe: Keyframe) -> MapUpdate:
        with self._lock:
            if keyframe.id not in self._view_of_id:
                self._jpegs[len(self._view_of_id)] = compress(keyframe.image)
                self._segments[len(self._view_of_id)] = find_segments(keyframe.image)
                self._view_of_id[keyframe.id] = len(self._view_of_id)
                self._first_features.append(self._first_features[-1] + len(keyframe.pixels))
                self._photos.cameras.setdefault(keyframe.camera_id, keyframe.camera)
                view = np.array(
                    [(keyframe.id, keyframe.camera_id, keyframe.time, len(keyframe.pixels), -1, False)], VIEW
                )
                columns, rows = np.rint(keyframe.pixels).astype(int).T
                self._new_views.append((view, keyframe.pixels, keyframe.image[rows, columns, ::-1]))
            return self._update(np.empty(0, OBSERVATION), np.empty((0, 3), np.int32))

    def add_pair(self, pair: TwoView) -> None:
        with self._lock:
            views = self._view_of_id.get(pair.first, -1), self._view_of_id.get(pair.second, -1)
            if pair.outcome == Outcome.NONE_YET or min(views) < 0 or views in self._paired:
                return
            self._paired.add(views)
            kind = _parallax_deg(pair.depths), pair.outcome == Outcome.GENERAL
            row = np.array([(views, len(pair.matches), *kind)], PAIR)
            self._new_pairs.append((row, pair.matches + np.array([self._first_features[v] for v in views], np.int32)))

    def finish(self) -> MapUpdate:
        with self._lock:
            photos = self._gather()
            if self._config.localize:
                self._localise()
            else:
                self._build()
            photos.compact()
            maps = set(photos.views["map"].tolist()) - {-1}
            self._uncertainties = {map_id: photos.uncertainty(photos.members(map_id)) for map_id in maps}
            self._corrections += 1
            observations = self._observations(np.flatnonzero(photos.views["map"] >= 0))
            return self._update(observations, _covisible(observations))

    def model(self) -> SparseModel:
        """The map with the most photos, with the others, as of the last `finish`."""
        with self._lock:
            sizes, largest = Counter(self._photos.views["map"].tolist()), self._largest()
            others = [self._model(map_id) for map_id, _ in sizes.most_common() if map_id not in (-1, largest)]
            return dataclasses.replace(self._model(largest), others=tuple(others))

    def _model(self, map_id: int) -> SparseModel:
        with self._lock:
            photos = self._photos
            views = photos.members(map_id)
            observations = self._observations(views)
            points, first, observations["point"] = np.unique(
                observations["point"], return_index=True, return_inverse=True
            )
            own = views[views >= self._stored_views] if len(photos.views) > self._stored_views else views
            own = own[np.argsort(photos.views["time"][own], kind="stable")]
            joined = photos.pairs["views"][(photos.views["map"][photos.pairs["views"]] == map_id).all(axis=1)]
            up, gravity_deg = self._gravity.get(str(map_id), ([0.0, 0.0, 1.0], None))
            return SparseModel(
                cameras=dict(photos.cameras),
                keyframes=photos.views["id"][views],
                world_from_cam=photos.world_from_cam[views],
                points=positions(photos.rays[points]),
                colours=photos.colours[photos.observations(views)[0][first]],
                observations=observations,
                edges=photos.views["id"][joined],
                trajectory=Trajectory(photos.views["time"][own], photos.world_from_cam[own]),
                metric=map_id in self._metric_maps,
                map_id=map_id,
                frames=len(self._view_of_id) - self._stored_views or self._stored_views,
                maps=len(set(photos.views["map"].tolist()) - {-1}),
                loops=photos.loops,
                up=np.array(up),
                quality=self._with_aids(self._with_floor(self._quality(map_id, gravity_deg), map_id), map_id),
            )

    def _quality(self, map_id: int, gravity_deg: float | None) -> Quality:
        photos, views = self._photos, self._photos.members(map_id)
        quality = Quality.of(
            self._uncertainties.get(map_id), photos.world_from_cam[views], photos.views["given"][views].any()
        )
        own = np.sort(photos.views[self._stored_views * (len(photos.views) > self._stored_views) :], order="time")
        causes = ["" if other == map_id else UNMATCHED if other < 0 else ELSEWHERE for other in own["map"].tolist()]
        return dataclasses.replace(quality, gravity_deg=gravity_deg, unposed=stretches_of(own["time"].tolist(), causes))

    def state(self) -> dict[str, np.ndarray]:
        with self._lock:
            photos = self._gather()
            cameras = {key: dataclasses.asdict(camera) for key, camera in photos.cameras.items()}
            known = {"metric_maps": self._metric_maps, "loops": photos.loops, "gravity": self._gravity}
            known["floors"] = {key: dataclasses.asdict(verdict) for key, verdict in self._floors.items()}
            known["odometry"] = {key: verdict.fields() for key, verdict in self._driven.items()}
            facts = json.dumps({"cameras": cameras} | known).encode()
            arrays = {name: getattr(photos, name).copy() for name in ARRAYS} | {"facts": np.frombuffer(facts, np.uint8)}
            return {STATE_PREFIX + name: array for name, array in arrays.items()}

    def _gather(self) -> PhotoMap:
        """Append to the arrays what has arrived."""
        photos, count = self._photos, len(self._new_views)
        if count or self._new_pairs:
            added = dict(zip(("views", "pixels", "colours"), zip(*self._new_views)))
            added |= dict(zip(("pairs", "links"), zip(*self._new_pairs)))
            added["world_from_cam"], added["limits_px"] = (np.tile(np.eye(4), (count, 1, 1)),), (np.zeros(count),)
            added["point_of"] = (np.full(self._first_features[-1] - len(photos.pixels), NO_POINT, np.int32),)
            for name, parts in added.items():
                setattr(photos, name, np.concatenate([getattr(photos, name), *parts]))
            self._new_views, self._new_pairs = [], []
            photos.index()
        return photos

    def _localise(self) -> None:
        maps = self._photos.views["map"]
        for map_id, _ in Counter(maps[maps >= 0].tolist()).most_common():
            for view in self._photos.members(-1).tolist():
                resect(self._photos, view, map_id)

    def _build(self) -> None:
        photos = self._photos
        if self._jpegs:  # new photos may bridge the lesser maps to the largest
            for map_id in set(photos.views["map"].tolist()) - {-1, self._largest(), *self._metric_maps}:
                dissolve(photos, map_id)
        if self._given is not None and self._check:
            found = {view: self._given.at(photos.views["time"][view]) for view in photos.members(-1).tolist()}
            if found and self._jpegs:
                find_lenses(photos, list(found))
                self._check.judge_photos(photos, np.array(list(found)))
            if given := {view: pose for view, pose in found.items() if pose is not None}:
                map_at_given_poses(photos, given)
                self._metric_maps.append(self._largest())
        started, maps = build_maps(photos), photos.views["map"]
        for map_id in set(maps[list(self._jpegs)].tolist()) - {-1}:
            sharpen(photos, map_id, self._jpegs)
        self._jpegs = {view: jpeg for view, jpeg in self._jpegs.items() if maps[view] < 0}
        self._level(started)
        for map_id in started:
            views = photos.members(map_id)
            if scale := self._scale_from_odometry(map_id) or self._scale_from_floor(map_id):
                photos.move(views, np.diag([scale, scale, scale, 1]))
                self._metric_maps.append(map_id)

    def _level(self, started: list[int]) -> None:
        """Turn the new maps. A stored one keeps its axes, and so does one whose poses are given."""
        photos, z = self._photos, np.array([0.0, 0.0, 1.0])
        for map_id in set(photos.views["map"].tolist()) - {-1}:
            if map_id in started or str(map_id) not in self._gravity:
                views = photos.members(map_id)
                gravity = gravity_of(photos, views, self._segments, self._base_from_cam)
                up = gravity.up if photos.views["given"][views].any() else z
                self._gravity[str(map_id)] = up.tolist(), gravity.error_deg(gravity.up if map_id in started else up)
                if map_id in started:
                    photos.move(views, level_from_world(photos.world_from_cam[views[0]], gravity.up))

    def _scale_from_odometry(self, map_id: int) -> float | None:
        if not len(self._odometry):
            return None
        verdict = self._driven[str(map_id)] = judge_odometry(self._photos, self._photos.members(map_id), self._odometry)
        return None if verdict.fault else verdict.metres_per_unit

    def _with_aids(self, quality: Quality, map_id: int) -> Quality:
        if str(map_id) in self._driven or len(self._odometry):
            quality = self._driven.get(str(map_id), OdometryVerdict("a stored map keeps its unit")).added_to(quality)
        views = self._photos.views
        return (
            self._check.added_to(quality) if self._check and views["given"][views["map"] == map_id].any() else quality
        )

    def _scale_from_floor(self, map_id: int) -> float | None:
        key, height_m = str(map_id), self._config.camera_height_m
        if not height_m:
            return None
        self._floors[key] = floor_of(self._photos, self._photos.members(map_id), self._gravity[key][1], height_m)
        return None if self._floors[key].fault else self._floors[key].metres_per_unit

    def _with_floor(self, quality: Quality, map_id: int) -> Quality:
        if str(map_id) not in self._floors and not self._config.camera_height_m:
            return quality
        return self._floors.get(str(map_id), NOT_NEEDED if map_id in self._metric_maps else NO_FLOOR).added_to(quality)

    def _largest(self) -> int:
        views = self._photos.views
        maps = views["map"][views["given"] if views["given"].any() else views["map"] >= 0]
        return int(np.bincount(maps, minlength=1).argmax())

    def _observations(self, views: np.ndarray) -> np.ndarray:
        photos = self._photos
        features, points = photos.observations(views)
        seen_by, observations = photos.view_of[features], np.empty(len(features), OBSERVATION)
        observations["keyframe"], observations["point"] = photos.views["id"][seen_by], points
        observations["pixel"], axes = photos.pixels[features], invert(photos.world_from_cam)[:, 2][seen_by]
        observations["depth"] = np.einsum("ij,ij->i", axes[:, :3], positions(photos.rays)[points]) + axes[:, 3]
        return observations

    def _update(self, observations: np.ndarray, covisible: np.ndarray) -> MapUpdate:
        photos = self._photos
        posed = photos.views["map"] >= 0
        return MapUpdate(
            cameras=dict(photos.cameras),
            keyframes=photos.views["id"][posed],
            world_from_cam=photos.world_from_cam[posed],
            map_ids=photos.views["map"][posed],
            active_map=self._largest(),
            observations=observations,
            covisible=covisible,
            culled=np.empty(0, np.int32),
            metric=self._largest() in self._metric_maps,
            corrections=self._corrections,
        )


def _parallax_deg(depths: np.ndarray) -> float:
    """The median angle between two rays, from the sides (m, 2) of their triangle with a baseline of 1."""
    first, second = depths[np.isfinite(depths).all(axis=1)].astype(np.float64).T
    if 2 * len(first) <= len(depths):
        return 0.0
    return float(np.degrees(np.arccos(np.median((first**2 + second**2 - 1) / (2 * first * second)).clip(-1, 1))))


def _covisible(observations: np.ndarray) -> np.ndarray:
    """(c, 3): two keyframes and how many points they share."""
    order = np.lexsort((observations["keyframe"], observations["point"]))
    points, keyframes = observations["point"][order], observations["keyframe"][order].astype(np.int64)
    rows, keys, gap = np.arange(len(points)), [keyframes[:0]], 0
    while len(rows):
        gap += 1
        rows = rows[rows + gap < len(points)]
        rows = rows[points[rows] == points[rows + gap]]
        keys.append(keyframes[rows] << 32 | keyframes[rows + gap])
    pairs, counts = np.unique(np.concatenate(keys), return_counts=True)
    return np.stack([pairs >> 32, pairs & 0xFFFFFFFF, counts], axis=1).astype(np.int32)
