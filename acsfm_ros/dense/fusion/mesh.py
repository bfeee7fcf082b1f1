"""Depth maps fused into Open3D's truncated signed distance field, and its mesh."""

import numpy as np

from ...geometry.poses import invert
from ...records import DepthMap

BLOCK = 4
TRUNCATION, FARTHEST = 3.0, 1e5
"""In voxels."""
LEAST_CONFIDENCE = 0.08
HALF_PIXEL = np.array([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])
"""Open3D rounds a projection down to find its pixel."""

Mesh = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Vertices (n, 3), their RGB colours uint8, and triangles (m, 3) int32."""
NO_MESH: Mesh = np.empty((0, 3), np.float32), np.empty((0, 3), np.uint8), np.empty((0, 3), np.int32)


class Volume:
    """A sparse field. Open3D is given lengths in voxels from `origin`, so any unit and any place suit its float32."""

    def __init__(self, voxel: float, origin: np.ndarray) -> None:
        import open3d

        self._open3d, self._voxel, self._origin = open3d, voxel, origin
        kinds = (open3d.core.float32,) * 3
        self._grid = open3d.t.geometry.VoxelBlockGrid(("tsdf", "weight", "color"), kinds, (1, 1, 3), 1.0, BLOCK, 30_000)

    def add(self, depth_map: DepthMap) -> None:
        """Open3D weighs all pixels alike, so those of little confidence are left out."""
        depth = depth_map.depth / np.float32(self._voxel)
        depth = np.where((depth_map.confidence > LEAST_CONFIDENCE) & (depth < FARTHEST), depth, np.float32(0))
        if not depth[:-3:4, :-3:4].any():  # Open3D finds blocks from these pixels, and raises if it finds none.
            return
        pose = depth_map.world_from_cam.copy()
        pose[:3, 3] = (pose[:3, 3] - self._origin) / self._voxel
        tensor, image = self._open3d.core.Tensor, self._open3d.t.geometry.Image
        depths, colours = image(tensor(depth)), image(tensor(depth_map.image * np.float32(1 / 255)))
        view = tensor(depth_map.camera.matrix + HALF_PIXEL), tensor(invert(pose)), 1.0, FARTHEST, TRUNCATION
        self._grid.integrate(self._grid.compute_unique_block_coordinates(depths, *view), depths, colours, *view)

    def mesh(self, least_views: int) -> Mesh:
        """The surface between voxels that at least so many maps measured."""
        if not self._grid.hashmap().size():
            return NO_MESH
        mesh = self._grid.extract_triangle_mesh(least_views - 0.5)
        if "indices" not in mesh.triangle or not len(mesh.triangle.indices):
            return NO_MESH
        # Open3D's threads number vertices and triangles as they come; sorted, a run repeats exactly.
        order = np.lexsort(mesh.vertex.positions.numpy().T)
        vertices = mesh.vertex.positions.numpy()[order]
        fresh = np.r_[True, (vertices[1:] != vertices[:-1]).any(1)]
        triangles = (np.cumsum(fresh, dtype=np.int32) - 1)[np.argsort(order)][mesh.triangle.indices.numpy()]
        triangles = triangles[(triangles != np.roll(triangles, 1, axis=1)).all(1)]
        colours = np.rint(255 * mesh.vertex.colors.numpy()[order[fresh], ::-1].clip(0, 1)).astype(np.uint8)
        vertices = vertices[fresh].astype(float) * self._voxel + self._origin
        return vertices, colours, triangles[np.lexsort(triangles.T)]
