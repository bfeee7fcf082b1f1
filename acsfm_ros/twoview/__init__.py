"""The `pose_estimator` stage: the relative pose and the matches of one pair of keyframes."""

from .estimator import PoseEstimator

__all__ = ["PoseEstimator"]
