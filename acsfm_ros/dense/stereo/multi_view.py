"""Multi-view stereo for one keyframe, in three sweeps.

1. At half size, over the whole range. This aligns the sources and tells each tile which depths it may hold.
2. At full size, over those depths.
3. In fine steps round the result, with windows that follow its slant.

Depths are inverse throughout, so that a step moves a match equally far anywhere in the range.
"""

import cv2
import numpy as np

from ..views import Layers, View, pixel_grid
from .alignment import align
from .semiglobal import choose
from .sweep import UNSEEN, WORST, Reference, pack, tiles_of

HALF_FROM_FULL = np.array([[0.5, 0, -0.25], [0, 0.5, -0.25], [0, 0, 1]])
STEP_PX, FINE_STEP_PX = 1.5, 0.5
"""How far a match moves from one label to the next."""
FEWEST_LABELS, MOST_LABELS, FINE_LABELS = 32, 96, 5
RANGE_MARGINS = (0.6, 1.4)
"""The range reaches at least this far past the observations' inverse depths."""
LABEL_MARGIN, LEAST_VOTES = 2, 8
"""Labels on either side of those that the coarse sweep found in a tile, at so many of its pixels."""
PENALTIES = (35, 500)
"""For a change of one label and for a jump."""
FINE_SIGMA_PX = 1.2
STIFFNESS = 0.5
"""The cost of one fine step from the estimate, which holds blank windows in place."""
CLEAR_LEAD = 150
LEAST_PARALLAX_PX, AMPLE_PARALLAX_PX = 4, 50
"""Of all sources together, as the root of their summed squares."""
LEAST_CONFIDENCE = 0.05


