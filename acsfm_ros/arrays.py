"""Small operations on arrays that NumPy lacks."""

import numpy as np


def grown(array: np.ndarray, rows: int) -> np.ndarray:
    """The array, or a copy with room to spare if it has fewer rows."""
    if rows <= len(array):
        return array
    larger = np.zeros((max(rows, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


def common(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the ids that two increasing arrays share stand in each."""
    at = np.searchsorted(first, second)
    shared = np.flatnonzero(np.append(first, -1)[at] == second)
    return at[shared], shared


def evenly(count: int, most: int) -> np.ndarray:
    """At most so many indices, spread over a count."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
