"""Shape anchors (Owens, Xiao, Torralba and Freeman, ICCV 2013): shapes from an RGB-D database complete stereo."""

from .completion import ShapeAnchors, Step
from .database import AnchorDatabase
from .forest import Forest

__all__ = ["AnchorDatabase", "Forest", "ShapeAnchors", "Step"]
