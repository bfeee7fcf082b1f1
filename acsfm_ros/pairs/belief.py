"""What a pair's inlier ratio is expected to be (Barath, Noskova, Eichhardt and Matas, BMVC 2022)."""

import math
from dataclasses import dataclass

SAMPLE_SIZE = 5
CONFIDENCE = 0.99
LEAST_PRIOR, MOST_PRIOR = 0.01, 0.95


@dataclass(frozen=True)
class Belief:
    """A Beta(a, b) distribution of the chance that a sample holds inliers only."""

    a: float
    b: float

    @classmethod
    def from_prior(cls, inlier_ratio: float) -> "Belief":
        chance = min(max(inlier_ratio, LEAST_PRIOR), MOST_PRIOR) ** SAMPLE_SIZE
        return cls(1.0, (1 - chance) / chance)

    @property
    def inlier_ratio(self) -> float:
        return float((self.a / (self.a + self.b)) ** (1 / SAMPLE_SIZE))

    @property
    def batch(self) -> int:
        """Iterations that would find a model with CONFIDENCE, were the ratio as expected."""
        return math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-self.a / (self.a + self.b)))

    def after_failing(self, iterations: int) -> "Belief":
        return Belief(self.a, self.b + iterations)


class RatioTestPrior:
    """After matching: a line from the share of distinct matches to the inlier ratio, fitted to the verified pairs.

    It starts with a fifth of the matches being distinct by chance, and keeps that foot: verified pairs say nothing
    about unrelated ones.
    """

    CHANCE = 0.18

    def __init__(self) -> None:
        self._xx, self._xy = 1.0, 1 / (1 - self.CHANCE)

    def add(self, distinct_ratio: float, inlier_ratio: float) -> None:
        excess = max(distinct_ratio - self.CHANCE, 0)
        self._xx += excess * excess
        self._xy += excess * inlier_ratio

    def __call__(self, distinct_ratio: float) -> float:
        return (distinct_ratio - self.CHANCE) * self._xy / self._xx
