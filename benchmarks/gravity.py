"""Which way is up, and metres from the camera's height: `python -m benchmarks.gravity [PART ...]`."""

import functools
import sys
from dataclasses import replace
from itertools import islice

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from acsfm_ros import Camera, Config, NoReconstruction, Reconstructor
from acsfm_ros.geometry.poses import Trajectory, fit_similarity, pose_from, scale_of, transform
from acsfm_ros.io import open_source
from acsfm_ros.io.tum import read_tum
from acsfm_ros.records import Frame
from support.paths import DATA

from .common import print_table

TRUE_UP = {"fountain": (0, 0, -1), "herzjesu": (0, 0, -1), "tsukuba": (0, -1, 0)}
"""In the frame of the truth. Otherwise it is the normal of the floor in the sensor's depth, or else z."""
SHORT = 75
"""Frames of an altered clip."""


def load(name):
    folder = DATA / name
    camera = Camera.from_file(folder / "camera.yaml") if (folder / "camera.yaml").exists() else None
    source = open_source(folder / "images" if (folder / "images").is_dir() else folder / "video.mp4", camera)
    return source, read_tum(folder / "groundtruth.tum")


def mapped(frames, height_m=0.0, photos=None):
    with Reconstructor(config=Config(dense=False, camera_height_m=height_m), photos=photos) as reconstructor:
        try:
            return reconstructor.run(frames)
        except NoReconstruction:
            return None


