"""Which way is up, for video and photos alike."""

from .estimate import Gravity, from_mount, from_scene
from .segments import find_segments

__all__ = ["Gravity", "find_segments", "from_mount", "from_scene"]
