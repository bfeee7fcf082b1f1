"""Incremental a contrario SfM (Moulon, Monasse and Marlet, ACCV 2012): from a pair, add the best view in turn."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...acransac import AbsolutePoseFit, EssentialRun, adaptive_threshold, estimate_absolute_pose
from ...acransac.nfa import CONVINCING_LOG10_NFA, LARGEST_SHARE
from ...geometry.poses import invert
from ...geometry.rays import positions, seen_from
from ..map import Map
from ..map.adjustment import FINAL_STRICTNESS, refine
from ..map.lenses import calibrate
from ..map.storage import FEWEST_INLIERS, FEWEST_SHARED
from .focal import starting_camera
from .matches import Matches
from .seams import Seams
from .tracks import LEAST_ANGLE_RAD, LINKING, candidates, join

LEAST_INLIER_SHARE, SAMPLES = 0.25, 2000
GOOD_PARALLAX_DEG = 8.0
GLOBAL_GROWTH = 1.5
"""The whole map is adjusted whenever it has grown by this factor, so that those adjustments cost linear time."""
LOCAL_STEPS, GLOBAL_STEPS, FINAL_STEPS = 2, 4, 10
STRICTNESS = FINAL_STRICTNESS / 2
"""Matches go wrong more often than tracks, and under a looser loss a few wrong links take root and pull a photo off."""


@dataclass(frozen=True)
class Growth:
    world: Map
    matches: Matches

    def build_maps(self) -> list[int]:
        """Extend the maps that exist, then start one after another among the rows left. Gives the new ones' ids."""
        world, pairs, started = self.world, self.matches.pairs, []
        maps = world.keyframes["map"]
        for map_id in np.unique(maps[maps >= 0]).tolist():
            self.grow(map_id)
        for key in set(world.cameras) - set(world.keyframes["camera"][maps >= 0].tolist()):
            if not world.cameras[key].calibrated:
                world.set_camera(key, starting_camera(world, self.matches, key))
        merit = (
            pairs["links"] * np.minimum(pairs["parallax_deg"] / GOOD_PARALLAX_DEG, 1) ** 2 * (1 + 3 * pairs["general"])
        )
        # A seed made with a guessed lens is bent, and its limits drop the matches that would straighten it.
        calibrated = np.array([world.camera_of(row).calibrated for row in range(world.count)], bool)
        merit *= 1 + 9 * calibrated[pairs["rows"]].all(axis=1)
        # No third view confirms a lonely pair's pose, so it makes a map only if nothing else does.
        for lonely in (False, True):
            for pair in pairs[np.argsort(-merit, kind="stable")]:
                map_id = int(maps.max()) + 1
                if (lonely and map_id) or (maps[pair["rows"]] >= 0).any():
                    continue
                if any(lonely or self.grow(map_id) for _ in self._seeds(pair, map_id)):
                    started.append(map_id)
        return started

    def map_at_given_poses(self, rows: np.ndarray, world_from_cam: np.ndarray) -> None:
        """Triangulate at the user's poses of some rows, which then stay as they are."""
        maps, given = self.world.keyframes["map"], self.world.keyframes["given"]
        map_id = int(maps[given].max() if given.any() else maps.max() + 1)
        self.world.set_keyframes(rows, map=map_id, pose=world_from_cam, started=True, metric=True, given=True)
        self._settle_widely(rows, map_id, GLOBAL_STEPS)

    def grow(self, map_id: int) -> bool:
        """Add rows, the one that sees most points first, until none fits. Says whether any did."""
        world, matches = self.world, self.matches
        size = first_size = adjusted_size = len(world.rows_of(map_id))
        seen: dict[int, int] = {}

        def reconsider(rows: list[int]) -> None:
            for row in {other for posed in rows for other in matches.neighbours(posed, -1)}:
                seen[row] = len(self._candidates(row, map_id)[0])

        reconsider(world.rows_of(map_id).tolist())
        while seen:
            del seen[row := max(seen, key=lambda row: (seen[row], -row))]
            if self.resect(row, map_id):
                size += 1
                self._attach(row, map_id)
                if size >= GLOBAL_GROWTH * adjusted_size:
                    self._settle(map_id, GLOBAL_STEPS)
                    adjusted_size = size
                reconsider([row])
            if not seen and size > adjusted_size:
                self._settle(map_id, GLOBAL_STEPS)
                adjusted_size = size
                reconsider(world.rows_of(map_id).tolist())
        if size > first_size:
            self._settle(map_id, FINAL_STEPS)
            if not world.is_given(world.rows_of(map_id)):
                self._close_seams(map_id)
        return size > first_size

    def resect(self, row: int, map_id: int) -> bool:
        """Pose a row by AC-RANSAC on the map's points."""
        world, key = self.world, int(self.world.keyframes["camera"][row])
        is_known = bool(world.keyframes["started"][world.keyframes["camera"] == key].any())
        if (fit := self._locate(row, *self._candidates(row, map_id), hold_focal=is_known)) is None:
            return False
        like = world.keyframes[self.matches.neighbours(row, map_id)[0]]
        world.set_keyframes(row, map=map_id, started=True, metric=like["metric"], distance=like["distance"])
        world.set_keyframes(row, pose=invert(fit.cam_from_world), threshold_px=fit.threshold_px)
        if not is_known:
            world.set_camera(key, fit.camera)
        return True

    def adjust(self, rows: np.ndarray, steps: int, centres: bool = False) -> None:
        """A whole map, with its lenses if a third view can tell them."""
        calibrate(self.world, rows, steps, STRICTNESS, self.world.cameras if len(rows) < 3 else (), centres)
        for row in rows:
            self.world.measure_distance(row)

    def _seeds(self, pair: np.void, map_id: int) -> Iterator[None]:
        """Start a map at each pose that explains the pair (a plane may have two), and undo it if iteration goes on.

        The estimator's pose is only refined, unless the lenses have changed too much since.
        """
        world, rows = self.world, pair["rows"].astype(np.int64)
        run = EssentialRun(*self.matches.pixels(*rows), *map(world.camera_of, rows))
        fit = run.try_poses(pair["second_from_first"][None]) or run.run(SAMPLES)
        if fit is None or fit.parallax_deg < math.degrees(LEAST_ANGLE_RAD):
            return
        for second_from_first in (fit.second_from_first, *fit.alternatives):
            poses, threshold_px = [np.eye(4), invert(second_from_first)], 2 * fit.threshold_px  # for two views' errors
            world.set_keyframes(rows, map=map_id, started=True, pose=poses, threshold_px=threshold_px)
            join(world, self.matches, rows[1], create=True)
            self.adjust(rows, GLOBAL_STEPS)
            if np.count_nonzero(world.is_confirmed(world.points_of(rows[0]))) >= FEWEST_SHARED:
                yield
            world.unpose(rows)

    def _attach(self, row: int, map_id: int) -> None:
        join(self.world, self.matches, row, create=True)
        for other in self.matches.neighbours(row, map_id):
            join(self.world, self.matches, other, create=False)
        refine(self.world, np.array([row]), LOCAL_STEPS, STRICTNESS)

    def _settle(self, map_id: int, steps: int) -> None:
        """Complete the tracks, adjust the whole map, and choose each threshold again from all of its links."""
        world, rows = self.world, self.world.rows_of(map_id)
        for row in rows:
            join(world, self.matches, row, create=True)
        self.adjust(rows, steps)
        for row in rows:
            camera, (slots, points) = world.camera_of(row), self._candidates(row, map_id)
            gaps = (
                camera.project(seen_from(world.poses[row], world.points["ray"][points])) - world.pixels[row, slots, :2]
            )
            threshold_px, log10_nfa = adaptive_threshold(
                np.hypot(*gaps.T), area_px2=camera.width * camera.height, sample_size=3, max_px=self._widest_px(row)
            )
            if log10_nfa <= 0:
                world.set_keyframes(row, threshold_px=threshold_px)

    def _settle_widely(self, rows: np.ndarray, map_id: int, steps: int) -> None:
        """Where these rows may be well off: from the widest limits, until they have found their own."""
        self.world.set_keyframes(rows, threshold_px=[self._widest_px(row) / LINKING for row in rows])
        for _ in range(3):
            self._settle(map_id, steps)

    def _close_seams(self, map_id: int) -> None:
        tried: set[int] = set()
        seams = Seams(self.world, self.matches, map_id)
        while left := [row for row in seams.across if row not in tried]:
            tried.add(row := left[0])
            slots, points = candidates(self.world, self.matches.links(row, seams.across[row]))
            fit = self._locate(row, slots, points, hold_focal=True)
            if fit and seams.close(row, invert(fit.cam_from_world), slots[fit.inliers], points[fit.inliers]):
                self._settle_widely(self.world.rows_of(map_id), map_id, FINAL_STEPS)
                seams = Seams(self.world, self.matches, map_id)

    def _candidates(self, row: int, map_id: int) -> tuple[np.ndarray, np.ndarray]:
        return candidates(self.world, self.matches.links(row, self.matches.neighbours(row, map_id)))

    def _locate(self, row: int, slots: np.ndarray, points: np.ndarray, hold_focal: bool) -> AbsolutePoseFit | None:
        world, order = self.world, np.argsort(-self.world.views[points], kind="stable")
        fit = estimate_absolute_pose(
            world.pixels[row, slots[order], :2], positions(world.points["ray"][points[order]]), world.camera_of(row),
            best_first=True, max_iterations=SAMPLES, hold_focal=hold_focal,
        )  # fmt: skip
        if fit is None or fit.log10_nfa > CONVINCING_LOG10_NFA:
            return None
        is_supported = fit.inliers.sum() >= max(FEWEST_INLIERS, LEAST_INLIER_SHARE * len(slots))
        return replace(fit, inliers=fit.inliers[np.argsort(order)]) if is_supported else None

    def _widest_px(self, row: int) -> float:
        return LARGEST_SHARE * math.hypot(*self.world.camera_of(row).size)
