import math

import numpy as np
import pytest

from acsfm_ros.acransac import adaptive_threshold
from acsfm_ros.acransac.nfa import FLOOR_PX, fixed_threshold

AREA = 640 * 480
POINT, LINE = math.pi / AREA, 2 * 800 / AREA


def sorted_nfa(errors, s, models, alpha0, dimension):
    """The published formula, term by term."""
    n, errors = len(errors), np.maximum(np.sort(errors), FLOOR_PX)
    return min(
        math.log10(models * (n - s) * math.comb(n, k) * math.comb(k, s))
        + (k - s) * math.log10(alpha0 * errors[k - 1] ** dimension)
        for k in range(2 * s, n + 1)
    )


@pytest.mark.parametrize(
    ("s", "models", "alpha0", "dimension", "expected"),
    [(4, 1, POINT, 2, -97.859), (7, 3, LINE, 1, -18.294), (5, 10, LINE, 1, -23.483), (3, 4, POINT, 2, -103.072)],
)
def test_thirty_of_a_hundred_within_one_pixel(s, models, alpha0, dimension, expected):
    errors = [0.9999] * 30 + [np.inf] * 35 + [np.nan] * 35
    found = adaptive_threshold(errors, alpha0=alpha0, dimension=dimension, sample_size=s, models=models)
    assert found == pytest.approx((1.0, expected), abs=1e-3)


@pytest.mark.parametrize("seed", range(20))
def test_the_histogram_is_within_one_bin_above_the_sorted_reference(seed):
    rng = np.random.default_rng(seed)
    errors = np.r_[abs(rng.normal(size=rng.integers(30, 200))) * rng.uniform(0.01, 4), rng.uniform(0, 300, 100)]
    s, models, alpha0, dimension = model = (5, 10, LINE, 1) if seed % 2 else (3, 4, POINT, 2)
    _, log_nfa = adaptive_threshold(errors, alpha0=alpha0, dimension=dimension, sample_size=s, models=models)
    assert sorted_nfa(errors, *model) - 1e-6 <= log_nfa <= sorted_nfa(errors * 1.061, *model)


def test_chance_residuals_and_none_at_all_are_not_meaningful():
    errors = 10 * np.sqrt(np.random.default_rng(0).random(300))
    assert adaptive_threshold(errors, area_px2=math.pi * 100)[1] > 0
    assert adaptive_threshold(errors, area_px2=AREA)[1] < 0
    assert adaptive_threshold([], area_px2=AREA, sample_size=3, max_px=8) == (8, math.inf)


def test_a_forced_threshold_holds_only_inside_its_block():
    errors = np.linspace(0, 0.49, 50)
    with fixed_threshold(12):
        assert adaptive_threshold(errors, area_px2=AREA)[0] == 12
    assert adaptive_threshold(errors, area_px2=AREA)[0] == 0.5


@pytest.mark.parametrize(
    ("errors", "options", "name"),
    [
        ([[1.0]], {"alpha0": 1}, "errors_px"),
        ([1.0], {}, "area_px2"),
        ([1.0], {"alpha0": 1, "dimension": 3}, "dimension"),
    ],
)
def test_bad_arguments_are_named(errors, options, name):
    with pytest.raises(ValueError, match=name):
        adaptive_threshold(errors, **options)
