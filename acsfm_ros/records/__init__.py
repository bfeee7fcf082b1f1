"""All that the stages know of each other: frozen records of scalars, cameras and arrays."""

from .dense import DenseModel, DepthMap, Origin
from .frames import Frame, Keyframe, Tracks
from .maps import OBSERVATION, Home, MapUpdate, Pose, SparseModel, State
from .pairs import Outcome, PairRequest, TwoView
from .quality import Quality, Stretch

__all__ = [
    "OBSERVATION",
    "DenseModel",
    "DepthMap",
    "Frame",
    "Home",
    "Keyframe",
    "MapUpdate",
    "Origin",
    "Outcome",
    "PairRequest",
    "Pose",
    "Quality",
    "SparseModel",
    "State",
    "Stretch",
    "Tracks",
    "TwoView",
]
