"""Whether a map shows the floor, and how far below the cameras it lies.

A table is as level as a floor. So a plane counts only on evidence that a table would have failed to give: nothing lies
beneath it anywhere in the map, the cameras keep one height above it, and it is too large for furniture.
"""

from dataclasses import dataclass, replace

import numpy as np

from ...arrays import evenly
from ...records.quality import Quality
from ..gravity.axes import cross, unit

THICKNESS, BENEATH, TILT_RAD = 0.03, 0.2, 0.12
"""As shares of a camera's height: how near the floor's points lie to it, and how far below it one contradicts it."""
SMALL = 0.4
"""Points that spread less than this, in camera heights, do not show their plane's tilt: it is held level."""
SAG_RAD = 0.03
"""Ground may fall away from its plane at this angle."""
LEAST_DIP_RAD = 0.12
"""Points nearer to the horizon than this are too far away to tell the floor by."""
FEWEST_ON, MOST_BENEATH = 12, 0.03
"""Stray points and reflections may lie beneath a floor, up to this share of those below the camera."""
TRIALS, MOST_POINTS, MOST_VIEWS, FEWEST_VIEWS = 300, 600, 16, 3
WIDE, LONG, VERY_LONG = 1.25, 2.0, 4.0
"""In camera heights: a floor is wide and long, or very long. The middle four fifths of its points are measured."""
TALL = 0.6
"""Something must stand on it that reaches this share of the camera's height, unless it is twice very long."""
FAR, ROOM = 2.2, 0.25
"""A smaller piece will do if it lies so many heights from the camera, and this share of the scene is tall."""
CLEAR = 0.15
"""A point with another above it, this near, may be on a wall: a row of pictures is level too."""
MOST_PERCENT, LEAST_PERCENT = 7.0, 1.5
"""Of the cameras' heights: the spread up to which metres are claimed, and the error of measuring even a steady one."""
SURE_UP_DEG = 10.0


@dataclass(frozen=True)
class Verdict:
    """What a map says to the camera's height."""

    fault: str = ""
    """Why it gives no metres."""
    metres_per_unit: float = 1.0
    percent: float = 0.0
    """One standard deviation of that, or 0 where there is no floor to measure it by."""
    refutes: bool = False
    """Whether the fault is more than a lack of evidence, so that earlier metres are void too."""

    def added_to(self, quality: Quality) -> Quality:
        if self.fault:
            return replace(quality, aids=quality.aids | {"camera_height": f"left out: {self.fault}"})
        return replace(quality, scale_percent=self.percent, aids=quality.aids | {"camera_height": "used"})


NO_FLOOR, NOT_NEEDED = Verdict("no floor was found below the camera"), Verdict("the map has its metres already")


@dataclass(frozen=True)
class Plane:
    """A level plane under a camera, which is at the origin."""

    normal: np.ndarray
    height: float
    on: np.ndarray
    """(n, 3): its points."""
    beneath: float
    """The share of the points below the camera that lie beneath it."""

    @property
    def is_lowest(self) -> bool:
        return self.beneath <= MOST_BENEATH


def judge(centres: np.ndarray, points: np.ndarray, up: np.ndarray, up_error_deg: float, height_m: float) -> Verdict:
    """From the centres (k, 3) of a map's cameras and all its well-measured points (n, 3)."""
    if up_error_deg > SURE_UP_DEG:
        return Verdict("the scene does not show which way is up")
    found = [(c, plane) for c in centres[evenly(len(centres), MOST_VIEWS)] if (plane := plane_below(points - c, up))]
    floors = [(centre, plane) for centre, plane in found if plane.is_lowest]
    if len(found) < FEWEST_VIEWS:
        return NO_FLOOR
    if 2 * len(floors) <= len(found) or len(floors) < FEWEST_VIEWS:
        fault = "the level surface below the camera is not the floor: things lie beneath it"
        return Verdict(fault, refutes=bool(np.median([plane.beneath for _, plane in found]) > 2 * MOST_BENEATH))
    heights = np.array([plane.height for _, plane in floors])
    low, high = np.percentile(heights, [20, 80])
    middle = heights.clip(2 * low - high, 2 * high - low).mean()
    percent = float(np.hypot(100 * (high - low) / 1.68 / middle, LEAST_PERCENT))
    verdict = Verdict("", float(height_m / middle), percent, refutes=percent > 2 * MOST_PERCENT)
    if percent > MOST_PERCENT:
        return replace(verdict, fault=f"the camera's height above the floor varies by {percent:.0f}%")
    richest = sorted(floors, key=lambda each: -len(each[1].on))[:FEWEST_VIEWS]
    if sum(_is_too_large_for_furniture(plane, points - centre) for centre, plane in richest) < 2:
        return replace(
            verdict, fault="too little of the level surface below the camera is seen to tell it from a table"
        )
    return verdict


