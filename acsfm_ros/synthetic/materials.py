"""Procedural textures: sums of mosaics whose cells take hashed colours, so that no part of a surface repeats."""

import math
from typing import NamedTuple


class Layer(NamedTuple):
    """One mosaic. On an upright face, width is horizontal."""

    width_m: float
    height_m: float
    turn: float
    """The angle of its grid, in radians."""
    softness: float
    """The share of a cell over which neighbours blend: 0 gives sharp corners, 1 smooth noise."""
    grey: float
    """The range of its brightness, relative to the box's colour."""
    hue: float = 0.0
    """The range of each colour channel on its own."""


Material = tuple[Layer, ...]

BLANK: Material = (Layer(1.7, 1.3, 0.5, 1, 0.07),)
POSTER: Material = (
    Layer(0.31, 0.23, 0.45, 0, 0.7, 0.8),
    Layer(0.09, 0.13, -0.3, 0, 0.65, 0.2),
    Layer(0.041, 0.033, 1.0, 0, 0.4),
    Layer(0.012, 0.015, 0.2, 0.3, 0.2),
)
STONE: Material = (
    Layer(0.45, 0.2, 0, 0, 0.35, 0.05),
    Layer(0.11, 0.08, 0.6, 0.1, 0.3),
    Layer(0.031, 0.037, 1.2, 0.1, 0.3),
    Layer(0.012, 0.011, 0.3, 0.5, 0.2),
)
PLANKS: Material = (
    Layer(0.55, 0.11, 0, 0, 0.5, 0.06),
    Layer(0.13, 0.023, 0.03, 0.4, 0.3),
    Layer(0.03, 0.011, 0, 1, 0.2),
)
WOOD: Material = (Layer(0.5, 0.06, 0.04, 1, 0.3), Layer(0.09, 0.014, -0.03, 0.8, 0.3))
FABRIC: Material = (
    Layer(0.16, 0.16, math.pi / 4, 0, 0.4, 0.15),
    Layer(0.047, 0.053, 0.1, 0.1, 0.35),
    Layer(0.014, 0.014, 0.5, 0.5, 0.25),
)
BOOKS: Material = (Layer(0.037, 1.0, 0, 0, 1.1, 0.7), Layer(0.074, 0.06, 0, 0, 0.5), Layer(0.012, 0.017, 0, 0.2, 0.3))
