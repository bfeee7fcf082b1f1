"""The real clips that have truth, altered at random. A seed names one clip."""

import functools
from dataclasses import dataclass, replace

import av
import cv2
import numpy as np
from scipy.special import ndtri

from acsfm_ros import Camera
from acsfm_ros.io import open_source
from acsfm_ros.io.tum import read_tum
from acsfm_ros.records import Frame
from support.paths import DATA

from .common import RUNS

CLIPS = ("kitchen", "lounge", "rotation", "street", "tsukuba", "machine_hall", "avenue", "living_room", "street_imu")
PLACE_OF = {"street_imu": "street"}
MOVING = {"machine_hall": 330}
"""So many first frames of the clip are moved by hand. After them it lies still, and there is nothing to reconstruct."""
FRAMES = (80, 180)
PICTURES = ("fountain/images/0003.jpg", "herzjesu/images/0003.jpg", "castle/images/0004.jpg")


@dataclass(frozen=True)
class Clip:
    label: str
    images: list
    camera: Camera
    truth: np.ndarray
    """(n, 4, 4): world_from_cam of each image."""
    period_s: float

    def frames(self):
        return (Frame.from_image(image, n * self.period_s, self.camera) for n, image in enumerate(self.images))

    def part(self, which, label=""):
        return replace(self, label=self.label + label, images=self.images[which], truth=self.truth[which])

    def changed(self, label, images, **more):
        return replace(self, label=f"{self.label}, {label}", images=list(images), **more)


@functools.cache
def whole(name):
    """The clip's grey frames are decoded once, into a file that all processes map."""
    path, truth = RUNS / "frames" / f"{name}.npy", read_tum(DATA / name / "groundtruth.tum")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, [frame.grey.copy() for frame in open_source(DATA / name / "video.mp4")])
    images, camera = list(np.asarray(np.load(path, mmap_mode="r"))), Camera.from_file(DATA / name / "camera.yaml")
    return Clip(name, images, camera, truth.world_from_cam, float(np.diff(truth.times).mean()))


def excerpt(name, rng, frames=FRAMES, step=1):
    """From a random start, forward or backward."""
    clip = whole(name)
    total = MOVING.get(name, len(clip.images))
    length = min(step * int(rng.integers(*frames)), int(total * rng.uniform(0.75, 1)))
    start = int(rng.integers(total - length + 1))
    clip = clip.part(slice(start, start + length, step), f" {start}+{length}")
    clip = replace(clip, period_s=step * clip.period_s)
    return clip.part(slice(None, None, -1), " backward") if rng.random() < 0.5 else clip


def mirrored(clip):
    camera, flip = clip.camera, np.diag([-1.0, 1, 1, 1])
    distortion = tuple(np.multiply(camera.distortion, [1, 1, 1, -1, 1]))
    camera = replace(camera, cx=camera.width - 1 - camera.cx, distortion=distortion)
    images = (cv2.flip(image, 1) for image in clip.images)
    return clip.changed("mirrored", images, camera=camera, truth=flip @ clip.truth @ flip)


