"""Stored states: one map cut out of several, and those of format 1 brought up to date."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..geometry.camera import Camera
from ..geometry.rays import RHO, marks_of
from .map import Map
from .map.adjustment import Problem
from .map.frames import FRAME, GIVEN
from .map.storage import KEYFRAME, POINT
from .photos.matches import PAIR


def state_of_one_map(state: Mapping[str, np.ndarray], ids: np.ndarray) -> dict[str, np.ndarray]:
    """As if a run had made only the keyframes with these ids, which may be a trusted piece of a larger map."""
    if not state:
        return {}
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
    if "pairs" in state:
        pairs = kept[state["pairs"]["rows"]].all(axis=1)
        own["pairs"], own["links"] = state["pairs"][pairs], state["links"][pairs.repeat(state["pairs"]["links"])]
        own["pairs"]["rows"] = (kept.cumsum() - 1)[own["pairs"]["rows"]]
        own["colours"] = state["colours"][kept.repeat(state["keyframes"]["features"])]
    return own


def from_format_1(state: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A video's keyframes lacked `given`, and photos had tables of their own."""
    if "photos/views" in state:
        return _from_photos({name.removeprefix("photos/"): table for name, table in state.items()})
    is_given = GIVEN in state["frames"]["keyframe"]
    return state | {"keyframes": _table(KEYFRAME, state["keyframes"], given=is_given)}


def _from_photos(old: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Features were numbered through all photos, point 0 stood for none, and a limit was two thresholds."""
    facts, views = json.loads(old["facts"].tobytes()), old["views"]
    is_feature = np.arange(views["features"].max(initial=0)) < views["features"][:, None]
    seen, marks = np.full(is_feature.shape, -1, np.int32), np.zeros((*is_feature.shape, 5), np.float32)
    seen[is_feature], marks[is_feature] = np.where(old["point_of"], old["point_of"], -1), marks_of(old["pixels"])
    points = _table(POINT, np.zeros(len(old["rays"]), []), ray=old["rays"], prior_rho=old["rays"][:, RHO])
    points["colour"][old["point_of"]] = old["colours"]
    keyframes = _table(
        KEYFRAME, views, started=views["map"] >= 0, metric=np.isin(views["map"], facts["metric_maps"]),
        pose=old["world_from_cam"], unit=1, distance=1, threshold_px=old["limits_px"] / 2,
    )  # fmt: skip
    tables = {"keyframes": keyframes, "seen": seen, "pixels": marks, "points": points}
    world = Map(tables | {"patches": np.zeros((len(points), 0), np.uint8)}, 0, 0, False)
    for key, fields in facts["cameras"].items():
        world.set_camera(int(key), Camera(**fields))
    if len(posed := np.flatnonzero(keyframes["started"])) and len((problem := Problem(world, posed)).seen.points):
        world.set_points(problem.seen.points, parallax_px=problem.solve(1).parallax_px)
        for row in posed:
            world.measure_distance(row)
    starts = (views["features"].cumsum() - views["features"])[old["pairs"]["views"]]
    return world.state() | {
        "frames": _table(FRAME, views, keyframe=views["id"], keyframe_from_cam=np.eye(4)),
        "counts": np.array([facts["loops"], 0]),
        "pairs": _table(PAIR, old["pairs"], rows=old["pairs"]["views"], second_from_first=np.eye(4)),
        "links": (old["links"] - starts.repeat(old["pairs"]["links"], axis=0)).astype(np.int32),
        "colours": old["colours"],
    }


def _table(dtype: np.dtype, like: np.ndarray, **columns: Any) -> np.ndarray:
    """With the columns of the same names in another, and these."""
    table = np.zeros(len(like), dtype)
    for name, values in ({name: like[name] for name in like.dtype.names or ()} | columns).items():
        if name in (dtype.names or ()):
            table[name] = values
    return table
