"""Small files that would ask for all memory."""

from dataclasses import fields

import pytest

from acsfm_ros import Camera, Config, InputError
from acsfm_ros.io import open_source
from acsfm_ros.io.formats.settings import read_config
from acsfm_ros.ros.settings import Parameters


def nested(level):
    """Five levels, which a reader without a limit still survives."""
    lines = [f"a{i}: &a{i} {level.format(', '.join([f'*a{i - 1}'] * 12))}" for i in range(1, 6)]
    return "\n".join(["a0: &a0 {x: 1}", *lines, "max_tracks: *a5"])


@pytest.mark.parametrize("text", [nested("[{}]"), nested("{{<<: [{}]}}"), "max_tracks: &a [*a]"], ids=range(3))
@pytest.mark.parametrize("read", [read_config, Camera.from_file, lambda file: open_source(file.parent)])
def test_aliases_that_multiply_are_refused(tmp_path, text, read):
    (tmp_path / "bag.db3").touch()
    (tmp_path / "metadata.yaml").write_text(text)
    with pytest.raises(InputError, match="aliases repeat more than the limit"):
        read(tmp_path / "metadata.yaml")


def test_plain_aliases_are_read(tmp_path):
    (tmp_path / "settings.yaml").write_text("dense: &off false\nanchors: *off\nmax_tracks: 5000")
    assert read_config(tmp_path / "settings.yaml") == Config(dense=False, anchors=False, max_tracks=5000)


@pytest.mark.parametrize("name", [entry.name for entry in fields(Parameters) if type(entry.default) in (int, float)])
def test_every_number_has_an_upper_limit(name):
    for value in (10**7, 10**5000):
        with pytest.raises(InputError, match=f"{name} must be at most .{{,40}}$"):
            Parameters(**{name: value})
