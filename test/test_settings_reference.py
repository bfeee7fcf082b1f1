"""docs/settings.md and config/params.yaml derive from the dataclasses. Run this file to write them anew."""

import json
from dataclasses import asdict, fields
from pathlib import Path

import pytest
import yaml

from acsfm_ros.config import Config
from acsfm_ros.ros.settings import Parameters

ROOT = Path(__file__).resolve().parents[1]
PAGE = """# Settings

The defaults serve every input, and no setting is an inlier threshold: those are estimated.
An unknown name is an error that names the nearest valid one.

| Host | How to set one |
|---|---|
| Command line | `--config FILE`, a YAML file with lines such as `max_tracks: 600` |
| Python | `Reconstructor(camera, Config(max_tracks=600))` |
| ROS 2 | `--ros-args -p max_tracks:=600`, or a copy of `config/params.yaml` as `params_file:=FILE` |

## The stages

{stages}

## ROS only

Every node accepts every parameter, so one file serves all five. They are read at start-up. Only `output_dir` of
`incremental_sfm` can be changed later, for the next `save`.

{host}

This page and `config/params.yaml` are written by `python test/test_settings_reference.py`.
"""


def table(entries):
    def limits(entry):
        return "{least:,} to {most:,}".format(**entry.metadata) if type(entry.default) in (int, float) else ""

    rows = [f"| `{e.name}` | `{json.dumps(e.default)}` | {limits(e)} | {e.metadata['doc']} |" for e in entries]
    return "\n".join(["| Name | Default | Range | Meaning |", "|---|---|---|---|", *rows])


def derived():
    stages, everything = fields(Config), fields(Parameters)
    lines = [f"    # {e.metadata['doc']}\n    {e.name}: {json.dumps(e.default)}\n" for e in everything]
    return {
        "docs/settings.md": PAGE.format(stages=table(stages), host=table(everything[len(stages) :])),
        "config/params.yaml": "# Every parameter, at its default.\n/**:\n  ros__parameters:\n" + "".join(lines),
    }


@pytest.mark.parametrize("name", derived())
def test_the_file_is_up_to_date(name):
    assert (ROOT / name).read_text("utf-8") == derived()[name], f"run: python {Path(__file__).relative_to(ROOT)}"


def test_the_parameter_file_holds_the_defaults():
    values = yaml.safe_load((ROOT / "config/params.yaml").read_text("utf-8"))["/**"]["ros__parameters"]
    assert values == asdict(Parameters()) and Parameters(**values).config == Config()


if __name__ == "__main__":
    for name, text in derived().items():
        (ROOT / name).write_text(text, "utf-8")
