"""A live 3D view with Rerun, which is an optional extra."""

import os
import sys
import time
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..records import DenseModel, Keyframe, Pose, SparseModel

REFRESH_S = 2.0


class View:
    """Shows the camera, its path and the map in Rerun's viewer, or writes them to `recording` for it to open later.

    The map is static data, which replaces the last version, so the viewer's memory follows the map's size.
    """

    def __init__(self, recording: Path | None = None) -> None:
        try:
            import rerun
        except ImportError:
            raise InputError("--view needs Rerun: run `pip install '.[view]'` in the project's folder") from None
        self._rerun, self._due_at = rerun, 0.0
        self._stream = rerun.RecordingStream("acsfm")
        if recording:
            self._stream.save(recording)
        elif sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            raise InputError("--view needs a screen, and neither DISPLAY nor WAYLAND_DISPLAY is set")
        else:
            try:
                self._stream.spawn(hide_welcome_screen=True)
            except RuntimeError as error:
                raise InputError(f"--view cannot start Rerun's viewer: {str(error).splitlines()[0]}") from None
        self._stream.log("map", rerun.ViewCoordinates.RIGHT_HAND_Z_UP, static=True)

    def show_pose(self, pose: Pose) -> None:
        if (matrix := pose.world_from_cam) is not None:
            self._stream.set_time("frame", sequence=pose.frame)
            self._stream.log("map/camera", self._rerun.Transform3D(translation=matrix[:3, 3], mat3x3=matrix[:3, :3]))

    def show_keyframe(self, keyframe: Keyframe) -> bool:
        """Whether it is time to show the map again."""
        lens = self._rerun.Pinhole(image_from_camera=keyframe.camera.matrix, resolution=keyframe.camera.size)
        self._stream.log("map/camera/image", lens, static=True)
        self._stream.log("map/camera/image", self._rerun.Image(keyframe.image, "BGR"), static=True)
        if is_due := time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + REFRESH_S
        return is_due

    def show_sparse(self, model: SparseModel) -> None:
        path = np.float32(model.trajectory.world_from_cam[:, :3, 3])
        self._stream.log("map/points", self._rerun.Points3D(model.points, colors=model.colours), static=True)
        self._stream.log("map/path", self._rerun.LineStrips3D([path], colors=[255, 190, 60]), static=True)

    def show_dense(self, model: DenseModel) -> None:
        if len(model.triangles):
            mesh = self._rerun.Mesh3D(
                vertex_positions=model.vertices, triangle_indices=model.triangles, vertex_colors=model.vertex_colours
            )
            self._stream.log("map/mesh", mesh, static=True)

    def show_result(self, sparse: SparseModel, dense: DenseModel | None) -> None:
        self.show_sparse(sparse)
        if dense:
            self.show_dense(dense)

    def close(self) -> None:
        """The viewer stays open."""
        self._stream.disconnect()
