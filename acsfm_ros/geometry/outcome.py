"""What two views can tell."""

from enum import IntEnum


class Outcome(IntEnum):
    NONE_YET = 0
    GENERAL = 1
    PLANAR = 2
    """One plane explains the matches, which leaves up to two poses."""
    ROTATION_ONLY = 3
    """A rotation explains the matches, which leaves the translation unknown."""
