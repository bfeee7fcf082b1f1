"""Descriptor matching for bit strings (n, 32) and RootSIFT (n, 128), both uint8.

Both are searched as 256-bit codes. The codes are dealt into a few parts; the nearest of each part, a plain minimum
that vectorises, is then compared with the query by the descriptors' own distance.
"""

import functools
import math
from typing import Any

import numpy as np
from numba.extending import intrinsic

from .jit import I32x1, U8x2, U64x2, kernel

CODE_BYTES = 32
PARTS = 4
INDEX_BITS = 20
INDEX_MASK = (1 << INDEX_BITS) - 1


@intrinsic
def count_bits(context: Any, word: Any) -> Any:
    """LLVM's ctpop, for compiled code."""
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


def codes_of(descriptors: np.ndarray) -> np.ndarray:
    """(n, 4) uint64. RootSIFT becomes the signs of random projections, whose Hamming distance follows the angle."""
    if descriptors.shape[1] != CODE_BYTES:
        descriptors = np.packbits(descriptors.astype(np.float32) @ _projections() > 0, axis=1)
    return np.require(descriptors, np.uint8, "CW").view(np.uint64)


@functools.cache
def _projections() -> np.ndarray:
    """(128, 256) whole numbers, so that every machine gets the same bits. They ignore what all descriptors have in
    common: the mean level, and the excess of gradients along and against the dominant orientation."""
    common = np.c_[np.ones(128), np.arange(128) % 8 == 0, np.arange(128) % 8 == 4]
    draws = np.random.RandomState(0).normal(size=(3, 128, 125))
    bases = [np.linalg.qr(np.c_[common, draw])[0][:, 3:] for draw in draws]
    return np.rint(1024 * np.hstack(bases)[:, : 8 * CODE_BYTES]).astype(np.float32)


def shortlist(queries: np.ndarray, codes: np.ndarray, parts: int) -> np.ndarray:
    """(n, parts) int32: for each query, the index of the nearest code among those whose index is p modulo `parts`."""
    parts = min(parts, len(codes))
    found = [_nearest_code(queries, np.ascontiguousarray(codes[p::parts].T)) * parts + p for p in range(parts)]
    return np.stack(found, axis=1)


@kernel
def _nearest_code(queries: U64x2, columns: U64x2) -> np.ndarray:
    nearest = np.empty(len(queries), np.int32)
    for i in range(len(queries)):
        a, b, c, d = queries[i, 0], queries[i, 1], queries[i, 2], queries[i, 3]
        best = np.int64(1 << 30)
        for j in range(columns.shape[1]):
            bits = count_bits(a ^ columns[0, j]) + count_bits(b ^ columns[1, j])
            bits += count_bits(c ^ columns[2, j]) + count_bits(d ^ columns[3, j])
            key = np.int64(bits) << INDEX_BITS | j
            best = key if key < best else best
        nearest[i] = best & INDEX_MASK
    return nearest


@kernel
def two_nearest(
    queries: U8x2, descriptors: U8x2, candidates: I32x1, starts: I32x1, stops: I32x1
) -> tuple[np.ndarray, np.ndarray]:
    """Query i's nearest descriptor (n,) among candidates[starts[i]:stops[i]], and the two least distances (n, 2).

    Distances are Hamming for bit strings, else Euclidean; infinite where there are too few candidates.
    """
    nearest, distances = np.empty(len(queries), np.int32), np.empty((len(queries), 2))
    width = queries.shape[1]
    for i in range(len(queries)):
        best, least, second = 0, math.inf, math.inf
        for k in range(starts[i], stops[i]):
            j, total = candidates[k], np.int32(0)
            if width == CODE_BYTES:
                for n in range(CODE_BYTES):
                    total = np.int32(total + count_bits(np.uint8(queries[i, n] ^ descriptors[j, n])))
                distance = np.float64(total)
            else:
                for n in range(width):
                    gap = np.int32(np.int32(queries[i, n]) - np.int32(descriptors[j, n]))
                    total = np.int32(total + gap * gap)
                distance = math.sqrt(total)
            if distance < least:
                best, least, second = j, distance, least
            elif distance < second:
                second = distance
        nearest[i], distances[i, 0], distances[i, 1] = best, least, second
    return nearest, distances


class Descriptors:
    """One image's descriptors, ready to be matched."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = np.require(values, np.uint8, "CW")
        self.codes = codes_of(self.values)

    def __len__(self) -> int:
        return len(self.values)

    def match(self, other: "Descriptors", most_ratio: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Mutual nearest neighbours (m, 2) int32, best first, and the worse of their two Lowe ratios (m,)."""
        if min(len(self), len(other)) < 2:
            return np.empty((0, 2), np.int32), np.empty(0)
        ahead, ratios = other._search(self.values, self.codes)
        own = np.flatnonzero(ratios < most_ratio)
        theirs = ahead[own]
        back, back_ratios = self._search(other.values[theirs], other.codes[theirs])
        ratios = np.maximum(ratios[own], back_ratios)
        kept = np.flatnonzero((back == own) & (ratios < most_ratio))
        kept = kept[np.argsort(ratios[kept], kind="stable")]
        return np.stack([own[kept], theirs[kept]], axis=1).astype(np.int32), ratios[kept]

    def _search(self, values: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        candidates = shortlist(codes, self.codes, PARTS)
        bounds = np.arange(len(codes) + 1, dtype=np.int32) * candidates.shape[1]
        nearest, distances = two_nearest(values, self.values, candidates.ravel(), bounds[:-1], bounds[1:])
        return nearest, (distances[:, 0] + 1e-6) / (distances[:, 1] + 1e-6)
