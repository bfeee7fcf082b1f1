"""The arrays of a photo collection: views, their features, the links between features, and points."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from ...acransac import adaptive_threshold
from ...acransac.nfa import LARGEST_SHARE
from ...geometry.camera import Camera
from ...geometry.poses import move_cameras
from ...geometry.rays import move_rays, seen_from
from ...optimise.bundle import adjust
from ...optimise.uncertainty import DRAWS, Draws, Uncertainty
from .tracks import settle_links

VIEW = np.dtype([("id", "i4"), ("camera", "i4"), ("time", "f8"), ("features", "i4"), ("map", "i4"), ("given", "?")])
"""A photo. `map` is -1 until it has a pose; `given` says that the pose came from the user."""
PAIR = np.dtype([("views", "i4", 2), ("links", "i4"), ("parallax_deg", "f4"), ("general", "?")])
"""A verified pair, with its number of links."""
LIMIT_SLACK = 2.0
"""A view's limit, in a contrario thresholds: those cut into the tail of the right features, which adjustment needs."""
CAUCHY_MEDIANS = 2.5
"""The scale of the adjustment's loss, in median errors."""
NO_POINT = 0


@dataclass
class PhotoMap:
    """Features are numbered through all views. Point 0 is no point: its length stays below two, as a dead point's."""

    cameras: dict[int, Camera]
    views: np.ndarray = field(default_factory=lambda: np.empty(0, VIEW))
    world_from_cam: np.ndarray = field(default_factory=lambda: np.empty((0, 4, 4)))
    limits_px: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Each view's a contrario threshold."""
    pixels: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.float32))
    colours: np.ndarray = field(default_factory=lambda: np.empty((0, 3), np.uint8))
    point_of: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    pairs: np.ndarray = field(default_factory=lambda: np.empty(0, PAIR))
    links: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int32))
    """The pairs' matches in turn, as features."""
    rays: np.ndarray = field(default_factory=lambda: np.ones((1, 7)))
    loops: int = 0
    """Seams closed."""

    def index(self) -> None:
        """Derive the look-up tables. Call it when views or pairs have been added."""
        self.starts = np.concatenate([[0], np.cumsum(self.views["features"])])
        self.view_of = np.repeat(np.arange(len(self.views), dtype=np.int32), self.views["features"])
        self.count = len(self.rays)
        self.lengths = np.bincount(self.point_of, minlength=self.count).astype(np.int32)
        self.lengths[NO_POINT] = 0
        self._taken = np.zeros(self.count, bool)
        self.pair_links = np.split(self.links, np.cumsum(self.pairs["links"]))[:-1]
        self.neighbours: list[dict[int, int]] = [{} for _ in self.views]
        """For each view, its pair with each other view, the widest first: those triangulate best."""
        for pair in np.argsort(-self.pairs["parallax_deg"], kind="stable").tolist():
            first, second = self.pairs["views"][pair].tolist()
            self.neighbours[first][second] = self.neighbours[second][first] = pair
        self.scale_px = 1.0
        self.update_lenses()

    def update_lenses(self) -> None:
        self._lenses = np.array([self.cameras[camera].lens for camera in self.views["camera"].tolist()])

    def camera(self, view: int) -> Camera:
        return self.cameras[self.views["camera"][view]]

    def members(self, map_id: int) -> np.ndarray:
        return np.flatnonzero(self.views["map"] == map_id)

    def neighbours_in(self, view: int, map_id: int) -> list[int]:
        maps = self.views["map"]
        return [other for other in self.neighbours[view] if maps[other] == map_id]

    def links_from(self, view: int, others: Iterable[int]) -> np.ndarray:
        """(l, 2): a feature of the view, and one of another view."""
        parts = [self.pair_links[self.neighbours[view][other]][:, :: 1 if view < other else -1] for other in others]
        return np.ascontiguousarray(np.concatenate([self.links[:0], *parts]))

    def candidates(self, view: int, others: Iterable[int]) -> tuple[np.ndarray, np.ndarray]:
        """Features of the view and the points that links to the other views lead to: the longest track for each."""
        features, theirs = self.links_from(view, others).T
        points = self.point_of[theirs]
        best = np.zeros(self.views["features"][view], np.int64)
        np.maximum.at(best, features - self.starts[view], self.lengths[points].astype(np.int64) << 32 | points)
        found = np.flatnonzero(best >> 32 >= 2)
        return found + self.starts[view], best[found] & 0xFFFFFFFF

    def observations(self, views: Iterable[int]) -> tuple[np.ndarray, np.ndarray]:
        """The views' features that have a point, and those points."""
        features = np.concatenate(
            [np.arange(0), *(np.arange(self.starts[view], self.starts[view + 1]) for view in views)]
        )
        features = features[self.lengths[self.point_of[features]] >= 2]
        return features, self.point_of[features]

    def settle(self, view: int, create: bool) -> None:
        """Join the view's features to its neighbours' points, and then perhaps triangulate the rest."""
        links = self.links_from(view, self.neighbours_in(view, self.views["map"][view]))
        own = self.point_of[self.starts[view] : self.starts[view + 1]]
        if (room := self.count + len(own) + 1 - len(self.rays)) > 0:
            self.rays, self.lengths, self._taken = (
                np.concatenate([array, np.zeros((room + len(array) // 2, *array.shape[1:]), array.dtype)])
                for array in (self.rays, self.lengths, self._taken)
            )
        self._taken[own] = True
        for creating in (False, True)[: 1 + create]:
            self.count = settle_links(
                links, self.view_of, self.pixels, self.world_from_cam, self._lenses, self.limits_px,
                self.views["map"] == self.views["map"][view],
                self.point_of, self.rays, self.lengths, self._taken, self.count, creating,
            )  # fmt: skip
        self._taken[own], self.lengths[NO_POINT] = False, 0

    def release(self, features: np.ndarray) -> None:
        np.subtract.at(self.lengths, self.point_of[features], 1)
        self.point_of[features], self.lengths[NO_POINT] = NO_POINT, 0

    def adjust(
        self, views: np.ndarray, free: np.ndarray, iterations: int, calibrate: bool = False, centre: bool = False
    ) -> None:
        """Adjust the `free` ones (mask) of the views and the points that those see; drop the outlying features.

        `calibrate` frees the lenses that are guesses, and `centre` their principal points too.
        """
        features, points = self.observations(views)
        place = np.zeros(len(self.views), np.int32)
        place[views] = np.arange(len(views))
        if not free.all():
            wanted = np.isin(points, points[free[place[self.view_of[features]]]])
            features, points = features[wanted], points[wanted]
        if not len(features):
            return
        order = np.argsort(points, kind="stable")
        features, points, seen_by = features[order], points[order], self.view_of[features[order]]
        used, numbers, counts = np.unique(points, return_inverse=True, return_counts=True)
        camera_ids, lens_of_view = np.unique(self.views["camera"][views], return_inverse=True)
        cameras = [self.cameras[camera] for camera in camera_ids.tolist()]
        # A point that views outside the problem also see keeps its depth, and gets its old place back.
        whole = counts == self.lengths[used]
        rho = self.rays[used, -1]
        result = adjust(
            self.world_from_cam[views], self.rays[used], np.array([camera.lens for camera in cameras]),
            place[seen_by], numbers, self.pixels[features],
            free=free & ~self.views["given"][views], scale_px=self.scale_px, iterations=iterations,
            lens_of_view=lens_of_view, free_lenses=np.array([calibrate and not c.calibrated for c in cameras]),
            free_centres=centre, depth_prior=np.c_[rho, np.where(whole, 0, (cameras[0].focal_px / rho) ** 2)],
        )  # fmt: skip
        self.world_from_cam[views], self.rays[used[whole]] = result.world_from_cam, result.rays[whole]
        if calibrate:
            for camera_id, camera, lens in zip(camera_ids.tolist(), cameras, result.lenses):
                self.cameras[camera_id] = camera.with_lens(lens)
            self.update_lenses()
        if free.all():
            self.scale_px = CAUCHY_MEDIANS * float(np.median(result.errors_px)) + 1e-3
        self.release(features[result.errors_px > self.limits_px[seen_by]])

    def uncertainty(self, views: np.ndarray) -> Uncertainty | None:
        """Of one whole map."""
        features, points = self.observations(views)
        if not len(features):
            return None
        features, (used, numbers) = features[np.argsort(points, kind="stable")], np.unique(np.sort(points), False, True)
        camera_ids, lens_of_view = np.unique(self.views["camera"][views], return_inverse=True)
        cameras, seen_by = (
            [self.cameras[key] for key in camera_ids.tolist()],
            np.searchsorted(views, self.view_of[features]),
        )
        result = adjust(
            self.world_from_cam[views], self.rays[used], np.array([camera.lens for camera in cameras]),
            seen_by, numbers, self.pixels[features],
            free=views != views[0], scale_px=self.limits_px[views].clip(self.scale_px), iterations=1,
            lens_of_view=lens_of_view, free_lenses=np.array([not camera.calibrated for camera in cameras]), draws=DRAWS,
        )  # fmt: skip
        return Draws(result, seen_by, numbers).of(np.arange(len(views)))

    def widest_limit_px(self, view: int) -> float:
        return LARGEST_SHARE * float(np.hypot(*self.camera(view).size))

    def set_limit(self, view: int, threshold_px: float) -> None:
        self.limits_px[view] = LIMIT_SLACK * threshold_px

    def estimate_limit(self, view: int) -> None:
        """Choose the view's threshold anew, from all the points that its links lead to."""
        camera = self.camera(view)
        features, points = self.candidates(view, self.neighbours_in(view, self.views["map"][view]))
        gaps = camera.project(seen_from(self.world_from_cam[view], self.rays[points])) - self.pixels[features]
        area_px2, most_px = camera.width * camera.height, self.widest_limit_px(view)
        limit_px, log10_nfa = adaptive_threshold(np.hypot(*gaps.T), area_px2=area_px2, sample_size=3, max_px=most_px)
        if log10_nfa <= 0:
            self.set_limit(view, limit_px)

    def move(self, views: np.ndarray, new_from_old: np.ndarray) -> None:
        """Apply a similarity to the views of a map and to its points."""
        points = np.unique(self.observations(views)[1])
        self.world_from_cam[views] = move_cameras(new_from_old, self.world_from_cam[views])
        self.rays[points] = move_rays(new_from_old, self.rays[points])

    def compact(self) -> None:
        """Forget the dead points."""
        alive = self.lengths[: self.count] >= 2
        self.point_of = np.where(alive, np.cumsum(alive), NO_POINT).astype(np.int32)[self.point_of]
        self.rays = np.concatenate([np.ones((1, 7)), self.rays[: self.count][alive]])
        self.index()
