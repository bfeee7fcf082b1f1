"""A random forest as plain arrays, so that using one needs no scikit-learn."""

from dataclasses import dataclass

import numpy as np

from ...jit import F32x1, F32x2, I32x1, kernel


@dataclass(frozen=True)
class Forest:
    """All trees' nodes in depth-first order: a node's left child is the next one."""

    roots: np.ndarray
    """(t,) int32."""
    feature: np.ndarray
    """(n,) int32: the feature that a node tests; -1 at a leaf."""
    value: np.ndarray
    """(n,) float32: a sample goes left if its feature is at most this. At a leaf, the share of right matches."""
    right: np.ndarray
    """(n,) int32: the right child."""
    cutoff: np.ndarray
    """() float32: the least probability of an anchor."""

    def predict(self, features: np.ndarray) -> np.ndarray:
        """The probability (m,) that each match (m, features) is right."""
        probability = np.zeros(len(features), np.float32)
        add_votes(self.roots, self.feature, self.value, self.right, features, probability)
        return probability / len(self.roots)


@kernel
def add_votes(roots: I32x1, feature: I32x1, value: F32x1, right: I32x1, samples: F32x2, votes: F32x1) -> None:
    for root in roots:
        for i in range(len(samples)):
            node = root
            while feature[node] >= 0:
                node = node + 1 if samples[i, feature[node]] <= value[node] else right[node]
            votes[i] += value[node]
