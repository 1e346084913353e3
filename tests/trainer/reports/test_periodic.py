"""`damsight report` from history files: the simulated arch dam, with an anomaly injected into most of its points."""

import re
import tomllib
from datetime import UTC, date
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
import tomli_w
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from edge_runtime.readings import Series
from edge_runtime.scoring.event_change import ScoreColumns, assess_event_change
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.times import DAY, YEAR, to_end_millis, to_millis
from tests.support.browser import DESKTOP, PHONE, browser, fits_viewport, open_page  # noqa: F401
from trainer.cli import main
from trainer.reports.periodic.completeness import measure_completeness
from trainer.reports.periodic.period import Period, PeriodRequest
from trainer.simulate import inject_drift, inject_step
from trainer.simulate.dam import SimulatedDam

SPECIAL_CHARACTER_NAME = '=<b>"Ü"</b>{{7*7}}' + "W" * 150
EVENT = to_millis(date(2021, 9, 1), UTC)
A4_CONTENT_SIZE = {"width": 680, "height": 1009}  # within the margins, in CSS pixels


def run_report(*arguments):
    return CliRunner().invoke(main, ["report", *map(str, arguments)], catch_exceptions=False)


def read_table(directory, name, index="point"):
    return pd.read_csv(directory / f"r-{name}.csv").set_index(index)


@pytest.fixture(scope="module")
def report_directory(dam, tmp_path_factory):
    readings, site = dict(dam.readings), tomllib.loads(dam.site_file.read_text())
    readings["crest"] = inject_step(readings["crest"], EVENT, 8.0)
    readings["heel_joint"] = readings["heel_joint"].slice_period(last=EVENT - DAY)
    level = readings["level"][::7]
    noise = np.random.default_rng(1).normal(0, 0.1, len(level))
    readings[SPECIAL_CHARACTER_NAME] = inject_drift(Series(level.times, 0.1 * level.values + noise), 0, 0.5)
    readings["retired"] = readings["uplift"].slice_period(last=EVENT - 3 * YEAR)
    channels = site["channels"]
    channels |= {SPECIAL_CHARACTER_NAME: {"role": "point", "unit": "l/s"}, "retired": {"role": "point"}}
    channels["crest"] |= {"position": [0, 0, 460], "limits": {"high": 70}}
    channels["crest"]["earlier_limits"] = [{"until": date(2021, 3, 31), "limits": {"high": 60}}]
    channels["heel_joint"] |= {"position": [40, 5, 400]}
    channels["uplift"] |= {"position": [40, 5]}
    channels["uplift"]["rebaseline"] = [
        {"from": date(2021, 9, 1), "shift": 0.01, "by": "A", "note": "<i>drain"}
    ]
    directory = tmp_path_factory.mktemp("periodic")
    files = SimulatedDam(tomli_w.dumps(site), readings, {}).write_files(directory)
    period = "--from", "2021-01-01", "--until", "2021-12-31", "--event", "2021-09-01"
    result = run_report(*files, "--model", dam.model_file, *period, "--out", directory / "r.html")
    assert result.exit_code == 0, result.output
    return directory


def test_each_point_gets_the_status_that_its_readings_call_for(report_directory):
    points = read_table(report_directory, "points").fillna({"reasons": ""})
    for name, status, reason in [
        ("crest", "alarm", r"since 2021-09-0.*It changed by \+[78]\.\d+ mm at the event"),
        ("heel_joint", "not checked", "not been read since the event.*no valid reading since 2021-08-"),
        ("uplift", "review", r"^Re-baselined by \+0.010 m on 2021-09-01, by A.$"),
        (
            f"'{SPECIAL_CHARACTER_NAME}",
            "review",
            r"moves by \+0\.[45]\d* l/s a year.*danger.*no expected value",
        ),
        ("retired", "not in use", "last read on 2018-0"),
    ]:
        assert points.status[name] == status and re.search(reason, points.reasons[name]), points.loc[name]
    assert read_table(report_directory, "event").verdict.tolist() == [
        "changed",
        "not yet read",
        "no change",
        "no change",
    ]


def test_trends_end_with_the_period_and_cover_the_injected_rate(report_directory):
    assert (report_directory / "r-trends.csv").read_text().startswith("point,rate,lower,upper,")
    trends = read_table(report_directory, "trends")
    assert trends.lower[f"'{SPECIAL_CHARACTER_NAME}"] < 0.5 < trends.upper[f"'{SPECIAL_CHARACTER_NAME}"] < 0.6
    assert trends.lower["uplift"] < 0 < trends.upper["uplift"]
    assert trends.until.max() < "2022"


