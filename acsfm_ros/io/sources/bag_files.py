"""The messages of a ROS 1 or ROS 2 bag, whatever files hold them. No ROS is needed."""

import functools
from collections import Counter
from collections.abc import Collection, Generator, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from ...errors import InputError
from ...text import natural_order, parse_yaml

TRANSFORMS = "tf2_msgs/msg/TFMessage"


class Topic(NamedTuple):
    name: str
    kind: str
    ros1: bool


class Message(NamedTuple):
    topic: str
    recorded_s: float
    content: Any
    """None if it is damaged."""


class Bag:
    """The parts of one recording, in order. The libraries raise many kinds of error for damage, so all are caught."""

    def __init__(self, parts: list[Path]) -> None:
        self.damage = ""
        """Why reading stopped early, if it did."""
        self._files = ExitStack()
        try:
            self._parts = [reader for part in parts for reader in self._open(part)]
        except Exception as error:
            self._files.close()
            raise InputError(f"cannot be read as a bag: {_one_line(error)}") from None
        self.counts: Counter[str] = Counter()
        self.kinds: dict[str, str] = {}
        for part in self._parts:
            for topic, count in part.topics.items():
                self.counts[topic.name] += count
                self.kinds[topic.name] = topic.kind

    def __del__(self) -> None:
        self._files.close()

    def topics(self, *kinds: str) -> list[str]:
        return sorted(name for name, kind in self.kinds.items() if kind in kinds and self.counts[name])

    def messages(self, topics: Collection[str]) -> Generator[Message, None, None]:
        for part in self._parts:
            if not any(topic.name in topics for topic in part.topics):
                continue
            try:
                for topic, recorded_ns, data in part.messages(topics):
                    yield Message(topic.name, recorded_ns / 1e9, _deserialize(data, topic))
            except Exception as error:
                self.damage = _one_line(error)

    def _open(self, path: Path) -> "list[_Indexed | _Mcap]":
        if (metadata := path / "metadata.yaml").is_file() and "&" in (text := metadata.read_text(errors="replace")):
            parse_yaml(text, yaml.BaseLoader)  # rosbags sets no limit on aliases
        ros1 = path.is_file() and path.name.endswith((".bag", ".bag.active"))
        try:
            return [_Indexed(self._files.enter_context((rosbag1.Reader if ros1 else rosbag2.Reader)(path)), ros1)]
        except rosbag2.ReaderError:
            files = sorted(path.glob("*.mcap"), key=natural_order) if path.is_dir() else [path]
            if not files or files[0].suffix != ".mcap":
                raise
            return [_Mcap(file) for file in files]


class _Indexed:
    """A whole bag, through rosbags."""

    def __init__(self, reader: Any, ros1: bool) -> None:
        self._reader, self._ros1 = reader, ros1
        self.topics: Counter[Topic] = Counter()
        for connection in reader.connections:
            self.topics[_topic(connection.topic, connection.msgtype, ros1)] += connection.msgcount

    def messages(self, topics: Collection[str]) -> Iterator[tuple[Topic, int, bytes]]:
        wanted = [connection for connection in self._reader.connections if connection.topic in topics]
        for connection, recorded_ns, data in self._reader.messages(wanted):
            yield _topic(connection.topic, connection.msgtype, self._ros1), recorded_ns, data


class _Mcap:
    """An MCAP file that rosbags refuses: one of ROS 1 messages, or one cut off before its index."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.topics: Counter[Topic] = Counter()
        try:
            for topic, _, _ in self.messages(None):
                self.topics[topic] += 1
        except Exception:
            if not self.topics:
                raise

    def messages(self, topics: Collection[str] | None) -> Iterator[tuple[Topic, int, bytes]]:
        from mcap.reader import NonSeekingReader

        with self._path.open("rb") as file:
            for schema, channel, message in NonSeekingReader(file).iter_messages(topics, log_time_order=False):
                topic = _topic(channel.topic, schema.name if schema else "", channel.message_encoding == "ros1")
                yield topic, message.log_time, message.data


@functools.cache
def _topic(name: str, kind: str, ros1: bool) -> Topic:
    kind = kind if "/msg/" in kind else kind.replace("/", "/msg/")
    return Topic(name, TRANSFORMS if kind == "tf/msg/tfMessage" else kind, ros1)


@functools.cache
def _types(ros1: bool) -> Any:
    """The standard messages used here have not changed, so the bag's own definitions need no parsing."""
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    if TRANSFORMS not in store.types:
        store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TRANSFORMS))
    return store


def _deserialize(data: bytes, topic: Topic) -> Any:
    store = _types(topic.ros1)
    with suppress(Exception):
        return (store.deserialize_ros1 if topic.ros1 else store.deserialize_cdr)(data, topic.kind)
    return None


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:200] or type(error).__name__