def plane_below(points: np.ndarray, up: np.ndarray) -> Plane | None:
    """The nearly level plane under the origin that holds many of the points and has few beneath it."""
    points = points[points @ up < -LEAST_DIP_RAD * np.linalg.norm(points, axis=1)]
    if len(points) < FEWEST_ON:
        return None
    points = points[np.argsort(points @ up)]
    # The floor may hold only a tenth of the points, so triples are drawn from ever more of the lowest.
    pools = np.geomspace(FEWEST_ON, len(points), TRIALS).astype(int)
    a, b, c = points[np.random.default_rng(0).integers(pools, size=(3, TRIALS))]
    normals = unit(cross(b - a, c - a))
    normals *= np.sign(normals @ up)[:, None]
    heights = -(normals * a).sum(axis=1)
    level = (normals @ up > np.cos(TILT_RAD)) & (heights > 0)
    if not level.any():
        return None
    planes = normals[level] / heights[level, None]
    above = planes @ points[evenly(len(points), MOST_POINTS)].T + 1
    plane = planes[((abs(above) < THICKNESS).sum(axis=1) - 3 * (above < -4 * THICKNESS).sum(axis=1)).argmax()]
    across = np.eye(3) - np.outer(up, up)
    for _ in range(5):  # the feet of walls and furniture are in the layer too, and would tilt a plain fit
        layer = points[abs(points @ plane + 1) < THICKNESS]
        if len(layer) < FEWEST_ON:
            return None
        gaps = layer @ plane + 1
        weights = 1 / (gaps**2 + np.median(gaps**2) + 1e-12)
        weighted = layer.T * weights / weights.sum()
        plane = np.linalg.solve(weighted @ layer + SMALL**2 / (plane @ plane) * across, -weighted.sum(axis=1))
    above = points @ plane + 1
    on = abs(above) < THICKNESS
    if on.sum() < FEWEST_ON or unit(plane) @ up < np.cos(TILT_RAD):
        return None
    height = float(1 / np.linalg.norm(plane))
    beneath = above < -np.maximum(BENEATH, SAG_RAD * np.linalg.norm(points, axis=1) / height)
    return Plane(unit(plane), height, points[on], float(beneath.mean()))


def _is_too_large_for_furniture(plane: Plane, points: np.ndarray) -> bool:
    across = np.linalg.svd(plane.normal[None])[2][1:].T / plane.height
    on, heights = plane.on[evenly(len(plane.on), MOST_POINTS // 3)] @ across, points @ plane.normal / plane.height + 1
    standing = points[(heights > 4 * THICKNESS) & (heights < 1.5)] @ across
    standing = standing[((standing > on.min(axis=0) - CLEAR) & (standing < on.max(axis=0) + CLEAR)).all(axis=1)]
    standing = standing[evenly(len(standing), 2 * MOST_POINTS)]
    gaps = np.square(on).sum(axis=1)[:, None] - 2 * on @ standing.T + np.square(standing).sum(axis=1)
    clear = on[(gaps > CLEAR**2).all(axis=1)]
    if len(clear) < FEWEST_ON:
        return False
    width, length = np.ptp(np.percentile(clear @ np.linalg.eigh(np.cov(clear.T))[1], [10, 90], axis=0), axis=0)
    is_large, tall = length > VERY_LONG or (length > LONG and width > WIDE), heights > TALL
    is_room = tall.mean() > ROOM and np.percentile(np.linalg.norm(on, axis=1), 90) > FAR
    return bool(length > 2 * VERY_LONG or is_room or (is_large and tall.sum() >= FEWEST_ON))
