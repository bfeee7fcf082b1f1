"""Depth maps fused into one point per cell of a sparse grid.

A distance field erodes borders and carves thin things away, so the cloud is fused from the measured points
themselves: they are averaged per cell, and each mean is moved onto the plane that fits the cells round it.
"""

import math

import numpy as np

from ...jit import F32x2, F64x2, I32x1, I64x1, U8x2, U8x3, inline, kernel
from ...records import DepthMap

KEY_BITS = 21
KEY_ZERO = 1 << KEY_BITS - 1
PLACE, COLOUR, FACING, WEIGHTS, COLUMNS = 0, 3, 6, 9, 12
"""Where a cell's weighted sums start: its point, colour, the way to the cameras, and the weight of each `Origin`."""
ORIGIN_WEIGHT = np.array([1, 0.6, 1], np.float32)
"""By `Origin`: what a pixel's confidence counts for."""
REACH = 2
"""Cells on each side that the local plane is fitted to."""
FAINT, SUPPORTED = 0.3, 4.0
"""Times the least weight of a point: what a cell needs to shape a plane, and what a point's plane needs in all."""
FARTHEST_CELLS = 1.5
"""From a point to its plane."""

Points = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""The points, normals, colours and origins of a `DenseModel`."""


class Cloud:
    """Sums per cell of side `cell`, counted from `origin` so that float32 serves far from zero."""

    def __init__(self, cell: float, origin: np.ndarray) -> None:
        self.cell, self.origin = cell, origin
        self._count = 0
        self._keys, self._sums = np.empty(0, np.int64), np.empty((0, COLUMNS), np.float32)
        self._table = np.empty(0, np.int32)

    def __len__(self) -> int:
        return self._count

    def add(self, depth_map: DepthMap) -> None:
        if (most := self._count + depth_map.depth.size) > len(self._keys):
            self._grow(1 << most.bit_length())
        pose = depth_map.world_from_cam
        rays = pose[:3, :3] @ np.linalg.inv(depth_map.camera.matrix)
        grid_from_pixel = np.column_stack([rays, pose[:3, 3] - self.origin]) / self.cell
        self._count = gather(
            depth_map.depth,
            depth_map.confidence,
            depth_map.source,
            depth_map.image,
            grid_from_pixel,
            self._table,
            self._keys,
            self._sums,
            self._count,
        )

    def points(self, least_weight: float) -> Points:
        """One point for each cell that has this weight and lies on a surface. Normals face the cameras."""
        keys, sums = self._keys[: self._count], self._sums[: self._count]
        weight = sums[:, WEIGHTS:] @ np.ones(3, np.float32)
        order = np.flatnonzero(weight > FAINT * least_weight)
        order = order[np.argsort(keys[order])]
        keys, sums, weight = keys[order], sums.take(order, 0), weight[order, None]
        cells = np.hstack([sums[:, PLACE:COLOUR] / weight, weight])
        planes = np.empty((len(cells), 5), np.float32)
        fit_planes(keys, cells, np.zeros((2 * REACH + 1) ** 2, np.int64), planes)
        normals, offset, support = planes[:, :3], planes[:, 3], planes[:, 4]
        keep = (weight[:, 0] > least_weight) & (support > SUPPORTED * least_weight) & (abs(offset) < FARTHEST_CELLS)
        points = (cells[:, :3] + normals * offset[:, None])[keep] * self.cell + self.origin
        sums, normals = sums.compress(keep, 0), normals[keep]
        normals *= np.copysign(np.float32(1), np.einsum("ni,ni->n", normals, sums[:, FACING:WEIGHTS]))[:, None]
        colours = np.rint(sums[:, COLOUR:FACING] / weight[keep]).astype(np.uint8)
        return points, normals, colours, sums[:, WEIGHTS:].argmax(1).astype(np.uint8)

    def _grow(self, size: int) -> None:
        keys, sums = np.zeros(size, np.int64), np.zeros((size, COLUMNS), np.float32)
        keys[: self._count], sums[: self._count] = self._keys[: self._count], self._sums[: self._count]
        self._keys, self._sums, self._table = keys, sums, np.full(2 * size, -1, np.int32)
        index_keys(self._table, keys, self._count)


@inline
def _find(table: I32x1, keys: I64x1, key: int) -> int:
    """The place in an open-addressed table that holds a key's row, or would."""
    place = (key * 0x1E3779B97F4A7C15 >> 32) & len(table) - 1
    while table[place] >= 0 and keys[table[place]] != key:
        place = place + 1 & len(table) - 1
    return place


