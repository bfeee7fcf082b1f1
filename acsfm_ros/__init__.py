"""Camera poses and dense geometry from hand-held video."""

from .geometry.camera import Camera

__all__ = ["Camera"]
