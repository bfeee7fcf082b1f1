"""Undoing a rolling shutter, from the tracks alone.

Positions z are complex numbers, from the image's centre and in image heights. For a readout r, a pixel is exposed
Re(z conj(r)) frames after the centre, and the image's velocity displaces it by as much. Where that velocity changes by
a from one frame to the next, the flow between them gains the shear a r conj(z) / 2. A turn or a zoom gives no shear,
and parallax gives one that changes slowly, so regressing the shear's changes on those of a finds r.
"""

import math
from collections import deque

import cv2
import numpy as np

from ..geometry.patches import F
from ..geometry.skyline import row_origins, solve
from ..jit import F32x1, F64x2, inline, kernel

FEWEST_TRACKS = 20
FEWEST_SHAKES, CORRELATION = 4.0, 0.5
"""A readout is believed after so many frames' worth of shaking, while that correlates so well with the shear."""
LONGEST_READOUT = 0.9
"""In frames."""
SLIGHT_PX = 10.0
"""While the skew across the image averages less, the poses absorb it."""
STEADY = 1.5
"""The last flow stands for the velocity only while it is so many times its change: not if frames repeat."""
MEMORY = 10
"""Frames over which those two are averaged."""

Terms = tuple[np.float32, np.float32, np.float32, np.float32, np.float32, np.float32]


