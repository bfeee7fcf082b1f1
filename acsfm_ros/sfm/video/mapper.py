"""Grows the map by one keyframe: place it, give birth to points, see old ones again, adjust, cull."""

from dataclasses import replace

import cv2
import numpy as np

from ...arrays import common
from ...geometry.camera import Camera
from ...geometry.patches import Packed, cut, mark, pack, smooth, upright
from ...geometry.poses import angle_of, invert
from ...geometry.rays import RHO
from ...records import Keyframe
from ..map import Map
from ..map.adjustment import PATIENCE, refine
from ..map.lenses import calibrate
from ..map.storage import FEWEST_INLIERS, FEWEST_SHARED
from .frames import TrackedFrames
from .locate import Located, best_of, is_doubtful, locate, refine_pose
from .loops.recognition import looks_the_same
from .moving import contest, on_mover, remove_points
from .projection import is_anchored, search_by_projection
from .rebuild import try_rebuilt
from .start import ON_TRIAL, poses_from_pair, settle, try_to_start

WINDOW, REVISITED = 6, 6
"""Local bundle adjustment moves so many of the newest keyframes, and so many older ones that see the same."""
REPEATED = 2
"""Or only so many, for a keyframe that repeats an old one."""
STEPS = 2
RETRIED, RETRIED_EVERY = 12, 3
"""So many of the newest keyframes are tested against their own tracks, at every third,"""
BARE = 0.9
"""and at each soon after one that found less than this share of the usual corners."""
CALIBRATING = 120
REMEMBERED = 24
"""So many of the newest keyframes' images are kept: to verify pairs that are answered late, and to build a map of no
more keyframes again if part of it turns out to have moved."""
LEAP_RAD, LEAP_SHARE = 0.5, 0.25
"""A turn, plus a shift as a share of the scene's distance; and a share of the last keyframe's corners."""
REDUNDANT_SHIFT, REDUNDANT_ANGLE_RAD = 0.02, 0.1
"""A keyframe this near to the path of older ones, as a share of the scene's distance and in angle, adds nothing."""


