"""The only source of settings: ROS parameters, YAML files and the reference page derive from this class."""

import difflib
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from decimal import Decimal
from typing import Any

from .errors import InputError


def setting(default: Any, doc: str, least: float = 0, most: float = 1_000_000) -> Any:
    return field(default=default, metadata={"doc": doc, "least": least, "most": most})


@dataclass(frozen=True)
class Config:
    """Settings of the five stages. None is an inlier threshold: those are estimated."""

    max_tracks: int = setting(340, "Corners followed from frame to frame.", least=50, most=20_000)
    work_megapixels: float = setting(
        0.6, "Video frames are halved for work until they fit this size.", least=0.05, most=1000
    )
    dense: bool = setting(True, "Build the dense cloud and the mesh.")
    anchors: bool = setting(True, "Complete blank surfaces with shape anchors and planes.")
    anchor_database: str = setting("", "A file from `acsfm anchors build`; empty for the built-in one.")
    anchor_forest: str = setting("", "A file from `acsfm anchors train`; empty for the built-in one.")
    camera_height_m: float = setting(
        0.0, "The camera's height above the floor, as a source of scale; 0 if unknown.", most=10_000
    )
    localize: bool = setting(False, "Pose frames in a loaded map without changing it.")

    def __post_init__(self) -> None:
        for entry in fields(self):
            value: Any = getattr(self, entry.name)
            kind: Any = type(entry.default)
            if type(value) is not kind and not (kind is float and isinstance(value, int | float)):
                raise InputError(f"setting {entry.name} must be of type {kind.__name__}, not {reprlib.repr(value)}")
            least, most = entry.metadata["least"], entry.metadata["most"]
            if kind in (int, float) and not least <= value <= most:
                bound = f"at most {most:,}" if value > most else f"at least {least}"
                raise InputError(f"setting {entry.name} must be {bound}, not {Decimal(value):.9g}")

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> "Config":
        reject_unknown(list(values), [entry.name for entry in fields(cls)])
        return cls(**values)


def reject_unknown(names: list[str], valid: list[str]) -> None:
    for name in names:
        if name not in valid:
            nearest = difflib.get_close_matches(str(name), valid, n=1, cutoff=0)[0]
            raise InputError(f"unknown setting {name!r}; the nearest valid one is {nearest!r}")
