"""Incremental a contrario SfM (Moulon, Monasse and Marlet, ACCV 2012): from a pair, add the best view in turn."""

import numpy as np

from ..acransac import estimate_absolute_pose
from ..geometry.poses import invert
from ..geometry.rays import positions
from .photo_map import PhotoMap

LEAST_INLIERS, LEAST_INLIER_SHARE = 12, 0.25
CONVINCING_LOG10_NFA = -6.0
RESECTION_ITERATIONS = 2000
GOOD_PARALLAX_DEG, LEAST_PARALLAX_DEG = 8.0, 2.0
LEAST_SEED_POINTS = 30
GLOBAL_GROWTH = 1.5
"""The whole map is adjusted whenever it has grown by this factor, so that those adjustments cost linear time."""
LOCAL_ITERATIONS, GLOBAL_ITERATIONS, FINAL_ITERATIONS, FINAL_ROUNDS = 2, 4, 10, 2
CALIBRATING_VIEWS = 3


def build_maps(photos: PhotoMap) -> list[int]:
    """Extend the maps that exist, then start one after another among the views left. Gives the ids of the new ones."""
    maps = photos.views["map"]
    for map_id in np.unique(maps[maps >= 0]).tolist():
        grow(photos, map_id)
    pairs, started, lonely = photos.pairs, [], []
    merit = pairs["links"] * np.minimum(pairs["parallax_deg"] / GOOD_PARALLAX_DEG, 1) ** 2 * (1 + 3 * pairs["general"])
    for pair in np.argsort(-merit, kind="stable").tolist():
        map_id, cameras = int(maps.max()) + 1, dict(photos.cameras)
        if (maps[pairs["views"][pair]] >= 0).any() or pairs["parallax_deg"][pair] < LEAST_PARALLAX_DEG:
            continue
        # No third view confirms a lonely pair's pose, and its photos may yet join a better start.
        if _seed(photos, pair, map_id) and grow(photos, map_id):
            started.append(map_id)
        else:
            _dissolve(photos, map_id)
            photos.cameras.update(cameras)
            lonely.append(pair)
    for pair in lonely:
        map_id = int(maps.max()) + 1
        if (maps[pairs["views"][pair]] < 0).all():
            started.append(map_id) if _seed(photos, pair, map_id) else _dissolve(photos, map_id)
    return started


def map_at_given_poses(photos: PhotoMap, world_from_cam: dict[int, np.ndarray]) -> None:
    """Triangulate at the user's poses of some views, which then stay as they are."""
    views, maps = np.array(list(world_from_cam)), photos.views["map"]
    if not all(photos.camera(view).calibrated for view in views):
        for map_id in build_maps(photos):  # only for the lenses that it finds
            _dissolve(photos, map_id)
    map_id = int(maps[photos.views["given"]].max() if photos.views["given"].any() else maps.max() + 1)
    maps[views], photos.views["given"][views] = map_id, True
    photos.world_from_cam[views] = list(world_from_cam.values())
    photos.limits_px[views] = [photos.widest_limit_px(view) for view in views]
    for _ in range(FINAL_ROUNDS + 1):
        refine(photos, map_id, GLOBAL_ITERATIONS)


def _seed(photos: PhotoMap, pair: int, map_id: int) -> bool:
    views = photos.pairs["views"][pair]
    photos.views["map"][views], photos.limits_px[views] = map_id, photos.pairs["threshold_px"][pair] * 2
    photos.world_from_cam[views] = np.eye(4), invert(photos.pairs["pose"][pair])
    photos.settle(views[1], create=True)
    photos.adjust(views, np.ones(2, bool), GLOBAL_ITERATIONS)
    return len(photos.observations(views[:1])[0]) >= LEAST_SEED_POINTS


def _dissolve(photos: PhotoMap, map_id: int) -> None:
    views = photos.members(map_id)
    photos.release(photos.observations(views)[0])
    photos.views["map"][views] = -1


def grow(photos: PhotoMap, map_id: int) -> bool:
    """Add views, the one that sees most points first, until none fits. Says whether any did."""
    size = first_size = adjusted_size = len(photos.members(map_id))
    seen: dict[int, int] = {}

    def reconsider(views: list[int]) -> None:
        for view in {other for view in views for other in photos.neighbours_in(view, -1)}:
            seen[view] = len(photos.candidates(view, map_id)[0])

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
    for _ in range(FINAL_ROUNDS if size > first_size else 0):
        refine(photos, map_id, FINAL_ITERATIONS)
    return size > first_size


def resect(photos: PhotoMap, view: int, map_id: int) -> bool:
    """Pose a view by AC-RANSAC on the map's points. Its threshold becomes the view's limit."""
    features, points = photos.candidates(view, map_id)
    order = np.argsort(-photos.lengths[points], kind="stable")
    camera_id = int(photos.views["camera"][view])
    is_known = (photos.views["map"][photos.views["camera"] == camera_id] >= 0).any()
    fit = estimate_absolute_pose(
        photos.pixels[features[order]], positions(photos.rays[points[order]]), photos.camera(view), best_first=True,
        max_iterations=RESECTION_ITERATIONS, hold_focal=bool(is_known),
    )  # fmt: skip
    if fit is None or fit.log10_nfa > CONVINCING_LOG10_NFA:
        return False
    if fit.inliers.sum() < max(LEAST_INLIERS, LEAST_INLIER_SHARE * len(features)):
        return False
    photos.views["map"][view], photos.limits_px[view] = map_id, fit.threshold_px
    photos.world_from_cam[view] = invert(fit.cam_from_world)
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
