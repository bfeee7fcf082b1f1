"""The five nodes on a bag, saved at its end: ros2 launch acsfm_ros bag.launch.py bag:=my_bag"""

from pathlib import Path

from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import LaunchConfiguration

from launch import LaunchDescription


def generate_launch_description():
    camera = PythonLaunchDescriptionSource(str(Path(__file__).with_name("camera.launch.py")))
    return LaunchDescription(
        [
            DeclareLaunchArgument(
                "bag", description="A ROS 2 or ROS 1 bag. Its camera_info, odometry and TF are read from it too."
            ),
            IncludeLaunchDescription(camera, launch_arguments=[("source", LaunchConfiguration("bag"))]),
        ]
    )
