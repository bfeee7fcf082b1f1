"""The one map under video and photos: its storage, its edits, and how it is adjusted."""

from .edits import Map

__all__ = ["Map"]
