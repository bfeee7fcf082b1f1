"""The result of a run, and its files."""

import json
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ...geometry.camera import Camera
from ...geometry.poses import Trajectory, pose_from
from ...records import DenseModel, DepthMap, Keyframe, SparseModel
from ...sfm.stored import state_of_one_map
from ...text import PathLike
from ..formats.calibration import write_calibration
from ..formats.colmap import write_colmap
from ..formats.ply import write_ply
from ..map_file import MapFile
from ..tum import write_tum
from .grid import OccupancyGrid, occupancy_grid, write_grid
from .output import Output
from .preview import render_preview
from .written import CAMERA, DENSE_FILES, EARLIER, GRID_FILES, MAP, OTHERS, REPORT


@dataclass(frozen=True)
class Reconstruction:
    """The largest map, and through `others` the rest. Its keyframes' images are read from `map_file`."""

    sparse: SparseModel
    map_file: MapFile
    online: Trajectory = field(default_factory=Trajectory)
    """Each pose as it was first published."""
    dense: DenseModel | None = None
    grid: OccupancyGrid | None = None
    """In the world levelled by `level_from_world`."""
    facts: dict[str, Any] = field(default_factory=dict)
    """What the host adds to the report: timings, dropped frames, notes."""
    newest: Keyframe | None = None
    """This run's last keyframe, whose camera may not be the stored map's."""
    other_surfaces: Mapping[int, tuple[DenseModel, OccupancyGrid | None]] = field(default_factory=dict)
    """By map id: `dense` and `grid` of the other maps."""
    inputs: tuple[Path, ...] = ()
    """What the frames were read from, which `save` must not replace."""

    @property
    def others(self) -> list["Reconstruction"]:
        """The maps that could not be joined to this one, by falling size."""
        others, is_photos = [], self.facts.get("photos", False)
        for sparse in self.sparse.others:
            own = np.isin(self.online.times, sparse.trajectory.times)
            online = (
                sparse.trajectory if is_photos else Trajectory(self.online.times[own], self.online.world_from_cam[own])
            )
            dense, grid = self.other_surfaces.get(sparse.map_id, (None, None))
            others.append(Reconstruction(sparse, self.map_file, online, dense, grid, {"photos": is_photos}))
        return others

    @property
    def trajectory(self) -> Trajectory:
        return self.sparse.trajectory

    @property
    def camera(self) -> Camera:
        """The calibration used or found, at the input's resolution; of several, the one that took most keyframes."""
        if (newest := self.newest) and not newest.is_photo and newest.camera_id in self.sparse.cameras:
            return self.sparse.cameras[newest.camera_id].resized(*newest.input_size)
        fields = self.map_file.keyframe_fields()
        uses = Counter((fields[k]["camera_id"], *fields[k]["input_size"]) for k in self._stored().keyframes.tolist())
        camera_id, width, height = uses.most_common(1)[0][0]
        return self.sparse.cameras[camera_id].resized(width, height)

    @property
    def report(self) -> dict[str, Any]:
        sparse, dense = self.sparse, self.dense
        counts = {"frames": sparse.frames, "posed": len(sparse.trajectory), "keyframes": len(sparse.keyframes)}
        counts |= {"points": len(sparse.points), "maps": sparse.maps, "loops": sparse.loops}
        if dense:
            counts |= {"dense_points": len(dense.points), "triangles": len(dense.triangles)}
        verdicts = {"metric": bool(sparse.metric), "quality": sparse.quality.as_dict()}
        return {name: int(count) for name, count in counts.items()} | verdicts | self.facts

    def save(self, folder: PathLike, overwrite: bool = False) -> dict[str, Any]:
        """Write all output files, and give the contents of report.json."""
        optional = [*DENSE_FILES * bool(self.dense), *GRID_FILES * any(part.grid for part in (self, *self.others))]
        with closing(Output(Path(folder), overwrite, optional, self.inputs, self.map_file.path)) as output:
            return self.write(output)

    def write(self, output: Output) -> dict[str, Any]:
        """`save`, into a folder that is held already."""
        start = time.perf_counter()
        with output.staged() as stage:
            report = self._write_map(stage)
            state = (self.map_file.state() if self.sparse.others else None) or {}
            for number, other in enumerate(self.others, 1):
                (folder := stage / OTHERS / str(number)).mkdir(parents=True)
                _write_report(folder, other._write_map(folder))
                ids = other.sparse.keyframes
                self.map_file.copy_part_to(folder / MAP, ids, state_of_one_map(state, ids), other.online)
            if not output.keeps(MAP):
                self.map_file.copy_to(stage / MAP)
            files = output.checksums(stage)
            report |= {"export_s": round(time.perf_counter() - start, 3), "files": files}
            _write_report(stage, report)
        return report

    def preview(self) -> np.ndarray:
        """The BGR image of preview.png."""
        keyframes = self._stored().keyframes
        jpeg = self.map_file.jpeg(keyframes[len(keyframes) // 2])
        photo: Any = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
        return render_preview(
            self.sparse, self.dense, level_from_world(self.sparse), photo, "   |   ".join(self.summary())
        )

    def summary(self) -> list[str]:
        """A few short phrases."""
        report = self.report
        path = np.linalg.norm(np.diff(self.trajectory.world_from_cam[:, :3, 3], axis=0), axis=1).sum()
        return [
            f"{report['posed']:,} of {report['frames']:,} frames posed",
            f"{report['keyframes']:,} keyframes",
            f"{report['points']:,} points",
            *([f"{report['dense_points']:,} dense points"] if self.dense else []),
            f"{report['loops']} loop{'' if report['loops'] == 1 else 's'}",
            f"a path of {path:.1f} m" if report["metric"] else "scale unknown",
        ]

    def quality(self) -> str:
        """One line on how far the result can be trusted."""
        return self.sparse.quality.line(self.sparse.metric)

    def notes(self) -> list[str]:
        """What else the user should know."""
        notes = [f"{count} {cause} frame(s) dropped" for cause, count in self.facts.get("dropped", {}).items()]
        notes += self.facts.get("notes", [])
        if others := self.sparse.others:
            posed = sum(len(other.trajectory) for other in others)
            is_largest = len(self.sparse.trajectory) >= len(others[0].trajectory)
            notes.append(
                f"the input fell into {len(others) + 1} separate maps: these files show "
                f"{'the largest' if is_largest else 'the one that was begun or continued'}, "
                f"and {OTHERS}/ the rest, with {posed:,} posed frames"
                if posed
                else f"the map file holds {len(others) + 1} separate maps: these files show the one that "
                f"this recording is in, and {OTHERS}/ the rest"
            )
        if self.sparse.earlier:
            notes.append(f"trajectory.tum holds the last recording, and {EARLIER}/ those before it")
        if not (camera := self.camera).calibrated:
            notes.append(f"the calibration was estimated: a focal length of {camera.fx:.0f} px, kept in camera.yaml")
        return notes

    def _write_map(self, folder: Path) -> dict[str, Any]:
        """The files that each map has of its own, but for the report, which it gives."""
        report = self.report
        write_tum(folder / "trajectory.tum", self.trajectory)
        write_tum(folder / "trajectory_online.tum", self.online)
        for number, trajectory in enumerate(self.sparse.earlier, 1):
            (folder / EARLIER).mkdir(exist_ok=True)
            write_tum(folder / EARLIER / f"{number}.tum", trajectory)
        write_calibration(folder / CAMERA, self.camera)
        write_ply(folder / "sparse.ply", self.sparse.points, self.sparse.colours)
        if dense := self.dense:
            write_ply(folder / "dense.ply", dense.points, dense.colours, dense.normals, dense.source)
            write_ply(folder / "mesh.ply", dense.vertices, dense.vertex_colours, triangles=dense.triangles)
        if self.grid and self.sparse.metric:
            write_grid(folder, self.grid)
            report["grid_from_world"] = level_from_world(self.sparse).round(9).tolist()
        elif self.sparse.metric:
            report["no_grid"] = "no dense depth was measured"
        else:
            report["no_grid"] = "the scale is unknown: give odometry, the camera's height or poses"
        write_colmap(folder / "colmap", self._stored(), self.map_file)
        (folder / "preview.png").write_bytes(cv2.imencode(".png", self.preview())[1].tobytes())
        return report

    def _stored(self) -> SparseModel:
        """Without the keyframes that only served to localise, which no file holds."""
        sparse = self.sparse
        kept = np.isin(sparse.keyframes, list(self.map_file.keyframe_fields()))
        return replace(sparse, keyframes=sparse.keyframes[kept], world_from_cam=sparse.world_from_cam[kept])


def _write_report(folder: Path, report: dict[str, Any]) -> None:
    (folder / REPORT).write_text(json.dumps(report, indent=2) + "\n")


def level_from_world(sparse: SparseModel) -> np.ndarray:
    """The least rotation that makes z point up: the identity, unless given poses brought a world of their own."""
    up = sparse.up
    axis = np.cross(up, [0, 0, 1]) if np.hypot(*up[:2]) > 1e-9 else np.array([1.0, 0, 0])
    turn = axis / np.linalg.norm(axis) * np.arccos(np.clip(up[2], -1, 1))
    return pose_from(cv2.Rodrigues(turn)[0], np.zeros(3))


def grid_of(sparse: SparseModel, depth_maps: Sequence[DepthMap]) -> OccupancyGrid | None:
    """From the depth maps of this map's keyframes. None unless the scale is metric and depth was measured."""
    level, keyframes = level_from_world(sparse), set(sparse.keyframes.tolist() if sparse.metric else [])
    views = [view for view in depth_maps if view.keyframe in keyframes]
    return occupancy_grid([replace(view, world_from_cam=level @ view.world_from_cam) for view in views])
