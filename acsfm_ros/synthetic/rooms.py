"""Seeded rooms. The floor's top is z = 0, and the first room is centred on the origin."""

import numpy as np

from .furniture import CLOTHS, PAINTS, WOODS, Site, clutter, line_wall, picture, table
from .materials import BLANK, FABRIC, PLANKS, STONE
from .scene import Box, Triple

ROOM_M = (6.0, 5.0, 2.7)
WALL_M = 0.1
DOORWAY_M = 1.3


def _shell(site: Site, size: Triple, doorways: tuple[bool, ...], bare: bool) -> list[tuple[Site, float]]:
    """Add a floor, a ceiling and walls within `size`: south, east, north, west. Gives each stretch of free wall."""
    x, y, height = (-size[0] / 2, size[0] / 2), (-size[1] / 2, size[1] / 2), size[2]
    blank_floor = bare and site.random.random() < 0.5
    site.add(x, y, (-WALL_M, 0), BLANK if blank_floor else PLANKS, site.pick(WOODS))
    site.add(x, y, (height, height + WALL_M), BLANK, (250, 250, 248))
    paint, stone_wall, stretches = site.pick(PAINTS), -1 if bare else site.random.integers(4), []
    for side, has_doorway in enumerate(doorways):
        length, across = size[side % 2], size[1 - side % 2]
        wall = site.moved(0, 0, side * np.pi / 2).moved(-length / 2, WALL_M - across / 2)
        look = (STONE, (190, 160, 140)) if side == stone_wall else (BLANK, paint)
        left, right = (length - DOORWAY_M) / 2, (length + DOORWAY_M) / 2
        if has_doorway:
            wall.add((left, right), (-WALL_M, 0), (2.1, height), *look)
        for start, end in [(0, left), (right, length)] if has_doorway else [(0, length)]:
            wall.add((start, end), (-WALL_M, 0), (0, height), *look)
            wall.add((start, end), (0, 0.015), (0, 0.09), BLANK, (240, 238, 232))
            start = start or 0.6
            stretches.append((wall.moved(start, 0), end - start - WALL_M))
    return stretches


def _rug(site: Site) -> None:
    site.add((-1.2, 1.2), (-0.85, 0.85), (0, 0.01), FABRIC, site.pick(CLOTHS))


def furnished_room(seed: int = 0, size: Triple = ROOM_M, bare: bool = False) -> list[Box]:
    """Furniture along the walls and a low table in the middle. A `bare` room has more blank surface."""
    site = Site([], np.random.default_rng(seed), 0, 0)
    for wall, length in _shell(site, size, (False,) * 4, bare):
        line_wall(wall, length, 1.5 if bare else 0.35)
    if not bare:
        _rug(site)
    middle = site.moved(0, 0, site.random.uniform(-0.4, 0.4)).moved(-0.6, -0.35)
    table(middle, 1.2, 0.7, 0.5)
    clutter(middle, 1.2, 0.7, 0.5)
    return site.scene


def building(columns: int, rows: int, seed: int = 0) -> list[Box]:
    """A grid of different rooms, ROOM_M apart, with a doorway in the middle of every shared wall."""
    site = Site([], np.random.default_rng(seed), 0, 0)
    for column in range(columns):
        for row in range(rows):
            room = site.moved(column * ROOM_M[0], row * ROOM_M[1])
            for wall, length in _shell(
                room, ROOM_M, (row > 0, column < columns - 1, row < rows - 1, column > 0), False
            ):
                line_wall(wall, length, 0.25)
            _rug(room)
    return site.scene


def corridor(length_m: float = 20.0, width_m: float = 2.2, seed: int = 0) -> list[Box]:
    """A passage hung with pictures, along x from -1 to length_m - 1."""
    site = Site([], np.random.default_rng(seed), length_m / 2 - 1, 0)
    for wall, length in _shell(site, (length_m, width_m + 2 * WALL_M, ROOM_M[2]), (False,) * 4, False):
        for at in np.arange(0, length - 1.2, 1.3):
            picture(wall.moved(at, 0), 1.2, site.random.uniform(0.7, 1.3))
    return site.scene
