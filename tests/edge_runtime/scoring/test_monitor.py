"""The invariants of a score's columns, with a trained model."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from edge_runtime.readings import Series, slice_readings
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.scoring.noise import BAND
from edge_runtime.site.file import parse_site
from edge_runtime.times import DAY, HOUR, MINUTE, YEAR
from tests.support.scoring import score_after_training, score_dam, transform_series
from tests.support.training import MINIMAL_FORECAST, SMALL_SETTINGS, train_quick_model
from trainer.replay import select_readings_since
from trainer.simulate import simulate_dam
from trainer.simulate.dam import START


def test_on_a_dam_that_never_changes_the_band_holds_at_least_95_percent_and_stays_narrow(dam):
    """The band widens with the model's age, for the slow changes of real dams. Here it then holds more than 95%."""
    scores = score_dam(dam)
    assert scores.measured.between(scores.lower, scores.upper).mean() >= 0.95
    widths = (scores.upper - scores.lower).groupby(scores.point).median()
    assert (widths < 0.4 * scores.groupby("point").measured.agg(np.ptp)).all()


def test_a_healthy_dam_is_normal_and_mostly_inside_its_band(dam):
    scores = score_dam(dam)
    assert (scores.status == "normal").mean() > 0.95 and "alarm" not in set(scores.status)
    assert scores.measured.between(scores.lower, scores.upper).mean() > 0.88
    # Later the band allows for changes that real dams show, and this simulated one does not.
    early = scores[scores.time < dam.trained_until + YEAR / 2]
    assert (
        0.55
        < ((early.measured - early.expected) / (early.upper - early.expected) * BAND).pow(2).mean() ** 0.5
        < 1.2
    )
    errors = scores[["expected", "forecast"]].sub(scores.measured, axis=0).pow(2).groupby(scores.point).mean()
    assert (errors.forecast < errors.expected).all()


def test_cutting_off_later_rows_changes_no_score(dam):
    cut = dam.trained_until + 300 * DAY
    all_scores = score_dam(dam)
    pd.testing.assert_frame_equal(
        score_after_training(dam.site, dam.model, slice_readings(dam.readings, last=cut)),
        all_scores[all_scores.time <= cut],
    )


def test_no_reading_of_any_point_enters_expected_or_its_band(dam):
    random = np.random.default_rng(0)
    randomised = {
        name: transform_series(dam.readings[name], 0, 2**60, lambda v: v * random.normal(size=len(v)))
        for name in dam.site.points
    }
    columns = ["expected", "lower", "upper"]
    pd.testing.assert_frame_equal(score_dam(dam, **randomised)[columns], score_dam(dam)[columns])


def test_the_band_widens_with_the_models_age(dam):
    crest = score_dam(dam).query("point == 'crest'")
    width = (crest.upper - crest.lower).groupby((crest.time - dam.trained_until) // YEAR).min()
    assert width[1] > width[0]


def test_ten_minute_loads_give_what_their_daily_means_give():
    """A daily reading stands for the day that it ends."""
    dam = simulate_dam("gravity", years=5, step=10 * MINUTE, spacing=DAY)
    daily = dict(dam.readings)
    for name in dam.site.loads:
        means = pd.Series(daily[name].values).groupby(-(-daily[name].times // DAY) * DAY).mean()
        daily[name] = Series.from_arrays(means.index, means.to_numpy())
    channels = {n: replace(c, stamped="end") if c.is_load else c for n, c in dam.site.channels.items()}
    site = replace(dam.site, channels=channels)
    model = train_quick_model(site, daily, START + 4 * YEAR, settings=SMALL_SETTINGS | MINIMAL_FORECAST)
    slow, fast = score_after_training(site, model, daily), score_after_training(site, model, dam.readings)
    assert ((slow.expected - fast.expected).abs() / (slow.upper - slow.expected)).max() < 0.1
    assert set(fast.status) == {"normal"}


def test_a_new_gateway_scores_its_first_reading_from_the_models_own_history(dam):
    first = slice_readings(dam.readings, dam.trained_until + 1, dam.trained_until + 20 * DAY)
    assert Monitor(dam.site, dam.model).score_readings(first) == Monitor(dam.site, dam.model).score_readings(
        slice_readings(
            select_readings_since(dam.site, dam.readings, dam.trained_until + 1),
            last=dam.trained_until + 20 * DAY,
        )
    )


def test_a_point_that_the_model_does_not_know_is_left_to_its_limits(dam):
    site = parse_site(dam.site_file.read_text() + '[channels.new]\nrole = "point"\nlimits.high = 5')
    scores = score_dam(dam, site, new=Series.from_arrays(dam.trained_until + DAY * np.array([1, 2]), [1, 6]))
    assert list(scores[scores.point == "new"].cause) == ["no_model", "limit"]
    pd.testing.assert_frame_equal(scores[scores.point != "new"].reset_index(drop=True), score_dam(dam))


@pytest.fixture(scope="module")
def readings_and_scores(dam):
    readings = select_readings_since(
        dam.site, slice_readings(dam.readings, last=dam.trained_until + 120 * DAY), dam.trained_until + 1
    )
    first = dam.trained_until + 30 * DAY
    logger = np.arange(first, first + 20 * DAY, 5 * HOUR)
    values = np.interp(logger, dam.readings["crest"].times, dam.readings["crest"].values)
    readings["crest"] = readings["crest"].merge_series(
        Series(logger, np.where(np.arange(len(logger)) % 30, values, -9999))
    )
    readings["uplift"] = transform_series(
        readings["uplift"], dam.trained_until + 50 * DAY, 2**60, lambda v: v + 3
    )
    return readings, Monitor(dam.site, dam.model).score_readings(readings)


@settings(max_examples=15)
@given(cuts=st.sets(st.integers(0, 120 * 24) | st.integers(30 * 24, 50 * 24), max_size=8))
def test_batches_and_restarts_change_nothing(dam, readings_and_scores, cuts):
    (readings, expected_scores), scores, snapshot, first = readings_and_scores, [], None, 0
    for last in [*(dam.trained_until + hour * HOUR for hour in sorted(cuts)), 2**60]:
        monitor = Monitor(dam.site, dam.model)
        monitor.score_readings(
            slice_readings({name: readings[name] for name in dam.site.loads}, last=first - 1)
        )
        monitor.restore_snapshot(snapshot)
        scores += monitor.score_readings(slice_readings(readings, first, last))
        snapshot, first = monitor.create_snapshot(), last + 1
    assert scores == expected_scores


def test_no_forecast_uses_its_own_reading(dam, readings_and_scores):
    readings, expected_scores = readings_and_scores
    times = (
        readings["crest"].slice_period(dam.trained_until + 40 * DAY).times[:7].tolist()
    )  # one of them begins a day
    for time in times:
        moved = readings | {"crest": transform_series(readings["crest"], time, time, lambda v: v + 5)}
        actual_scores = Monitor(dam.site, dam.model).score_readings(slice_readings(moved, last=time))
        assert [score.forecast for score in actual_scores] == [
            score.forecast for score in expected_scores[: len(actual_scores)]
        ]


def test_a_snapshot_does_not_grow_with_the_history(dam):
    monitor, sizes = Monitor(dam.site, dam.model), []
    for year in range(2):
        monitor.score_readings(
            slice_readings(
                dam.readings, dam.trained_until + year * YEAR + 1, dam.trained_until + (year + 1) * YEAR
            )
        )
        sizes.append(len(monitor.create_snapshot()))
    assert sizes[1] < 1.1 * sizes[0] < 3500 * len(dam.site.points)
