"""Pieces of furniture, each built in its own frame: x along the wall from its left end, y into the room, z up."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .materials import BLANK, BOOKS, FABRIC, POSTER, STONE, WOOD, Material
from .scene import Box, Triple

Span = tuple[float, float]
WOODS = [(150, 105, 65), (185, 145, 100), (105, 72, 50), (200, 170, 125)]
CLOTHS = [(70, 105, 140), (165, 80, 65), (90, 125, 100), (190, 150, 75), (125, 120, 130)]
PAINTS = [(226, 220, 205), (205, 215, 218), (222, 208, 190), (205, 214, 198), (228, 226, 222)]
DARK = (45, 45, 50)


@dataclass(frozen=True)
class Site:
    """A place and direction on the floor, from which boxes are added to a scene."""

    scene: list[Box]
    random: np.random.Generator
    x: float
    y: float
    yaw: float = 0.0

    def moved(self, x: float, y: float, turn: float = 0.0) -> "Site":
        cos, sin = np.cos(self.yaw), np.sin(self.yaw)
        return Site(self.scene, self.random, self.x + cos * x - sin * y, self.y + sin * x + cos * y, self.yaw + turn)

    def add(self, x: Span, y: Span, z: Span, material: Material, colour: Triple) -> None:
        middle, size = self.moved(sum(x) / 2, sum(y) / 2), (x[1] - x[0], y[1] - y[0], z[1] - z[0])
        texture = int(self.random.integers(2**20))
        self.scene.append(Box((middle.x, middle.y, sum(z) / 2), size, material, texture, colour, self.yaw))

    def pick(self, colours: list[tuple[int, int, int]]) -> Triple:
        return colours[self.random.integers(len(colours))]


def picture(site: Site, width: float, bottom: float) -> None:
    side, top = site.random.uniform(0.08, 0.2) * width, min(bottom + site.random.uniform(0.6, 0.95), 2.4)
    site.add((side, width - side), (0, 0.025), (bottom, top), BLANK, site.pick([DARK, *WOODS]))
    site.add((side + 0.04, width - side - 0.04), (0, 0.03), (bottom + 0.04, top - 0.04), POSTER, (160, 150, 140))


def clutter(site: Site, width: float, depth: float, height: float) -> None:
    """Boxes and books on a surface."""
    for x in np.arange(0.2, width - 0.15, 0.4):
        half, tall = site.random.uniform(0.06, 0.13), site.random.uniform(0.04, 0.28)
        spot = site.moved(x, depth * site.random.uniform(0.35, 0.65), site.random.uniform(-0.6, 0.6))
        spot.add((-half, half), (-0.08, 0.08), (height, height + tall), POSTER, site.pick(CLOTHS + PAINTS))


def table(site: Site, width: float, depth: float, height: float) -> None:
    wood = site.pick(WOODS)
    site.add((0, width), (0, depth), (height - 0.04, height), WOOD, wood)
    for x in (0.03, width - 0.08):
        for y in (0.03, depth - 0.08):
            site.add((x, x + 0.05), (y, y + 0.05), (0, height - 0.04), WOOD, wood)


def shelves(site: Site, width: float) -> None:
    wood, levels = site.pick(WOODS), int(site.random.integers(4, 7))
    for x in (0, width - 0.03):
        site.add((x, x + 0.03), (0, 0.34), (0, 0.36 * levels + 0.07), WOOD, wood)
    for level in range(levels + 1):
        z = 0.04 + 0.36 * level
        site.add((0.03, width - 0.03), (0, 0.33), (z, z + 0.03), WOOD, wood)
        if level < levels:
            left, right, tall = site.random.uniform([0.03, 0.7 * width, 0.22], [0.2, width - 0.03, 0.31])
            site.add((left, right), (0, 0.28), (z + 0.03, z + tall), BOOKS, (140, 120, 110))


def sofa(site: Site, width: float) -> None:
    cloth = site.pick(CLOTHS)
    site.add((0.16, width - 0.16), (0.22, 0.82), (0.06, 0.44), FABRIC, cloth)
    site.add((0.16, width - 0.16), (0, 0.22), (0.06, 0.86), FABRIC, cloth)
    for x in (0, width - 0.16):
        site.add((x, x + 0.16), (0, 0.84), (0, 0.62), FABRIC, cloth)
    site.moved(0.22, 0.3, -0.15).add((0, 0.38), (0, 0.12), (0.44, 0.78), POSTER, site.pick(PAINTS))
    picture(site, width, 1.15)


def cabinet(site: Site, width: float) -> None:
    height, doors = site.random.uniform(0.7, 1.1), max(round(width / 0.5), 1)
    material, colour = (BLANK, site.pick(PAINTS)) if site.random.random() < 0.5 else (WOOD, site.pick(WOODS))
    site.add((0.01, width - 0.01), (0, 0.43), (0, height - 0.03), BLANK, DARK)
    site.add((0, width), (0, 0.47), (height - 0.03, height), STONE, (170, 165, 155))
    for x in (0, width - 0.015):
        site.add((x, x + 0.015), (0, 0.44), (0, height - 0.03), material, colour)
    for left in np.arange(doors) * width / doors:
        site.add((left + 0.006, left + width / doors - 0.006), (0.43, 0.45), (0.07, height - 0.04), material, colour)
        site.add((left + 0.05, left + 0.07), (0.45, 0.47), (height - 0.28, height - 0.12), BLANK, DARK)
    clutter(site, width, 0.45, height)
    picture(site, width, height + 0.4)


def desk(site: Site, width: float) -> None:
    table(site, width, 0.65, 0.75)
    site.add((0.15, 0.75), (0.15, 0.18), (0.86, 1.24), BLANK, DARK)
    site.add((0.17, 0.73), (0.18, 0.183), (0.88, 1.22), POSTER, (110, 140, 170))
    site.add((0.4, 0.5), (0.1, 0.15), (0.75, 0.95), BLANK, DARK)
    clutter(site.moved(0.75, 0), width - 0.75, 0.65, 0.75)
    chair = site.moved(0.3, 0.45, site.random.uniform(-0.3, 0.1))
    table(chair, 0.44, 0.44, 0.46)
    chair.add((0, 0.44), (0.4, 0.44), (0.46, 0.9), FABRIC, site.pick(CLOTHS))
    picture(site, width, 1.45)


def door(site: Site, width: float) -> None:
    site.add((0, width), (0, 0.03), (0, 2.1), WOOD, site.pick(WOODS))
    site.add((0.07, width - 0.07), (0, 0.04), (0.01, 2.03), BLANK, site.pick(PAINTS))
    site.add((0.12, 0.25), (0.04, 0.08), (1.0, 1.03), BLANK, DARK)
    picture(site.moved(0.15, 0.04), width - 0.3, 1.2)


PIECES: list[tuple[Callable[[Site, float], None], Span]] = [
    (shelves, (0.8, 1.3)),
    (sofa, (1.5, 2.0)),
    (cabinet, (0.9, 1.6)),
    (desk, (1.2, 1.5)),
    (shelves, (0.7, 1.0)),
    (door, (0.9, 1.0)),
]
"""Each piece, with the range of its width."""


def line_wall(site: Site, length: float, gap_m: float) -> None:
    """Stand pieces along a wall, up to `gap_m` apart."""
    at = 0.0
    for index in site.random.permutation(len(PIECES)):
        build, widths = PIECES[index]
        width, gap = site.random.uniform(*widths), site.random.uniform(0.05, gap_m)
        if at + gap + width <= length:
            build(site.moved(at + gap, 0), width)
            at += gap + width
    if length - at > 0.6:
        picture(site.moved(at, 0), length - at, 1.1)
