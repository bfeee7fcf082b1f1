"""Sharpens the features of a finished map by aligning image patches.

A blob's centre shifts with the viewpoint. Aligning every observation of a point to one patch, under an affine warp that
the map predicts, halves the reprojection error.
"""

from collections.abc import Mapping

import cv2
import numpy as np

from ...geometry import patches
from ...geometry.poses import invert, transform
from ...geometry.rays import positions
from .map import PhotoMap

LEAST_CORRELATION = 0.8
JPEG_QUALITY = 92


def compress(image: np.ndarray) -> np.ndarray:
    """What `polish` needs of a BGR photo, small enough to keep for thousands."""
    return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]


def polish(photos: PhotoMap, views: np.ndarray, jpegs: Mapping[int, np.ndarray]) -> None:
    """Move the features that the views have in the map. `jpegs` is by view."""
    features, points = photos.observations(views)
    used, points = np.unique(points, return_inverse=True)
    seen_by, places = photos.view_of[features], positions(photos.rays[used])
    rows_of = np.split(np.arange(len(features)), np.searchsorted(seen_by, views[1:]))

    # A point's patch is cut from the view in the middle of those that see it.
    sights = places[points] - photos.world_from_cam[seen_by, :3, 3]
    units = sights / np.linalg.norm(sights, axis=1, keepdims=True)
    middles = np.stack([np.bincount(points, column) for column in units.T], axis=1)
    order = np.lexsort((-np.einsum("ij,ij->i", units, middles[points]), points))
    source = order[np.searchsorted(points[order], np.arange(len(used)))]
    templates, pixel_steps = np.empty((len(used), patches.AREA), np.uint8), np.empty((len(used), 2, 3))
    for view, rows in zip(views.tolist(), rows_of):
        rows, axes = rows[source[points[rows]] == rows], photos.world_from_cam[view, :3, :3].T
        templates[points[rows]] = patches.cut(_image(jpegs[view]), patches.upright(photos.pixels[features[rows]]))
        pixel_steps[points[rows]] = axes[:2] * (sights[rows] @ axes[2] / photos.camera(view).focal_px)[:, None, None]

    for view, rows in zip(views.tolist(), rows_of):
        rows = rows[source[points[rows]] != rows]
        camera, cam_from_world = photos.camera(view), invert(photos.world_from_cam[view])
        centres, steps, pixels = places[points[rows]], pixel_steps[points[rows]], photos.pixels[features[rows]]
        centre, right, down = (
            camera.project(transform(cam_from_world, centres + step)) for step in (0, steps[:, 0], steps[:, 1])
        )
        warps = np.hstack([pixels, np.stack([right - centre, down - centre], axis=2).reshape(-1, 4)])
        scores = patches.find(_image(jpegs[view]), templates[points[rows]], warps)
        good = (scores > LEAST_CORRELATION) & (np.hypot(*(warps[:, :2] - pixels).T) < 2 * photos.limits_px[view])
        photos.pixels[features[rows[good]]] = warps[good, :2]


def _image(jpeg: np.ndarray) -> np.ndarray:
    return patches.pack(patches.smooth(np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE))))
