"""`frame_ingest`: frames from a topic or a `source` go in; tracks and keyframes go to the SfM."""

import math
import threading
import time
from collections import Counter, deque
from dataclasses import replace
from typing import Any, NamedTuple

from ...errors import InputError
from ...geometry.camera import Camera
from ...ingest import are_photos
from ...io import Source, open_source
from ...io.formats.settings import read_mask
from ...io.sources.images import ImageDecoder
from ...io.sources.source import halved
from ...media import PHOTOS, VIDEO, medium_of
from ...records import Frame
from ..background import Background
from ..node import ERROR, LATCHED, OK, WARN, ClientNode, Status
from ..publish.messages import stamp_ns_of
from ..publish.tracks_image import TracksImage
from ..settings import path_of
from ..transport.camera_topics import CameraTopics
from ..transport.protocol import (
    FRAMES,
    INGEST,
    OVERLOADED,
    PROGRESS,
    SILENT_S,
    Bulletin,
    EndOfInput,
    Hello,
    Observation,
    Progress,
)
from ..transport.stream import Load, Stream

QUEUED_IMAGES = 3


class Arrival(NamedTuple):
    content: Any
    """An image message or a `Frame`."""
    received_s: float


class IngestNode(ClientNode):
    role = INGEST

    def __init__(self) -> None:
        super().__init__()
        settings = self.settings
        camera = Camera.from_file(path_of(settings.camera_file)) if settings.camera_file else None
        self._mask = read_mask(path_of(settings.mask_file)) if settings.mask_file else None
        self._changed = threading.Condition()
        self._stream: Stream | None = None
        self._arrivals: deque[Arrival] = deque(maxlen=QUEUED_IMAGES)
        self._paused = self._ended = False
        self._medium = VIDEO
        self._received = self._sent = 0
        self._dropped = Counter({"shed": 0, "late": 0, "damaged": 0})
        self._load = Load()
        self._last_image, self._fault = -math.inf, ""
        self._megapixels = VIDEO.ingest.source_megapixels(settings.config)
        self._decoder = ImageDecoder()
        self._frames = self.channel(FRAMES)
        self._tracks_image = TracksImage(self)
        self.listen(PROGRESS, self._on_progress, LATCHED)
        self._source: Source | None = None
        self._topics: CameraTopics | None = None
        if settings.source:
            self._source = open_source(path_of(settings.source), camera, settings.source_topic or None)
        else:
            self._topics = CameraTopics(self, self._on_image, camera)

    def start(self) -> None:
        if self._source:
            self._medium = medium_of(are_photos(self._source.samples(), self._source.length))
            self._source.megapixels = self._medium.ingest.source_megapixels(self.settings.config)
            Background("source").put(self._read, self._source)
        if not self._source or self._source.live:
            Background(self.role).put(self._take_arrivals)
        super().start()

    def on_bulletin(self, epoch: str, bulletin: Bulletin) -> None:
        with self._changed:
            self._paused = bulletin.paused
            if epoch != self.epoch or bulletin.ingest != self.worker:
                self.epoch, self._stream = epoch, None
            if bulletin.ingest == self.worker and not self._stream and self._frames.get_subscription_count():
                stage = self._medium.ingest(self.settings.config, self._mask, bulletin.next_keyframe)
                self._stream = Stream(epoch, stage)
                if self._topics:
                    self._topics.match()
            self._changed.notify_all()

    def hello(self) -> Hello:
        return replace(super().hello(), photos=self._medium is PHOTOS, overloaded=self._load.is_excessive)

    def beat(self) -> None:
        missed = self._topics.images.missed if self._topics else 0
        self._load.note(self._received + missed, self._dropped["shed"] + missed)
        super().beat()
        if self._topics and self._stream:
            self._topics.match()
        if self._ended:
            self.send(self._frames, EndOfInput(self.worker))

    def own_status(self) -> Status:
        if self._paused or self._ended:
            return OK, "paused" if self._paused else "the source has ended"
        if self._fault:
            return ERROR, self._fault
        if self._topics and time.monotonic() - self._last_image > SILENT_S:
            images = self._topics.images
            cause = "it is advertised but silent" if images.advertised else "nobody publishes it, raw or compressed"
            return (WARN, f"no images on {images.topic}: {cause}") if self.age_s > SILENT_S else (OK, "starting")
        notes = [OVERLOADED * self._load.is_excessive, self._topics.note if self._topics else ""]
        if any(notes):
            return WARN, "; ".join(filter(None, notes))
        if self._source and self._source.length:  # in tenths, since each new message is logged
            return OK, f"reading {self._source.name}: {min(10 * self._received // self._source.length, 9) * 10}%"
        return OK, "running"

    def values(self) -> dict[str, object]:
        dropped = dict(self._dropped) | dict(self._source.dropped if self._source else {})
        if self._topics:
            dropped["missed"] = self._topics.images.missed
        return {
            "received": self._received,
            "tracked": self._sent,
            "input_hz": self.rate_hz("received", self._received),
            "tracked_hz": self.rate_hz("tracked", self._sent),
            "queue": len(self._arrivals),
        } | {f"dropped_{cause}": count for cause, count in dropped.items()}

    def _on_progress(self, epoch: str, progress: Progress) -> None:
        with self._changed:
            if self._stream and epoch == self._stream.epoch:
                self._stream.progress = progress
                self._changed.notify_all()

    def _on_image(self, content: Any) -> None:
        with self._changed:
            self._received, self._last_image = self._received + 1, time.monotonic()
            self._dropped["shed"] += len(self._arrivals) == QUEUED_IMAGES
            self._arrivals.append(Arrival(content, time.time()))
            self._changed.notify_all()

    def _read(self, source: Source) -> None:
        """A file waits for the SfM and drops nothing. A camera device is read at its own pace."""
        due, before, speed = 0.0, math.inf, self.settings.source_speed
        for frame in source:
            if source.live:
                self._on_image(frame)
                continue
            self._received += 1
            if speed and self._medium.sfm.IS_TIMED:
                due += min(max(frame.time - before, 0), 1) / speed
                due, before = max(due, time.monotonic()), frame.time
                time.sleep(max(due - time.monotonic(), 0))
            with self._changed:
                while not (stream := self._stream) or self._paused or not stream.has_room(live=False):
                    self._changed.wait()
            self._ingest(stream, frame, round(frame.time * 1e9), "", time.time())
        for note in source.notes:
            self.get_logger().warning(note)
        self._ended = True

    def _take_arrivals(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._arrivals)
                (content, received_s), stream = self._arrivals.popleft(), self._stream
            if not stream or self._paused:
                self._dropped["paused" if stream else "starting"] += 1
            elif not stream.has_room(live=True):
                self._dropped["shed"] += 1
            elif isinstance(content, Frame):
                self._ingest(stream, content, round(received_s * 1e9), "", received_s)
            elif self._topics:
                try:
                    self._ingest_message(stream, self._topics, content, received_s)
                except InputError as error:
                    self._fault = f"{self._topics.images.topic}: {error}"
                    self._dropped["unusable"] += 1

    def _ingest_message(self, stream: Stream, topics: CameraTopics, message: Any, received_s: float) -> None:
        if (picture := self._decoder.message(message)) is None:
            self._dropped["damaged"] += 1
        elif (camera := topics.camera((picture.grey.shape[1], picture.grey.shape[0]))) is None:
            self._dropped["starting"] += 1
        else:
            stamp_ns = stamp_ns_of(message.header) or self.get_clock().now().nanoseconds  # some drivers set none
            grey, colour = halved(picture.grey, self._megapixels), picture.colour
            frame = Frame(stamp_ns / 1e9, grey, lambda: halved(colour(), self._megapixels), camera)
            self._ingest(stream, frame, stamp_ns, message.header.frame_id, received_s)
            self._fault = ""

    def _ingest(self, stream: Stream, frame: Frame, stamp_ns: int, image_frame: str, received_s: float) -> None:
        if (seen := stream.add(frame)) is None:
            self._dropped["late"] += 1
            return
        odometry = self._source.odometry.at(frame.time) if self._source and self._source.odometry else None
        mount = self._source.mount if self._source else None
        observation = Observation(self.worker, stamp_ns, received_s, image_frame, *seen, odometry, mount)
        self.send(self._frames, observation, stream.epoch)
        self._sent += 1
        self._tracks_image.add(frame.grey, stamp_ns, *seen)
