"""Whether a folder holds a video's frames or photos."""

import numpy as np

from ..config import Config
from ..records import Frame
from .video import FrameIngest

FEW_IMAGES = 100
SMOOTH_SHARE, FOLLOWED_SHARE = 0.85, 0.2


def are_photos(neighbours: list[tuple[Frame, Frame]], count: int | None) -> bool:
    """From a few pairs of neighbours among `count` images, by the share of corners followed from one to the next.

    A careful series of photos is followed as well as a hasty video. So a few images count as photos, which is the more
    general and costly way, unless they run as smoothly as 30 Hz; and many count as a video if they can be followed.
    """
    if len({frame.grey.shape for pair in neighbours for frame in pair}) > 1:
        return True
    shares = []
    for pair in neighbours:
        ingest = FrameIngest(Config())
        before, after = (ingest.add(Frame.from_image(frame.grey, frame.time))[0].ids for frame in pair)
        shares += [np.isin(before, after).mean()] if len(before) else []
    least = SMOOTH_SHARE if count and count <= FEW_IMAGES else FOLLOWED_SHARE
    return bool(shares and np.median(shares) < least)
