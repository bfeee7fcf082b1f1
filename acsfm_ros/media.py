"""Video and photos. A host picks one of the two, and then treats them alike."""

from dataclasses import dataclass

from .ingest import FrameIngest
from .ingest.photos import PhotoIngest
from .sfm import IncrementalSfm, PhotoSfm


@dataclass(frozen=True)
class Medium:
    ingest: type[FrameIngest] | type[PhotoIngest]
    sfm: type[IncrementalSfm] | type[PhotoSfm]


VIDEO, PHOTOS = Medium(FrameIngest, IncrementalSfm), Medium(PhotoIngest, PhotoSfm)


def medium_of(photos: bool) -> Medium:
    return PHOTOS if photos else VIDEO
