"""Rendered rooms with exact poses and depth, for the demo, the tests and the built-in anchor database."""

from .materials import BLANK, BOOKS, FABRIC, PLANKS, POSTER, STONE, WOOD, Material
from .rooms import building, corridor, furnished_room
from .scene import Box, distance_to_surface, footprint
from .views import CAMERA, Effects, Walk, render, render_building_walk, render_walk
from .walks import look_at, walk_through

__all__ = [
    "BLANK",
    "BOOKS",
    "CAMERA",
    "FABRIC",
    "PLANKS",
    "POSTER",
    "STONE",
    "WOOD",
    "Box",
    "Effects",
    "Material",
    "Walk",
    "building",
    "corridor",
    "distance_to_surface",
    "footprint",
    "furnished_room",
    "look_at",
    "render",
    "render_building_walk",
    "render_walk",
    "walk_through",
]
