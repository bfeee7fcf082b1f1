"""Incremental a contrario SfM (Moulon, Monasse and Marlet, ACCV 2012): from a pair, add the best view in turn."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from ...acransac import AbsolutePoseFit, estimate_absolute_pose, estimate_essential
from ...geometry.poses import invert
from ...geometry.rays import positions
from .focal import starting_camera
from .loops import Seams
from .map import PhotoMap
from .polish import polish

LEAST_INLIERS, LEAST_INLIER_SHARE = 12, 0.25
CONVINCING_LOG10_NFA = -6.0
RESECTION_ITERATIONS, SEED_ITERATIONS = 2000, 200
GOOD_PARALLAX_DEG, LEAST_PARALLAX_DEG = 8.0, 2.0
LEAST_SEED_POINTS = 30
GLOBAL_GROWTH = 1.5
"""The whole map is adjusted whenever it has grown by this factor, so that those adjustments cost linear time."""
LOCAL_ITERATIONS, GLOBAL_ITERATIONS, FINAL_ITERATIONS, FINAL_ROUNDS = 2, 4, 10, 2
SEAM_SLACK = 4.0
CALIBRATING_VIEWS, CENTRING_VIEWS = 3, 6
"""Views needed to estimate a lens, and for each camera to estimate its principal point too."""


def build_maps(photos: PhotoMap) -> list[int]:
    """Extend the maps that exist, then start one after another among the views left. Gives the ids of the new ones."""
    maps = photos.views["map"]
    for map_id in np.unique(maps[maps >= 0]).tolist():
        grow(photos, map_id)
    for camera_id in set(photos.cameras) - set(photos.views["camera"][maps >= 0].tolist()):
        if not photos.cameras[camera_id].calibrated:
            photos.cameras[camera_id] = starting_camera(photos, camera_id)
    photos.update_lenses()
    pairs, started = photos.pairs, []
    merit = pairs["links"] * np.minimum(pairs["parallax_deg"] / GOOD_PARALLAX_DEG, 1) ** 2 * (1 + 3 * pairs["general"])
    # A seed made with a guessed lens is bent, and the limits chosen on it drop the matches that would straighten it.
    calibrated = np.array([photos.camera(view).calibrated for view in range(len(maps))], bool)
    merit *= 1 + 9 * calibrated[pairs["views"]].all(axis=1)
    # No third view confirms a lonely pair's pose, so it makes a map only if nothing else does.
    for lonely in (False, True):
        for pair in np.argsort(-merit, kind="stable").tolist():
            map_id = int(maps.max()) + 1
            if (lonely and map_id) or (maps[pairs["views"][pair]] >= 0).any():
                continue
            if any(lonely or grow(photos, map_id) for _ in _seeds(photos, pair, map_id)):
                started.append(map_id)
    return started


def find_lenses(photos: PhotoMap, views: list[int]) -> None:
    """Calibrate the cameras of these views where that is needed, by maps that are then forgotten."""
    if not all(photos.camera(view).calibrated for view in views):
        for map_id in build_maps(photos):
            dissolve(photos, map_id)


def map_at_given_poses(photos: PhotoMap, world_from_cam: dict[int, np.ndarray]) -> None:
    """Triangulate at the user's poses of some views, which then stay as they are."""
    views, maps = np.array(list(world_from_cam)), photos.views["map"]
    map_id = int(maps[photos.views["given"]].max() if photos.views["given"].any() else maps.max() + 1)
    maps[views], photos.views["given"][views] = map_id, True
    photos.world_from_cam[views] = list(world_from_cam.values())
    photos.limits_px[views] = [photos.widest_limit_px(view) for view in views]
    for _ in range(FINAL_ROUNDS + 1):
        refine(photos, map_id, GLOBAL_ITERATIONS)


def _seeds(photos: PhotoMap, pair: int, map_id: int) -> Iterator[None]:
    """Start a map at each pose that explains the pair (a plane may have two), and undo it if iteration goes on."""
    views = photos.pairs["views"][pair]
    first, second = photos.pixels[photos.pair_links[pair].T]
    cameras = photos.camera(views[0]), photos.camera(views[1])
    fit = estimate_essential(first, second, *cameras, max_iterations=SEED_ITERATIONS)
    if fit is None or fit.parallax_deg < LEAST_PARALLAX_DEG:
        return
    for second_from_first in (fit.second_from_first, *fit.alternatives):
        photos.views["map"][views], photos.world_from_cam[views] = map_id, (np.eye(4), invert(second_from_first))
        for view in views:
            photos.set_limit(view, 2 * fit.threshold_px)  # both views' errors fall in one
        photos.settle(views[1], create=True)
        photos.adjust(views, np.ones(2, bool), GLOBAL_ITERATIONS)
        if len(photos.observations(views[:1])[0]) >= LEAST_SEED_POINTS:
            yield
        dissolve(photos, map_id)


def dissolve(photos: PhotoMap, map_id: int) -> None:
    """Forget a map's poses and points. Its pairs remain."""
    views = photos.members(map_id)
    photos.release(photos.observations(views)[0])
    photos.views["map"][views] = -1


