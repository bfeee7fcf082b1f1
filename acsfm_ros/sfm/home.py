"""The home map: the one whose frame a host publishes in, as the nodes do in `map`.

It is the first map that starts, and a merge never moves it. Until it is metric no robot has been tied to it, so it
gives way to a later map that becomes metric first: or a start that was lost at once would block the robot for good.
"""

import numpy as np

from ..records import Home
from .map import Map

NOT_JOINED = "the camera is in a submap that is not joined to the map: point it at a mapped place, or reset"


def home_in(state: dict[str, np.ndarray] | None) -> Home:
    """Only the state of a host that publishes in one frame names a home."""
    return Home(*state["home"].tolist()[0]) if state and "home" in state else Home()


def home_state(home: Home) -> dict[str, np.ndarray]:
    row = np.array([(home.map_id, home.metric, home.is_final)], [("map", "i4"), ("metric", "?"), ("final", "?")])
    return {"home": row} if home.map_id >= 0 else {}


def next_home(world: Map, home: Home) -> Home:
    """After a step of mapping."""
    keyframes, newest = world.keyframes, world.keyframes[-1]
    own = keyframes[keyframes["started"] & (keyframes["map"] == home.map_id)]
    metric = bool(own["metric"].any())
    if len(own) and (home.is_final or metric or not newest["metric"]):
        return Home(home.map_id, metric, home.is_final or metric)
    return Home(int(newest["map"]), bool(newest["metric"]), bool(newest["metric"])) if newest["started"] else Home()
