"""Images show no scale, so another unit than the metre is known only by what it would make of the scene."""

import numpy as np

NEAREST_M, FAR_M, FARTHEST_M = 0.01, 50.0, 500.0
FASTEST_M_S, HARDEST_M_S2 = 100.0, 9.8
"""A scene beyond `FAR_M` is filmed from a vehicle, which keeps up no more than this speed and acceleration."""
KEPT_UP = 0.25
"""The share of the time for which they count as kept up. A hand rests between its swings."""


def unit_fault(distance_m: float, times: np.ndarray, centres: np.ndarray) -> str:
    """Why positions cannot be metres, or nothing. `centres` (n, v, 3) are short runs of them at `times` (n, v)."""
    steps_s = np.diff(times, axis=1)[..., None]
    velocities = np.diff(centres, axis=1) / np.where(steps_s, steps_s, np.inf)
    changes = np.diff(velocities, axis=1) / np.maximum((steps_s[:, 1:] + steps_s[:, :-1]) / 2, 1e-3)
    speed, acceleration = (
        np.quantile(np.linalg.norm(each, axis=2), 1 - KEPT_UP) if each.size else 0 for each in (velocities, changes)
    )
    effect = f"the scene would be {distance_m:,.{0 if distance_m > 1 else 4}f} m away"
    if distance_m < NEAREST_M:
        return f"{effect}, so the positions seem to be in a larger unit than the metre"
    if distance_m > FAR_M and speed > FASTEST_M_S:
        effect += f" and the camera would move at {speed:,.0f} m/s"
    elif distance_m > FAR_M and acceleration > HARDEST_M_S2:
        effect += f" and the camera would keep accelerating at {acceleration:,.0f} m/s²"
    elif distance_m <= FARTHEST_M:
        return ""
    units = "millimetres" + " or centimetres" * (distance_m < 20 * FARTHEST_M)
    return f"{effect}, so the positions seem to be in {units if distance_m > FARTHEST_M else 'centimetres'}, not metres"
