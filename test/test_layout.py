"""Imports point one way, and the map changes only through its own methods."""

import ast
import graphlib
import importlib.util
import re
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "acsfm_ros"
STAGES = {"ingest", "pairs", "twoview", "sfm", "dense"}
HOSTS = {"ros", "system", "media", "pipeline", "reconstructor", "commands", "cli"}
FORBIDDEN = {stage: STAGES - {stage} | HOSTS | {"io", "synthetic"} for stage in STAGES} | {
    "optimise": STAGES | HOSTS | {"records", "io"},
    "geometry": STAGES | HOSTS | {"acransac", "optimise", "records", "io"},
    "acransac": STAGES | HOSTS | {"records", "io"},
    "records": STAGES | HOSTS | {"io"},
    "io": HOSTS,
}


def imports(file):
    package = ".".join(file.relative_to(PACKAGE.parent).parent.parts)
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from ([*module.split("."), alias.name] for alias in node.names)


def test_layers():
    wrong = set()
    for file in PACKAGE.rglob("*.py"):
        name = file.relative_to(PACKAGE)
        for top, part, *_ in ([*path, ""] for path in imports(file)):
            if top == "rclpy" and name.parts[0] != "ros":
                wrong.add((str(name), top))
            if top == "acsfm_ros" and part in FORBIDDEN.get(name.parts[0], ()):
                wrong.add((str(name), part))
    assert not wrong


def test_no_circle_of_imports():
    """Also none that an import inside a function hides."""
    files = {file.relative_to(PACKAGE.parent).with_suffix("").parts: file for file in PACKAGE.rglob("*.py")}
    files = {name[:-1] if name[-1] == "__init__" else name: file for name, file in files.items()}
    needs = {
        name: {tuple(path) if tuple(path) in files else tuple(path[:-1]) for path in imports(file)} & files.keys()
        for name, file in files.items()
    }
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) == len(files)


def test_only_the_map_writes_to_its_tables():
    tables = re.compile(r"(\b_?world\.\w+|^(keyframes|entry|newest|maps|metric|odometry)\[)")
    for file in set((PACKAGE / "sfm").rglob("*.py")) - {PACKAGE / "sfm/map/edits.py", PACKAGE / "sfm/map/storage.py"}:
        nodes = [
            node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Subscript | ast.Attribute)
        ]
        targets = [ast.unparse(node).removeprefix("self.") for node in nodes if isinstance(node.ctx, ast.Store)]
        assert not list(filter(tables.match, targets)), file


def test_tests_and_benchmarks_share_only_their_support():
    folders = {name: PACKAGE.parent / name for name in ("acsfm_ros", "benchmarks", "support", "test")}
    tests = {file.stem for file in folders["test"].glob("*.py")}
    barred = {"test": {"benchmarks"}, "benchmarks": tests, "support": tests | {"benchmarks"}}
    for name, folder in folders.items():
        used = {path[0] for file in folder.rglob("*.py") for path in imports(file)}
        assert not used & barred.get(name, tests | {"benchmarks", "support"})
