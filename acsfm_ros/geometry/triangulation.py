"""Where two rays pass closest."""

import numpy as np


def ray_distances(first: np.ndarray, second: np.ndarray, baseline: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far (n, 2) along two unit rays (n, 3) they pass closest, and the cosine (n,) of their angle.

    `baseline`, (3,) or (n, 3), leads from the first ray's origin to the second's. A negative distance is behind.
    """
    cosines = np.einsum("ij,ij->i", first, second)
    along_first, along_second = (np.einsum("...j,...j->...", rays, baseline) for rays in (first, second))
    distances = np.stack([along_first - cosines * along_second, cosines * along_first - along_second], axis=1)
    return distances / np.maximum(1 - cosines * cosines, 1e-12)[:, None], cosines
