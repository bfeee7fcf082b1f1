"""Which files in a folder a run wrote, as opposed to the user's own of the same names."""

import glob
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
from zlib import crc32

from ..formats.colmap import read_image_names
from ..map_file import is_map_file

MAP, REPORT, CAMERA = "map.acsfm", "report.json", "camera.yaml"
EARLIER, OTHERS, IMAGES = "earlier_trajectories", "other_maps", "colmap/images"
SPARSE_FILES = (
    "trajectory.tum", "trajectory_online.tum", "sparse.ply", CAMERA, "preview.png", REPORT,
    "colmap/cameras.bin", "colmap/images.bin", "colmap/points3D.bin",
)  # fmt: skip
DENSE_FILES, GRID_FILES = ("dense.ply", "mesh.ply"), ("map.yaml", "map.pgm")
SERIES = (f"{IMAGES}/*.jpg", f"{EARLIER}/[0-9]*.tum")
STAGE_PREFIX = ".saving-"
STAGES = f"{STAGE_PREFIX}????????"
COPYING_S = 60
"""How much younger than its report a file may be, in a folder that was copied."""


def in_every_map(names: Iterable[str]) -> list[str]:
    return [f"{folder}{name}" for name in names for folder in ("", f"{OTHERS}/[0-9]*/")]


def matching(folder: Path, patterns: Iterable[str]) -> list[str]:
    return [name for pattern in patterns for name in sorted(glob.glob(pattern, root_dir=folder))]


def checksum(file: Path) -> str:
    check = 0
    with file.open("rb") as stream:
        while block := stream.read(2**20):
            check = crc32(block, check)
    return f"{check:08x}"


def written_files(folder: Path, patterns: Iterable[str]) -> list[str]:
    """Those that are still as a run left them. A run that was killed while it moved its files in counts too."""
    report = _report(folder / REPORT)
    lists = [report.get("files", {}), *(_report(file).get("files", {}) for file in folder.glob(f"{STAGES}/{REPORT}"))]
    implied = _implied_by(report, folder) if report and "files" not in report else set()

    def is_written(name: str) -> bool:
        if not (file := folder / name).is_file() or file.is_symlink():
            return False
        if name in (MAP, REPORT):  # a map changes when it is continued
            return is_map_file(file) if name == MAP else bool(report)
        if name in implied:
            return file.stat().st_mtime <= (folder / REPORT).stat().st_mtime + COPYING_S
        checksums = [files[name] for files in lists if name in files]
        return bool(checksums) and checksum(file) in checksums

    return list(filter(is_written, matching(folder, patterns)))


def _report(file: Path) -> dict[str, Any]:
    """Empty unless it is one of ours."""
    with suppress(OSError, ValueError, RecursionError):
        report: Any = json.loads(file.read_bytes()) if file.is_file() else None
        is_ours = isinstance(report, dict) and report.keys() >= {"frames", "posed", "keyframes", "export_s"}
        if is_ours and isinstance(report.get("files", {}), dict):
            return dict(report)
    return {}


def _implied_by(report: dict[str, Any], folder: Path) -> set[str]:
    """The files of a run of version 0.2.0 or before, whose report does not list them."""
    names = {*SPARSE_FILES, *matching(folder, [f"{EARLIER}/[0-9]*.tum"])}
    names.update(DENSE_FILES if "dense_points" in report else (), GRID_FILES if "grid_from_world" in report else ())
    return names | {f"{IMAGES}/{name}" for name in read_image_names(folder / "colmap")}
