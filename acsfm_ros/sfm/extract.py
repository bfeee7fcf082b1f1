"""One map cut out of a stored state that holds several, as the state of a run that had made only that map."""

from collections.abc import Mapping

import numpy as np

from .photos.map import PhotoMap
from .photos.stage import ARRAYS, STATE_PREFIX


def state_of_one_map(state: Mapping[str, np.ndarray], keyframes: np.ndarray) -> dict[str, np.ndarray]:
    """That of the keyframes with these ids, which may be a trusted piece of a larger map."""
    if STATE_PREFIX + "views" in state:
        return _of_photos(state, keyframes)
    return _of_video(state, keyframes) if state else {}


def _of_video(state: Mapping[str, np.ndarray], ids: np.ndarray) -> dict[str, np.ndarray]:
    kept = np.isin(state["keyframes"]["id"], ids)
    own = {name: table for name, table in state.items() if name != "home"}
    own |= {name: state[name][kept] for name in ("keyframes", "seen", "pixels")}
    own["keyframes"]["turned"][:1] = False
    is_seen = own["seen"] >= 0
    points, own["seen"][is_seen] = np.unique(own["seen"][is_seen], return_inverse=True)
    own |= {name: state[name][points] for name in ("points", "patches")}
    frames = np.flatnonzero(~np.isin(state["frames"]["keyframe"], state["keyframes"]["id"][~kept]))
    own["frames"] = state["frames"][frames]
    if "recordings" in state:
        own["recordings"] = np.searchsorted(frames, state["recordings"])
    if "trusted" in state:
        own["trusted"] = state["trusted"][np.isin(state["trusted"]["first"], ids)]
    if "gravity" in state:  # what is known of a larger map's lean does not hold for a piece of it
        own["gravity"] = state["gravity"][~np.isin(state["gravity"]["map"], state["keyframes"]["map"][~kept])]
    return own


def _of_photos(state: Mapping[str, np.ndarray], ids: np.ndarray) -> dict[str, np.ndarray]:
    whole = PhotoMap({}, **{name: state[STATE_PREFIX + name] for name in ARRAYS})
    views = np.isin(whole.views["id"], ids)
    features, pairs = np.repeat(views, whole.views["features"]), views[whole.pairs["views"]].all(axis=1)
    own = {name: getattr(whole, name)[views] for name in ("views", "world_from_cam", "limits_px")}
    own |= {name: getattr(whole, name)[features] for name in ("pixels", "colours", "point_of")}
    own |= {"pairs": whole.pairs[pairs], "rays": whole.rays}
    own["pairs"]["views"] = _places(views)[own["pairs"]["views"]]
    own["links"] = _places(features)[whole.links[np.repeat(pairs, whole.pairs["links"])]]
    return {**state, **{STATE_PREFIX + name: own[name] for name in ARRAYS}}


def _places(kept: np.ndarray) -> np.ndarray:
    """Each kept row's number among those that are kept."""
    return np.cumsum(kept, dtype=np.int32) - 1
