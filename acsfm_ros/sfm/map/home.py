"""The home map: the one whose frame a host publishes in, as the nodes do in `map`.

For photos it is the largest at the last save. For a video it is the first map that starts, and a merge never moves it.
Until it is metric no robot has been tied to it, so it gives way to a later map that becomes metric first, or that far
outgrows it if it was a false start. Otherwise a map that was lost at once, and is too small to be found again, would
block all poses for good.
"""

from ...records import Home
from .storage import Tables

NOT_JOINED = "the camera is in a submap that is not joined to the map: point it at a mapped place, or reset"
FALSE_START, OUTGROWN = 8, 16
"""A lost map of fewer keyframes than the first gives way to one that has reached the second without meeting it."""


def next_home(world: Tables, home: Home) -> Home:
    """After a step of mapping."""
    keyframes, newest = world.keyframes, world.keyframes[-1]
    own = keyframes[keyframes["started"] & (keyframes["map"] == home.map_id)]
    if world.frozen and not len(own):  # a new map must not be home: a merge would move the stored one
        return Home()
    metric = bool(own["metric"].any())
    is_outgrown = len(own) < FALSE_START and newest["started"] and len(world.rows_of(newest["map"])) >= OUTGROWN
    if len(own) and (home.is_final or metric or not (newest["metric"] or is_outgrown)):
        return Home(home.map_id, metric, home.is_final or metric)
    return Home(int(newest["map"]), bool(newest["metric"]), bool(newest["metric"])) if newest["started"] else Home()
