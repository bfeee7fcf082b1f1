"""A rendered robot run with a tilted camera and drifting odometry: written as a bag, played to the nodes, scored."""

import cv2
import numpy as np
from nav_msgs.msg import Odometry
from rosbags.rosbag2 import Reader
from sensor_msgs.msg import CameraInfo, CompressedImage
from tf2_msgs.msg import TFMessage

from acsfm_ros.geometry.poses import BODY_FROM_OPTICAL, Trajectory, invert, pose_from, transform
from acsfm_ros.io.sources.transforms import stamp_of
from acsfm_ros.ros.node import LATCHED
from acsfm_ros.synthetic import CAMERA, footprint, render_walk
from acsfm_ros.synthetic.rooms import ROOM_M, WALL_M

from .containers import BagWriter
from .ros_harness import Clip, Player, header, pose_in

RATE_HZ, STEP_M, PITCH_DEG = 15, 0.03, 20
STRAIGHT_FRAMES, TURN_FRAMES, FRAMES = 80, 45, 160
HEADING_DRIFT_RAD_M = 0.02


def motion(x, y=0.0, z=0.0, turn=(0, 0, 0)):
    return pose_from(cv2.Rodrigues(np.array(turn, float))[0], np.array([x, y, z]))


class RobotRun:
    """Straight along +x, a quarter turn to the left, and straight on. Its odometry starts at the origin."""

    def __init__(self, camera=CAMERA, seed=0):
        random = np.random.default_rng(seed)
        self.room_from_start = motion(-1.7, -1.25)
        self.base_from_cam = motion(0.15, 0, 0.8, (0, np.radians(PITCH_DEG), 0)) @ BODY_FROM_OPTICAL
        true, wheels = [np.eye(4)], [np.eye(4)]
        for frame in range(1, FRAMES):
            yaw = np.pi / 2 / TURN_FRAMES * (0 <= frame - STRAIGHT_FRAMES < TURN_FRAMES)
            slip = HEADING_DRIFT_RAD_M * STEP_M + random.normal(0, 5e-4)
            true.append(true[-1] @ motion(STEP_M, turn=(0, 0, yaw)))
            wheels.append(wheels[-1] @ motion(STEP_M * random.normal(1, 0.02), turn=(0, 0, yaw + slip)))
        path = Trajectory(np.arange(FRAMES) / RATE_HZ, self.room_from_start @ true @ self.base_from_cam)
        self.walk = render_walk(FRAMES, seed, camera, trajectory=path)
        self.clip = Clip(map(self.walk.image, range(FRAMES)), camera, path)
        self.start_from_base, self.odom_from_base = np.array(true), np.array(wheels)

    def write(self, path):
        with BagWriter(path, "mcap") as bag:
            bag.transform("/tf_static", self.clip.times[0], "base_link", "camera_optical", self.base_from_cam)
            for time, image, odometry in zip(self.clip.times, self.clip.images, self.odom_from_base):
                bag.odometry("/odom", time, odometry)
                bag.camera_info("/camera_info", time, self.clip.camera)
                bag.image("/image_raw/compressed", time, image)
        return path

    def play(self, probe, bag):
        """Publish the bag's messages as they are stored."""
        player = Player(probe, self.clip, "image_raw/compressed")
        kinds = {"odom": Odometry, "camera_info": CameraInfo, "image_raw/compressed": CompressedImage}
        times = iter(self.clip.times)
        with Reader(bag) as reader:
            for connection, _, data in reader.messages():
                if (topic := connection.topic[1:]) == "tf_static":
                    probe.publisher(TFMessage, "/tf_static", LATCHED).publish(bytes(data))
                    continue
                probe.publisher(kinds[topic], topic, matched=topic == "odom").publish(bytes(data))
                if kinds[topic] is CompressedImage:
                    player.wait_until_posed(header(next(times)))

    def last_grid(self, probe):
        """The first published grid that includes the run's last second."""
        since = self.clip.times[-RATE_HZ]
        return probe.wait(lambda: [grid for grid in probe.heard["map"] if stamp_of(grid) >= since], "for the grid")[0]

    def errors_m(self, corrections, tolerance_s=0.2):
        """How far from the truth each map→odom, composed with the odometry of its time, puts the robot."""
        frames = [np.abs(self.clip.times - stamp_of(link) + tolerance_s).argmin() for link in corrections]
        placed = np.array([pose_in(link) for link in corrections]) @ self.odom_from_base[frames]
        return np.linalg.norm(placed[:, :3, 3] - self.start_from_base[frames, :3, 3], axis=1)

    def grid_shares(self, grid):
        """Of the wall cells seen, those with an occupied cell at or next to them; of free cells, those in obstacles."""
        size, corner = grid.info.resolution, np.array([grid.info.origin.position.x, grid.info.origin.position.y])
        cells = np.array(grid.data, np.int8).reshape(grid.info.height, grid.info.width)
        free = (np.argwhere(cells == 0)[:, ::-1] + 0.5) * size + corner + self.room_from_start[:2, 3]
        margin = 200
        near = cv2.dilate(np.pad(cells == 100, margin).astype(np.uint8), np.ones((3, 3), np.uint8))
        walls = transform(invert(self.room_from_start), self._seen_walls())
        columns, rows = np.unique(np.floor((walls[:, :2] - corner) / size).astype(int) + margin, axis=0).T
        return near[rows, columns].mean(), footprint(self.walk.scene, free, high_m=1.6, margin_m=-size / 2).mean()

    def _seen_walls(self):
        camera, points = self.walk.camera, []
        rays = camera.bearings(np.mgrid[: camera.width : 4, : camera.height : 4].T.reshape(-1, 2))
        for frame in range(0, FRAMES - RATE_HZ, 5):
            local = rays / rays[:, 2:] * self.walk.depth(frame)[::4, ::4].reshape(-1, 1)
            points.append(transform(self.walk.world_from_cam[frame], local))
        points = np.concatenate(points)
        on_wall = (np.abs(points[:, :2]) > np.array(ROOM_M[:2]) / 2 - WALL_M - 0.05).any(axis=1)
        return points[on_wall & (points[:, 2] > 0.2) & (points[:, 2] < 1.5)]
