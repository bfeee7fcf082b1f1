"""The five stages as ROS 2 nodes. They convert, call and publish; `protocol.py` tells how they talk."""
