"""Source images brought into line with a reference, in geometry and exposure.

Pose error and a rolling shutter move a match off its epipolar line by more than small windows forgive. Given a
coarse depth map, corners of the reference are found again in each source, and a smooth shift per source is fitted
together with a change of depth per corner:

    found - predicted = shift_source(predicted) + (direction of the epipolar line) * change_corner
"""

import cv2
import numpy as np

from ..views import pixel_grid, quadratic_terms, smooth_field

LEAST_CORNERS, MOST_CORNERS = 12, 100
WINDOW = (9, 9)
TRUST_IN_POSES, TRUST_IN_DEPTH = 0.5, 0.02
"""Priors against a shift, in corners, and against a change of depth, as a share of the corner's own weight."""


def align(
    grey: np.ndarray,
    images: list[np.ndarray],
    projections: np.ndarray,
    inverse: np.ndarray,
    small: np.ndarray,
    matched: np.ndarray,
) -> list[np.ndarray]:
    """The source images, warped to fit their projections (v, 3, 4) and scaled to the reference's brightness.

    `inverse` is the coarse inverse depth. Corners are taken from `small`, the reference at half size, where `matched`.
    """
    corners = cv2.goodFeaturesToTrack(small, MOST_CORNERS, 0.003, len(small) / 20, mask=matched.view(np.uint8))
    if corners is None or len(corners) < LEAST_CORNERS:
        return images
    corners = 2 * corners.reshape(-1, 2)
    pixels = cv2.merge([*pixel_grid(*grey.shape[::-1]), inverse])
    detail = _detail(grey)
    x, y = corners.astype(int).T
    found, seen, gains = np.zeros((len(images), len(corners), 2)), np.zeros((len(images), len(corners))), []
    for v, (image, p) in enumerate(zip(images, projections)):
        warped = cv2.remap(image, cv2.perspectiveTransform(pixels, p[:, [0, 1, 3, 2]]), None, cv2.INTER_LINEAR)
        both = (warped[::4, ::4] > 0) & (grey[::4, ::4] > 0)
        gains.append(np.median(grey[::4, ::4][both] / warped[::4, ::4][both]) if both.any() else 1)
        found[v], ok, _ = cv2.calcOpticalFlowPyrLK(
            detail, _detail(warped, gains[-1]), corners, None, winSize=WINDOW, maxLevel=0, criteria=(3, 6, 0.02)
        )
        seen[v] = ok.ravel() * (cv2.erode(warped, np.ones(WINDOW))[y, x] > 0)
    one, known = np.ones(len(corners)), inverse[y, x]
    predicted = np.column_stack([corners, one, known]) @ projections.swapaxes(1, 2)
    moved = predicted + (found - corners) @ projections[:, :, :2].swapaxes(1, 2)
    z = np.maximum(predicted[..., 2:], 1e-3)
    at = predicted[..., :2] / z
    error = (moved[..., :2] / np.maximum(moved[..., 2:], 1e-3) - at) * seen[..., None]
    along = (projections[:, None, :2, 3] - at * projections[:, None, 2:, 3]) / z
    sizes = np.array([image.shape[::-1] for image in images])[:, None]
    shifts = _fit(quadratic_terms(at / sizes * seen[..., None]), error, along, seen)
    return [_warp(image, shift, gain) for image, shift, gain in zip(images, shifts, gains)]


def _detail(image: np.ndarray, gain: float = 1) -> np.ndarray:
    return cv2.addWeighted(image, 2 * gain, cv2.blur(image, WINDOW), -2 * gain, 128)


def _fit(terms: np.ndarray, error: np.ndarray, along: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Coefficients (v, 6, 2) by reweighted least squares, with the corners' depths eliminated (Schur complement)."""
    views, corners, size = terms.shape
    weight, index = seen, np.arange(views)
    for scale_px in (1.0, 0.5, 0.3, 0.3):
        own = np.zeros((views, size, 2, views, size, 2))
        weighted = terms * weight[..., None]
        for axis in range(2):
            own[index, :, axis, index, :, axis] = weighted.swapaxes(1, 2) @ terms + TRUST_IN_POSES * np.eye(size)
        mixed = (weighted[..., None] * along[:, :, None]).swapaxes(0, 1).reshape(corners, -1)
        information = (weight * (along**2).sum(-1)).sum(0) * (1 + TRUST_IN_DEPTH) + 1e-30
        pull = (weight * (along * error).sum(-1)).sum(0) / information
        matrix = own.reshape(mixed.shape[1], -1) - mixed.T / information @ mixed
        shifts = np.linalg.solve(matrix, (weighted.swapaxes(1, 2) @ error).ravel() - pull @ mixed)
        change = pull - mixed @ shifts / information
        left = error - terms @ shifts.reshape(views, size, 2) - along * change[:, None]
        weight = seen / (1 + (left**2).sum(-1) / scale_px**2)
    return shifts.reshape(views, size, 2)


def _warp(image: np.ndarray, shift: np.ndarray, gain: float) -> np.ndarray:
    size = image.shape[::-1]
    places = smooth_field(shift, *size) + cv2.merge(list(pixel_grid(*size)))
    table = np.r_[0, np.clip(np.rint(np.arange(1, 256) * gain), 1, 255)].astype(np.uint8)
    return cv2.remap(cv2.LUT(image, table), places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