@kernel
def index_keys(table: I32x1, keys: I64x1, count: int) -> None:
    for row in range(count):
        table[_find(table, keys, keys[row])] = row


@kernel
def gather(
    depth: F32x2,
    confidence: F32x2,
    source: U8x2,
    image: U8x3,
    m: F64x2,
    table: I32x1,
    keys: I64x1,
    sums: F32x2,
    count: int,
) -> int:
    """Add each pixel to its cell; `m` takes (u z, v z, z, 1) to the grid. Gives the new number of cells."""
    last, row = -1, 0
    for v in range(depth.shape[0]):
        for u in range(depth.shape[1]):
            d, weight = depth[v, u], confidence[v, u] * ORIGIN_WEIGHT[source[v, u]]
            if not (d > 0 and weight > 0):
                continue
            a = m[0, 0] * u + m[0, 1] * v + m[0, 2]
            b = m[1, 0] * u + m[1, 1] * v + m[1, 2]
            c = m[2, 0] * u + m[2, 1] * v + m[2, 2]
            x, y, z = a * d + m[0, 3], b * d + m[1, 3], c * d + m[2, 3]
            if not abs(x) + abs(y) + abs(z) < KEY_ZERO - REACH:
                continue
            key = int(x + KEY_ZERO) + (int(y + KEY_ZERO) << KEY_BITS) + (int(z + KEY_ZERO) << 2 * KEY_BITS)
            if key != last:
                place = _find(table, keys, key)
                if table[place] < 0:
                    table[place], keys[count] = count, key
                    count += 1
                last, row = key, table[place]
            red, green, blue = float(image[v, u, 2]), float(image[v, u, 1]), float(image[v, u, 0])
            for i, value in enumerate((x, y, z, red, green, blue, -a, -b, -c)):
                sums[row, i] += weight * value
            sums[row, WEIGHTS + source[v, u]] += weight
    return count


@kernel
def fit_planes(keys: I64x1, cells: F32x2, cursors: I64x1, planes: F32x2) -> None:
    """For cells (x, y, z, weight) in key order: the local plane's normal, the way to it along that, and its weight.

    Neighbours along x have consecutive keys, so one cursor for each line of the neighbourhood only ever moves on.
    """
    side = 2 * REACH + 1
    for i in range(len(keys)):
        total = x = y = z = xx = xy = xz = yy = yz = zz = 0.0
        for line in range(side * side):
            first = keys[i] - REACH + (line % side - REACH << KEY_BITS) + (line // side - REACH << 2 * KEY_BITS)
            j = cursors[line]
            while j < len(keys) and keys[j] < first:
                j += 1
            cursors[line] = j
            while j < len(keys) and keys[j] < first + side:
                a, b, c = cells[j, 0] - cells[i, 0], cells[j, 1] - cells[i, 1], cells[j, 2] - cells[i, 2]
                w = cells[j, 3] * max(1 - (a * a + b * b + c * c) / (REACH + 1) ** 2, 0.0)
                total, x, y, z = total + w, x + w * a, y + w * b, z + w * c
                xx, xy, xz = xx + w * a * a, xy + w * a * b, xz + w * a * c
                yy, yz, zz = yy + w * b * b, yz + w * b * c, zz + w * c * c
                j += 1
        x, y, z = x / total, y / total, z / total
        xx, xy, xz = xx / total - x * x, xy / total - x * y, xz / total - x * z
        yy, yz, zz = yy / total - y * y, yz / total - y * z, zz / total - z * z
        a, b, c = _least_axis(xx, xy, xz, yy, yz, zz)
        planes[i, 0], planes[i, 1], planes[i, 2], planes[i, 3], planes[i, 4] = a, b, c, a * x + b * y + c * z, total


@inline
def _least_axis(xx: float, xy: float, xz: float, yy: float, yz: float, zz: float) -> tuple[float, float, float]:
    """The unit eigenvector of a covariance's least eigenvalue, by power iteration on its adjugate."""
    xx, yy, zz = xx + 1e-4, yy + 1e-4, zz + 1e-4
    aa, ab, ac = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy
    bb, bc, cc = xx * zz - xz * xz, xy * xz - xx * yz, xx * yy - xy * xy
    x, y, z = (aa, ab, ac) if aa > bb and aa > cc else (ab, bb, bc) if bb > cc else (ac, bc, cc)
    for _ in range(5):
        x, y, z = aa * x + ab * y + ac * z, ab * x + bb * y + bc * z, ac * x + bc * y + cc * z
    length = math.sqrt(x * x + y * y + z * z)
    return x / length, y / length, z / length