class Shutter:
    def __init__(self, size: tuple[int, int]) -> None:
        self._size = size
        self._flows: deque[list[complex]] = deque(maxlen=5)
        self._product, self._shakes, self._shears = 0j, 0.0, 0.0
        self._frames, self._speed_px, self._change_px = 0, 0.0, 0.0
        self._skew: np.ndarray | None = None
        """The velocity's six coefficients and the readout, as pairs of numbers, if the newest frame needs them."""

    @property
    def readout(self) -> complex:
        """Along the columns or the rows: 1j is a frame's time from top to bottom. It is 0 until there is evidence."""
        if self._shakes < FEWEST_SHAKES or abs(self._product) < CORRELATION * math.sqrt(self._shakes * self._shears):
            return 0j
        fitted = self._product / self._shakes
        if abs(fitted.real) > abs(fitted.imag):
            longest = LONGEST_READOUT * self._size[1] / self._size[0]
            return complex(min(max(fitted.real, -longest), longest))
        return 1j * min(max(fitted.imag, -LONGEST_READOUT), LONGEST_READOUT)

    def follow(self, before: np.ndarray, after: np.ndarray) -> None:
        """Take in where tracks (n, 2) were in the last frame and are in this one."""
        self._skew = None
        if len(before) < FEWEST_TRACKS:
            self._flows.clear()
            return
        flow = _fit_flow(before, after, *self._size).view(complex)[:, 0].tolist()
        if self._flows:
            self._frames = min(self._frames + 1, MEMORY)
            change = [ours - last for ours, last in zip(flow, self._flows[-1])]
            self._speed_px += (_size_px(flow) - self._speed_px) / self._frames
            self._change_px += (_size_px(change) - self._change_px) / self._frames
        self._flows.append(flow)
        if len(self._flows) == self._flows.maxlen:
            self._regress(*self._flows)
        readout = self.readout
        if abs(readout) * self._speed_px > SLIGHT_PX and self._speed_px > STEADY * self._change_px:
            self._skew = np.array([*flow, readout], np.complex64).view(np.float32)

    def forget(self) -> None:
        """Begin the regression again: the tracks so far were not all the scene's."""
        self._product, self._shakes, self._shears = 0j, 0.0, 0.0
        self._flows.clear()

    def straighten(self, pixels: np.ndarray) -> np.ndarray:
        """Where the newest frame's pixels (n, 2) would be, had all been exposed with its centre."""
        return pixels if self._skew is None else _straightened(self._skew, pixels, *self._size)

    def straighten_image(self, image: np.ndarray) -> np.ndarray:
        """A new array in any case."""
        if self._skew is None:
            return np.array(image)
        columns, rows = _sources(self._skew, *self._size)
        return cv2.remap(image, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def _regress(self, *flows: list[complex]) -> None:
        shears = [flow[1] + 1j * flow[2] for flow in flows]
        shake, shear = (flows[4][0] - 2 * flows[2][0] + flows[0][0]) / 2, shears[3] - shears[1]
        weight = 1 / (abs(shake) ** 2 + abs(shear) ** 2 + 0.5)  # no frame counts for more than one
        self._product += weight * shear * shake.conjugate()
        self._shakes += weight * abs(shake) ** 2
        self._shears += weight * abs(shear) ** 2


def _size_px(flow: list[complex]) -> float:
    return math.hypot(*map(abs, flow[:3]))


@inline
def _terms(u: np.float32, v: np.float32, width: int, height: int) -> Terms:
    x, y = (u - F((width - 1) / 2)) * F(1 / height), (v - F((height - 1) / 2)) * F(1 / height)
    return F(1), x, y, x * x, x * y, y * y


@kernel
def _fit_flow(before: F64x2, after: F64x2, width: int, height: int) -> np.ndarray:
    """The coefficients (6, 2) of the quadratic field that fits the tracks' motion, robustly."""
    flow, errors, first = np.zeros((6, 2)), np.zeros(len(before)), np.zeros(1, np.int64)
    origins, typical, terms = row_origins(first), 1.0, np.empty((6, len(before)))
    for i in range(len(before)):
        u, v = F((before[i, 0] + after[i, 0]) / 2), F((before[i, 1] + after[i, 1]) / 2)
        for r, term in enumerate(_terms(u, v, width, height)):
            terms[r, i] = term
    for _ in range(2):
        for axis in range(2):
            normal, sums = np.zeros(36), np.zeros(6)
            for i in range(len(before)):
                weight = 1 / (1 + errors[i] / (6 * typical))
                for r in range(6):
                    sums[r] += weight * terms[r, i] * (after[i, axis] - before[i, axis])
                    for c in range(r + 1):
                        normal[6 * r + c] += weight * terms[r, i] * terms[c, i]
            for r in range(6):
                normal[7 * r] += 0.02  # holds the field where no track is
            solve(normal, origins, first, sums)
            for r in range(6):
                flow[r, axis] = sums[r]
        log_sum = 0.0
        for i in range(len(before)):
            du, dv = after[i, 0] - before[i, 0], after[i, 1] - before[i, 1]
            for r in range(6):
                du, dv = du - flow[r, 0] * terms[r, i], dv - flow[r, 1] * terms[r, i]
            errors[i] = du * du + dv * dv
            log_sum += math.log(errors[i] + 1e-3)
        typical = math.exp(log_sum / len(before))
    return flow


@inline
def _displacement(skew: F32x1, u: np.float32, v: np.float32, width: int, height: int) -> tuple[np.float32, np.float32]:
    _, x, y, xx, xy, yy = _terms(u, v, width, height)
    delay = skew[12] * x + skew[13] * y
    return (
        delay * (skew[0] + skew[2] * x + skew[4] * y + skew[6] * xx + skew[8] * xy + skew[10] * yy),
        delay * (skew[1] + skew[3] * x + skew[5] * y + skew[7] * xx + skew[9] * xy + skew[11] * yy),
    )


@kernel
def _straightened(skew: F32x1, pixels: F64x2, width: int, height: int) -> np.ndarray:
    straight = np.empty((len(pixels), 2))
    for i in range(len(pixels)):
        du, dv = _displacement(skew, F(pixels[i, 0]), F(pixels[i, 1]), width, height)
        straight[i, 0], straight[i, 1] = pixels[i, 0] - du, pixels[i, 1] - dv
    return straight


@kernel
def _sources(skew: F32x1, width: int, height: int) -> np.ndarray:
    """(2, h, w): the column and row that each pixel of the straight image comes from, by fixed-point iteration."""
    sources = np.empty((2, height, width), np.float32)
    for v in range(height):
        columns, rows = sources[0, v], sources[1, v]
        for u in range(width):
            du, dv = _displacement(skew, F(u), F(v), width, height)
            du, dv = _displacement(skew, F(u) + du, F(v) + dv, width, height)
            du, dv = _displacement(skew, F(u) + du, F(v) + dv, width, height)
            columns[u], rows[u] = F(u) + du, F(v) + dv
    return sources
