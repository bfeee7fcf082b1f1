"""The time of the estimators' hot kernels, how much of their arithmetic is in vectors, and the machine's limit.

Instructions are counted in x86 assembly. Operations per match are counted in the source, a multiply-add as two.
"""

import numba
import numpy as np

from acsfm_ros.acransac import models
from acsfm_ros.acransac.matches import BLOCK, LANES, TARGET
from acsfm_ros.acransac.run import Matches
from acsfm_ros.geometry.solvers import absolute, essential, projective
from acsfm_ros.geometry.solvers.memory import past, start_of
from acsfm_ros.geometry.solvers.vectors import MODEL_SIZE
from support.match_scenes import PINHOLE, make_scene

from .common import print_table
from .machine import best_ns, peak_gflops, vector_share

COUNT, REPEATS = 1024, 2000
residuals = models.residuals


@numba.njit
def score(kind, model, blocks, errors):
    for _ in range(REPEATS):
        for b in range(COUNT // LANES):
            block = past(start_of(blocks), b * BLOCK)
            residuals(kind, start_of(model), block, past(block, TARGET), 1.0, start_of(errors))


def solver_ns(solver, source, target):
    @numba.njit
    def solve_all(source, target, out):
        for i in range(COUNT):
            solver(past(start_of(source), 3 * i), past(start_of(target), 3 * i), start_of(out))

    return best_ns(solve_all, source, target, np.zeros(10 * MODEL_SIZE)) / COUNT


if __name__ == "__main__":
    scene = make_scene(0, COUNT + 7, share=0.3)
    rays1, rays2 = PINHOLE.bearings(scene.pixels1), PINHOLE.bearings(scene.pixels2)
    solvers = [
        (s, rays1) for s in (essential.solve_essential, projective.solve_fundamental, projective.solve_homography)
    ]
    solvers += [(s, scene.points) for s in (absolute.solve_pose, absolute.solve_pose_and_focal)]
    rows = [[s.__name__, round(solver_ns(s, source, rays2)), vector_share(s)] for s, source in solvers]
    print_table("Minimal solvers", ["solver", "ns per sample", "vector instructions"], rows)

    peak = peak_gflops()
    blocks = Matches(scene.pixels1, scene.pixels2, PINHOLE, PINHOLE, True, None).blocks
    model, rows = np.random.default_rng(0).normal(size=MODEL_SIZE).astype(np.float32), []
    for name, operations in (("ESSENTIAL", 114), ("FUNDAMENTAL", 65), ("HOMOGRAPHY", 39)):
        ns = best_ns(score, getattr(models, name), model, blocks, np.empty(LANES, np.float32)) / (REPEATS * COUNT)
        rows.append(
            [name.lower(), ns, vector_share(residuals), round(operations / ns), f"{operations / ns / peak:.0%}"]
        )
    header = ["residuals", "ns per match", "vector instructions", "GFLOP/s", f"of the measured peak, {peak:.0f}"]
    print_table(f"Scoring {COUNT} matches", header, rows)
