"""The `save` service's work: final poses from the SfM, the surface from `dense_mapper`, and all files."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from ...errors import InputError, NoReconstruction
from ...io.export.reconstruction import Reconstruction
from ...io.map_file import LOCK_WAIT_S
from ...media import PHOTOS
from ...records import MapUpdate, SparseModel
from ..background import Background
from ..transport.feeds import Feeds
from ..transport.protocol import DENSE, Export, Exported
from .mapping import Mapping

POLL_S, RETRY_S = 0.05, 0.5
NO_MAP = "there is no map yet: move the camera sideways, past things with texture"
OTHER_FRAME = "the folder's own files show a submap, so they are not in the frame that the nodes publish"


class Saver:
    """`save` blocks, so it has a thread of its own. It waits for another node only for as long as that is alive."""

    def __init__(self, feeds: Feeds, mapper: Background, dense: bool) -> None:
        self.exported: Exported | None = None
        self._feeds, self._mapper, self._dense = feeds, mapper, dense
        self._number = 0
        self._writing = threading.Lock()

    @property
    def is_writing(self) -> bool:
        return self._writing.locked()

    def outwait_lock(self, mapping: Mapping) -> None:
        """While another program holds the map file, try again and again. The mapping goes on between the tries."""
        deadline = time.monotonic() + LOCK_WAIT_S
        while mapping.file.is_locked and mapping.file.writable and time.monotonic() < deadline:
            time.sleep(RETRY_S)
            self._mapper.call(mapping.flush, LOCK_WAIT_S)

    def close(self) -> None:
        """Wait for files that are being written, since an exit would leave them half done, and begin no others."""
        self._writing.acquire()

    def save(self, mapping: Mapping, folder: Callable[[], Path], drain: bool) -> tuple[bool, str]:
        """Whether the files were written, and a message. `drain` says that no more frames are coming."""
        while self._feeds.is_gathering:  # a short file may end before the slowest node has started
            time.sleep(POLL_S)
        try:
            if drain or not mapping.sfm.IS_TIMED:
                self._drain_pairs(mapping)
            frames = mapping.frames
            finished = self._mapper.call(lambda: (*mapping.finish(), mapping.doubt)) if mapping.update else None
            if not finished or not finished[1].has_poses:
                raise NoReconstruction(_why_no_poses(*finished[:2]) if finished else NO_MAP)
            self.outwait_lock(mapping)
            if mapping.file.fault:
                return False, mapping.file.fault
            update, sparse, doubt = finished
            exported = self._surface(mapping, update, sparse) if self._dense else None
            dense, grid, others = (exported.dense, exported.grid, exported.others) if exported else (None, None, {})
            facts = {
                "photos": mapping.medium is PHOTOS,
                "processing_s": round(time.perf_counter() - mapping.opened_at, 3),
            }
            result = Reconstruction(sparse, mapping.file, mapping.recorder.online(), dense, grid, facts, None, others)
            with self._writing:
                result.save(target := folder(), overwrite=True)
                mapping.exported_frames = frames
        except (InputError, NoReconstruction, OSError) as error:
            return False, str(error)
        notes = [f"no dense files, since {DENSE} does not answer"] if self._dense and not exported else []
        notes += [OTHER_FRAME] if update.home.map_id not in (-1, sparse.map_id) else []
        notes += [*filter(None, [doubt]), result.quality(), *result.notes()]
        return True, "; ".join([f"saved in {target}: {', '.join(result.summary())}", *notes])

    def _drain_pairs(self, mapping: Mapping) -> None:
        self._mapper.call(mapping.journal.stop_collecting)
        end = mapping.journal.end
        while (self._feeds.paired_until(mapping.epoch) or end) < end:
            self._feeds.serve(mapping.epoch, mapping.journal)
            time.sleep(POLL_S)

    def _surface(self, mapping: Mapping, update: MapUpdate, sparse: SparseModel) -> Exported | None:
        metric_maps = tuple(other.map_id for other in sparse.others if other.metric)
        self._number, asked, newest = self._number + 1, None, max(update.keyframes.tolist())
        while peers := self._feeds.alive(DENSE, patient=True):
            if (exported := self.exported) and exported.number == self._number:
                self.exported = None
                return exported
            self._feeds.serve(mapping.epoch, mapping.journal)
            peer = peers[0]
            if peer is not asked and peer.epoch == mapping.epoch and peer.hello.cursor.keyframe >= newest:
                self._feeds.send(asked := peer, Export(self._number, update, metric_maps), mapping.epoch)
            time.sleep(POLL_S)
        return None


def _why_no_poses(update: MapUpdate, sparse: SparseModel) -> str:
    if not len(update.keyframes) or not sparse.quality.unposed:
        return NO_MAP
    longest = max(sparse.quality.unposed, key=lambda stretch: stretch.frames)
    return f"none of this recording's {sparse.frames:,} frame(s) has a pose: {longest.cause}"
