"""What all five nodes have: parameters, channels for records, a heartbeat and diagnostics."""

import socket
import time
import uuid
from collections.abc import Callable
from dataclasses import fields
from typing import Any, ClassVar

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.publisher import Publisher, PublisherEventCallbacks
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.subscription import SubscriptionEventCallbacks
from std_msgs.msg import UInt8MultiArray

from ..config import reject_unknown
from .settings import Parameters
from .transport import wire
from .transport.protocol import BEAT_S, BULLETIN, SFM, SILENT_S, TO_SFM, Bulletin, Cursor, Hello

OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
STREAM = QoSProfile(depth=64)
FEED = QoSProfile(depth=2, durability=DurabilityPolicy.TRANSIENT_LOCAL)
"""At most one step and one export are under way."""
STARTING_S = 10.0
"""Until then, a node that has never been heard is no error."""
_ROS_PARAMETERS = ("use_sim_time", "start_type_description_service", "qos_overrides.")

Status = tuple[Any, str]
"""A level and a message."""


class StageNode(Node):
    role: ClassVar[str]

    def __init__(self) -> None:
        super().__init__(self.role)
        self.settings = self._declare_parameters()
        self.epoch = ""
        self._started = self._diagnosed = time.monotonic()
        self._logged: Status = OK, ""
        self._counts: dict[str, int] = {}
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self.steady = Clock(clock_type=ClockType.STEADY_TIME)  # ROS time stands still without /clock
        self.create_timer(BEAT_S, self.beat, clock=self.steady)
        self.create_timer(1.0, self._diagnose, clock=self.steady)

    @property
    def age_s(self) -> float:
        return time.monotonic() - self._started

    def start(self) -> None:
        """Called once the kernels are ready. The time spent compiling them does not count as waiting for others."""
        self._started = time.monotonic()

    def beat(self) -> None:
        """Called twice a second."""

    def status(self) -> Status:
        return OK, "running"

    def values(self) -> dict[str, object]:
        """For diagnostics, once a second."""
        return {}

    def close(self) -> None:
        """Called once the executor has stopped."""

    def rate_hz(self, name: str, count: int) -> float:
        """How fast a count has grown since the last diagnostics."""
        before, self._counts[name] = self._counts.get(name, 0), count
        return round(max(count - before, 0) / max(time.monotonic() - self._diagnosed, 1e-3), 1)

    def create_publisher(self, *arguments: Any, **options: Any) -> Any:
        """Without QoS event handlers: the executor would go through two for each topic at every message."""
        options.setdefault("event_callbacks", PublisherEventCallbacks(use_default_callbacks=False))
        return super().create_publisher(*arguments, **options)

    def channel(self, topic: str, qos: QoSProfile = STREAM) -> Publisher:
        return self.create_publisher(UInt8MultiArray, topic, qos)

    def send(self, channel: Publisher, record: object, epoch: str | None = None) -> None:
        """A worker thread names the epoch that its work belongs to, since a reset may have come meanwhile."""
        message = UInt8MultiArray()
        message.data.frombytes(wire.encode(self.epoch if epoch is None else epoch, record))
        channel.publish(message)

    def listen(self, topic: str, callback: Callable[[str, Any], None], qos: QoSProfile = STREAM) -> None:
        """`callback` gets the sender's epoch and the record."""

        def receive(message: UInt8MultiArray) -> None:
            try:
                epoch, record = wire.decode(message.data)
            except ValueError as error:
                self.get_logger().error(f"{topic}: {error}", throttle_duration_sec=10)
            else:
                callback(epoch, record)

        no_events = SubscriptionEventCallbacks(use_default_callbacks=False)
        self.create_subscription(UInt8MultiArray, topic, receive, qos, event_callbacks=no_events)

    def _declare_parameters(self) -> Parameters:
        given = [name for name in self._parameter_overrides if not name.startswith(_ROS_PARAMETERS)]
        reject_unknown(given, [entry.name for entry in fields(Parameters)])
        values: dict[str, Any] = {}
        for entry in fields(Parameters):
            fixed = (self.role, entry.name) != (SFM, "output_dir")
            # `Parameters` checks the types: ROS's own check would refuse `camera_height_m:=1`.
            descriptor = ParameterDescriptor(description=entry.metadata["doc"], read_only=fixed, dynamic_typing=fixed)
            values[entry.name] = self._parameter_overrides[entry.name].value if entry.name in given else entry.default
            Parameters(**values)
            self.declare_parameter(entry.name, entry.default, descriptor)
        return Parameters(**values)

    def _diagnose(self) -> None:
        level, text = self.status()
        now = self.get_clock().now()
        if not now.nanoseconds and self.age_s > SILENT_S:
            level, text = max(level, WARN), f"{text}; use_sim_time is set, but nothing is published on /clock"
        if (level, text) != self._logged:
            self._logged = level, text
            if level == ERROR:  # rclpy ties each line of source to one severity
                self.get_logger().error(text)
            elif level == WARN:
                self.get_logger().warning(text)
            else:
                self.get_logger().info(text)
        name = f"{self.get_namespace().rstrip('/')}/{self.get_name()}".lstrip("/")
        values = [KeyValue(key=key, value=str(value)) for key, value in self.values().items()]
        status = DiagnosticStatus(level=level, name=name, message=text, hardware_id=socket.gethostname(), values=values)
        message = DiagnosticArray(status=[status])
        message.header.stamp = now.to_msg()
        self._diagnostics.publish(message)
        self._diagnosed = time.monotonic()


class ClientNode(StageNode):
    """Any node but the SfM's: it follows the SfM's bulletin and tells it that it is alive."""

    def __init__(self) -> None:
        super().__init__()
        self.worker = uuid.uuid4().hex[:12]
        self.cursor = Cursor()
        self._heard: float | None = None
        self.to_sfm = self.channel(TO_SFM)
        self.listen(BULLETIN, self._on_bulletin, LATCHED)

    def on_bulletin(self, epoch: str, bulletin: Bulletin) -> None:
        """The SfM's heartbeat. It is for the subclass to adopt a new epoch."""

    def hello(self) -> Hello:
        return Hello(self.role, self.worker, self.cursor)

    def beat(self) -> None:
        self.send(self.to_sfm, self.hello())

    def status(self) -> Status:
        if self._heard is None:
            return (WARN, f"{SFM} has not started") if self.age_s > STARTING_S else (OK, f"waiting for {SFM}")
        if time.monotonic() - self._heard > SILENT_S:
            return ERROR, f"{SFM} has stopped or cannot be reached"
        return self.own_status()

    def own_status(self) -> Status:
        return OK, "running"

    def _on_bulletin(self, epoch: str, bulletin: Bulletin) -> None:
        self._heard = time.monotonic()
        if epoch:
            self.on_bulletin(epoch, bulletin)
