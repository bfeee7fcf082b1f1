"""Imports point one way."""

import ast
import importlib.util
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "acsfm_ros"
STAGES = {"ingest", "pairs", "twoview", "sfm", "dense"}
HOSTS = {"ros", "system", "pipeline", "reconstructor", "commands", "cli"}
FORBIDDEN = {stage: STAGES - {stage} | HOSTS | {"io", "synthetic"} for stage in STAGES} | {
    "optimise": STAGES | HOSTS | {"records", "io"},
    "geometry": STAGES | HOSTS | {"acransac", "optimise", "records", "io"},
    "acransac": STAGES | HOSTS | {"records", "io"},
    "records": STAGES | HOSTS | {"io"},
    "io": HOSTS,
}
ALLOWED = {("geometry/camera.py", "io")}  # Camera.from_file is public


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
    assert wrong == ALLOWED


def test_tests_and_benchmarks_share_only_their_support():
    folders = {name: PACKAGE.parent / name for name in ("acsfm_ros", "benchmarks", "support", "test")}
    tests = {file.stem for file in folders["test"].glob("*.py")}
    barred = {"test": {"benchmarks"}, "benchmarks": tests, "support": tests | {"benchmarks"}}
    for name, folder in folders.items():
        used = {path[0] for file in folder.rglob("*.py") for path in imports(file)}
        assert not used & barred.get(name, tests | {"benchmarks", "support"})
