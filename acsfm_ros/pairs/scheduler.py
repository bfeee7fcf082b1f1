"""Pose-graph building by adaptive re-ordering: always work on the pair most likely to succeed."""

import heapq
from dataclasses import dataclass

import numpy as np

from ..config import Config
from ..records import Keyframe, MapUpdate, Outcome, PairRequest, TwoView
from .belief import SAMPLE_SIZE, Belief, RatioTestPrior
from .proposals import Proposals
from .walks import ViewGraph

FIRST_BATCH, BATCH_GROWTH = 32, 3
"""Samples are drawn best match first, so a model mostly comes long before a whole batch is spent."""
PHOTO_BUDGET, VIDEO_BUDGET = 5000, 256
LEAST_INLIER_RATIO, LEAST_INLIERS = 0.25, 2 * SAMPLE_SIZE
LEAST_DISTINCT_RATIO = 0.24
"""Hardly above chance: such a pair gets no samples at all, only walks."""
STALE_KEYFRAMES = 64
"""When the estimators fall this far behind a video, its older pairs are shed."""


@dataclass
class Candidate:
    belief: Belief
    is_photo: bool
    spent: int = 0
    asked: PairRequest | None = None
    hopeless: bool = False
    """Sampling has given up on it, but a walk may yet succeed."""


class PairScheduler:
    """Hands out requests, several of which may be outstanding. Answers may come in any order, and twice."""

    def __init__(self, config: Config) -> None:
        self._proposals = Proposals()
        self._graph = ViewGraph()
        self._ratio_test_prior = RatioTestPrior()
        self._candidates: dict[tuple[int, int], Candidate] = {}
        self._queue: list[tuple[float, tuple[int, int]]] = []
        self._proposed: dict[int, set[int]] = {}
        self._newest = -1
        self._least_distinct_ratio = LEAST_DISTINCT_RATIO

    def add_keyframe(self, keyframe: Keyframe) -> None:
        if keyframe.id not in self._proposed:
            self._proposed[keyframe.id] = set()
            self._newest = max(self._newest, keyframe.id)
            self._proposals.add_keyframe(keyframe)
            self._graph.add_view(keyframe.id, len(keyframe.pixels))

    def add_update(self, update: MapUpdate) -> None:
        self._proposals.add_update(update)
        self._graph.mapped = update
        for keyframe in update.culled.tolist():
            if self._proposed.pop(keyframe, None) is not None:
                self._proposals.remove(keyframe)
                self._graph.remove_view(keyframe)
                self._candidates = {pair: kept for pair, kept in self._candidates.items() if keyframe not in pair}

    def next_request(self) -> PairRequest | None:
        """None if there is nothing to do until a keyframe or an outstanding answer arrives."""
        for one, other, similarity, is_photo in self._proposals.take():
            first, second = sorted((one, other))
            if first not in self._proposed[second]:
                self._proposed[second].add(first)
                self._enqueue((first, second), Candidate(Belief.from_prior(similarity), is_photo))
        while self._queue:
            pair = heapq.heappop(self._queue)[1]
            if (candidate := self._candidates.get(pair)) is None:
                continue
            if candidate.is_photo or pair[1] > self._newest - STALE_KEYFRAMES:
                iterations, walks = self._batch(candidate), self._walks(*pair)
                if iterations or len(walks):
                    candidate.asked = PairRequest(*pair, iterations, walks, candidate.spent, self._least_distinct_ratio)
                    return candidate.asked
            del self._candidates[pair]
        return None

    def add_result(self, result: TwoView) -> None:
        pair = result.first, result.second
        if (candidate := self._candidates.get(pair)) is None:
            return
        if result.outcome != Outcome.NONE_YET:
            del self._candidates[pair]
            self._ratio_test_prior.add(result.distinct_ratio, result.inlier_ratio)
            if result.outcome != Outcome.ROTATION_ONLY and len(result.depths):
                self._graph.add_edge(result)
        elif candidate.asked and result.spent == candidate.spent + candidate.asked.iterations:
            candidate.spent, candidate.asked = result.spent, None
            if self._try_again(candidate, result):
                self._enqueue(pair, candidate)
            else:
                del self._candidates[pair]

    def _try_again(self, candidate: Candidate, failure: TwoView) -> bool:
        """Lower the expectation by all that has failed so far, and say whether the pair rejoins the queue."""
        if candidate.hopeless or failure.tentative < LEAST_INLIERS:
            return False
        prior = Belief.from_prior(self._ratio_test_prior(failure.distinct_ratio))
        candidate.belief = prior.after_failing(candidate.spent)
        least = max(LEAST_INLIER_RATIO, LEAST_INLIERS / failure.tentative)
        candidate.hopeless = candidate.belief.inlier_ratio < least or candidate.spent >= self._budget(candidate)
        return candidate.is_photo or not candidate.hopeless

    def _enqueue(self, pair: tuple[int, int], candidate: Candidate) -> None:
        self._candidates[pair] = candidate
        heapq.heappush(self._queue, (0.0 if candidate.hopeless else -candidate.belief.inlier_ratio, pair))

    def _batch(self, candidate: Candidate) -> int:
        if candidate.hopeless:
            return 0
        most = max(FIRST_BATCH, BATCH_GROWTH * candidate.spent)
        return min(candidate.belief.batch, most, self._budget(candidate) - candidate.spent)

    def _walks(self, first: int, second: int) -> np.ndarray:
        return self._graph.walks(first, second, self._proposals.similarity[second])

    @staticmethod
    def _budget(candidate: Candidate) -> int:
        return PHOTO_BUDGET if candidate.is_photo else VIDEO_BUDGET
