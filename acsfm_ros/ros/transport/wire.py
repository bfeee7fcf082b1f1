"""Records as bytes: one line of JSON that follows the dataclass's fields, then its arrays as .npy files.

Only the dataclasses and enums that the protocol names can be built from bytes, and no array holds objects.
"""

import dataclasses
import json
import typing
from collections.abc import Iterator
from enum import Enum
from io import BytesIO
from typing import Any

import numpy as np
from numpy.lib import format as npy

from . import protocol

VERSION = 1


def _types_in(hint: Any) -> Iterator[type]:
    for argument in typing.get_args(hint):
        yield from _types_in(argument)
    if dataclasses.is_dataclass(hint):
        yield typing.cast(type, hint)
        for field in typing.get_type_hints(hint).values():
            yield from _types_in(field)
    elif isinstance(hint, type) and not typing.get_args(hint) and issubclass(hint, Enum):
        yield hint


_TYPES = {kind.__name__: kind for value in vars(protocol).values() for kind in _types_in(value)}


def encode(epoch: str, record: Any) -> memoryview:
    arrays: list[np.ndarray] = []
    stream = BytesIO()
    stream.write(json.dumps([VERSION, epoch, _flatten(record, arrays)]).encode() + b"\n")
    for array in arrays:
        npy.write_array(stream, np.require(array, requirements="C"), allow_pickle=False)
    return stream.getbuffer()


def decode(data: Any) -> tuple[str, Any]:
    """The epoch and the record. ValueError if they are damaged or from another version."""
    stream = BytesIO(data)
    try:
        version, epoch, tree = json.loads(stream.readline())
        if version != VERSION:
            raise ValueError(f"it has format {version}, not {VERSION}")
        return epoch, _build(tree, stream)
    except (ValueError, TypeError, KeyError, EOFError) as error:
        raise ValueError(f"unreadable message ({error}): do all hosts run the same version of acsfm_ros?") from None


def _flatten(value: Any, arrays: list[np.ndarray]) -> Any:
    """A JSON scalar, or a list of a tag and the parts."""
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return ["array"]
    if isinstance(value, Enum):
        return [type(value).__name__, value.value]
    if dataclasses.is_dataclass(value):
        tag, parts = type(value).__name__, [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif isinstance(value, dict):
        tag, parts = "dict", list(value.items())
    elif isinstance(value, tuple | list):
        tag, parts = "tuple", list(value)
    else:
        return value.item() if isinstance(value, np.generic) else value
    return [tag, *(_flatten(part, arrays) for part in parts)]


def _build(tree: Any, stream: BytesIO) -> Any:
    if not isinstance(tree, list):
        return tree
    tag, *branches = tree
    if tag == "array":
        return npy.read_array(stream, allow_pickle=False)
    parts = tuple(_build(branch, stream) for branch in branches)
    return parts if tag == "tuple" else dict(parts) if tag == "dict" else _TYPES[tag](*parts)
