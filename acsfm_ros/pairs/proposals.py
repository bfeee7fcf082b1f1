"""Which pairs are worth matching: a few for each keyframe, so that their number grows linearly."""

from collections import deque
from collections.abc import Iterator
from itertools import takewhile

import numpy as np

from ..matching import codes_of
from ..records import Keyframe, MapUpdate
from .retrieval import LookAlikes

PHOTO_CODES, VIDEO_CODES = 768, 256
"""Descriptors indexed for each keyframe. A photo's first are its coarsest."""
PHOTO_PARTNERS, VIDEO_PARTNERS, PREDECESSORS = 8, 2, 2
RANKED = 32
"""A walk is guided by this many look-alikes of its target."""
COVISIBLE = 30
"""Keyframes that share this many tracks or points need no pair."""
EVEN_VOTES = 1.0
"""The mean vote at which half of a pair's matches tend to be right. Unrelated images get 0.3 and close ones 10."""
BESIDE = 2
"""Nor do the keyframes this near to one that shares as many points."""
VIDEO_RANKS = 4
"""If all of this many best look-alikes are covisible already, the map knows the place."""
RECENT, MOST_WAITING = 32, 4


class Proposals:
    """Searches as late as it can: a photo then meets all the others, and a video keyframe its map update."""

    def __init__(self) -> None:
        self._index = LookAlikes()
        self._photos: deque[int] = deque()
        self._video: deque[tuple[int, set[int], set[int], list[int]]] = deque(maxlen=MOST_WAITING)
        self._recent_tracks: dict[int, set[int]] = {}
        self.similarity: dict[int, dict[int, float]] = {}
        """For each keyframe, the similarity of its look-alikes: a first guess of their inlier ratio."""

    def add_keyframe(self, keyframe: Keyframe) -> None:
        self.similarity[keyframe.id] = {}
        if keyframe.is_photo:
            self._index.add(keyframe.id, codes_of(keyframe.descriptors[:PHOTO_CODES].copy()))
            self._photos.append(keyframe.id)
            return
        spread = np.linspace(0, len(keyframe.pixels), min(VIDEO_CODES, len(keyframe.pixels)), endpoint=False)
        self._index.add(keyframe.id, codes_of(keyframe.descriptors[spread.astype(int)]))
        tracks = set(keyframe.track_ids.tolist()) - {-1}
        recent = self._recent_tracks  # a track that has ended never returns, so older keyframes share ever fewer
        covisible = set(takewhile(lambda other: len(tracks & recent[other]) >= COVISIBLE, reversed(recent)))
        before = list(self._recent_tracks)[-PREDECESSORS:]
        self._video.append((keyframe.id, covisible, set(covisible), [] if covisible else before))
        self._recent_tracks[keyframe.id] = tracks
        if len(self._recent_tracks) > RECENT:
            del self._recent_tracks[next(iter(self._recent_tracks))]

    def add_update(self, update: MapUpdate) -> None:
        strong = update.covisible[update.covisible[:, 2] >= COVISIBLE, :2]
        for keyframe, _, covisible, _ in self._video:
            covisible.update((others := strong[(strong == keyframe).any(axis=1)].ravel()).tolist())
            same_map = update.keyframes[update.map_ids == update.active_map]
            if len(others) and keyframe in same_map:
                beside = np.searchsorted(same_map, others)[:, None] + np.arange(-BESIDE, BESIDE + 1)
                covisible.update(same_map.take(beside, mode="clip").ravel().tolist())

    def remove(self, keyframe: int) -> None:
        del self.similarity[keyframe]
        self._index.remove(keyframe)
        self._recent_tracks.pop(keyframe, None)

    def take(self) -> Iterator[tuple[int, int, float, bool]]:
        """Two keyframes, their similarity and whether they are photos, for the keyframes added since the last call."""
        while self._photos:
            for other, similarity in self._search(keyframe := self._photos.popleft(), set())[:PHOTO_PARTNERS]:
                yield keyframe, other, similarity, True
        while self._video:
            keyframe, tracked, covisible, before = self._video.popleft()
            unknown = [other for other, _ in self._search(keyframe, tracked)[:VIDEO_RANKS] if other not in covisible]
            for other in unknown[: VIDEO_PARTNERS + (not covisible)] + before:
                if keyframe in self.similarity and other in self.similarity and other not in covisible:
                    yield keyframe, other, self.similarity[keyframe].get(other, 0.0), False

    def _search(self, keyframe: int, ignored: set[int]) -> list[tuple[int, float]]:
        if keyframe not in self.similarity:
            return []
        ranked = self._index.search(keyframe, RANKED, ignored)
        ranked = [(other, votes / (votes + EVEN_VOTES)) for other, votes in ranked]
        self.similarity[keyframe] = dict(ranked)
        return ranked
