"""`incremental_sfm`. Its executor poses each frame; mapping and the services have threads of their own."""

import functools
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped
from std_srvs.srv import SetBool

from ...media import medium_of
from ...records import Keyframe, Pose, State, TwoView
from ..background import Background, release_memory
from ..node import ERROR, LATCHED, OK, WARN, StageNode, Status
from ..publish.correction import REPORTED_S
from ..publish.messages import header_of, pose_message
from ..publish.robot import Robot, odometry_fault
from ..publish.sparse_topics import SparseTopics
from ..services import Clerk, Reply
from ..transport import protocol
from ..transport.feeds import Feeds
from ..transport.protocol import INGEST, SCHEDULER, Bulletin, EndOfInput, Exported, Hello, Observation, Progress
from .map_store import MapStore
from .mapping import Mapping
from .saving import Saver

CLOSING_S = 3.0
"""How long the last checkpoint may wait for the mapping: `launch` sends SIGTERM 5 s after Ctrl-C."""


class SfmNode(StageNode):
    role = protocol.SFM

    def __init__(self) -> None:
        super().__init__()
        settings = self.settings
        self._store = MapStore(settings)
        self._mapping: Mapping | None = None
        self._ingest, self._progress = "", Progress()
        """The ingest node whose frames are taken, and how far they have come."""
        self._announcing = threading.Lock()
        self._paused = self._ended = self._closing = self._opening = False
        self._pose: Pose | None = None
        self._frames = self._poses = self._stamp_ns = 0
        self._latencies_s: deque[float] = deque(maxlen=100)
        self._mapper, self._clerk = Background("mapper"), Clerk(self)
        self._feeds, self._topics = Feeds(self), SparseTopics(self)
        self._saver = Saver(self._feeds, self._mapper, settings.dense and not settings.localize)
        self._robot = Robot(self, settings, self._on_odometry)
        self._pose_publisher = self.create_publisher(PoseStamped, "acsfm/pose", 30)
        self._bulletins = self.channel(protocol.BULLETIN, LATCHED)
        self._reports = self.channel(protocol.PROGRESS, LATCHED)
        self.listen(protocol.FRAMES, self._on_frame)
        self.listen(protocol.TO_SFM, self._on_record)
        self._clerk.offer("acsfm/save", self._save)
        self._clerk.offer("acsfm/reset", self._reset, on_success=self._robot.reset)
        self.create_service(SetBool, "acsfm/pause", self._pause)

    def beat(self) -> None:
        self._send_bulletin()
        self._feeds.forget_silent()
        if mapping := self._mapping:
            if not mapping.is_metric:  # a save may refute the scale while no pose shows that
                self._robot.untie()
            self._map(mapping, self._draw, mapping)
            self._map(mapping, mapping.assess)
            self._map(mapping, self._report, mapping)

    def close(self) -> None:
        """OSError if the map file lacks some of the run."""
        self._closing = True
        if not (mapping := self._mapping):
            return
        is_busy = self._mapper.call(mapping.flush, CLOSING_S) is None
        if mapping.file.is_locked:
            self.get_logger().warning(f"{mapping.file.fault}; waiting for that, or the newest frames are lost")
            self._saver.outwait_lock(mapping)
        if not is_busy:
            self._mapper.call(lambda: self._store.put_away(mapping), CLOSING_S)
        hint = f"`acsfm export {mapping.file.path} -o DIR` writes its other files"
        if self._saver.is_writing:
            self.get_logger().info(f"finishing the save; should that be cut short, {hint}")
        self._saver.close()
        if not mapping.has_map or self.settings.localize:
            return
        if mapping.file.fault:
            raise OSError(f"{mapping.file.fault}; the frames since its last checkpoint are lost")
        if is_busy and mapping.recorder.is_behind:
            self.get_logger().warning("the mapping was too busy for a last checkpoint, so the newest frames are lost")
        if mapping.exported_frames < mapping.frames:
            self.get_logger().info(f"the map is in {mapping.file.path}; {hint}")

    def status(self) -> Status:
        errors, warnings = self._feeds.absences(is_fusing=bool(self._clerk.backlog))
        errors += [self._mapping.file.fault] if self._mapping and self._mapping.file.fault else []
        warnings += [protocol.OVERLOADED for peer in self._feeds.alive(INGEST) if peer.hello.overloaded]
        if self._mapping and time.monotonic() - self._mapping.moved_home_at < REPORTED_S:
            warnings.append(f"`{self.settings.map_frame}` begins anew: its first map was lost before it had a scale")
        aids = self._mapping.quality.aids if self._mapping else {}
        warnings += filter(None, [odometry_fault(aids), self._mapping.doubt if self._mapping else ""])
        if self._paused or self._ended or not (pose := self._pose):
            state = "paused" if self._paused else "the source has ended" if self._ended else "waiting for frames"
        else:
            warnings += self._robot.warnings()
            state = ": ".join(filter(None, [pose.state.name.lower().replace("_", " "), pose.reason]))
            if pose.state == State.TRACKING and (reason := self._robot.withheld(pose.metric, aids)):
                state += f"; {reason}"
        is_lost = state.startswith("lost")
        return ERROR if errors else WARN if warnings or is_lost else OK, "; ".join([*errors, *warnings, state])

    def values(self) -> dict[str, object]:
        pose, mapping = self._pose, self._mapping
        return {
            "state": pose.state.name.lower() if pose else "waiting",
            "reason": pose.reason if pose else "",
            "metric": bool(pose and pose.metric),
            "map": pose.map_id if pose else -1,
            "quality": mapping.quality.line(mapping.is_metric) if mapping else "",
            "odometry_lag_s": round(self._robot.lag_s, 2),
            "frames": self._frames,
            "posed": self._poses,
            "pose_hz": self.rate_hz("poses", self._poses),
            "latency_ms": round(1000 * float(np.percentile(self._latencies_s or [0], 95)), 1),
            "keyframes": len(mapping.update.keyframes) if mapping and mapping.update else 0,
            "queue": self._mapper.backlog,
            "map_file": mapping.file.path if mapping else "",
        }

    # The pose thread.

    def _on_frame(self, epoch: str, record: Observation | EndOfInput) -> None:
        if not (mapping := self._mapping) or (epoch, record.worker) != (mapping.epoch, self._ingest):
            return
        if isinstance(record, EndOfInput):
            if not self._ended:
                self._ended = True
                self._clerk.put(self._save)
            return
        changes = mapping.changes  # read first: the pose is then at least as new
        pose = self._pose = mapping.track(record.tracks)
        self._frames, self._stamp_ns = self._frames + 1, record.stamp_ns
        if pose.world_from_cam is not None:
            message = pose_message(header_of(self.settings.map_frame, record.stamp_ns), pose.world_from_cam)
            self._pose_publisher.publish(message)
            self._robot.publish_camera(message)
            self._poses += 1
            self._latencies_s.append(time.time() - record.received_s)
        if record.odom_from_cam is not None:
            self._on_odometry(pose.time, record.odom_from_cam)
        self._robot.add_frame(record.stamp_ns, record.image_frame, pose, changes)
        if record.keyframe:
            mount = self._robot.mount() if record.base_from_cam is None else record.base_from_cam
            self._map(mapping, self._add_keyframe, mapping, record.keyframe, record.stamp_ns, mount)
        elif mapping.recorder.is_due and not self._mapper.backlog:
            self._map(mapping)
        if pose.frame % protocol.PROGRESS_FRAMES == 0:
            self._report(mapping, frame=pose.frame)

    def _on_odometry(self, stamp: float, odom_from_cam: np.ndarray) -> None:
        if mapping := self._mapping:
            self._map(mapping, lambda: mapping.sfm.add_odometry(stamp, odom_from_cam))

    def _on_record(self, epoch: str, record: Hello | TwoView | Exported) -> None:
        mapping = self._mapping
        if isinstance(record, Hello):
            self._feeds.hear(epoch, record)
            if record.role == INGEST and not self._opening:
                if all(peer.hello.worker != self._ingest for peer in self._feeds.alive(INGEST)):
                    self._opening, self._ingest = True, ""
                    self._mapper.put(self._admit, epoch, record)
            elif mapping:
                self._feeds.serve(mapping.epoch, mapping.journal)
                if record.role == SCHEDULER:
                    self._map(mapping, self._report, mapping)  # after the pairs that came before it
        elif mapping and epoch == mapping.epoch:
            if isinstance(record, TwoView):
                self._map(mapping, mapping.add_pair, record)
            else:
                self._saver.exported = record

    def _send_bulletin(self) -> None:
        with self._announcing:  # or an old epoch could be sent after a new one
            bulletin, epoch = Bulletin(paused=self._paused), ""
            if mapping := self._mapping:
                bulletin = Bulletin(self._ingest, mapping.next_keyframe, self._paused)
                epoch = mapping.epoch
            self.send(self._bulletins, bulletin, epoch)

    def _report(self, mapping: Mapping, **news: int) -> None:
        with self._announcing:
            progress = replace(self._progress, **news)
            if "frame" not in news:
                done = self._feeds.paired_until(mapping.epoch)
                progress = replace(progress, paired=max(progress.paired, done.keyframe if done else progress.keyframe))
            if progress != self._progress:
                self._progress = progress
                self.send(self._reports, progress, mapping.epoch)

    # The mapping thread.

    def _map(self, mapping: Mapping, job: Callable[..., None] | None = None, *arguments: Any) -> None:
        """Queue a job, after which the followers are served and a checkpoint is written if one is due."""

        def run() -> None:
            if mapping is self._mapping and not self._closing:
                if job:
                    job(*arguments)
                self._feeds.serve(mapping.epoch, mapping.journal)
                if mapping.recorder.is_due:
                    mapping.checkpoint()

        self._mapper.put(run)

    def _add_keyframe(self, mapping: Mapping, keyframe: Keyframe, stamp_ns: int, mount: np.ndarray | None) -> None:
        if mount is not None:
            mapping.sfm.set_mount(mount)
        mapping.add_keyframe(keyframe, stamp_ns)
        self._report(mapping, keyframe=keyframe.id)

    def _draw(self, mapping: Mapping) -> None:
        if mapping.has_map:
            header = header_of(self.settings.map_frame, self._stamp_ns)
            self._topics.refresh((mapping.epoch, mapping.journal.end, self._poses), header, mapping.home_model)

    def _admit(self, epoch: str, hello: Hello) -> None:
        """Take frames from this ingest node. If it has served an earlier SfM node, go on with that one's map."""
        if self._mapping:
            self._mapping.restart()
        else:
            self._adopt(self._store.first(epoch, medium_of(hello.photos)))
        self._begin(hello.worker)
        self._opening = False

    def _adopt(self, mapping: Mapping) -> None:
        self._mapping = mapping
        verb = "localising in" if self.settings.localize else "continuing" if mapping.update else "starting"
        self.get_logger().info(f"{verb} the map {mapping.file.path}")

    def _begin(self, worker: str) -> None:
        self._progress, self._pose, self._ended, self._ingest = Progress(), None, False, worker
        self._send_bulletin()

    def _replace_map(self) -> Reply:
        if not (old := self._mapping):
            return True, "there was no map"
        if fault := old.flush():
            return False, f"not reset, since that would lose frames: {fault}"
        worker, self._ingest = self._ingest, ""
        self._adopt(self._store.after(old))
        self._begin(worker)
        self._topics.clear(header_of(self.settings.map_frame, self._stamp_ns))
        return True, f"reset; the old map stays in {old.file.path}" if old.file.path.exists() else "reset"

    # The services.

    def _save(self) -> Reply:
        if not (mapping := self._mapping):
            return False, f"there is no map yet: {INGEST} has not started"
        self.get_logger().info("saving: adjusting the map and fusing its surface" if self.settings.dense else "saving")
        folder = functools.partial(self._store.folder, mapping, self.get_parameter("output_dir").value)
        success, message = self._saver.save(mapping, folder, drain=self._ended or self._paused)
        if success:
            self.get_logger().info(message + "; the topics stay up until Ctrl-C" * self._ended)
        else:
            self.get_logger().error(f"not saved: {message}")
        return success, message

    def _reset(self) -> Reply:
        reply = self._mapper.call(self._replace_map) or (False, "")
        release_memory()
        return reply

    def _pause(self, request: Any, response: Any) -> Any:
        self._paused = request.data
        self._send_bulletin()
        response.success, response.message = True, "paused" if request.data else "running"
        return response
