"""Write frames as the videos and bags that users bring."""

import itertools
import struct
from fractions import Fraction

import av
import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from acsfm_ros.io.tum import quaternion_of

TICKS_PER_S = 90_000


def write_video(path, images, times, codec="libx264", pixels="yuv420p", clockwise_deg=0, sound_s=0, crf=14):
    """`images` are upright; with `clockwise_deg` they are stored turned back, and tagged as a phone tags them."""
    with av.open(str(path), "w", options={"movflags": "faststart"} if path.suffix != ".mkv" else {}) as container:
        options = {"crf": str(crf), "preset": "ultrafast", "g": "30"} if codec.startswith("libx") else {}
        options |= {"x265-params": "log-level=none"} if codec == "libx265" else {}
        stream = container.add_stream(codec, rate=30, options=options)
        first = next(images := iter(images))
        encoder = stream.codec_context
        encoder.height, encoder.width = np.rot90(first, clockwise_deg // 90).shape[:2]
        encoder.pix_fmt, encoder.time_base = pixels, Fraction(1, TICKS_PER_S)
        if sound_s:
            sound = container.add_stream("aac", rate=8000, layout="mono")
            silence = av.AudioFrame.from_ndarray(np.zeros((1, int(8000 * sound_s)), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux(sound.encode(silence) + sound.encode(None))
        for image, time in zip(itertools.chain([first], images), times):
            frame = av.VideoFrame.from_ndarray(np.rot90(image, clockwise_deg // 90).copy(), "bgr24")
            frame.pts, frame.time_base = round(time * TICKS_PER_S), Fraction(1, TICKS_PER_S)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    if clockwise_deg:
        data = bytearray(path.read_bytes())
        cos, sin = (round(65536 * f(np.radians(clockwise_deg))) for f in (np.cos, np.sin))
        struct.pack_into(">5i", data, data.index(b"tkhd") + 44, cos, sin, 0, -sin, cos)
        path.write_bytes(data)
    return path


class BagWriter:
    """`kind` is ros1, mcap or sqlite; `compression` is a mode of ROS 2 (file, message, storage) or bz2 or lz4."""

    def __init__(self, path, kind, compression=None):
        self.ros1, self.connections = kind == "ros1", {}
        self.store = get_typestore(Stores.ROS1_NOETIC if self.ros1 else Stores.ROS2_HUMBLE)
        if self.ros1:
            definition = "geometry_msgs/TransformStamped[] transforms"
            self.store.register(get_types_from_msg(definition, "tf2_msgs/msg/TFMessage"))
            self.writer = rosbag1.Writer(path)
            if compression:
                self.writer.set_compression(rosbag1.Writer.CompressionFormat[compression.upper()])
        else:
            plugin = rosbag2.StoragePlugin.MCAP if kind == "mcap" else rosbag2.StoragePlugin.SQLITE3
            self.writer = rosbag2.Writer(path, version=8, storage_plugin=plugin)
            if compression:
                mode = rosbag2.CompressionMode[compression.upper()]
                self.writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)

    def __enter__(self):
        self.writer.open()
        return self

    def __exit__(self, *_):
        self.writer.close()

    def image(self, topic, time, image, frame="camera_optical", recorded=None):
        header, (height, width) = self._header(time, frame), image.shape[:2]
        if topic.endswith("/compressed"):
            data = cv2.imencode(".jpg", image)[1].ravel()
            message = self._new("sensor_msgs/CompressedImage", header, "bgr8; jpeg compressed bgr8", data)
        else:
            encoding = "16UC1" if image.dtype == np.uint16 else "bgr8"
            data = image.ravel().view(np.uint8)
            message = self._new("sensor_msgs/Image", header, height, width, encoding, 0, len(data) // height, data)
        self._write(topic, time if recorded is None else recorded, message)

    def camera_info(self, topic, time, camera):
        k, p = camera.matrix.ravel(), (camera.matrix @ np.eye(3, 4)).ravel()
        roi = self._new("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        fields = camera.height, camera.width, camera.model, np.array(camera.distortion), k, np.eye(3).ravel(), p
        self._write(topic, time, self._new("sensor_msgs/CameraInfo", self._header(time, ""), *fields, 0, 0, roi))

    def transform(self, topic, time, parent, child, pose):
        shift = self._new("geometry_msgs/Vector3", *pose[:3, 3])
        transform = self._new("geometry_msgs/Transform", shift, self._quaternion(pose))
        stamped = self._new("geometry_msgs/TransformStamped", self._header(time, parent), child, transform)
        self._write(topic, time, self._new("tf2_msgs/TFMessage", [stamped]))

    def odometry(self, topic, time, odom_from_base):
        position = self._new("geometry_msgs/Point", *odom_from_base[:3, 3])
        pose = self._new("geometry_msgs/Pose", position, self._quaternion(odom_from_base))
        still = self._new("geometry_msgs/Twist", *[self._new("geometry_msgs/Vector3", 0.0, 0.0, 0.0)] * 2)
        pose = self._new("geometry_msgs/PoseWithCovariance", pose, np.zeros(36))
        twist = self._new("geometry_msgs/TwistWithCovariance", still, np.zeros(36))
        self._write(topic, time, self._new("nav_msgs/Odometry", self._header(time, "odom"), "base_link", pose, twist))

    def _new(self, kind, *fields):
        return self.store.types[kind.replace("/", "/msg/")](*fields)

    def _quaternion(self, pose):
        return self._new("geometry_msgs/Quaternion", *quaternion_of(pose))

    def _header(self, time, frame):
        stamp = self._new("builtin_interfaces/Time", *divmod(round(time * 1e9), 10**9))
        return self._new("std_msgs/Header", *[0] * self.ros1, stamp, frame)

    def _write(self, topic, time, message):
        kind = message.__msgtype__
        if topic not in self.connections:
            self.connections[topic] = self.writer.add_connection(topic, kind, typestore=self.store)
        serialize = self.store.serialize_ros1 if self.ros1 else self.store.serialize_cdr
        self.writer.write(self.connections[topic], round(time * 1e9), serialize(message, kind))
