"""Metres from odometry or from the camera's height."""
