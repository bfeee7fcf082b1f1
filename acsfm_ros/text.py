"""What the readers share: file names, small text files, and faults as one line."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from .errors import InputError

PathLike = str | os.PathLike[str]
MAX_REPEATED_VALUES = 100_000
"""What a YAML file's aliases may add to it. Nested ones multiply."""


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Turn a fault met while reading `subject` into one line that starts with its name."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None
    except OSError as error:
        raise InputError(f"{subject}: {error.strerror or error}") from None


def read_text(path: PathLike, limit_mb: int) -> str:
    with Path(path).open("rb") as file:
        data = file.read(limit_mb * 2**20 + 1)
    if len(data) > limit_mb * 2**20:
        raise InputError(f"larger than the limit of {limit_mb} MB for such a file")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError:
        raise InputError("not a text file in UTF-8") from None


def parse_yaml(text: str, loader: Any) -> Any:
    """The first document. Tabs from editors and no-break spaces from web pages count as spaces."""
    try:
        parser = loader(text.expandtabs(4).replace("\xa0", " "))
        if not parser.check_node():
            return None
        root = parser.get_node()
        _check_aliases(root)
        names = [str(name.value) for name, _ in root.value] if isinstance(root, yaml.MappingNode) else []
        repeated = [name for name, count in Counter(names).items() if count > 1]
        document = parser.construct_document(root)
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        raise InputError(f"line {error.problem_mark.line + 1 if error.problem_mark else 1}: {error.problem}") from None
    except (yaml.YAMLError, RecursionError, ValueError):
        raise InputError("not a YAML file in UTF-8") from None
    if repeated:
        raise InputError(f"{repeated[0]!r:.40} is given twice")
    return document


def _check_aliases(root: yaml.Node) -> None:
    """Walk the document as a reader of its values would, giving up once that has repeated too much."""
    waiting, seen, repeated = [root], set(), 0
    while waiting:
        node = waiting.pop()
        is_pairs = isinstance(node, yaml.MappingNode)
        parts = [part for pair in node.value for part in pair] if is_pairs else node.value
        if node in seen and (repeated := repeated + len(parts)) > MAX_REPEATED_VALUES:
            raise InputError(f"its aliases repeat more than the limit of {MAX_REPEATED_VALUES:,} values")
        seen.add(node)
        if not isinstance(node, yaml.ScalarNode):
            waiting += parts


def natural_order(file: Path) -> tuple[list[str | int], str]:
    """frame2 comes before frame10, whatever the case."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", file.stem.lower()))], file.name