def measure(view: View, sources: list[View]) -> Layers:
    """Depth in typical depths (NaN where unknown) and its confidence, as images of the view's ideal camera."""
    grey, images = view.grey(), [source.grey() for source in sources]
    # The unit of length here is the view's typical depth, whatever the map's is.
    projections = np.array([view.projection_to(source, view.typical_depth) for source in sources])
    sizes = np.array([image.shape[::-1] for image in images])
    rates = _rates(projections, sizes, np.ones(grey.shape, np.float32), 16)
    rate = float(np.percentile(rates[rates > 0], 70)) if rates.any() else 1.0
    first, step, count = _range(view.typical_depth / view.points()[:, 2], rate)

    small, flat = _halve(grey), np.ones(grey.shape, np.float32)
    halved = HALF_FROM_FULL @ projections
    halved[..., :3] = halved[..., :3] @ np.linalg.inv(HALF_FROM_FULL)
    packed = pack([_halve(image) for image in images])
    costs = Reference(small).sweep(packed, halved, first * flat[::2, ::2], 2 * step, count // 2)
    coarse = choose(costs, small, *PENALTIES)
    labels = cv2.resize(cv2.medianBlur(2 * coarse.label, 3), grey.shape[::-1])
    matched = (coarse.lead > CLEAR_LEAD / 5) & (coarse.cost < 0.6 * WORST)
    packed = pack(align(grey, images, projections, first + labels * step, small, matched))

    reference = Reference(grey)
    skipped, wanted = _wanted(labels, count)
    first += skipped * step
    costs = reference.sweep(packed, projections, first * flat, step, wanted.shape[1], wanted)
    full = choose(costs, grey, *PENALTIES)
    inverse = cv2.medianBlur(first + full.label * step, 3)

    inverse, cost = _refine(reference, packed, projections, inverse, min(FINE_STEP_PX / rate, step / 2))

    parallax_px = cv2.resize(np.linalg.norm(_rates(projections, sizes, inverse, 4), axis=0), grey.shape[::-1]) * inverse
    confidence = _confidence(cost, full.lead, parallax_px) * (grey > 0)
    depth = np.where(confidence > 0, 1 / np.maximum(inverse, 1e-9), np.float32("nan"))
    return Layers.of(depth, confidence, np.zeros(grey.shape, np.uint8))


def _refine(
    reference: Reference, packed: np.ndarray, projections: np.ndarray, inverse: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """Inverse depth to a fraction of a pixel, and its cost.

    Semi-global paths leave terraces, so here the costs round the smoothed estimate are just averaged over a window,
    and a parabola through the lowest gives the answer.
    """
    offsets = np.arange(FINE_LABELS, dtype=np.float32) - FINE_LABELS // 2
    base = cv2.bilateralFilter(inverse, 5, 4 * step, 3)
    costs = reference.sweep(packed, projections, base + step * float(offsets[0]), step, FINE_LABELS)
    costs = [cv2.GaussianBlur(layer.astype(np.float32), (0, 0), FINE_SIGMA_PX) for layer in costs.swapaxes(0, 1)]
    costs = np.array(costs) + STIFFNESS * offsets[:, None, None] ** 2
    best = costs.argmin(0).clip(1, FINE_LABELS - 2)
    places = best * best.size + np.arange(best.size).reshape(best.shape)
    before, at, after = (costs.take(places + shift * best.size) for shift in (-1, 0, 1))
    fraction = np.clip(0.5 * (before - after) / np.maximum(before + after - 2 * at, 1e-3), -1, 1)
    return base + step * (offsets[best] + fraction), at


def _range(known: np.ndarray, rate: float) -> tuple[float, float, int]:
    """The first label's inverse depth, the step and the number of labels, from the observations' inverse depths.

    The range reaches infinity where the labels allow it, so that the sky has a place to go.
    """
    far, near = np.percentile(known, [2, 98]) * RANGE_MARGINS
    first = np.clip(near - MOST_LABELS * STEP_PX / rate, 0, far)
    count = int(np.clip((near - first) * rate / STEP_PX, FEWEST_LABELS, MOST_LABELS))
    return float(first), float(near - first) / count, count


def _rates(projections: np.ndarray, sizes: np.ndarray, inverse: np.ndarray, stride: int) -> np.ndarray:
    """(v, h/stride, w/stride): pixels that a match moves per unit of inverse depth; 0 outside the source."""
    middles = slice(stride // 2, None, stride)
    grid = np.stack([*pixel_grid(*inverse.shape[::-1]), np.ones_like(inverse), inverse])[:, middles, middles]
    matches = projections @ grid.reshape(4, -1)
    z = np.maximum(matches[:, 2:], 1e-3)
    pixels = matches[:, :2] / z
    inside = ((pixels > 0) & (pixels < sizes[..., None])).all(1)
    rates = np.linalg.norm((projections[:, :2, 3:] - pixels * projections[:, 2:, 3:]) / z, axis=1) * inside
    return rates.reshape(-1, *grid.shape[1:]).astype(np.float32)


def _halve(image: np.ndarray) -> np.ndarray:
    """Half the size; unseen (0) where any of the four pixels is."""
    small = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return small * (cv2.erode(image, np.ones((2, 2)), anchor=(0, 0))[::2, ::2] > 0)


def _wanted(labels: np.ndarray, count: int) -> tuple[int, np.ndarray]:
    """The first label that any tile may hold, and from there on a mask (tiles, labels) of those that each may."""
    tiles = tiles_of(np.rint(labels).astype(np.uint8), 4)[..., ::2, ::2]
    tiles = tiles.reshape(-1, tiles[0, 0].size)
    votes = np.bincount((tiles + count * np.arange(len(tiles))[:, None]).ravel(), minlength=count * len(tiles))
    held = (votes.reshape(-1, count) >= LEAST_VOTES).astype(np.uint8)
    wanted = cv2.dilate(held, np.ones((1, 2 * LABEL_MARGIN + 1))) > 0
    first, last = np.flatnonzero(wanted.any(0))[[0, -1]]
    return int(first), np.ascontiguousarray(wanted[:, first : last + 1])


def _confidence(cost: np.ndarray, lead: np.ndarray, parallax_px: np.ndarray) -> np.ndarray:
    """High where a match is good, has no rival, and is measured over much parallax."""
    good = np.clip((UNSEEN - cost / WORST) / 0.5, 0, 1)
    unique = np.minimum(cv2.blur(lead, (3, 3)) / CLEAR_LEAD, 1)
    confidence = good * unique * np.minimum(parallax_px / AMPLE_PARALLAX_PX, 1)
    return confidence * ((confidence > LEAST_CONFIDENCE) & (parallax_px > LEAST_PARALLAX_PX))