def cropped(clip, rng):
    camera = clip.camera
    width, height = (int(side * rng.uniform(0.75, 0.95)) // 2 * 2 for side in camera.size)
    left, top = int(rng.integers(camera.width - width)), int(rng.integers(camera.height - height))
    camera = replace(camera, width=width, height=height, cx=camera.cx - left, cy=camera.cy - top)
    images = (image[top : top + height, left : left + width].copy() for image in clip.images)
    return clip.changed(f"cropped to {width}x{height}", images, camera=camera)


def encoded(clip, rng):
    """As H.264 at an everyday quality."""
    crf, encoder, decoder = (
        rng.integers(20, 29),
        av.CodecContext.create("libx264", "w"),
        av.CodecContext.create("h264", "r"),
    )
    encoder.width, encoder.height = clip.camera.size
    encoder.pix_fmt, encoder.framerate, encoder.thread_count, decoder.thread_count = "yuv420p", 30, 1, 1
    encoder.options = {"crf": str(crf), "preset": "superfast"}
    frames = [av.VideoFrame.from_ndarray(image, "gray").reformat(format="yuv420p") for image in clip.images]
    packets = [packet for frame in [*frames, None] for packet in encoder.encode(frame)]
    decoded = (frame for packet in [*packets, None] for frame in decoder.decode(packet))
    return clip.changed(f"CRF {crf}", (frame.to_ndarray(format="gray") for frame in decoded))


def blurred(clip, rng):
    """Each frame is the mean of itself and its neighbours."""
    reach, images = int(rng.integers(1, 4)), clip.images
    groups = (images[max(i - reach, 0) : i + reach + 1] for i in range(len(images)))
    means = ((sum(group, np.zeros(group[0].shape, np.uint16)) // len(group)).astype(np.uint8) for group in groups)
    return clip.changed(f"blurred over {2 * reach + 1}", means)


def darkened(clip, rng):
    gain, sigma = rng.uniform(0.06, 0.25), rng.uniform(2, 5)
    levels = np.float32(sigma * ndtri((np.arange(256) + 0.5) / 256))  # a table is quicker than drawing normals

    def darken(image):
        noise = cv2.LUT(rng.integers(0, 256, image.shape, np.uint8), levels)
        return cv2.addWeighted(image, gain, noise, 1, 0, dtype=cv2.CV_8U)

    return clip.changed(f"{gain:.0%} of the light, noise {sigma:.1f}", map(darken, clip.images))


def with_mover(clip, rng):
    """A richly textured picture slides over the view."""
    (width, height), share = clip.camera.size, rng.uniform(0.1, 0.3)
    tall = min(int((share * width * height) ** 0.5), int(0.7 * height))
    wide = int(share * width * height / tall)
    photo = cv2.imread(str(DATA / rng.choice(PICTURES)), cv2.IMREAD_GRAYSCALE)
    top, left = (rng.integers(side // 4, side - size) for side, size in zip(photo.shape, (tall, wide)))
    periods, phases = rng.uniform(20, 50, 2), rng.uniform(0, 2 * np.pi, 2)

    def paint(number, image):
        x, y = ((1 + np.sin(number / periods + phases)) / 2 * [width - wide, height - tall]).astype(int)
        image = image.copy()
        image[y : y + tall, x : x + wide] = photo[top : top + tall, left : left + wide]
        return image

    return clip.changed(f"a mover over {share:.0%}", map(paint, range(len(clip.images)), clip.images))


def at_lower_rate(name, rng):
    step = int(rng.integers(2, 4)) if whole(name).period_s < 0.06 else 2
    clip = excerpt(name, rng, (FRAMES[0] // 2, FRAMES[1] // 2), step)
    return replace(clip, label=f"{clip.label}, 1 frame in {step}")


KINDS = {
    "start and direction": lambda name, rng: (mirrored if rng.random() < 0.5 else replace)(excerpt(name, rng)),
    "crop": lambda name, rng: cropped(excerpt(name, rng), rng),
    "encoding": lambda name, rng: encoded(excerpt(name, rng), rng),
    "frame rate": at_lower_rate,
    "blur": lambda name, rng: blurred(excerpt(name, rng), rng),
    "darkness": lambda name, rng: darkened(excerpt(name, rng), rng),
    "mover": lambda name, rng: with_mover(excerpt(name, rng), rng),
}
DEGRADED = ("blur", "darkness", "mover")


def altered(seed):
    """The kind of alteration, the clip's name, and the clip. Consecutive seeds go through every pair of the two."""
    kind, name = list(KINDS)[seed % len(KINDS)], CLIPS[seed % len(CLIPS)]
    return kind, name, KINDS[kind](name, np.random.default_rng(seed))


def cut(seed):
    """Two excerpts for one after the other: of one clip for odd seeds, else of two places. Also whether it is one."""
    rng, name = np.random.default_rng(seed), CLIPS[seed % len(CLIPS)]
    elsewhere = [other for other in CLIPS if PLACE_OF.get(other, other) != PLACE_OF.get(name, name)]
    other = name if seed % 2 else str(rng.choice(elsewhere))
    first, second = (excerpt(each, rng, (25, 45)) for each in (name, other))
    if other != name:
        images = (cv2.resize(image, first.camera.size, interpolation=cv2.INTER_AREA) for image in second.images)
        second = replace(second, images=list(images))
    return first, second, other == name


def noise(like, rng):
    """Unrelated smooth frames."""
    (width, height), grain = like.camera.size, int(rng.integers(4, 17))
    small = rng.integers(0, 256, (len(like.images), height // grain, width // grain), np.uint8)
    images = (cv2.resize(image, (width, height), interpolation=cv2.INTER_CUBIC) for image in small)
    return like.changed(f"noise with a grain of {grain} px", images)