def grow(photos: PhotoMap, map_id: int) -> bool:
    """Add views, the one that sees most points first, until none fits. Says whether any did."""
    size = first_size = adjusted_size = len(photos.members(map_id))
    seen: dict[int, int] = {}

    def reconsider(views: list[int]) -> None:
        for view in {other for posed in views for other in photos.neighbours_in(posed, -1)}:
            seen[view] = len(photos.candidates(view, photos.neighbours_in(view, map_id))[0])

    reconsider(photos.members(map_id).tolist())
    while seen:
        del seen[view := max(seen, key=lambda view: (seen[view], -view))]
        if resect(photos, view, map_id):
            size += 1
            _attach(photos, view)
            if size >= GLOBAL_GROWTH * adjusted_size:
                refine(photos, map_id, GLOBAL_ITERATIONS)
                adjusted_size = size
            reconsider([view])
        if not seen and size > adjusted_size:
            refine(photos, map_id, GLOBAL_ITERATIONS)
            adjusted_size = size
            reconsider(photos.members(map_id).tolist())
    if size > first_size:
        refine(photos, map_id, FINAL_ITERATIONS)
        if not photos.views["given"][photos.members(map_id)].any():
            _close_seams(photos, map_id)
    return size > first_size


def _close_seams(photos: PhotoMap, map_id: int) -> None:
    tried: set[int] = set()
    seams = Seams(photos, map_id)
    while view_left := [view for view in seams.across if view not in tried]:
        tried.add(view := view_left[0])
        features, points = photos.candidates(view, seams.across[view])
        fit = _locate(photos, view, features, points, hold_focal=True)
        if fit and seams.close(view, invert(fit.cam_from_world), features[fit.inliers], points[fit.inliers]):
            # The two sides now nearly meet. Adjust under wide limits until they do.
            views = photos.members(map_id)
            photos.limits_px[views] = [photos.widest_limit_px(member) for member in views]
            photos.scale_px *= SEAM_SLACK
            for _ in range(FINAL_ROUNDS + 1):
                refine(photos, map_id, FINAL_ITERATIONS)
            seams, photos.loops = Seams(photos, map_id), photos.loops + 1


def _locate(
    photos: PhotoMap, view: int, features: np.ndarray, points: np.ndarray, hold_focal: bool
) -> AbsolutePoseFit | None:
    order = np.argsort(-photos.lengths[points], kind="stable")
    fit = estimate_absolute_pose(
        photos.pixels[features[order]], positions(photos.rays[points[order]]), photos.camera(view), best_first=True,
        max_iterations=RESECTION_ITERATIONS, hold_focal=hold_focal,
    )  # fmt: skip
    if fit is None or fit.log10_nfa > CONVINCING_LOG10_NFA:
        return None
    is_supported = fit.inliers.sum() >= max(LEAST_INLIERS, LEAST_INLIER_SHARE * len(features))
    return replace(fit, inliers=fit.inliers[np.argsort(order)]) if is_supported else None


def resect(photos: PhotoMap, view: int, map_id: int) -> bool:
    """Pose a view by AC-RANSAC on the map's points. Its threshold sets the view's limit."""
    camera_id = int(photos.views["camera"][view])
    is_known = bool((photos.views["map"][photos.views["camera"] == camera_id] >= 0).any())
    fit = _locate(photos, view, *photos.candidates(view, photos.neighbours_in(view, map_id)), hold_focal=is_known)
    if fit is None:
        return False
    photos.views["map"][view], photos.world_from_cam[view] = map_id, invert(fit.cam_from_world)
    photos.set_limit(view, fit.threshold_px)
    if not is_known:
        photos.cameras[camera_id] = fit.camera
        photos.update_lenses()
    return True


def _attach(photos: PhotoMap, view: int) -> None:
    others = photos.neighbours_in(view, photos.views["map"][view])
    photos.settle(view, create=True)
    for other in others:
        photos.settle(other, create=False)
    views = np.array([view, *others])
    photos.adjust(views, views == view, LOCAL_ITERATIONS)


def refine(photos: PhotoMap, map_id: int, iterations: int) -> None:
    """Complete the tracks, adjust the whole map, and choose every view's threshold again."""
    views = _banded(photos, photos.members(map_id))
    for view in views:
        photos.settle(view, create=True)
    photos.adjust(views, np.ones(len(views), bool), iterations, calibrate=len(views) >= CALIBRATING_VIEWS)
    for view in views:
        photos.estimate_limit(view)


def sharpen(photos: PhotoMap, map_id: int, jpegs: Mapping[int, np.ndarray]) -> None:
    """Polish the features of the map's views that have an image, and adjust it for the last time."""
    views = photos.members(map_id)
    polish(photos, views[np.isin(views, list(jpegs))], jpegs)
    centre = len(views) >= CENTRING_VIEWS * len(set(photos.views["camera"][views].tolist()))
    for _ in range(FINAL_ROUNDS):
        everything = np.ones(len(views), bool)
        photos.adjust(_banded(photos, views), everything, FINAL_ITERATIONS, len(views) >= CALIBRATING_VIEWS, centre)


def _banded(photos: PhotoMap, views: np.ndarray) -> np.ndarray:
    """The views in Cuthill and McKee's reverse order, which keeps the adjuster's matrix narrow."""
    start = int(views[0])
    for _ in range(2):  # the first sweep finds a view at the rim
        left, order = set(views.tolist()) - {start}, [start]
        for view in order:
            found = sorted(left.intersection(photos.neighbours[view]), key=lambda v: (len(photos.neighbours[v]), v))
            left.difference_update(found)
            order += found
        start = order[-1]
    return np.array([*sorted(left), *order[::-1]])
