"""The five nodes on a video, saved at its end: ros2 launch acsfm_ros video.launch.py video:=walk.mp4"""

from pathlib import Path

from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import LaunchConfiguration

from launch import LaunchDescription


def generate_launch_description():
    camera = PythonLaunchDescriptionSource(str(Path(__file__).with_name("camera.launch.py")))
    return LaunchDescription(
        [
            DeclareLaunchArgument("video", description="A video file or a folder of images."),
            IncludeLaunchDescription(camera, launch_arguments=[("source", LaunchConfiguration("video"))]),
        ]
    )
