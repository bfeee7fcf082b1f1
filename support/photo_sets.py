"""Real photos with true poses, and the photo stages run in one thread."""

from dataclasses import dataclass

import numpy as np

from acsfm_ros import Camera
from acsfm_ros.config import Config
from acsfm_ros.geometry.poses import fit_similarity, transform
from acsfm_ros.ingest.photos import PhotoIngest
from acsfm_ros.io import open_source
from acsfm_ros.io.tum import read_tum
from acsfm_ros.records import Keyframe
from acsfm_ros.sfm import PhotoSfm
from acsfm_ros.system import System

from .paths import DATA

PHOTO_SETS = ("fountain", "herzjesu", "castle")


@dataclass
class Photo:
    scene: str
    world_from_cam: np.ndarray
    keyframe: Keyframe


def load(names, views_of_video=50):
    """Keyframe ids are the indices in the list."""
    ingest, photos = PhotoIngest(Config()), []
    for name in names:
        folder, truth = DATA / name, read_tum(DATA / name / "groundtruth.tum").world_from_cam
        wanted = set(np.linspace(0, len(truth) - 1, views_of_video).round().astype(int))
        source = folder / ("images" if name in PHOTO_SETS else "video.mp4")
        scene = "castle" if name == "fountain" else name  # one courtyard, surveyed in one frame
        for index, frame in enumerate(open_source(source, Camera.from_file(folder / "camera.yaml"))):
            if index in wanted:
                photos.append(Photo(scene, truth[index], ingest.add(frame)[1]))
    return photos


def build(keyframes, pairs, sfm=None):
    """The final update, from pairs that are verified already."""
    system = System(Config(), sfm or PhotoSfm(Config()), pairing=False)
    for keyframe in keyframes:
        system.add_keyframe(keyframe)
    for pair in pairs:
        system.add_pair(pair)
    return system.finish()[0]


def error_mm(photos, update, scene):
    """The number of the scene's photos in its largest map, and their ATE."""
    own = np.array([photos[keyframe].scene == scene for keyframe in update.keyframes], bool)
    if own.sum() < 3:
        return 0, np.nan
    own &= update.map_ids == np.bincount(update.map_ids[own]).argmax()
    found = update.world_from_cam[own, :3, 3]
    truth = np.array([photos[keyframe].world_from_cam[:3, 3] for keyframe in update.keyframes[own]])
    gaps = transform(fit_similarity(found, truth), found) - truth
    return len(found), 1e3 * float(np.sqrt((gaps**2).sum(axis=1).mean()))