def test_scores_match_the_gateway_and_changes_are_listed(dam, report_directory):
    year = to_millis(date(2021, 1, 1), UTC), to_end_millis(date(2021, 12, 31), UTC)
    readings = {name: dam.readings[name] for name in dam.site.loads}
    readings["heel_joint"] = dam.readings["heel_joint"].slice_period(year[0], EVENT - DAY)
    expected = [score.expected for score in Monitor(dam.site, dam.model).score_readings(readings)]
    assert read_table(report_directory, "scores").expected["heel_joint"].tolist() == pytest.approx(
        expected, rel=1e-6
    )

    changes = read_table(report_directory, "changes", "what")
    assert changes.detail["limits changed"] == "from alarm above 60 to alarm above 70"
    assert changes.loc["rebaselined", ["channel", "by"]].tolist() == ["uplift", "A"]
    assert 38 <= read_table(report_directory, "readings", "channel").missed["heel_joint"] <= 60
    assert read_table(report_directory, "alerts", "channel").query("level == 'alarm'")[
        "last"
    ].isna().tolist() == [True]


def test_the_page_is_offline_plain_and_fits_a_phone_and_a4(report_directory, browser):  # noqa: F811
    with open_page(browser, (report_directory / "r.html").as_uri(), DESKTOP) as page:
        text = page.inner_text("body")
        assert (
            "4 of 4 points need attention" in text and SPECIAL_CHARACTER_NAME in text and "<i>drain" in text
        )
        assert not re.search(r"\b(nan|inf|(re)?train\w*|learn\w*|network|teacher|student|MSE)\b", text)
        assert page.locator("article img").count() == 4 and page.locator("#layout img").count() == 1
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 1000)")
        page.set_viewport_size(PHONE["viewport"])
        assert fits_viewport(page)
        page.emulate_media(media="print")
        page.set_viewport_size(A4_CONTENT_SIZE)
        assert fits_viewport(page)
        summary = page.locator("#summary").bounding_box()
        assert summary["y"] + summary["height"] < A4_CONTENT_SIZE["height"]
        assert all(
            article.bounding_box()["height"] < A4_CONTENT_SIZE["height"]
            for article in page.locator("article").all()
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give the period"),
        (["--from", "2021-02-01", "--until", "2021-01-01"], "--until is before --from"),
        (["--from", "2025-01-01"], "the readings end on 2022-12-"),
        (["--from", "2001-01-01", "--until", "2002-01-01"], "readings begin on 2015-01-"),
        (["--from", "2021-02-01", "--event", "2021-01-01"], "--event must lie within the period"),
    ],
)
def test_an_invalid_period_is_rejected(dam, tmp_path, arguments, message):
    result = run_report(dam.site_file, dam.history_file, *arguments, "--out", tmp_path / "r.html")
    assert result.exit_code and message in result.output and not list(tmp_path.iterdir())


def test_the_last_calendar_period_uses_the_site_time_zone():
    zone, now = ZoneInfo("Pacific/Auckland"), to_millis(date(2024, 1, 1), UTC) - DAY // 4
    for calendar, first in (("month", 12), ("quarter", 10), ("year", 1)):
        expected = to_millis(date(2023, first, 1), zone), to_end_millis(date(2023, 12, 31), zone)
        assert PeriodRequest(calendar=calendar).resolve_period(zone, now, now) == expected


@given(st.sets(st.integers(60, 89), max_size=20), st.lists(st.integers(-2, 2), min_size=90, max_size=90))
def test_each_skipped_round_is_missed_and_a_late_one_is_not(skipped, hours_late):
    times = [7 * DAY * week + late * DAY // 24 for week, late in enumerate(hours_late) if week not in skipped]
    series = Series.from_arrays(times, np.zeros(len(times)))
    counts = measure_completeness(series, series, Period(7 * DAY * 60 - DAY, 7 * DAY * 90 - DAY))
    assert (counts.due, counts.missed) == (30, len(skipped))


def test_the_number_due_follows_from_the_interval_whatever_is_taken():
    times = np.union1d(np.arange(0, 730, 14), np.arange(500, 520)) * DAY
    series = Series.from_arrays(times, np.zeros(len(times)))
    counts = measure_completeness(series, series, Period(365 * DAY, 730 * DAY - 1))
    assert (counts.spacing, counts.due, counts.missed, counts.taken) == (14 * DAY, 26, 0, 44)


def test_event_assessment_has_few_false_positives_and_detects_a_step(dam):
    scores = pd.DataFrame(Monitor(dam.site, dam.model).score_readings(dam.readings)).query(
        "point == 'uplift'"
    )
    times, measured, expected, upper = (
        scores[key].to_numpy() for key in ("time", "measured", "expected", "upper")
    )
    verdicts = {0: [], 1.5: []}
    for event in dam.trained_until + np.arange(10, 700, 23) * DAY:
        for step, step_verdicts in verdicts.items():
            departures = measured - expected + step * (times >= event)
            stepped = ScoreColumns(times, departures, expected, upper - expected, np.zeros(len(times), bool))
            step_verdicts.append(assess_event_change(event, dam.readings["uplift"], stepped).verdict)
    assert verdicts[0].count("no change") >= 27 and verdicts[1.5].count("changed") >= 28
