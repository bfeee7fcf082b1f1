import os
from pathlib import Path

import pytest

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def require(condition, missing):
    """Skip a test that lacks something, except in CI, which must have everything."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(missing)


@pytest.fixture(scope="session")
def data():
    """The folder of real sequences beside the checkout."""
    require(DATA.is_dir(), f"no real data at {DATA}")
    return DATA
