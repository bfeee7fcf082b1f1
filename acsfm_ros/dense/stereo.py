"""Multi-view stereo for one keyframe."""

import cv2
import numpy as np

from ..geometry.poses import invert
from .semiglobal import choose, regularise
from .sweep import COST_SCALE, RADIUS, pack, sweep
from .views import View, pixel_grid, projection

HALF_FROM_FULL = np.array([[0.5, 0, -0.25], [0, 0.5, -0.25], [0, 0, 1]])


def halve(image):
    small = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    if not image.all():
        small[cv2.erode(image, np.ones((2, 2)), anchor=(0, 0))[::2, ::2] == 0] = 0
    return small


def rates(projections, inverse, stride):
    """(v, h, w): pixels that each source's match moves per unit of inverse depth; 0 out of its view."""
    x, y = pixel_grid(*inverse.shape[::-1])[:, ::stride, ::stride]
    p = projections.astype(np.float32)[..., None, None]
    h = p[:, :, 0] * x + p[:, :, 1] * y + p[:, :, 2] + p[:, :, 3] * inverse[::stride, ::stride]
    z = np.maximum(h[:, 2:], 1e-3)
    uv = h[:, :2] / z
    inside = (uv > 0).all(1) & (uv[:, 0] < inverse.shape[1]) & (uv[:, 1] < inverse.shape[0])
    return np.linalg.norm((p[:, :2, 3] - uv * p[:, 2:, 3]) / z, axis=1) * inside


def align(grey, source, p, inverse):
    """Correct a projection by the affine shift of the source image that best matches it to the reference."""
    h, w = grey.shape
    x, y = pixel_grid(w, h)
    q = cv2.transform(cv2.merge([x, y, inverse]), p[:, [0, 1, 3, 2]])
    uv = q[..., :2] / np.maximum(q[..., 2:], 1e-3)
    warped = cv2.remap(source, uv, None, cv2.INTER_LINEAR)
    return warped, uv


def realign(grey, images, projections, inverse, good):
    h, w = grey.shape
    corners = cv2.goodFeaturesToTrack(halve(grey), 100, 0.003, 7, mask=good.view(np.uint8))
    if corners is None or len(corners) < 12:
        return projections
    corners = corners[:, 0] * 2
    cx, cy = corners.astype(int).T
    out = projections.copy()
    for p, image in zip(out, images):
        warped, uv = align(grey, image, p, inverse)
        seen = cv2.erode(warped, np.ones((9, 9)))[cy, cx] > 0
        if seen.sum() < 12:
            continue
        flat = [cv2.addWeighted(i, 2, cv2.blur(i, (9, 9)), -2, 128) for i in (grey, warped)]
        a = corners[seen]
        b, ok, _ = cv2.calcOpticalFlowPyrLK(*flat, a, None, winSize=(9, 9), maxLevel=0, criteria=(3, 6, 0.02))
        ok = ok[:, 0] > 0
        if ok.sum() < 12:
            continue
        at, to = (
            cv2.remap(uv, c[ok][None], None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)[0].astype(float)
            for c in (a, b)
        )
        norm = np.array([[2 / w, 0, -1], [0, 2 / w, -h / w], [0, 0, 1]])
        A = np.column_stack([at, np.ones(len(at))]) @ norm.T
        r, weight = to - at, np.ones(len(at))
        for scale in (1.0, 0.5, 0.3, 0.3):
            c = np.linalg.solve((A.T * weight) @ A + 0.3 * np.eye(3), (A.T * weight) @ r)
            weight = 1 / (1 + ((r - A @ c) ** 2).sum(1) / scale**2)
        p[:2] += c.T @ norm @ p
    return out


def smooth(inverse, step):
    med = cv2.medianBlur(inverse, 5)
    return cv2.bilateralFilter(med / np.float32(step), 7, 2.0, 3) * np.float32(step)


def measure(view: View, sources: list[View]):
    """Inverse depth and confidence."""
    grey, images = view.grey(), [source.grey() for source in sources]
    size = grey.shape[::-1]
    projections = np.array(
        [projection(view.ideal, s.ideal, invert(s.world_from_cam) @ view.world_from_cam) for s in sources]
    )
    known = 1 / view.points()[:, 2]
    nearest = 1.4 * np.percentile(known, 98)
    rate = rates(projections, np.full(grey.shape, np.median(known), np.float32), 16)
    if not rate.any():
        return None
    rate = np.percentile(rate[rate > 0], 70)
    count = int(np.clip(nearest * rate / 2 / 0.8, 24, 96))
    step = nearest / count
    small = halve(grey)
    coarse = HALF_FROM_FULL @ projections
    coarse[..., :3] = coarse[..., :3] @ np.linalg.inv(HALF_FROM_FULL)
    costs = sweep(
        small, pack([halve(i) for i in images]), coarse, np.zeros(small.shape, np.float32), step, count, 0.5, 0.7, 0.5
    )
    label, cost0, lead = choose(regularise(costs, small, 40, 400, 10.0), costs)
    inverse = cv2.resize(smooth(label * np.float32(step), step), size)
    if 1:
        projections = realign(grey, images, projections, inverse, (lead > 30) & (cost0 < 100))
    packed = pack(images)
    fine, count = min(0.5 / rate, step / 2), 9
    for _ in range(1):
        base = (smooth(inverse, step) if _ else inverse) - np.float32(fine * (count // 2))
        costs = sweep(grey, packed, projections, base, fine, count, 1.0, 0.7, 0.5)
        label, cost, lead1 = choose(regularise(costs, grey, 60, 400, 10.0), costs)
        inverse = base + label * np.float32(fine)
    r = rates(projections, inverse, 4)
    parallax = cv2.resize(np.sqrt((r**2).sum(0)), size) * inverse
    lead, cost0 = cv2.resize(lead, size), cv2.resize(cost0, size)
    confidence = (
        np.clip(lead / 150.0, 0, 1)
        * np.clip((0.9 - np.minimum(cost, cost0) / COST_SCALE) / 0.5, 0, 1)
        * np.clip(parallax / 50.0, 0, 1)
        * (lead1 > 0)
    )
    confidence[:, :RADIUS] = confidence[:, -RADIUS:] = 0
    good = (confidence > 0.05) & (parallax > 4) & (grey > 0)
    return np.where(good, 1 / np.maximum(inverse, 1e-12), np.float32("nan")), (confidence * good).astype(np.float32)
