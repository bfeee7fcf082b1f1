"""Depth maps fused into a truncated signed distance field, and its surface.

The field lives in blocks of voxels near measured surface. Open3D's own integration weighs every pixel alike and has
no place for a depth's origin, so a kernel fills the blocks and Open3D's voxel block grid meshes them.
"""

import numpy as np

from ..geometry.poses import invert, transform
from ..jit import F32x2, F32x3, I32x2, I64x1, U8x2, U8x3, kernel
from ..records import DenseModel, DepthMap, Origin
from .views import pixel_grid

SIDE = 8
"""Voxels along a block's edge."""
DISTANCE, WEIGHT, BLUE, GREEN, RED, ANCHOR_WEIGHT, PLANE_WEIGHT = range(7)
"""What a voxel sums, each term times its weight."""
KEY_BITS = 21
SHIFTS = KEY_BITS * np.arange(3)
ORIGIN_WEIGHT = np.array([1, 0.25, 0.25], np.float32)


def empty_model() -> DenseModel:
    xyz, rgb = np.empty((0, 3), np.float32), np.empty((0, 3), np.uint8)
    return DenseModel(xyz, xyz, rgb, np.empty(0, np.uint8), xyz, rgb, np.empty((0, 3), np.int32))


def _keys(blocks: np.ndarray) -> np.ndarray:
    return (blocks.astype(np.int64) + (1 << KEY_BITS - 1)) @ (1 << SHIFTS)


def _blocks(keys: np.ndarray) -> np.ndarray:
    return ((keys[:, None] >> SHIFTS) % (1 << KEY_BITS) - (1 << KEY_BITS - 1)).astype(np.int32)


class Volume:
    """A sparse field with voxels of side `voxel`, counted from `origin` so that float32 serves far from zero."""

    def __init__(self, voxel: float, origin: np.ndarray) -> None:
        self.voxel, self.origin = voxel, origin
        self._slots: dict[int, int] = {}
        self._sums = np.zeros((0, SIDE**3, 7), np.float32)

    def __len__(self) -> int:
        return len(self._slots)

    def reserve(self, depth_map: DepthMap) -> np.ndarray:
        """Make room for the blocks round a map's surface, and give their keys."""
        camera, stride = depth_map.camera, 4
        depth = depth_map.depth[1::stride, 1::stride] / self.voxel
        known = depth > 0
        x, y = pixel_grid(*camera.size)[:, 1::stride, 1::stride][:, known]
        rays = np.column_stack([(x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy, np.ones_like(x)])
        points = np.concatenate([rays * (depth[known, None] + shift) for shift in (-3, 0, 3)])
        keys = np.unique(_keys(np.floor(transform(self._grid_from_cam(depth_map), points) / SIDE)))
        for key in keys.tolist():
            self._slots.setdefault(key, len(self._slots))
        return keys

    def add(self, depth_map: DepthMap, keys: np.ndarray) -> None:
        """Integrate a map into the blocks that `reserve` gave for it."""
        if len(self) > len(self._sums):
            grown = np.zeros((len(self) + len(self._sums) // 2, *self._sums.shape[1:]), np.float32)
            grown[: len(self._sums)] = self._sums
            self._sums = grown
        matrix = depth_map.camera.matrix @ invert(self._grid_from_cam(depth_map))[:3]
        slots = np.array([self._slots[key] for key in keys.tolist()], np.int64)
        weight = depth_map.confidence**1.0 * ORIGIN_WEIGHT[depth_map.source]
        integrate(
            depth_map.depth / np.float32(self.voxel),
            weight,
            np.require(depth_map.source, np.uint8, "CW"),
            np.require(depth_map.image, np.uint8, "CW"),
            matrix.astype(np.float32),
            _blocks(keys),
            slots,
            4.0,
            0.03,
            self._sums,
        )

    def surface(self, least_weight: float) -> DenseModel:
        """The zero crossing, between voxels that have at least this weight."""
        sums = self._sums[: len(self)]
        used = np.flatnonzero((sums[..., WEIGHT] > least_weight).any(1))
        if not len(used):
            return empty_model()
        import open3d as o3d

        keys = np.fromiter(self._slots, np.int64)
        grid = o3d.t.geometry.VoxelBlockGrid(("tsdf", "weight"), (o3d.core.float32,) * 2, (1, 1), 1.0, SIDE, len(used))
        weight = sums[used, :, WEIGHT]
        fields = [sums[used, :, DISTANCE] / np.maximum(weight, 1e-9), weight]
        tensors = [o3d.core.Tensor.from_numpy(field.reshape(-1, SIDE, SIDE, SIDE, 1)) for field in fields]
        grid.hashmap().insert(o3d.core.Tensor(_blocks(keys[used])), tensors)
        mesh = grid.extract_triangle_mesh(least_weight)
        if not len(mesh.triangle.indices):
            return empty_model()
        vertices, normals, triangles = (
            t.numpy().copy() for t in (mesh.vertex.positions, mesh.vertex.normals, mesh.triangle.indices)
        )
        cells = np.rint(vertices).astype(np.int64)
        order = np.argsort(keys)
        slots = order[np.searchsorted(keys[order], _keys(cells // SIDE))]
        at = sums[slots, cells % SIDE @ SIDE ** np.arange(3)]
        colours = np.rint(at[:, [RED, GREEN, BLUE]] / at[:, WEIGHT, None]).astype(np.uint8)
        shares = at[:, [WEIGHT, ANCHOR_WEIGHT, PLANE_WEIGHT]]
        shares[:, Origin.STEREO] -= shares[:, 1:].sum(1)
        points = (vertices * self.voxel + self.origin).astype(np.float32)
        return DenseModel(points, normals, colours, shares.argmax(1).astype(np.uint8), points, colours, triangles)

    def _grid_from_cam(self, depth_map: DepthMap) -> np.ndarray:
        pose = depth_map.world_from_cam.copy()
        pose[:3, 3] = (pose[:3, 3] - self.origin) / self.voxel
        return pose


@kernel
def integrate(
    depth: F32x2,
    weights: F32x2,
    source: U8x2,
    image: U8x3,
    p: F32x2,
    blocks: I32x2,
    slots: I64x1,
    least: float,
    share: float,
    sums: F32x3,
) -> None:
    """Add one map. Lengths are in voxels; `p` projects the grid into the image."""
    height, width = depth.shape
    for b in range(len(slots)):
        block = sums[slots[b]]
        for i in range(SIDE**3):
            x, y, z = (
                blocks[b, 0] * SIDE + i % SIDE,
                blocks[b, 1] * SIDE + i // SIDE % SIDE,
                blocks[b, 2] * SIDE + i // SIDE**2,
            )
            ahead = p[2, 0] * x + p[2, 1] * y + p[2, 2] * z + p[2, 3]
            u = (p[0, 0] * x + p[0, 1] * y + p[0, 2] * z + p[0, 3]) / ahead + 0.5
            v = (p[1, 0] * x + p[1, 1] * y + p[1, 2] * z + p[1, 3]) / ahead + 0.5
            if not (ahead > 0 and 0 <= u < width and 0 <= v < height):
                continue
            row, column = int(v), int(u)
            reach = max(least, share * ahead)
            distance = depth[row, column] - ahead
            if distance > -reach:
                weight = weights[row, column]
                block[i, DISTANCE] += weight * min(distance, reach)
                block[i, WEIGHT] += weight
                for c in range(3):
                    block[i, BLUE + c] += weight * image[row, column, c]
                if source[row, column]:
                    block[i, RED + source[row, column]] += weight
