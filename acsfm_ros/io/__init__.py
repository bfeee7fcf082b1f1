"""Between the user's files and the stages: inputs, calibrations, the map file and the exports."""

from .sources.inputs import open_source
from .sources.source import Source

__all__ = ["Source", "open_source"]
