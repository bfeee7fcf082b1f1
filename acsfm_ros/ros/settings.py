"""The nodes' parameters: the stages' settings and a few of the host's. Every node accepts all of them."""

import os
from dataclasses import dataclass, fields
from pathlib import Path

from ..config import Config, setting


@dataclass(frozen=True)
class Parameters(Config):
    source: str = setting("", "A video, image folder, bag or camera device to read; empty for the image topic.")
    source_topic: str = setting("", "The image topic in a bag given as `source`, if it has several.")
    source_speed: float = setting(1.0, "The most times faster than real time to read `source`; 0 for no limit.")
    camera_file: str = setting("", "A calibration file, which overrides `camera_info`.")
    mask_file: str = setting("", "An image that is black where the frames are to be ignored.")
    output_dir: str = setting("", "Where the map is kept and `save` writes; empty for `acsfm` in ROS's home folder.")
    map_file: str = setting("", "A map to continue, or to localise in; empty for a new one in `output_dir`.")
    map_frame: str = setting("map", "The frame of all outputs.")
    odom_frame: str = setting("odom", "The odometry's frame in TF, where there is no `odom` topic to name it.")
    camera_frame: str = setting("acsfm_camera", "Our own name for the optical frame. No other node may publish it.")
    transform_tolerance_s: float = setting(0.2, "How far ahead map→odom is dated, so that lookups need not wait.")

    @property
    def config(self) -> Config:
        values = {entry.name: getattr(self, entry.name) for entry in fields(Config)}
        files = {name: os.path.expanduser(values[name]) for name in ("anchor_database", "anchor_forest")}
        return Config(**values | files)


def ros_home() -> Path:
    return path_of(os.environ.get("ROS_HOME") or "~/.ros")


def path_of(parameter: str) -> Path:
    """No shell has expanded a `~` in a parameter."""
    return Path(os.path.expanduser(parameter))
