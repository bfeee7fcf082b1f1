import importlib.util
import os

import pytest

from support.paths import DATA


def require(condition, missing):
    """Skip a test that lacks something, except in CI, which must have everything."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(missing)


@pytest.fixture(scope="session")
def data():
    """The folder of real sequences beside the checkout."""
    require(DATA.is_dir(), f"no real data at {DATA}")
    return DATA


@pytest.fixture(scope="session")
def ros():
    """The harness for real nodes. `make test` installs ROS and keeps DDS on loopback."""
    require(importlib.util.find_spec("rclpy"), "no ROS 2: use `make test`")
    from support import ros_harness

    require(ros_harness.is_confined(), "as root, ROS tests need a network namespace: use `make test`")
    return ros_harness


@pytest.fixture
def probe(ros, tmp_path):
    with ros.Probe(tmp_path) as probe:
        yield probe


@pytest.fixture(scope="session")
def clip(ros):
    """A small rendered walk for the nodes."""
    from acsfm_ros.synthetic import CAMERA, render_walk

    walk = render_walk(200, camera=CAMERA.resized(480, 360))
    return ros.Clip(map(walk.image, range(len(walk))), walk.camera, walk.trajectory)
