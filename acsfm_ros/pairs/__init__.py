"""The `pair_scheduler` stage: which pairs of keyframes to estimate, in which order, and for how long."""

from .scheduler import PairScheduler

__all__ = ["PairScheduler"]
