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

    def start(cache):
        settings = {"NUMBA_CACHE_DIR": str(cache), "NUMBA_DEBUG_CACHE": "1", "TMPDIR": str(tmp_path)}
        command = [sys.executable, "-c", USE]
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
