"""The fit of the residual model, on simulated errors whose parts are known."""

import numpy as np
import pytest
from scipy.signal import lfilter

from edge_runtime.readings import Series
from edge_runtime.scoring.noise import FADING_TIME, GAIN_TIME
from edge_runtime.times import DAY
from trainer.calibration.noise import PointErrors, fit_noise
from trainer.hst.point_fit import Fold

TIMES = np.arange(1, 601) * 3 * DAY
EXPECTED = 10 + np.random.default_rng(9).uniform(-5, 5, len(TIMES))


def simulate_errors(seed, white=0.1, fading=0.0, gain=0.0, growth=0.0, slope=0.0, unit=1.0):
    rng, fading_decay = np.random.default_rng(seed), np.exp(-3 * DAY / FADING_TIME)
    values = np.hypot(white, growth * (EXPECTED - 5)) * rng.standard_t(4, len(TIMES))
    values += (
        fading * np.sqrt(1 - fading_decay**2) * lfilter([1], [1, -fading_decay], rng.normal(size=len(TIMES)))
    )
    gain_decay = np.exp(-3 * DAY / GAIN_TIME)
    gains = gain * np.sqrt(1 - gain_decay**2) * lfilter([1], [1, -gain_decay], rng.normal(size=len(TIMES)))
    values += np.cumsum(gains * np.diff(EXPECTED, prepend=EXPECTED[0]))
    folds = []
    for start in (300, 400, 500):
        test_errors = values[start:] + slope * (TIMES[start:] - TIMES[start]) / (365 * DAY)
        series, zeros = Series(TIMES[start:], unit * test_errors), np.zeros(len(test_errors))
        folds.append(Fold(int(TIMES[start - 1]), series, unit * EXPECTED[start:], zeros, zeros == 0))
    return PointErrors(folds, Series(TIMES, unit * values), unit * 5, unit * 15, unit * 1e-3)


@pytest.fixture(scope="module")
def fitted_noise():
    true_sizes = {"white": 0.5, "fading": 0.6, "gain": 0.4, "growth": 0.1}
    points = [
        simulate_errors(0),
        *(simulate_errors(seed, **{name: size}) for seed, (name, size) in enumerate(true_sizes.items())),
    ]
    baseline, *others = fit_noise(points)
    return baseline, true_sizes, dict(zip(true_sizes, others, strict=True))


@pytest.mark.parametrize("part", ["white", "fading", "gain", "growth"])
def test_each_part_is_found_where_it_is_and_not_elsewhere(fitted_noise, part):
    baseline, true_sizes, estimates = fitted_noise
    assert true_sizes[part] / 2 < getattr(estimates[part], part) < true_sizes[part] * 1.5
    assert getattr(baseline, part) < true_sizes[part] / 4


def test_errors_that_grow_after_each_origin_make_a_band_that_grows():
    (steady,), (growing,) = (fit_noise([simulate_errors(0, slope=slope)]) for slope in (0.0, 2.0))
    assert np.hypot(growing.walk, growing.slope) > 1.5 * np.hypot(steady.walk, steady.slope)
    assert growing.white == pytest.approx(steady.white, rel=0.2)


def test_the_unit_makes_no_difference():
    (metres,), (millimetres,) = (fit_noise([simulate_errors(0, fading=0.2, unit=unit)]) for unit in (1, 1000))
    assert (millimetres.total, millimetres.gain) == pytest.approx(
        (1000 * metres.total, metres.gain), rel=1e-3
    )


def test_a_point_that_never_errs_keeps_the_noise_of_its_last_digit():
    (noise,) = fit_noise([simulate_errors(0, white=0.0)])
    assert 1e-3 / 12**0.5 * 0.999 < noise.white < noise.total < 0.01
