from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml

from acsfm_ros.io.export.grid import FREE, OCCUPIED, UNKNOWN, occupancy_grid, write_grid
from acsfm_ros.records import DepthMap, Origin
from acsfm_ros.synthetic import CAMERA, Box, footprint, look_at, render

SMALL = CAMERA.resized(160, 120)
WALLS = [Box((x, 0, 1.3), (0.2, 6, 2.6)) for x in (-3.1, 3.1)] + [Box((0, y, 1.3), (6, 0.2, 2.6)) for y in (-2.1, 2.1)]
ROOM = [*WALLS, Box((0, 0, -0.1), (7, 7, 0.2)), Box((0, 0, 2.7), (7, 7, 0.2)), Box((1.8, 1, 0.35), (0.8, 0.8, 0.7))]


def views(height_m, floor_z=0.0, noise=0.01):
    random, maps = np.random.default_rng(0), []
    for number, angle in enumerate(np.linspace(0, 4 * np.pi, 48)):
        eye = np.array([angle / 6 - 1.5, -0.3, height_m])
        pose = look_at(eye, eye + np.array([np.cos(angle), np.sin(angle), -0.36]))
        image, depth = render(ROOM, pose, SMALL)
        depth = depth * (1 + noise * random.standard_normal(depth.shape, np.float32))
        pose[2, 3] += floor_z
        maps.append(DepthMap(number, 0, 0, SMALL, pose, depth, depth * 0 + 1, np.zeros(depth.shape, np.uint8), image))
    return maps


def centres(grid, value):
    return (np.argwhere(grid.cells == value)[:, ::-1] + 0.5) * grid.resolution_m + grid.origin[:2]


@pytest.mark.parametrize(("height_m", "floor_z"), [(0.4, 0), (1.4, -1.4)])
def test_walls_are_occupied_and_nothing_inside_an_obstacle_is_free(height_m, floor_z):
    grid = occupancy_grid(views(height_m, floor_z))
    free, occupied = centres(grid, FREE), centres(grid, OCCUPIED)
    assert grid.origin[2] == pytest.approx(floor_z, abs=0.03)
    assert len(free) * grid.resolution_m**2 > 15
    assert not footprint(ROOM, free).any()
    assert footprint(ROOM, occupied, margin_m=0.15).mean() > 0.99
    wall = np.column_stack([np.linspace(-2.9, 2.9, 100), np.full(100, -2)])
    assert (np.linalg.norm(wall[:, None] - occupied, axis=2).min(1) < 0.05).all()


def test_transferred_depth_adds_obstacles_and_frees_nothing():
    grid = occupancy_grid([replace(view, source=view.source + np.uint8(Origin.ANCHOR)) for view in views(0.4)])
    assert len(centres(grid, OCCUPIED)) > 300 and not len(centres(grid, FREE))


def test_rays_over_an_unmeasured_box_do_not_free_it():
    blind = views(1.4, noise=0)
    for view in blind:
        view.depth[view.depth != render(ROOM[:-1], view.world_from_cam, SMALL)[1]] = np.nan
    assert not footprint(ROOM, centres(occupancy_grid(blind), FREE), margin_m=-0.03).any()


def test_a_reflection_frees_nothing_behind_the_wall():
    mirrored = views(0.4)
    for view in mirrored[5:8]:
        view.depth[30:40, 70:90] *= 1.8
    assert np.abs(centres(occupancy_grid(mirrored), FREE)[:, 1]).max() < 2


def test_files_read_back_by_the_rules_of_nav2s_map_server(tmp_path):
    write_grid(tmp_path, grid := occupancy_grid(views(0.4)))
    fields = yaml.safe_load((tmp_path / "map.yaml").read_text())
    chance = 1 - cv2.imread(str(tmp_path / fields["image"]), cv2.IMREAD_UNCHANGED)[::-1] / 255
    cells = np.select([chance > fields["occupied_thresh"], chance < fields["free_thresh"]], [OCCUPIED, FREE], UNKNOWN)
    assert (cells == grid.cells).all() and len(np.unique(cells)) == 3
    assert (fields["negate"], fields["resolution"]) == (0, 0.05)
    assert fields["origin"] == pytest.approx([*grid.origin[:2], 0])
