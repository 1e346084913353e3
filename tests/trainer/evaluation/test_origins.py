from datetime import UTC
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from edge_runtime.errors import HistoryError
from edge_runtime.readings import slice_readings
from edge_runtime.times import DAY, YEAR, to_iso
from trainer.dataset.table import build_examples
from trainer.evaluation.backtest import run_backtests
from trainer.evaluation.origins import choose_origins
from trainer.simulate.dam import START, simulate_dam


def choose_origin_years(years, count, time_filter=lambda times: times > 0):
    dam = simulate_dam(years=years, spacing=DAY)
    readings = dam.readings | {
        name: dam.readings[name][time_filter(dam.readings[name].times)] for name in dam.site.points
    }
    return (np.array(choose_origins(build_examples(dam.site, readings), count, UTC)) - START) / YEAR


def test_origins_divide_the_last_two_fifths_evenly():
    assert choose_origin_years(10, 2) == pytest.approx([6, 8], abs=0.2)


def test_no_model_is_tested_for_more_than_three_years():
    assert choose_origin_years(30, 2) == pytest.approx([24, 27], abs=0.2)


def test_a_burst_of_readings_does_not_shift_the_origins():
    weekly_then_daily = choose_origin_years(
        10, 2, lambda times: (times // DAY % 7 == 0) | (times > START + 9 * YEAR)
    )
    assert weekly_then_daily == pytest.approx([6, 8], abs=0.2)


def test_no_test_period_falls_into_an_outage():
    first, second = choose_origin_years(
        10, 2, lambda times: (times < START + 5 * YEAR) | (times > START + 9.5 * YEAR)
    )
    assert first < second < 5


def test_an_origin_is_the_end_of_a_day_at_the_dam():
    dam, zone = simulate_dam(years=1), ZoneInfo("America/Belem")
    (origin,) = choose_origins(build_examples(dam.site, dam.readings), 1, zone)
    assert to_iso(origin, zone).endswith("T23:59:59.999-03:00")


def test_an_origin_outside_the_record_is_refused_with_its_dates():
    dam = simulate_dam(years=1)
    with pytest.raises(HistoryError, match=r"origin 2017-01-0. must lie between .* 2015-01-01 and 2015-12"):
        run_backtests(dam.site, dam.readings, origins=[START + 2 * YEAR + DAY])


def test_a_record_that_is_only_just_enough_to_train_on_is_too_short():
    dam = simulate_dam(years=1, spacing=DAY)
    with pytest.raises(HistoryError, match="too short for a back-test"):
        run_backtests(dam.site, slice_readings(dam.readings, last=START + 24 * DAY))
