"""The three kernels that a video spends most time in, against the machine's limit.

Operations are counted in the source, a multiply-add as two. The kernels are compiled afresh to read their assembly.
"""

import os
import tempfile

import cv2
import numpy as np

from acsfm_ros.dense.stereo import sweep
from acsfm_ros.geometry import patches
from acsfm_ros.geometry.poses import pose_from
from acsfm_ros.optimise import reprojection
from acsfm_ros.optimise.adjuster import adjust
from acsfm_ros.optimise.equations import Free
from acsfm_ros.optimise.state import State
from acsfm_ros.synthetic import CAMERA

from .common import print_table
from .machine import best_ns, peak_gflops, vector_share

RANDOM = np.random.default_rng(0)


def sweeping():
    image, *sources = RANDOM.integers(1, 256, (7, 240, 320), np.uint8)
    projections = np.tile(np.eye(3, 4) + np.eye(3, 4, 3), (len(sources), 1, 1))
    arguments = sweep.pack(sources), projections, np.zeros(image.shape, np.float32), 0.1, 32
    ns = best_ns(sweep.Reference(image).sweep, *arguments) / (32 * len(sources) * image.size)
    return "Plane sweep", "a pixel in one source at one depth", ns, 85, 1, sweep.sweep_tiles.load()


def aligning():
    """Each patch starts in its place, so it takes one step."""
    image = patches.pack(cv2.GaussianBlur(RANDOM.integers(0, 256, (480, 640), np.uint8), (0, 0), 2))
    warps = patches.upright(RANDOM.integers(20, 460, (5000, 2)) + 0.5)
    ns = best_ns(patches.find, image, patches.cut(image, warps), warps) / (len(warps) * patches.AREA)
    return "Patch alignment", "a patch's pixel, set up and stepped once", ns, 115, 1, patches.align


def adjusting(views=12, count=2000, seen_by=6):
    poses = pose_from(np.tile(np.eye(3), (views, 1, 1)), RANDOM.normal(0, 0.3, (views, 3)))
    points = RANDOM.uniform([-2, -1.5, 4], [2, 1.5, 7], (count, 3))
    point = np.repeat(np.arange(count), seen_by)
    view = (RANDOM.integers(0, views - seen_by + 1, (count, 1)) + np.arange(seen_by)).ravel()
    pixels = CAMERA.project(points[point] - poses[view, :3, 3]).astype(np.float32)
    rays = np.hstack([np.zeros((count, 3)), points, np.ones((count, 1))]) / np.linalg.norm(points, axis=1)[:, None]
    seen = reprojection.Reprojection(view, point, pixels, np.zeros(views, int), np.ones(views), np.zeros((count, 2)))

    def step():
        adjust(State(poses, rays, CAMERA.lens[None]), Free(np.arange(views)), seen, iterations=1)

    operations = 2 * 190 + 36 + 108 + 72 + 90 + 108 * (seen_by + 1) + 36
    return (
        "Bundle adjustment",
        "an observation in one step, float64",
        best_ns(step) / len(view),
        operations,
        0.5,
        reprojection.measure.load(),
    )


if __name__ == "__main__":
    cache = tempfile.TemporaryDirectory()
    os.environ["NUMBA_CACHE_DIR"] = cache.name
    peak, rows = peak_gflops(), []
    for name, unit, ns, operations, width, compiled in (sweeping(), aligning(), adjusting()):
        share = f"{operations / ns / (width * peak):.0%}"
        rows.append([name, unit, ns, vector_share(compiled), round(operations / ns), share])
    header = ["Kernel", "Unit of work", "ns", "Vector instructions", "GFLOP/s", f"Of the peak ({peak:.0f} in float32)"]
    print_table("The hottest kernels", header, rows)
