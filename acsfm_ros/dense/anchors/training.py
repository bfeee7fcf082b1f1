"""Training the forest on single RGB-D frames, with imitated stereo points."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from ...errors import InputError
from .database import AnchorDatabase, RgbdFrame
from .forest import Forest
from .matching import MATCHES, Matches, Query, accepted
from .shapes import sample_windows

RIGHT_M = 0.1
"""A match is right if its mean error along the rays is at most this."""
PRECISION = 0.9
"""The share of right anchors for which the cut-off is set."""
FOLDS = 5
"""Frames are split into this many blocks, because neighbours often show one room."""
LEAST_TRAINING_FRAMES = 40
TREES, SAMPLES_PER_TREE = 32, 60_000

Progress = Callable[[Any], Iterable[Any]]


@dataclass(frozen=True)
class Example:
    """The matches of one frame, and the mean error (n,) of each in metres."""

    matches: Matches
    error_m: np.ndarray


def imitate_stereo(frame: RgbdFrame, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Inverse depth and weight (h, w) with stereo's faults: holes where blank, fattened edges, noise, outliers."""
    size = frame.camera.size

    def blotches(across: int) -> np.ndarray:
        return cv2.resize(random.standard_normal((across * 3 // 4, across), np.float32), size)

    grey = cv2.cvtColor(frame.image, cv2.COLOR_BGR2GRAY)
    texture = np.log(cv2.blur(np.abs(cv2.Laplacian(grey, cv2.CV_32F)), (3, 3)) + 1) + 0.5 * blotches(16)
    weight = np.clip(texture - np.quantile(texture, random.uniform(0.05, 0.8)), 0, 1) * (frame.inverse > 0)
    noise = random.uniform(0.004, 0.02) * (blotches(40) + blotches(160)) * (1.5 - weight)
    noise += 0.2 * blotches(20) * (blotches(32) > 1 + weight)
    fattened = np.where(blotches(20) > 0.5, cv2.dilate(frame.inverse, np.ones((3, 3))), frame.inverse)
    return (fattened * np.exp(noise)).astype(np.float32), weight.astype(np.float32)


def mean_errors(matches: Matches, windows: np.ndarray, true_inverse: np.ndarray) -> np.ndarray:
    """(n,) along the rays where both depths are known; NaN if that is under half of them."""
    truth = sample_windows(true_inverse, windows)[matches.window]
    both = (truth > 0) & (matches.inverse > 0)
    errors = np.abs(1 / np.where(both, truth, 1) - 1 / np.where(both, matches.inverse, 1))
    return np.where(both.mean(1) >= 0.5, errors.sum(1) / np.maximum(both.sum(1), 1), np.nan)


def examples(frames: Sequence[RgbdFrame], progress: Progress = iter) -> list[Example]:
    """Each frame's matches, found and propagated, in a database that lacks its block and the frames next to that."""
    whole, random, found = AnchorDatabase.build(frames), np.random.default_rng(0), []
    index = np.arange(len(frames))
    blocks, margin = index * FOLDS // len(frames), len(frames) // (10 * FOLDS)
    for i in progress(range(len(frames))):
        if i == 0 or blocks[i] != blocks[i - 1]:
            own = index[blocks == blocks[i]]
            database = whole.only(index[(index < own[0] - margin) | (index > own[-1] + margin)])
        query = Query(database, frames[i].camera, frames[i].image, *imitate_stereo(frames[i], random))
        matches = query.search()
        right = np.flatnonzero(mean_errors(matches, query.windows, frames[i].inverse) <= RIGHT_M)
        matches += query.propagate(matches[right[::MATCHES]], matches)
        error_m = mean_errors(matches, query.windows, frames[i].inverse)
        known = np.isfinite(error_m)
        found.append(Example(replace(matches, inverse=matches.inverse[:, :0].copy())[known], error_m[known]))
    return found


def train(collections: Sequence[Sequence[RgbdFrame]], progress: Progress = iter) -> tuple[Forest, float, float]:
    """A forest, with its precision and its recall of windows on the fifth of the frames that sets its cut-off."""
    fitting, held_out = [], []
    for frames in collections:
        found = examples(frames, progress)
        first_held = -(-len(found) * (FOLDS - 1) // FOLDS)
        fitting += found[:first_held]
        held_out += found[first_held:]
    forest = _fit(fitting)
    best = [(e, p := forest.predict(e.matches.features), accepted(e.matches, p, forest)) for e in held_out]
    probability = np.concatenate([p[rows] for _, p, rows in best])
    order = np.argsort(-probability, kind="stable")
    hits = np.concatenate([e.error_m[rows] <= RIGHT_M for e, _, rows in best])[order].cumsum()
    precise = np.flatnonzero(hits >= PRECISION * np.arange(1, len(hits) + 1))
    if not len(precise):
        raise InputError(f"no cut-off makes {PRECISION:.0%} of the anchors right: train on more frames")
    last = precise[-1]
    possible = sum(len(np.unique(e.matches.window[e.error_m <= RIGHT_M])) for e in held_out)
    return replace(forest, cutoff=np.array(probability[order[last]])), hits[last] / (last + 1), hits[last] / possible


def _fit(found: list[Example]) -> Forest:
    from sklearn.ensemble import RandomForestClassifier

    right = np.concatenate([example.error_m <= RIGHT_M for example in found])
    if right.all() or not right.any():
        raise InputError("the frames give only right or only wrong matches: train on more varied rooms")
    model = RandomForestClassifier(
        TREES, max_depth=14, min_samples_leaf=25, max_samples=min(SAMPLES_PER_TREE, len(right)), random_state=0
    )
    return forest_of(model.fit(np.concatenate([example.matches.features for example in found]), right))


def forest_of(model: Any) -> Forest:
    """The arrays of a fitted scikit-learn forest of two classes, whose trees were grown depth first."""
    trees = [estimator.tree_ for estimator in model.estimators_]
    roots = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
    values = [np.where(t.feature < 0, t.value[:, 0, 1] / t.value[:, 0].sum(1), t.threshold) for t in trees]
    return Forest(
        roots.astype(np.int32),
        np.concatenate([np.maximum(tree.feature, -1) for tree in trees]).astype(np.int32),
        np.concatenate(values).astype(np.float32),
        np.concatenate([tree.children_right + root for tree, root in zip(trees, roots)]).astype(np.int32),
        np.array(0, np.float32),
    )
