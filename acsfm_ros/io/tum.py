"""TUM trajectories: lines of `time tx ty tz qx qy qz qw`, world from optical frame."""

import re
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..geometry.poses import Trajectory, pose_from, quaternion_of, rotation_of
from ..text import PathLike, naming, read_text

MAX_TRAJECTORY_MB = 256
COLUMNS = "timestamp tx ty tz qx qy qz qw"


def trajectory_of(times: np.ndarray, poses: np.ndarray) -> Trajectory:
    """In order of time, keeping the first pose of each time."""
    times, first = np.unique(times, return_index=True)
    return Trajectory(times, np.reshape(poses, (-1, 4, 4))[first])


def read_tum(path: PathLike) -> Trajectory:
    with naming(f"trajectory {path}"):
        rows: list[list[float]] = []
        for number, line in enumerate(read_text(path, MAX_TRAJECTORY_MB).split("\n"), 1):
            cells = _cells(line.partition("#")[0])
            if not rows and re.search(r"q\w*w\b.*q\w*x\b", line.lower()):
                raise InputError(f"line {number} puts qw first, and the columns must be `{COLUMNS}`")
            if cells and not re.fullmatch(r"\D+ t?x t?y t?z qx qy qz qw", " ".join(cells).lower()):
                rows.append(_row(cells, number))
        if len(rows) < 2:
            raise InputError(f"needs at least two lines of `{COLUMNS}`")
    table = np.array(rows)
    return trajectory_of(table[:, 0], pose_from(rotation_of(table[:, 4:]), table[:, 1:4]))


def write_tum(path: PathLike, trajectory: Trajectory) -> None:
    poses = trajectory.world_from_cam
    table = np.column_stack([trajectory.times, poses[:, :3, 3], quaternion_of(poses)])
    with Path(path).open("w") as file:
        np.savetxt(file, table, fmt=["%.6f"] + ["%.9f"] * 7, header=COLUMNS)


def _cells(line: str) -> list[str]:
    """One kind of separator to a line, so that a decimal comma is never taken for one."""
    separator = next((mark for mark in ";," if mark in line), None)
    return [cell.strip(' \t"') for cell in line.strip().rstrip(";,").split(separator)] if line.strip(" \t;,") else []


def _row(cells: list[str], number: int) -> list[float]:
    try:
        row = [float(cell) for cell in cells]
    except ValueError:
        row = []
    if len(row) != 8 or not np.isfinite(sum(row)):
        raise InputError(f"line {number} is not the eight numbers `{COLUMNS}`, with a point for decimals")
    if abs(sum(q * q for q in row[4:]) - 1) > 0.05:
        raise InputError(f"line {number}: qx qy qz qw is not a unit quaternion")
    return row
