"""Single RGB-D views of many rooms: the source of the built-in anchor database."""

from collections.abc import Iterator

import numpy as np

from ..geometry.camera import Camera
from .rooms import furnished_room
from .scene import distance_to_surface
from .views import render
from .walks import look_at

STILL_CAMERA = Camera.pinhole(320, 240, 265, 265, 159.5, 119.5)
VIEWS_PER_ROOM = 4
CLEARANCE_M = 0.5


def render_stills(count: int, first_seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """BGR and depth through STILL_CAMERA, as someone standing in rooms of many sizes would take them."""
    for index in range(count):
        if index % VIEWS_PER_ROOM == 0:
            seed = first_seed + index // VIEWS_PER_ROOM
            random = np.random.default_rng(seed)
            size = random.uniform([3.5, 3.5, 2.4], [6.5, 5.5, 3.0])
            scene = furnished_room(seed, tuple(size), bare=seed % 3 > 0)
        eyes = random.uniform([-size[0] / 2, -size[1] / 2, 1.1], [size[0] / 2, size[1] / 2, 1.7], (100, 3))
        eye = eyes[np.argmax(distance_to_surface(scene, eyes) > CLEARANCE_M)]
        heading = np.arctan2(-eye[1], -eye[0]) + random.uniform(-1.6, 1.6)
        ahead = [np.cos(heading), np.sin(heading), random.uniform(-0.75, 0.1)]
        yield render(scene, look_at(eye, eye + ahead), STILL_CAMERA)
