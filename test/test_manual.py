"""Every example of the README and the manual, taken from its page. One that no test here can run fails."""

import ast
import importlib.util
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import pytest
import yaml
from test_anchor_files import write_folder

from acsfm_ros.cli import main, make_parser
from acsfm_ros.io.formats.calibration import write_calibration
from acsfm_ros.io.tum import write_tum
from acsfm_ros.ros.main import NODES
from acsfm_ros.ros.settings import Parameters
from acsfm_ros.synthetic import CAMERA, render_walk
from acsfm_ros.synthetic.stills import render_stills
from support.containers import write_video

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = [
    (page.name, language, text)
    for page in PAGES
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.M)
]
RUN_HERE = ("acsfm ", "make ", "python -m acsfm_ros")
FOR_ROS = ("ros2 launch ", "ros2 run ", "ros2 service call ", "export FASTRTPS")
INSTALLING = ("sudo apt ", "pip ", "rosdep ", "python3 -m venv ", "python -m colcon ", "source ", "cd ")
"""These change the machine or need the network. test_install.py does what pip and colcon do."""
PYTHON_PAGES = [("python-api.md", "file-formats.md"), ("estimators.md",)]
"""The examples of one group run in order. test_estimators.py runs the second."""


def blocks(language, *pages):
    return [text for page in pages for name, kind, text in BLOCKS if (name, kind) == (page, language)]


def lines(start="", page=None):
    """Shell lines, without comments. A block that names no language is a diagram if it has arrows."""
    texts = [text for name, kind, text in BLOCKS if kind in ("sh", "") and "─" not in text and page in (name, None)]
    found = (line.partition("#")[0].strip() for text in texts for line in text.splitlines())
    return [line for line in found if line and line.startswith(start)]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, walk = tmp_path_factory.mktemp("manual"), render_walk(90, camera=CAMERA.resized(320, 240))
    images = [walk.image(index) for index in range(len(walk))]
    for name, start, end in [("walk", 0, 60), ("my", 0, 60), ("first", 0, 60), ("second", 30, 90)]:
        write_video(folder / f"{name}.mp4", images[start:end], walk.times)
    (folder / "my_photos").mkdir()
    for index in range(0, 90, 20):
        cv2.imwrite(str(folder / "my_photos" / f"{index}.jpg"), images[index])
    shutil.copytree(write_folder(folder / "my_rooms", render_stills(40, first_seed=70)), folder / "more_rooms")
    write_calibration(folder / "camera.yaml", walk.camera)
    write_tum(folder / "poses.tum", walk.trajectory)
    return folder


@pytest.fixture
def folder(inputs, tmp_path, monkeypatch):
    """The working folder, with the files that the examples name."""
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path, dirs_exist_ok=True))


def test_no_example_is_left_out():
    known = (*RUN_HERE, *FOR_ROS, *INSTALLING, "python -m benchmarks.")
    assert [line for line in lines() if not line.startswith(known)] == []
    others = {(page, language) for page, language, _ in BLOCKS if language not in ("sh", "")}
    assert others == {(page, "python") for group in PYTHON_PAGES for page in group} | {("robot.md", "yaml")}
    for page in PAGES:
        for module in re.findall(r"python -m ((?:benchmarks|acsfm_ros)\.[a-z_]+)", page.read_text(encoding="utf-8")):
            assert importlib.util.find_spec(module), (page.name, module)


