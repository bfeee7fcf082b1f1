"""Matches between an image's windows and database patches: search, the forest's features, and propagation."""

from dataclasses import dataclass, fields

import numpy as np

from ...geometry.camera import Camera
from .database import NEIGHBOURS, WINDOWS, AnchorDatabase
from .forest import Forest
from .patches import lattice
from .shapes import BINS, SAMPLES, align, distance_histograms, sample_shapes, sample_windows

MATCHES = 5
"""Patches tried for each window."""
LEAST_SAMPLES = 12
"""Of a window's rays that have a stereo point."""
PROPAGATIONS = 2
RIVAL_STRIDE = 5
"""Two shapes for one window are compared on one ray in this many."""
FEATURES = 3 * (BINS - 1) + 15


@dataclass(frozen=True)
class Matches:
    """n shapes, each aligned to the stereo points of a window."""

    window: np.ndarray
    """(n,) into the image's lattice."""
    patch: np.ndarray
    """(n,) into the database."""
    inverse: np.ndarray
    """(n, SAMPLES) float32 in the map's unit."""
    features: np.ndarray
    """(n, FEATURES) float32."""

    def __len__(self) -> int:
        return len(self.window)

    def __getitem__(self, rows: np.ndarray) -> "Matches":
        return Matches(*(getattr(self, entry.name)[rows] for entry in fields(self)))

    def __add__(self, other: "Matches") -> "Matches":
        return Matches(*(np.concatenate([getattr(m, entry.name) for m in (self, other)]) for entry in fields(self)))


class Query:
    """An image of grid size with its stereo points: inverse depth (h, w), and weights (h, w) that are 0 without one."""

    def __init__(
        self, database: AnchorDatabase, camera: Camera, image: np.ndarray, inverse: np.ndarray, weight: np.ndarray
    ) -> None:
        self.database = database
        self.windows, self._neighbours = lattice(camera.size)
        corner = np.array([camera.cx + 0.5, camera.cy + 0.5, 0, 0])
        self._views = ((self.windows * (camera.size * 2) - corner) / ((camera.fx, camera.fy) * 2)).astype(np.float32)
        self._descriptors = database.embed(image)
        self._stereo, self._weights = (sample_windows(values, self.windows) for values in (inverse, weight))
        self._usable = (self._weights > 0).sum(1) >= LEAST_SAMPLES
        self._rivals = np.zeros((len(self.windows), MATCHES, len(range(0, SAMPLES, RIVAL_STRIDE))), np.float32)

    def search(self, share: slice = slice(None)) -> Matches:
        """MATCHES for each window that has stereo points, or for a share of them; best first."""
        windows = np.flatnonzero(self._usable)[share]
        patches = self.database.search(self._descriptors[windows], MATCHES)
        return self._match(np.repeat(windows, MATCHES), patches.ravel(), searched=True)

    def anchors(
        self, forest: Forest, propagations: int = PROPAGATIONS, share: slice = slice(None)
    ) -> tuple[Matches, np.ndarray]:
        """At most one accepted match for each window, and its probability (n,)."""
        tried = self.search(share)
        probability = forest.predict(tried.features)
        best = accepted(tried, probability, forest)
        for _ in range(propagations):
            more = self.propagate(tried[best], tried)
            tried, probability = tried + more, np.concatenate([probability, forest.predict(more.features)])
            best = accepted(tried, probability, forest)
        return tried[best], probability[best]

    def propagate(self, anchors: Matches, tried: Matches) -> Matches:
        """The new matches of each anchor's neighbouring windows with its patch's neighbours on the same side."""
        windows, beside = self._neighbours[anchors.window], NEIGHBOURS[anchors.patch % len(WINDOWS)]
        patches = anchors.patch[:, None] // len(WINDOWS) * len(WINDOWS) + beside
        valid = (windows >= 0) & (beside >= 0) & self._usable[windows]
        count = len(self.windows)
        keys = np.setdiff1d(patches[valid] * count + windows[valid], tried.patch * count + tried.window)
        return self._match(keys % count, keys // count, searched=False)

    def _match(self, window: np.ndarray, patch: np.ndarray, searched: bool) -> Matches:
        frame, source = patch // len(WINDOWS), WINDOWS[patch % len(WINDOWS)]
        shapes = np.empty((len(window), SAMPLES), np.float32)
        sample_shapes(self.database.inverse, frame, source, shapes)
        known = shapes > 0
        shapes[~known] = 0
        stereo, weights = self._stereo[window], self._weights[window] * known
        total = weights.sum(1, keepdims=True) + 1e-12
        level, shape_level = ((weights * values).sum(1, keepdims=True) / total + 1e-12 for values in (stereo, shapes))
        stereo /= level
        fitted, terms = align(shapes / shape_level, stereo, weights)
        fitted = np.where(known, np.maximum(fitted, 0), 0)

        histograms = np.zeros((len(window), 3, BINS), np.float32)
        distance_histograms(fitted, stereo, weights, self._views[window], histograms)
        within = histograms.cumsum(2)
        inverse = fitted * level
        if searched:
            self._rivals[window, np.arange(len(window)) % MATCHES] = inverse[:, ::RIVAL_STRIDE]
        gaps = np.sort(np.abs(self._rivals[window] - inverse[:, None, ::RIVAL_STRIDE]).mean(2), 1) / level
        own = self.windows[window]
        zoom = source[:, 2] / self.database.focals[frame] / self._views[window, 2]
        features = [
            (within[..., :-1] / (within[..., -1:] + 1e-12)).reshape(-1, 3 * (BINS - 1)),
            (self.database.vectors[patch] * self._descriptors[window]).sum(1),
            np.abs(own[:, 0] + own[:, 2] / 2 - source[:, 0] - source[:, 2] / 2),
            own[:, 1] + own[:, 3] / 2 - source[:, 1] - source[:, 3] / 2,
            zoom,
            gaps[:, [int(searched), -2]],  # a searched match is its own nearest rival
            np.abs(terms),
            self._views[window, 2],
            fitted.std(1),
            np.abs(np.diff(fitted, 2)).mean(1),
            (weights > 0).mean(1),
            1 / shape_level,
        ]
        return Matches(window, patch, inverse, np.column_stack(features).astype(np.float32))


def accepted(matches: Matches, probability: np.ndarray, forest: Forest) -> np.ndarray:
    """The rows of each window's most probable match, where that passes the forest's cut-off."""
    order = np.argsort(-probability, kind="stable")
    best = order[np.unique(matches.window[order], return_index=True)[1]]
    return best[probability[best] >= forest.cutoff]
