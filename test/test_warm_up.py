"""The real jit.py and warm_up.py, in a package of toy kernels so that compiling is quick."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from acsfm_ros import jit, warm_up

KERNEL = "from .jit import kernel\n\n\n@kernel\ndef {0}(x: int) -> int:\n    return {1} * x\n"
USE = """
from toy import first, jit, warm_up
warm_up.warm_up(print)
assert first.first._compiled is not None and first.first(21) == 42
print("root", jit.cache_root())
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy" / "__init__.py").touch()
    for module in (jit, warm_up):
        shutil.copy(module.__file__, tmp_path / "toy")
    for factor, name in enumerate(["first", "second"], 2):
        (tmp_path / "toy" / f"{name}.py").write_text(KERNEL.format(name, factor))

    def start(cache, program=USE, **settings):
        settings |= {"NUMBA_CACHE_DIR": str(cache), "NUMBA_DEBUG_CACHE": "1", "TMPDIR": str(tmp_path)}
        command = [sys.executable, "-B", "-c", program]
        return subprocess.Popen(command, cwd=tmp_path, env=os.environ | settings, stdout=subprocess.PIPE, text=True)

    return start


def output_of(process):
    output = process.communicate()[0]
    assert process.returncode == 0
    return output


def test_processes_starting_together_with_no_writable_home_compile_each_kernel_once(start, tmp_path):
    unwritable = Path(__file__) / "cache"
    output = "".join(map(output_of, [start(unwritable) for _ in range(3)]))
    assert warm_up.NOTICE in output
    assert output.count("data saved") == 2  # `second` too, which nobody has imported
    assert output.count(f"root {tmp_path}/acsfm_ros-{os.getuid()}/") == 3


def test_the_cache_is_pruned_reused_and_mended(start, tmp_path):
    root = tmp_path / "cache" / "acsfm_ros"
    for name in ("unused", "another_checkout"):
        (root / name).mkdir(parents=True)
    os.utime(root / "unused", (0, 0))
    assert warm_up.NOTICE in output_of(start(root.parent))
    assert (root / "another_checkout").exists() and not (root / "unused").exists()

    output = output_of(start(root.parent))
    assert warm_up.NOTICE not in output and "data saved" not in output

    for file in root.glob("first-*/*/*"):
        file.write_bytes(b"")
    assert "data saved" in output_of(start(root.parent))


NAMESAKES = """
from .jit import helper, kernel

def tree(leaf):
    @helper
    def leaves(depth):  # recursive, so that it stays a call
        return leaf if depth < 2 else leaves(depth - 1) + leaves(depth - 2)
    return leaves

ones, twos = tree(1), tree(2)

@kernel
def one(depth: int) -> int:
    return ones(depth)

@kernel
def two(depth: int) -> int:
    return twos(depth)
"""


def test_a_kernel_runs_its_own_code_whatever_was_loaded_before(start, tmp_path):
    """Real namesakes differ only in how they round; these differ outright."""
    (tmp_path / "toy" / "trees.py").write_text(NAMESAKES)
    for calls, expected in [("one(5)", "8"), ("two(5)", "16"), ("one(5), two(5)", "8 16")]:
        process = start(tmp_path / "cache", f"from toy.trees import *; print({calls})", PYTHONHASHSEED="0")
        assert output_of(process).splitlines()[-1] == expected


CONSTANTS = "PLAIN, BASE, HELPED, NESTED, MEMBER, ENTRY, UNUSED = 1, 2, 3, 4, 5, 6, 7\n"
DERIVED = """
import numpy as np
from .constants import BASE, ENTRY, HELPED
from .jit import helper

DOUBLE, TABLES = 2 * BASE, (np.full(5000, ENTRY),)

@helper
def helped():
    return HELPED
"""
USER = """
from . import constants
from .constants import NESTED, PLAIN
from .derived import DOUBLE, TABLES, helped
from .jit import kernel

@kernel
def total(x: int) -> int:
    def nested():
        return NESTED
    return x + PLAIN + DOUBLE + helped() + nested() + constants.MEMBER + TABLES[0][x]
"""
EDITS = """
import importlib, pathlib, numba
from toy import constants, derived, jit, user

def is_cached(text):
    pathlib.Path(constants.__file__).write_text(text)
    for module in (constants, derived, user):
        importlib.reload(module)
    return user.total.is_cached()

text = pathlib.Path(constants.__file__).read_text()
assert user.total(0) == 23
assert [is_cached(text.replace(digit, "0")) for digit in "1234567"] == [False] * 6 + [True]
assert not is_cached(text.replace("2", "0")) and user.total(0) == 19
assert is_cached(text)
for setting, value in [("CPU_NAME", "another"), ("CPU_FEATURES", "+another")]:
    before = jit.installation()
    setattr(numba.config, setting, value)
    jit.installation.cache_clear()
    assert jit.installation() != before and not is_cached(text)
"""


def test_a_kernel_is_compiled_again_when_a_constant_or_the_processor_changes(start, tmp_path):
    for name, text in [("constants", CONSTANTS), ("derived", DERIVED), ("user", USER)]:
        (tmp_path / "toy" / f"{name}.py").write_text(text)
    output_of(start(tmp_path / "cache", EDITS))
