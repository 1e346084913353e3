"""Situations in which dams fail and the alarm was once late or missing, on a simulated dam."""

import numpy as np
import pytest

from edge_runtime.readings import Series
from edge_runtime.site.file import parse_site
from edge_runtime.times import DAY
from tests.support.scoring import raise_level, score_dam, simulate_points


@pytest.fixture
def since(dam):
    return int(dam.readings["level"].slice_period(dam.trained_until + 200 * DAY).times[0])


def score_departures(dam, point, times, departures, site=None, **loads):
    """Return the scores of `point`, read at `times` as `expected` plus `departures`."""
    expected = simulate_points(dam, times, **loads)[point]
    scores = score_dam(dam, site, **loads, **{point: Series(times, expected.values + departures)})
    return scores[scores.point == point].reset_index()


def test_a_growing_excess_uplift_in_a_flood_is_an_alarm_by_its_second_weekly_reading(dam, since):
    departures = np.array([0] * 12 + [2.5, 12.8])
    times = since + np.arange(len(departures)) * 7 * DAY
    scores = score_departures(dam, "uplift", times, departures, level=raise_level(dam, since, 8))
    assert set(scores.status[:12]) == {"normal"} and scores.status[12] in ("watch", "alarm")
    assert scores.status[13] == "alarm" and "m above the trained range" in scores.reason[13]


@pytest.mark.parametrize("danger", ["", 'danger = "up"'])
def test_a_jump_back_to_expected_long_after_a_repair_is_an_alarm(dam, since, danger):
    site = parse_site(dam.site_file.read_text().replace("[channels.uplift]", f"[channels.uplift]\n{danger}"))
    departures = np.array([-6.4] * 30 + [-0.1, 0.4, 1.5, 1.5])
    scores = score_departures(dam, "uplift", since + np.arange(len(departures)) * 7 * DAY, departures, site)
    assert set(scores.status[30:]) == {"alarm"} and set(scores.cause[30:]) <= {"step", "acceleration"}
    assert not scores.reason[30:].str.contains("dangerous direction").any()


@pytest.mark.parametrize("interval_days", [7, 30])
def test_a_gross_first_reading_is_an_alarm_that_asks_for_a_repeat(dam, since, interval_days):
    times = since + np.arange(8) * interval_days * DAY
    reference = score_departures(dam, "crest", times, 0)
    step = 6 * (reference.upper - reference.expected)[5] * (np.arange(8) >= 5)
    scores = score_departures(dam, "crest", times, step)
    assert list(scores.status) == ["normal"] * 5 + ["alarm"] * 3
    assert "repeat the reading" in scores.reason[5] and "it stepped by" in scores.reason[6]


@pytest.mark.parametrize("outage_days", [0, 60])
def test_with_the_level_gauge_out_a_fast_rise_is_a_watch(dam, since, outage_days):
    days = np.arange(-10, outage_days + 30)
    level, rise = dam.readings["level"].slice_period(last=since), 3 * np.clip((days - outage_days) / 20, 0, 1)
    scores = score_departures(dam, "uplift", since + days * DAY, rise, level=level)
    assert set(scores.status[days <= outage_days]) <= {"normal", "unrated"}
    assert set(scores.status[days >= outage_days + 20]) <= {"watch", "alarm"}
