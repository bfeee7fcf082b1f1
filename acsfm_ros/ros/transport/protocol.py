"""What the nodes say to each other, on hidden topics.

    frame_ingest ──FRAMES──► incremental_sfm ──a feed for each──► pair_scheduler, pose_estimators, dense_mapper
                 ◄─PROGRESS─                 ◄──────TO_SFM───────
    pair_scheduler ──LEASES──► pose_estimators ──ANSWERS──► pair_scheduler

`incremental_sfm` owns the map. It announces an epoch on BULLETIN, and every message carries its sender's epoch, so
those from before a reset are discarded. A follower asks for the step after the last one that it has applied and gets
exactly that, so starting late, restarting, falling behind and a cut link are all one case, and no queue can grow.
"""

from dataclasses import dataclass, field

import numpy as np

from ...io.export.grid import OccupancyGrid
from ...records import DenseModel, Keyframe, MapUpdate, PairRequest, Tracks, TwoView

PREFIX = "acsfm/_internal"
BULLETIN, FRAMES, PROGRESS = f"{PREFIX}/bulletin", f"{PREFIX}/frames", f"{PREFIX}/progress"
TO_SFM, LEASES, ANSWERS = f"{PREFIX}/to_sfm", f"{PREFIX}/leases", f"{PREFIX}/answers"
INGEST, SCHEDULER, ESTIMATOR = "frame_ingest", "pair_scheduler", "pose_estimator"
SFM, DENSE = "incremental_sfm", "dense_mapper"

BEAT_S = 0.5
SILENT_S = 3.0
"""A node that has not been heard for this long counts as gone."""
PROGRESS_FRAMES = 4
"""Progress is reported once in so many frames, and after each keyframe."""
OVERLOADED = "overloaded: many frames are being shed; lower the camera's rate or work_megapixels"


def feed_topic(worker: str) -> str:
    return f"{PREFIX}/feed_{worker}"


@dataclass(frozen=True)
class Bulletin:
    """The SfM's heartbeat."""

    ingest: str = ""
    """The worker whose frames it takes."""
    next_keyframe: int = 0
    paused: bool = False


@dataclass(frozen=True, order=True)
class Cursor:
    """How far a follower has come: its newest keyframe and the number of its newest map update."""

    keyframe: int = -1
    update: int = 0


@dataclass(frozen=True)
class Hello:
    """Every other node's heartbeat, and a follower's request for the step after `cursor`."""

    role: str
    worker: str
    cursor: Cursor
    busy: bool = False
    """Whether the scheduler has requests outstanding."""
    photos: bool = False
    """Whether ingest reads photos rather than video."""
    overloaded: bool = False
    """Whether ingest is losing many frames."""


@dataclass(frozen=True)
class Observation:
    """One frame, after ingest."""

    worker: str
    stamp_ns: int
    received_s: float
    """When the image arrived, by the wall clock."""
    image_frame: str
    tracks: Tracks
    keyframe: Keyframe | None
    odom_from_cam: np.ndarray | None
    base_from_cam: np.ndarray | None
    """These two come from a bag read as a `source`."""


@dataclass(frozen=True)
class EndOfInput:
    worker: str


@dataclass(frozen=True)
class Progress:
    """The newest frame posed, keyframe mapped and keyframe with its pairs done. Ingest waits or sheds by them."""

    frame: int = -1
    keyframe: int = -1
    paired: int = -1


@dataclass(frozen=True)
class Step:
    """What takes a follower from one cursor to the next."""

    start: Cursor
    end: Cursor
    keyframes: tuple[Keyframe, ...]
    stamps_ns: tuple[int, ...]
    update: MapUpdate
    more: bool
    """Whether more keyframes follow at once, as in a replay or a folder of photos: pairs are chosen after them."""


@dataclass(frozen=True)
class Lease:
    worker: str
    number: int
    request: PairRequest


@dataclass(frozen=True)
class Answer:
    number: int
    result: TwoView


@dataclass(frozen=True)
class Export:
    """Asks `dense_mapper` for its surface at the poses of `update`."""

    number: int
    update: MapUpdate
    metric_maps: tuple[int, ...] = ()
    """Of the maps beside the update's active one, those that get a grid."""


@dataclass(frozen=True)
class Exported:
    number: int
    dense: DenseModel
    grid: OccupancyGrid | None
    others: dict[int, tuple[DenseModel, OccupancyGrid | None]] = field(default_factory=dict)
