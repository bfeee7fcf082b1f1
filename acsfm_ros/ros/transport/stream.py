"""The frames of one epoch on their way through ingest, and the rule that keeps them from outrunning the SfM."""

from collections import deque
from dataclasses import replace

from ...ingest import FrameIngest
from ...ingest.photos import PhotoIngest
from ...io.sources.source import Clock
from ...records import Frame, Keyframe, Tracks
from .protocol import PROGRESS_FRAMES, Progress

FRAMES_AHEAD, KEYFRAMES_AHEAD = 4 * PROGRESS_FRAMES, 16
"""When the SfM is this far behind, live frames are shed."""
FILE_LAG_FRAMES, FILE_LAG_KEYFRAMES = 4, 2
"""A file waits so many frames after a keyframe for its mapping, and so many keyframes after it for its pairs."""
LOAD_BEATS, TOLERATED_SHARE = 10, 0.2
"""Over so many heartbeats, losing more than this share of the frames is an overload."""


class Load:
    """Whether live frames have lately been lost for want of time."""

    def __init__(self) -> None:
        self._counts = deque([(0, 0)], maxlen=LOAD_BEATS + 1)
        self.is_excessive = False

    def note(self, frames: int, lost: int) -> None:
        """The totals so far, at each heartbeat."""
        self._counts.append((frames, lost))
        frames_before, lost_before = self._counts[0]
        self.is_excessive = lost - lost_before > TOLERATED_SHARE * (frames - frames_before)


class Stream:
    def __init__(self, epoch: str, stage: FrameIngest | PhotoIngest) -> None:
        self.epoch = epoch
        self.progress = Progress()
        """How far the SfM has come."""
        self._stage, self._clock, self._frame = stage, Clock(), -1
        self._keyframes: deque[tuple[int, int]] = deque(maxlen=KEYFRAMES_AHEAD)
        """The ids and frames of the newest."""

    def add(self, frame: Frame) -> tuple[Tracks, Keyframe | None] | None:
        """None for a frame that is late."""
        if (time := self._clock.admit(frame.time)) is None:
            return None
        tracks, keyframe = self._stage.add(replace(frame, time=time))
        self._frame = tracks.frame
        if keyframe:
            self._keyframes.append((keyframe.id, tracks.frame))
        return tracks, keyframe

    def has_room(self, live: bool) -> bool:
        unmapped = [at for key, at in self._keyframes if key > self.progress.keyframe]
        if self._frame - self.progress.frame >= FRAMES_AHEAD or len(unmapped) == KEYFRAMES_AHEAD:
            return False
        unpaired = sum(key > self.progress.paired for key, _ in self._keyframes)
        is_behind = bool(unmapped and self._frame - unmapped[0] >= FILE_LAG_FRAMES) or unpaired > FILE_LAG_KEYFRAMES
        return live or not is_behind