class Mapper:
    def __init__(self, world: Map, frames: TrackedFrames) -> None:
        self.world, self.frames = world, frames
        self._keyframes: dict[int, Keyframe] = {}
        self._newest_image: tuple[int, Packed] | None = None
        self._moving = np.empty(0, np.int64)
        """The tracks of movers, gathered while the map is young."""
        self.disowned = np.empty(0, np.int64)
        """All tracks that were taken out with a mover."""
        self._calibrated_at = 0

    def image_of(self, keyframe: int) -> Packed | None:
        if self._newest_image and self._newest_image[0] == keyframe:
            return self._newest_image[1]
        return _packed(self._keyframes[keyframe]) if keyframe in self._keyframes else None

    def add(self, keyframe: Keyframe) -> np.ndarray:
        """Gives the rows that were adjusted."""
        if keyframe.camera_id not in self.world.cameras:
            self._add_camera(keyframe.camera_id, keyframe.camera)
        rebuilt = self._disown(keyframe.moving_ids) if len(keyframe.moving_ids) and self.world.count else None
        self._keyframes[keyframe.id] = keyframe
        if len(self._keyframes) > REMEMBERED:
            del self._keyframes[next(iter(self._keyframes))]
        rows = self._grow(keyframe)
        return np.union1d(rebuilt, rows) if rebuilt is not None and len(rows) else rows

    def _disown(self, moving: np.ndarray) -> np.ndarray | None:
        """Take a mover's points out of the map. Gives the map's rows if it was built again without them."""
        world = self.world
        rows = world.rows_of(world.keyframes["map"][-1])
        kept = {row: self._keyframes.get(world.keyframes["id"][row]) for row in rows[-REMEMBERED:]}
        recent = {row: keyframe for row, keyframe in kept.items() if keyframe}
        is_young = len(recent) == len(rows) == world.count - rows[0] and not world.keyframes["metric"][-1]
        self._moving = np.union1d(self._moving, moving) if is_young else moving
        features = on_mover(recent, self._moving, is_young)
        self.disowned = np.unique(np.hstack([self.disowned, *(recent[row].track_ids[features[row]] for row in recent)]))
        if not (remove_points(world, features) and is_young):
            return None
        world.return_to(rows[0])
        if rows[0] == 0:  # no other map vouches for the lens
            self._calibrated_at = 0
            world.set_camera(recent[0].camera_id, recent[0].camera)
        distance = world.keyframes["distance"][-1]
        for row in rows[1:]:
            self._grow(recent[row], features[row])
        if world.keyframes["started"][-1]:
            rebuilt = world.rows_of(world.keyframes["map"][rows[0]])  # frames of culled keyframes follow the new scale
            growth = world.keyframes["distance"][rows[0]] / distance
            world.set_keyframes(rebuilt, unit=growth * world.keyframes["unit"][rebuilt])
            settle(world, self.frames, rows)
        return rows

    def _grow(self, keyframe: Keyframe, ignored: np.ndarray | bool = False) -> np.ndarray:
        world, image = self.world, _packed(keyframe)
        self._newest_image = keyframe.id, image
        before = self.frames.track_ids.get(world.keyframes["id"][-1] if world.count else -1, keyframe.track_ids[:0])
        row = world.add_keyframe(keyframe, mark(image, keyframe.pixels))
        self.frames.track_ids[keyframe.id] = keyframe.track_ids
        theirs, slots = common(before, keyframe.track_ids)
        is_ignored = np.broadcast_to(ignored, len(keyframe.pixels))[slots]
        world.observe(row, slots, np.where(is_ignored, -1, world.seen[row - 1, theirs]))
        tried = int(np.count_nonzero(world.seen[row] >= 0))
        self._place(row, image)
        if world.keyframes["map"][row] != keyframe.id:
            contest(world, row, slots, tried)
        self._give_birth(row, keyframe, image, ignored)
        return self._adjust(row, image)

    def _add_camera(self, key: int, camera: Camera) -> None:
        """An unknown camera most likely is the one that has already taken images of its size."""
        known = [other for other in self.world.cameras.values() if other.size == camera.size]
        is_nominal = camera.calibrated and camera.model == "plumb_bob" and not any(camera.distortion)
        camera = replace(known[-1], calibrated=False) if known and not camera.calibrated else camera
        self.world.set_camera(key, camera, is_nominal)
        self._calibrated_at = 0

    def _place(self, row: int, image: Packed) -> None:
        """Pose the keyframe by the tracks that it shares with the last one. If they give no pose, a new map begins."""
        world = self.world
        slots = np.flatnonzero(world.seen[row] >= 0)
        points, camera, started = world.seen[row, slots], world.camera_of(row), world.keyframes["started"][row]
        problem = world.view_of(row, slots)
        located = locate(camera, world.poses[row], *problem) if len(slots) >= FEWEST_INLIERS else None
        has_depths = np.count_nonzero(world.is_measured(points)) >= FEWEST_SHARED
        if len(slots) >= FEWEST_INLIERS and (is_doubtful(located, camera) or not has_depths):
            pair = poses_from_pair(world, row - 1, row)
            world.set_keyframes(row, turned=pair.turned is not None)
            poses = [located, *(refine_pose(camera, each.world_from_cam, *problem) for each in pair.hypotheses)]
            located = best_of([each for each in poses if each and _keeps_scale(each, problem[0])]) or best_of(poses)
            if pair.turned is not None and not has_depths:  # a shift would only fit the noise, by bending the depths
                located = refine_pose(camera, pair.turned, *problem, iterations=0) or located
        if located and _is_leap(world, row, located, has_depths):
            is_known = looks_the_same(world, row - 1, row, located.world_from_cam, image, points)
            located = located if is_known else None
        if located is None:
            world.observe(row, slots, -1)
            world.begin_map(row, world.keyframes["id"][row])
        else:
            self._accept(row, slots, located, started and not world.keyframes["turned"][row])

    def _accept(self, row: int, slots: np.ndarray, located: Located, triangulate: bool) -> None:
        world = self.world
        inliers = located.errors_px <= PATIENCE * located.threshold_px
        world.set_keyframes(row, pose=located.world_from_cam, threshold_px=located.threshold_px)
        if triangulate:
            points = world.seen[row, slots]
            new = inliers & ~world.is_measured(points)
            world.set_points(points[new], rho=located.rho[new])
        world.observe(row, slots[~inliers], -1)

    def _give_birth(self, row: int, keyframe: Keyframe, image: Packed, ignored: np.ndarray | bool) -> None:
        """Every feature without a point gets one, at the keyframe's median distance until parallax says more."""
        world, pose = self.world, self.world.poses[row]
        slots = np.flatnonzero((world.seen[row, : len(keyframe.pixels)] < 0) > ignored)
        pixels = keyframe.pixels[slots]
        around = (pixels[:, None] + [[0, 0], [1, 0], [0, 1]]).reshape(-1, 2)
        directions = (world.camera_of(row).bearings(around) @ pose[:3, :3].T).reshape(-1, 3, 3)
        rays = np.full((len(slots), 7), 1 / world.keyframes["distance"][row])
        rays[:, :3], rays[:, 3:RHO] = pose[:3, 3], directions[:, 0]
        points = world.add_points(rays, keyframe.image[pixels[:, 1].astype(int), pixels[:, 0].astype(int), ::-1])
        world.set_points(points, axes=directions[:, 1:] - directions[:, :1], patch=cut(image, upright(pixels)))
        world.observe(row, slots, points)

    def _adjust(self, row: int, image: Packed) -> np.ndarray:
        world = self.world
        rows = world.rows_of(world.keyframes["map"][row])
        if not world.keyframes["started"][row]:
            return rows if try_to_start(world, self.frames, rows) else rows[:0]
        age = world.keyframes["id"][row] - world.keyframes["map"][row]
        is_own = rows[0] >= world.frozen
        search_by_projection(world, row, image)
        own = rows[world.keyframes["camera"][rows] == world.keyframes["camera"][row]]
        features = world.keyframes["features"][own]
        is_bare = features[-RETRIED // 2 :].min() < BARE * features.max()
        is_retried = len(rows) <= ON_TRIAL or ((is_bare or age % RETRIED_EVERY == 0) and not is_anchored(world, row))
        if is_own and is_retried and try_rebuilt(world, self.frames, rows[-RETRIED:], settled=not is_bare):
            return rows[-RETRIED:]
        refine(world, self._window(rows), STEPS)
        world.measure_distance(row)
        if world.contested:  # what follows a mover would bend the lens
            own = own[world.contested_among(own).max(initial=0) :]
        if self._is_calibration_due(row, len(own)):
            self._calibrated_at = len(own)
            calibrate(world, own, 5)
            return own
        return rows[-WINDOW:]

    def _window(self, rows: np.ndarray) -> np.ndarray:
        """The keyframes to adjust with the last of these. One that only repeats an old view has little to add."""
        world, row = self.world, rows[-1]
        if is_anchored(world, row) and len(_repeated_by(world, row, rows[: -2 * WINDOW])):
            return rows[-REPEATED:]
        shared = world.shared_with(row)
        shared[rows[-WINDOW:]] = 0
        revisited = np.argsort(-shared, kind="stable")[: min(REVISITED, np.count_nonzero(shared >= FEWEST_SHARED))]
        return np.union1d(rows[-WINDOW:], revisited)

    def _is_calibration_due(self, row: int, count: int) -> bool:
        """At ever longer intervals, so that the cost stays a share of the run, and only while the map is small."""
        if not self.world.camera_of(row).calibrated:
            return max(1.4 * self._calibrated_at, 6) <= count < CALIBRATING
        return (
            self.world.keyframes["camera"][row] in self.world.nominal
            and max(2 * self._calibrated_at, 24) <= count < CALIBRATING
        )

    def cull(self) -> list[int]:
        """Drop the keyframe that has just left the window, if an older one stands in the same place. Gives its id."""
        world, row = self.world, self.world.count - 2 * WINDOW
        if row <= world.frozen or world.keyframes["id"][row] not in self.frames.track_ids:
            return []
        older = world.rows_of(world.keyframes["map"][row])
        originals = _repeated_by(world, row, older[older < row])
        if not len(originals):
            return []
        shared = world.shared_with(row)
        heir = originals[np.argmax(shared[originals])]
        if min(shared[heir], shared[row + 1]) < FEWEST_SHARED or world.shared_with(row + 1)[:row].max() < FEWEST_SHARED:
            return []
        keyframe = int(world.keyframes["id"][row])
        self.frames.hand_over(world, row, heir)
        world.remove_keyframe(row)
        return [keyframe]


def _is_leap(world: Map, row: int, located: Located, has_depths: bool) -> bool:
    """A long step on few tracks, as at a cut within one place, must be recognised as a loop must.

    So must one that fits far worse than the steps before it: a wrong pose is no witness to the step's length.
    """
    step, last = invert(world.poses[row - 1]) @ located.world_from_cam, world.keyframes[row - 1]
    length = angle_of(step) + np.linalg.norm(step[:3, 3]) / last["distance"]
    is_rough = located.threshold_px > PATIENCE * world.keyframes["threshold_px"][:row][-WINDOW:].max()
    is_rough &= np.count_nonzero(world.is_measured(world.seen[row - 1])) >= FEWEST_SHARED  # or nothing could be known
    is_long = has_depths and length > LEAP_RAD
    return bool((is_long or is_rough) and located.inliers.sum() < LEAP_SHARE * last["features"])


def _keeps_scale(located: Located, rays: np.ndarray) -> bool:
    """With no measured point in view, a longer step past a farther scene fits just as well."""
    return bool(0.5 < np.median((located.rho / rays[:, RHO])[located.inliers]) < 2)


def _packed(keyframe: Keyframe) -> Packed:
    return pack(smooth(cv2.cvtColor(keyframe.image, cv2.COLOR_BGR2GRAY)))


def _repeated_by(world: Map, row: int, others: np.ndarray) -> np.ndarray:
    """Those of the others that look the same way, and whose step to the next of them passes this keyframe."""
    gaps = invert(world.poses[row]) @ world.poses[others]
    starts = gaps[:, :3, 3] / world.keyframes["distance"][row]
    steps = np.diff(starts, axis=0, append=starts[-1:])
    along = np.clip(-(starts * steps).sum(axis=1) / (np.square(steps).sum(axis=1) + 1e-300), 0, 1)
    shift = np.linalg.norm(starts + along[:, None] * steps, axis=1)
    return others[(shift < REDUNDANT_SHIFT) & (angle_of(gaps) < REDUNDANT_ANGLE_RAD)]