@functools.cache
def true_up(name):
    """With depth: the normal of the largest roughly level plane that has next to nothing beneath it."""
    files = sorted((DATA / name / "depth").glob("*.png"))
    if not files:
        return np.array(TRUE_UP.get(name, (0, 0, 1)), float)
    camera, truth, points = Camera.from_file(DATA / name / "camera.yaml"), load(name)[1], []
    for file in files[:: len(files) // 40 + 1]:
        depth = cv2.imread(str(file), cv2.IMREAD_UNCHANGED)[::16, ::16] / 1000
        v, u = np.nonzero((depth > 0) & (depth < 4))
        rays = np.column_stack([16 * u, 16 * v, np.ones(len(u))]) @ np.linalg.inv(camera.matrix).T
        points.append(transform(truth.at(float(file.stem)), rays * depth[v, u, None]))
    points, head = np.vstack(points), -truth.world_from_cam[:, :3, 1].mean(axis=0)
    a, b, c = points[np.random.default_rng(0).integers(len(points), size=(3, 30_000))]
    normals = np.cross(b - a, c - a)
    normals *= (np.sign(normals @ head) / (np.linalg.norm(normals, axis=1) + 1e-12))[:, None]
    level = normals @ head > 0.7 * np.linalg.norm(head)
    gaps = points[::20] @ normals[level].T - (normals * a)[level].sum(axis=1)
    best = ((abs(gaps) < 0.02).sum(axis=0) - 3 * (gaps < -0.1).sum(axis=0)).argmax()
    normal, centre = normals[level][best], a[level][best]
    for _ in range(5):
        floor = points[abs((points - centre) @ normal) < 0.03]
        normal, centre = np.linalg.eigh(np.cov(floor.T))[1][:, 0], floor.mean(axis=0)
    return normal * np.sign(normal @ head)


def paired(ours, truth):
    return ours.world_from_cam, np.array([truth.at(time, slack_s=0.1) for time in ours.times])


def tilt_deg(ours, truth, up, by_path=False):
    """The angle of our z from the true up, after the best rotation of the orientations or else of the path."""
    mine, theirs = paired(ours, truth)
    if by_path:
        similarity = fit_similarity(mine[:, :3, 3], theirs[:, :3, 3])
        turn = similarity[:3, :3] / scale_of(similarity)
    else:
        turn = Rotation.from_matrix(theirs[:, :3, :3] @ mine[:, :3, :3].swapaxes(1, 2)).mean().as_matrix()
    return float(np.degrees(np.arccos(min(up @ turn[:, 2], 1))))


def metres_row(result, truth):
    """Whether it is metric, its error and the stated one in percent, and what became of the height."""
    mine, theirs = paired(result.trajectory, truth)
    off = 100 * abs(float(scale_of(fit_similarity(mine[:, :3, 3], theirs[:, :3, 3]))) - 1)
    quality = result.sparse.quality
    return [*((off, quality.scale_percent) if result.sparse.metric else ("", "")), quality.aids["camera_height"]]


def sideways(source):
    for number, frame in enumerate(source):
        yield Frame.from_image(np.rot90(frame.colour(), (0, 1, 3)[number % 3]).copy(), frame.time)


def whole():
    heights, rows, metres = {"kitchen": 1.42, "lounge": 1.63, "street": 1.65}, [], []
    for name in ("machine_hall", "avenue", "survey", "kitchen", "lounge", "cabinet", "herzjesu", "tsukuba", "street"):
        source, truth = load(name)
        result = mapped(source, heights.get(name, 0.0))
        if name in heights:
            metres.append([name, heights[name], *metres_row(result, truth)])
        if name != "street":  # its truth's frame is the first camera's, which is not level
            ours, online, by_path = result.trajectory, result.online, name == "survey"
            early = Trajectory(online.times[30:60], online.world_from_cam[30:60])
            tilts = [tilt_deg(each, truth, true_up(name), by_path) if len(each) else "" for each in (ours, early)]
            rows.append([name, tilts[0], result.sparse.quality.gravity_deg, "" if result.facts["photos"] else tilts[1]])
    source, truth = load("fountain")
    result = mapped(sideways(source), photos=True)
    tilt = tilt_deg(result.trajectory, truth, true_up("fountain"), by_path=True)
    rows.append(["fountain, two thirds sideways", tilt, result.sparse.quality.gravity_deg, ""])
    print_table("Gravity (≤ 3°)", ["Input", "Error, °", "Stated, °", "As published, poses 30 to 60, °"], rows)
    header = ["Clip", "Height, m", "Error, %", "Stated, %", "The height was"]
    print_table("--camera-height (within 5%, or not metric)", header, metres)


def altered(name, start):
    """Four short stretches in a row, as (images, camera, true poses): reversed, mirrored, cropped and rolled by 20°."""
    source, truth = load(name)
    frames, flip = islice(source, start, None), np.diag([-1.0, 1, 1, 1])
    for kind in ("reversed", "mirrored", "cropped", "rolled"):
        clip = [(frame.grey.copy(), truth.at(frame.time, slack_s=0.1)) for frame in islice(frames, SHORT)]
        images, poses, camera = [image for image, _ in clip], np.array([pose for _, pose in clip]), source.camera
        camera = camera.resized(*images[0].shape[::-1])
        if kind == "reversed":
            yield images[::-1], camera, poses[::-1]
        elif kind == "mirrored":
            distortion = tuple(np.multiply(camera.distortion, [1, 1, 1, -1, 1]))
            mirror = replace(camera, cx=camera.width - 1 - camera.cx, distortion=distortion)
            yield [cv2.flip(image, 1) for image in images], mirror, poses @ flip
        else:
            roll = Rotation.from_euler("z", 20 * (kind == "rolled"), degrees=True).as_matrix()
            width, height = int(0.65 * min(camera.width, 2 * camera.height)), int(0.65 * camera.height)
            crop = Camera.pinhole(width, height, camera.fx, camera.fy, width / 2, height / 2)
            lens = camera.matrix, np.array(camera.distortion)
            maps = cv2.initUndistortRectifyMap(*lens, roll.T, crop.matrix, crop.size, cv2.CV_32FC1)
            yield (
                [cv2.remap(image, *maps, cv2.INTER_LINEAR) for image in images],
                crop,
                poses @ pose_from(roll, [0] * 3),
            )


def short():
    rows, claims, runs = [], [], 0
    for name, start in (("machine_hall", 0), ("kitchen", 100), ("kitchen", 500), ("lounge", 0), ("avenue", 0)):
        rows.append([f"{name} from frame {start}"])
        for images, camera, poses in altered(name, start):
            mirror = np.diag([np.sign(np.linalg.det(poses[0])), 1, 1, 1])
            truth, up = Trajectory(np.arange(len(images)) / 30, mirror @ poses), mirror[:3, :3] @ true_up(name)
            frames = [Frame.from_image(image, time, camera) for image, time in zip(images, truth.times)]
            height_m = {"kitchen": 1.42, "lounge": 1.63}.get(name, 0.0)
            if not (result := mapped(frames, height_m, photos=False)):
                rows[-1].append("no map")
                continue
            rows[-1].append(f"{tilt_deg(result.trajectory, truth, up):.1f} ({result.sparse.quality.gravity_deg:.1f})")
            runs += bool(height_m)
            claims += [metres_row(result, truth)[0]] if result.sparse.metric else []
    title = f"Gravity of {SHORT} frames: the error and, in brackets, the stated one, in degrees"
    print_table(title, ["Clip", "Reversed", "Mirrored", "Cropped", "Cropped and rolled"], rows)
    row = [runs, len(claims), max(claims, default="")]
    print_table("Those of kitchen and lounge with --camera-height", ["Runs", "Metric", "Worst error, % (≤ 5)"], [row])


if __name__ == "__main__":
    for part in sys.argv[1:] or ["whole", "short"]:
        globals()[part]()
