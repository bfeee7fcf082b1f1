"""Finds look-alike keyframes with an inverted file whose words are drawn from the run's own descriptors.

A query descriptor is compared with the descriptors of its word only. Its few nearest neighbours vote for their
keyframes, each by how much nearer it is than the last of them, so there is no distance threshold and a descriptor
that is common counts for little.
"""

import numpy as np

from ..jit import Bool1, F64x1, I32x1, I32x2, U64x2, kernel
from ..matching import INDEX_BITS, INDEX_MASK, count_bits, shortlist

BLOCK = 32
"""A word's codes lie in a chain of blocks of this many."""
CODES_PER_WORD, MOST_WORDS = 128, 2048
MOST_COMPARED = 512
"""On average for a query's codes. In a large index, those of the commonest words are left out."""
VOTERS = 6
TIE_VOTE = 0.05
"""The nearest gets this besides, or a place of which there are many copies would get no vote."""
FAR_BITS = 96
"""Stands for missing neighbours. Unrelated codes differ in about 128 bits."""
NEXT, FILL = 0, 1


class LookAlikes:
    """Keyframes by their codes (n, 4) uint64. The words are drawn anew whenever the index has doubled."""

    def __init__(self) -> None:
        self._codes: dict[int, np.ndarray] = {}
        self._words_of: dict[int, np.ndarray] = {}
        self._words = np.zeros((1, 4), np.uint64)
        self._live = 0
        self._refill()

    def add(self, keyframe: int, codes: np.ndarray) -> None:
        self._codes[keyframe], self._words_of[keyframe] = codes, shortlist(codes, self._words, 1).ravel()
        self._live += len(codes)
        if len(self._words) < MOST_WORDS and self._live >= 2 * len(self._words) * CODES_PER_WORD:
            self._draw_words()
        elif self._stored + len(codes) > self._room or len(self._slots) == len(self._keyframes):
            self._refill()
        else:
            self._store(keyframe)

    def remove(self, keyframe: int) -> None:
        """Its codes stay, unseen, until room is next needed."""
        self._live -= len(self._codes.pop(keyframe))
        del self._words_of[keyframe]
        self._present[self._slots[keyframe]] = False

    def search(self, keyframe: int, count: int, ignored: set[int]) -> list[tuple[int, float]]:
        """The best other keyframes and their similarity: their mean vote, in bits per descriptor."""
        eligible = self._present.copy()
        eligible[[self._slots[other] for other in (keyframe, *ignored) if other in self._codes]] = False
        sizes = self._sizes[words := self._words_of[keyframe]]
        rare = np.argsort(sizes, kind="stable")[np.sort(sizes).cumsum() <= MOST_COMPARED * len(words)]
        codes, votes = self._codes[keyframe][rare], np.zeros(len(eligible))
        _vote(codes, words[rare], self._heads, self._chains, self._blocks, self._owners, eligible, votes)
        voted = np.flatnonzero(votes)
        best = voted[np.argsort(-votes[voted], kind="stable")[:count]]
        return list(zip(self._keyframes[best].tolist(), (votes[best] / max(len(codes), 1)).tolist()))

    def _draw_words(self) -> None:
        codes = np.concatenate(list(self._codes.values()))
        count = min(MOST_WORDS, len(codes) // CODES_PER_WORD)
        self._words = codes[np.random.default_rng(0).choice(len(codes), count, replace=False)]
        self._words_of = {key: shortlist(codes, self._words, 1).ravel() for key, codes in self._codes.items()}
        self._refill()

    def _refill(self) -> None:
        """Store the keyframes that remain, with room for as many again."""
        self._stored, self._room = 0, 2 * self._live + 64 * BLOCK
        blocks = self._room // BLOCK + len(self._words) + 1
        self._blocks, self._owners = np.empty((blocks, 4 * BLOCK), np.uint64), np.empty((blocks, BLOCK), np.int32)
        self._chains = np.zeros((blocks, 2), np.int32)
        self._heads, self._sizes = np.zeros(len(self._words), np.int32), np.zeros(len(self._words), np.int64)
        self._used_blocks = 1  # block 0 ends every chain
        self._slots: dict[int, int] = {}
        self._keyframes = np.zeros(2 * len(self._codes) + 16, np.int64)
        self._present = np.zeros(len(self._keyframes), bool)
        for keyframe in self._codes:
            self._store(keyframe)

    def _store(self, keyframe: int) -> None:
        slot = self._slots[keyframe] = len(self._slots)
        self._keyframes[slot], self._present[slot] = keyframe, True
        self._stored += len(self._codes[keyframe])
        self._sizes += np.bincount(self._words_of[keyframe], minlength=len(self._words))
        index = self._heads, self._chains, self._blocks, self._owners
        self._used_blocks = _append(self._codes[keyframe], self._words_of[keyframe], *index, slot, self._used_blocks)


@kernel
def _append(
    codes: U64x2, words: I32x1, heads: I32x1, chains: I32x2, blocks: U64x2, owners: I32x2, slot: int, used: int
) -> int:
    for i in range(len(codes)):
        block = heads[words[i]]
        if block == 0 or chains[block, FILL] == BLOCK:
            chains[used, NEXT], heads[words[i]], block = block, used, used
            used += 1
        place = chains[block, FILL]
        for part in range(4):
            blocks[block, part * BLOCK + place] = codes[i, part]
        owners[block, place], chains[block, FILL] = slot, place + 1
    return used


@kernel
def _vote(
    codes: U64x2, words: I32x1, heads: I32x1, chains: I32x2, blocks: U64x2, owners: I32x2, eligible: Bool1, votes: F64x1
) -> None:
    bits, nearest = np.empty(BLOCK, np.int64), np.empty(VOTERS, np.int64)
    for i in range(len(codes)):
        a, b, c, d = codes[i, 0], codes[i, 1], codes[i, 2], codes[i, 3]
        for k in range(VOTERS):
            nearest[k] = FAR_BITS << INDEX_BITS
        block = heads[words[i]]
        while block:
            for j in range(chains[block, FILL]):
                bits[j] = count_bits(a ^ blocks[block, j]) + count_bits(b ^ blocks[block, BLOCK + j])
                bits[j] += count_bits(c ^ blocks[block, 2 * BLOCK + j]) + count_bits(d ^ blocks[block, 3 * BLOCK + j])
            for j in range(chains[block, FILL]):
                key, k = bits[j] << INDEX_BITS, VOTERS - 1
                if key >> INDEX_BITS < nearest[k] >> INDEX_BITS and eligible[owners[block, j]]:
                    while k and key < nearest[k - 1]:
                        nearest[k] = nearest[k - 1]
                        k -= 1
                    nearest[k] = key | owners[block, j]
            block = chains[block, NEXT]
        if nearest[0] >> INDEX_BITS < FAR_BITS:
            votes[nearest[0] & INDEX_MASK] += TIE_VOTE
        for k in range(VOTERS - 1):
            votes[nearest[k] & INDEX_MASK] += (nearest[VOTERS - 1] >> INDEX_BITS) - (nearest[k] >> INDEX_BITS)
