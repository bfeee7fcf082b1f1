"""The only source of settings: ROS parameters, YAML files and the reference page derive from this class."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from .errors import InputError


def setting(default: Any, doc: str, least: float = 0) -> Any:
    return field(default=default, metadata={"doc": doc, "least": least})


@dataclass(frozen=True)
class Config:
    """Settings of the five stages. None is an inlier threshold: those are estimated."""

    max_tracks: int = setting(340, "Corners followed from frame to frame.", least=50)
    work_megapixels: float = setting(0.6, "Video frames are halved for work until they fit this size.", least=0.05)
    dense: bool = setting(True, "Build the dense cloud and the mesh.")
    anchors: bool = setting(True, "Complete blank surfaces with shape anchors and planes.")
    anchor_database: str = setting("", "A file from `acsfm anchors build`; empty for the built-in one.")
    anchor_forest: str = setting("", "A file from `acsfm anchors train`; empty for the built-in one.")
    camera_height_m: float = setting(0.0, "The camera's height above the floor, as a source of scale; 0 if unknown.")
    localize: bool = setting(False, "Pose frames in a loaded map without changing it.")

    def __post_init__(self) -> None:
        for entry in fields(self):
            value, kind = getattr(self, entry.name), type(entry.default)
            if type(value) is not kind and not (kind is float and isinstance(value, int | float)):
                raise InputError(f"setting {entry.name} must be of type {kind.__name__}, not {value!r}")
            if kind in (int, float) and not entry.metadata["least"] <= getattr(self, entry.name) < math.inf:
                raise InputError(f"setting {entry.name} must be at least {entry.metadata['least']}, not {value}")

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> "Config":
        reject_unknown(list(values), [entry.name for entry in fields(cls)])
        return cls(**values)


def reject_unknown(names: list[str], valid: list[str]) -> None:
    for name in names:
        if name not in valid:
            nearest = difflib.get_close_matches(str(name), valid, n=1, cutoff=0)[0]
            raise InputError(f"unknown setting {name!r}; the nearest valid one is {nearest!r}")