@pytest.mark.parametrize("page", [page.name for page in PAGES if lines(RUN_HERE, page.name)])
def test_commands(page, folder, monkeypatch):
    """`make` gets this Python for its environment. It only plans the demo and the tests, which other tests run."""
    (script := Path(".venv/bin/acsfm")).parent.mkdir(parents=True)
    python = shlex.join(["env", f"PYTHONPATH={ROOT}", sys.executable])
    script.write_text(f'#!/bin/sh\nexec {python} -m acsfm_ros "$@"\n')
    script.chmod(0o755)
    shutil.copytree(ROOT / ".ci", ".ci")
    shutil.copy(ROOT / "setup.py", ".")
    for name in ("MAKEFLAGS", "INPUT", "CAMERA", "OUT"):  # those of `make test`
        monkeypatch.delenv(name, raising=False)
    for line in lines(RUN_HERE, page):
        program, *words = shlex.split(line)
        if "--overwrite" not in words:  # examples that write to one folder are alternatives
            shutil.rmtree("out", ignore_errors=True)
        if program == "acsfm":
            assert main(words) == 0, line
        elif program == "make":
            plan = [] if words[0] == "run" else ["--dry-run"]
            subprocess.run(["make", "-f", ROOT / "Makefile", "-o", ".venv/ready", *plan, *words], check=True)
            assert plan or list(Path("out").glob("*/preview.png"))
        else:
            subprocess.run([sys.executable, *words], cwd=ROOT, check=True)


def test_python(folder):
    names = {}
    for block in blocks("python", *PYTHON_PAGES[0]):
        exec(block, names)
    assert names["report"]["posed"] == 60


def test_every_option_is_described():
    page = (ROOT / "docs" / "command-line.md").read_text(encoding="utf-8")
    options = vars(make_parser().parse_args(["reconstruct", "in", "-o", "out"])).keys() - {"command", "input", "kind"}
    assert [name for name in options if f"--{name.replace('_', '-')}" not in page] == []


def test_installing_names_the_libraries_that_make_installs():
    libraries = re.search("OPEN3D_LIBRARIES := (.*)", (ROOT / "Makefile").read_text())[1]
    assert lines("sudo apt") and all(line.endswith(libraries) for line in lines("sudo apt"))


def declared_in(launch_file):
    """The keys of its tables of arguments, and the names that it declares one by one."""
    text = (ROOT / "launch" / launch_file).read_text()
    values = [node.value for node in ast.parse(text).body if isinstance(node, ast.Assign)]
    keys = {key.value for table in values if isinstance(table, ast.Dict) for key in table.keys}
    return keys | set(re.findall(r'DeclareLaunchArgument\(\s*"(\w+)"', text))


def test_launch_lines_use_declared_arguments():
    """`ros2 launch` has no wheel to run them with, and would pass over an unknown argument in silence."""
    for line in lines("ros2 launch"):
        package, launch_file, *words = shlex.split(line)[2:]
        given = dict(word.split(":=") for word in words)
        assert package == "acsfm_ros" and given.keys() <= declared_in(launch_file) | declared_in("camera.launch.py")
        assert set(given.get("nodes", "").split()) <= {*NODES, "all_nodes"}
        Parameters(**{name: yaml.safe_load(value) for name, value in given.items() if hasattr(Parameters, name)})
    for line in lines("export FASTRTPS"):
        assert (ROOT / line.partition("--share acsfm_ros)/")[2]).is_file()


def test_ros_commands_and_nav2_settings_meet_the_nodes(probe):
    (line,) = lines("ros2 run")
    package, executable, *arguments = shlex.split(line)[2:]
    assert (package, *arguments[:2]) == ("acsfm_ros", "--ros-args", "-r")
    probe.start(executable, remap=arguments[2:])
    probe.said("frame_ingest", f"no images on {arguments[2].partition(':=')[2]}")
    for line in lines("ros2 service call"):
        name, kind = shlex.split(line)[3:]
        wanted = probe.namespace + name, [kind]
        probe.wait(lambda wanted=wanted: wanted in probe.node.get_service_names_and_types(), f"for {name}")
    layer = yaml.safe_load(*blocks("yaml", "robot.md"))["static_layer"]
    (offer,) = probe.wait(lambda: probe.node.get_publishers_info_by_topic(probe.namespace + layer["map_topic"]))
    assert offer.topic_type == "nav_msgs/msg/OccupancyGrid"
    assert layer["map_subscribe_transient_local"] == (offer.qos_profile.durability.name == "TRANSIENT_LOCAL")
