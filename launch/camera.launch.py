"""The five nodes on a live camera: ros2 launch acsfm_ros camera.launch.py image:=/camera/image_raw"""

from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import FindPackageShare

from launch import LaunchDescription

CONFIG = PathJoinSubstitution([FindPackageShare("acsfm_ros"), "config"])
UNUSABLE_INPUT = 2
NODES = "frame_ingest pair_scheduler pose_estimator incremental_sfm dense_mapper"
# These override the parameter file when they are given.
TEXTS = {
    "output_dir": "Where the map is kept and acsfm/save writes.",
    "camera_file": "A calibration file, which overrides camera_info.",
    "map_file": "A map to continue.",
    "source": "A file or camera device to read instead of the image topic.",
    "source_topic": "The image topic in a bag that has several.",
    "mask_file": "An image that is black where the frames are to be ignored.",
}
VALUES = {
    "source_speed": "The most times faster than real time to read a file; 0 for no limit.",
    "camera_height_m": "The camera's height above the floor, as a source of scale.",
    "dense": "False for only poses and sparse points.",
    "localize": "True to pose frames in map_file without changing it.",
}
ARGUMENTS = {
    "image": ("image_raw", "The image topic. Its camera_info is found beside it."),
    "odom": ("odom", "The odometry topic, if there is one."),
    "params_file": ([CONFIG, "/params.yaml"], "A parameter file. The arguments above override it."),
    "use_sim_time": ("false", "Take the time from /clock."),
    "nodes": (NODES, "The executables to start on this host; all_nodes is the five in one process."),
    "rviz": ("false", "Also start RViz."),
}


def stop_if_unusable(event, _):
    """The other nodes would wait for ever, and their messages would bury the one that names the cause."""
    return [Shutdown(reason="a parameter or the source is unusable")] if event.returncode == UNUSABLE_INPUT else None


def nodes(context):
    given = context.launch_configurations
    overrides = {name: ParameterValue(LaunchConfiguration(name), value_type=str) for name in TEXTS if given[name]}
    overrides |= {name: LaunchConfiguration(name) for name in (*VALUES, "use_sim_time") if given[name]}
    parameters = [given["params_file"], overrides]
    remappings = [("image_raw", given["image"]), ("odom", given["odom"])]
    options = {"parameters": parameters, "remappings": remappings, "output": "screen", "on_exit": stop_if_unusable}
    return [Node(package="acsfm_ros", executable=name, **options) for name in given["nodes"].split()]


def generate_launch_description():
    arguments = {name: ("", text) for name, text in (TEXTS | VALUES).items()} | ARGUMENTS
    rviz = Node(
        package="rviz2",
        executable="rviz2",
        arguments=["-d", [CONFIG, "/acsfm.rviz"]],
        parameters=[{"use_sim_time": LaunchConfiguration("use_sim_time")}],
        condition=IfCondition(LaunchConfiguration("rviz")),
    )
    declared = [
        DeclareLaunchArgument(n, default_value=value, description=text) for n, (value, text) in arguments.items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=nodes), rviz])
