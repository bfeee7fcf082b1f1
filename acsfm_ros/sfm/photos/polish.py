"""Sharpens the features of a finished map by aligning image patches.

A blob's centre shifts with the viewpoint. Aligning every observation of a point to one patch, under an affine warp that
the map predicts, halves the reprojection error.
"""

from collections.abc import Mapping

import cv2
import numpy as np

from ...geometry import patches
from ...geometry.poses import invert, transform
from ...geometry.rays import marks_of, positions
from ..map import Map
from .tracks import LINKING

LEAST_CORRELATION = 0.8
JPEG_QUALITY = 92


def compress(image: np.ndarray) -> np.ndarray:
    """What `polish` needs of a BGR photo, small enough to keep for thousands."""
    return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]


def polish(world: Map, rows: np.ndarray, jpegs: Mapping[int, np.ndarray]) -> None:
    """Move the features that these rows have in the map. `jpegs` is by row."""
    seen_by, slots = np.nonzero(world.is_confirmed(world.seen[rows]))
    used, points = np.unique(world.seen[rows[seen_by], slots], return_inverse=True)
    places, pixels = positions(world.points["ray"][used]), world.pixels[rows[seen_by], slots, :2]
    own_of = np.split(np.arange(len(slots)), np.searchsorted(seen_by, np.arange(1, len(rows))))

    # A point's patch is cut from the view in the middle of those that see it.
    sights = places[points] - world.poses[rows[seen_by], :3, 3]
    units = sights / np.linalg.norm(sights, axis=1, keepdims=True)
    middles = np.stack([np.bincount(points, column) for column in units.T], axis=1)
    order = np.lexsort((-np.einsum("ij,ij->i", units, middles[points]), points))
    source = order[np.searchsorted(points[order], np.arange(len(used)))]
    templates, pixel_steps = np.empty((len(used), patches.AREA), np.uint8), np.empty((len(used), 2, 3))
    for row, own in zip(rows.tolist(), own_of):
        own, axes = own[source[points[own]] == own], world.poses[row, :3, :3].T
        templates[points[own]] = patches.cut(_image(jpegs[row]), patches.upright(pixels[own]))
        pixel_steps[points[own]] = axes[:2] * (sights[own] @ axes[2] / world.camera_of(row).focal_px)[:, None, None]

    for row, own in zip(rows.tolist(), own_of):
        own = own[source[points[own]] != own]
        camera, cam_from_world = world.camera_of(row), invert(world.poses[row])
        centres, steps = places[points[own]], pixel_steps[points[own]]
        centre, right, down = (
            camera.project(transform(cam_from_world, centres + step)) for step in (0, steps[:, 0], steps[:, 1])
        )
        warps = np.hstack([pixels[own], np.stack([right - centre, down - centre], axis=2).reshape(-1, 4)])
        good = patches.find(_image(jpegs[row]), templates[points[own]], warps) > LEAST_CORRELATION
        good &= np.hypot(*(warps[:, :2] - pixels[own]).T) < LINKING * world.keyframes["threshold_px"][row]
        world.observe(row, slots[own[good]], used[points[own[good]]], marks_of(warps[good, :2]))


def _image(jpeg: np.ndarray) -> np.ndarray:
    return patches.pack(patches.smooth(np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE))))
