"""Faults injected into a simulated dam, and the resulting scores."""

from itertools import groupby

import numpy as np
import pandas as pd
import pytest

from edge_runtime.readings import Series
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.site.file import parse_site
from edge_runtime.times import DAY, HOUR, MINUTE, YEAR, to_iso
from tests.support.scoring import score_dam, transform_series
from trainer.simulate import inject_drift, inject_step


@pytest.fixture
def since(dam):
    return dam.trained_until + 200 * DAY


@pytest.fixture
def sigma(dam):
    return {point.name: point.noise.total for point in dam.model.header.points}


def select_scores(scores, point, since):
    return scores[(scores.point == point) & (scores.time >= since)]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_step_is_a_watch_then_an_alarm_that_lasts(dam, since, sigma, sign):
    scores = score_dam(dam, crest=inject_step(dam.readings["crest"], since, sign * 7 * sigma["crest"]))
    first, *remaining = select_scores(scores, "crest", since).status
    assert first == "watch" and set(remaining) == {"alarm"}
    assert "alarm" not in set(scores[scores.point != "crest"].status)


def test_an_alarm_ends_when_the_point_returns(dam, since, sigma):
    crest = transform_series(dam.readings["crest"], since, since + 30 * DAY, lambda v: v + 7 * sigma["crest"])
    scores = score_dam(dam, crest=crest)
    assert "alarm" in set(select_scores(scores, "crest", since).status)
    assert "alarm" not in set(select_scores(scores, "crest", since + 90 * DAY).status)


@pytest.mark.parametrize(("size", "status"), [(6, "watch"), (12, "alarm")])
def test_a_spike_is_over_at_the_next_reading_and_is_blamed_on_the_instrument(dam, since, sigma, size, status):
    time = dam.readings["crest"].slice_period(since).times[0]
    crest = transform_series(dam.readings["crest"], time, time, lambda v: v + size * sigma["crest"])
    point_scores = select_scores(score_dam(dam, crest=crest), "crest", since)
    assert list(point_scores.status[:2]) == [status, "normal"] and point_scores.cause.iloc[1] == "spike"
    assert "alarm" not in set(point_scores.status[1:])


def test_scores_recover_after_a_run_of_extreme_values(dam, since):
    crest = transform_series(dam.readings["crest"], since, since + 15 * DAY, lambda v: 1.7e308 - 1e300 * v)
    point_scores = select_scores(score_dam(dam, crest=crest), "crest", since + 40 * DAY)
    assert (
        "alarm" not in set(point_scores.status)
        and (point_scores.forecast - point_scores.measured).abs().max() < 3
    )


def test_a_slow_drift_raises_an_alarm_that_does_not_flicker(dam, since, sigma):
    point_scores = select_scores(
        score_dam(dam, crest=inject_drift(dam.readings["crest"], since, 6 * sigma["crest"])), "crest", since
    )
    alarms = point_scores[point_scores.status == "alarm"]
    assert alarms.time.iloc[0] - since < 0.8 * YEAR and alarms.cause.iloc[0] == "drift"
    assert (
        np.count_nonzero(np.diff(point_scores.status == "alarm")) <= 3
        and point_scores.status.iloc[-1] == "alarm"
    )


def test_a_reason_begins_with_the_latest_reading(dam, since, sigma):
    crest = inject_drift(
        inject_step(dam.readings["crest"], since, 8 * sigma["crest"]), since, 200 * sigma["crest"]
    )
    point_scores = select_scores(score_dam(dam, crest=crest), "crest", since)
    reported_residuals = point_scores.reason.str.extract(r"^(\S+) mm above expected")[0].astype(float)
    assert reported_residuals.tolist() == pytest.approx(
        (point_scores.measured - point_scores.expected).tolist(), rel=0.01
    )


def simulate_logger(dam, since, spacing, days):
    """Return readings that equal `expected` plus the point's white noise."""
    noise = dam.model.header.points[dam.model.columns["crest"]].noise
    times = np.arange(since, since + days * DAY, spacing)
    expected = select_scores(
        score_dam(dam, crest=Series(times, np.zeros(len(times)))), "crest", 0
    ).expected.to_numpy()
    return Series(times, expected + np.random.default_rng(0).normal(0, noise.white, len(times)))


@pytest.mark.parametrize(
    "spacing", [7 * DAY, 6 * HOUR, 10 * MINUTE], ids=["weekly", "six-hourly", "ten-minute"]
)
def test_statuses_mean_the_same_at_any_rate(dam, since, sigma, spacing):
    healthy = simulate_logger(dam, since - 30 * DAY, spacing, 230)
    point_scores = select_scores(
        score_dam(dam, crest=inject_drift(healthy, since, 10 * sigma["crest"])), "crest", 0
    )
    assert 30 * DAY < point_scores[point_scores.status == "alarm"].time.iloc[0] - since < 160 * DAY


def test_a_logger_with_a_daily_cycle_that_training_never_saw_raises_nothing_and_hides_no_step(
    dam, since, sigma
):
    healthy = simulate_logger(dam, since, 10 * MINUTE, 60)
    crest = Series(
        healthy.times, healthy.values + 3 * sigma["crest"] * np.sin(2 * np.pi * healthy.times / DAY)
    )
    point_scores = select_scores(score_dam(dam, crest=crest), "crest", 0)
    assert set(point_scores.status) == {"normal"}
    assert (point_scores.forecast - point_scores.measured).std() < 0.6 * (
        point_scores.expected - point_scores.measured
    ).std()
    stepped = select_scores(
        score_dam(dam, crest=inject_step(crest, since + 30 * DAY, 25 * sigma["crest"])),
        "crest",
        since + 30 * DAY,
    )
    assert set(stepped.status[1:]) == {"alarm"}


@pytest.mark.parametrize("readings", [1, 3])
def test_a_surge_that_keeps_coming_back_becomes_an_alarm(dam, since, sigma, readings):
    healthy = simulate_logger(dam, since, HOUR, 60)
    surges = np.linspace(0, 15 * sigma["crest"], len(healthy)) * (healthy.times // HOUR % 24 < readings)
    point_scores = select_scores(
        score_dam(dam, crest=Series(healthy.times, healthy.values + surges)), "crest", since + 50 * DAY
    )
    assert set(point_scores.status) == {"alarm"} and point_scores.reason.str.contains("has surged").any()


def parse_site_with_crest_keys(dam, keys):
    return parse_site(dam.site_file.read_text().replace("[channels.crest]", f"[channels.crest]\n{keys}"))


@pytest.mark.parametrize(("smallest", "alarm"), [(20, False), (4, True)])
def test_a_departure_below_the_smallest_that_matters_raises_nothing(dam, since, sigma, smallest, alarm):
    site = parse_site_with_crest_keys(dam, f"smallest = {smallest * sigma['crest']}")
    point_scores = select_scores(
        score_dam(dam, site, crest=inject_step(dam.readings["crest"], since, 10 * sigma["crest"])),
        "crest",
        since,
    )
    assert set(point_scores.status[1:]) == {"alarm" if alarm else "normal"}


def test_a_dry_point_is_normal_and_its_band_stops_at_its_tip(dam):
    crest = dam.readings["crest"]
    tip = round(float(np.median(crest.slice_period(dam.trained_until).values)), 2)
    point_scores = select_scores(
        score_dam(
            dam,
            parse_site_with_crest_keys(dam, f"dry = {tip}"),
            crest=Series(crest.times, crest.values.clip(tip)),
        ),
        "crest",
        0,
    )
    assert (point_scores.status == "normal").mean() > 0.95 and not {"alarm", "fault"} & set(
        point_scores.status
    )
    assert point_scores[["expected", "lower", "forecast"]].min().tolist() == [tip] * 3


def test_a_rebaseline_moves_expected_ends_the_alarm_and_hides_no_further_step(dam, since, sigma):
    size, accepted, again = 10 * sigma["crest"], since + 60 * DAY, since + 200 * DAY
    site = parse_site_with_crest_keys(
        dam, f'rebaseline = [{{ from = {to_iso(accepted)}, shift = {size}, by = "A", note = "benign" }}]'
    )
    crest = inject_step(inject_step(dam.readings["crest"], since, size), again, size)
    point_scores, baseline = (
        select_scores(score_dam(dam, site, crest=crest), "crest", since),
        select_scores(score_dam(dam), "crest", since),
    )
    assert (point_scores.expected - baseline.expected).tolist() == pytest.approx(
        (size * (point_scores.time >= accepted)).tolist()
    )
    assert [status for status, _ in groupby(point_scores.status)] == ["alarm", "normal", "alarm"]
    assert (
        point_scores[point_scores.status == "normal"].time.iloc[0]
        == point_scores[point_scores.time >= accepted].time.iloc[0]
    )


def test_a_frozen_instrument_is_stuck(dam, since):
    """Near a turn of the season the frozen value stays inside the band, so only this detector can see it."""
    expected = select_scores(score_dam(dam), "crest", since).set_index("time").expected[:120]
    start = int((expected.rolling(14).max() - expected.rolling(14).min()).shift(-13).idxmin())
    crest = transform_series(dam.readings["crest"], start, start + 60 * DAY, lambda v: v[0])
    point_scores = select_scores(score_dam(dam, crest=crest), "crest", start)
    stuck = point_scores[point_scores.cause == "stuck"]
    assert len(stuck) and set(stuck.status) == {"fault"} and stuck.time.max() <= start + 60 * DAY
    assert "stuck" not in set(score_dam(dam).cause)


@pytest.mark.parametrize("is_dry", [False, True])
def test_an_instrument_that_flickers_in_its_last_digit_is_stuck_unless_it_is_dry(dam, since, is_dry):
    value = float(dam.readings["crest"].slice_period(since).values[0])
    digits = np.random.default_rng(0).integers(-1, 2, 1000) / 1000
    crest = transform_series(
        dam.readings["crest"], since, since + 120 * DAY, lambda v: value + digits[: len(v)]
    )
    site = parse_site_with_crest_keys(dam, f"dry = {value}" if is_dry else "")
    point_scores = select_scores(score_dam(dam, site, crest=crest), "crest", since)
    stuck = point_scores[point_scores.cause == "stuck"]
    assert stuck.empty == is_dry and stuck.reason.str.startswith("has read only").all()
    assert is_dry or (stuck.time.min() < since + 45 * DAY and stuck.time.max() <= since + 120 * DAY)


@pytest.mark.parametrize(
    "corrupt", [lambda v: v + 25, lambda v: 0 * v, lambda v: 0 * v - 9999], ids=["jump", "0", "code"]
)
def test_one_bad_level_reading_raises_no_alert(dam, since, corrupt):
    time = np.intersect1d(dam.readings["crest"].slice_period(since).times, dam.readings["level"].times)[0]
    scores = score_dam(dam, level=transform_series(dam.readings["level"], time, time, corrupt))
    assert set(scores[scores.time.between(time, time + 30 * DAY)].status) <= {"normal", "unrated"}


@pytest.mark.parametrize("load", ["level", "air"])
def test_without_a_load_nothing_is_normal_but_the_numbers_stay(dam, since, load):
    scores = score_dam(dam, **{load: dam.readings[load].slice_period(last=since)})
    scores_without_load = scores[scores.time.between(since + 5 * DAY, since + 25 * DAY)]
    # The simulated level rises by 2 m meanwhile, which the outage detector may report.
    is_outage_watch = scores_without_load.reason.str.contains("while the level was unknown")
    assert (scores_without_load.status == is_outage_watch.map({True: "watch", False: "unrated"})).all()
    assert scores_without_load.reason.str.contains(load).all()
    assert scores_without_load[["expected", "lower", "upper", "forecast"]].notna().all().all()


def test_a_frozen_thermometer_is_reported_and_raises_no_alarm(dam, since):
    scores = score_dam(
        dam, air=transform_series(dam.readings["air"], since, since + 40 * DAY, lambda v: v[0])
    )
    frozen = scores[scores.time.between(since + 11 * DAY, since + 40 * DAY)]
    assert set(frozen.status) == {"unrated"} and frozen.reason.str.contains("air seems stuck").all()
    assert "alarm" not in set(scores[scores.time.between(since, since + 100 * DAY)].status)
    assert not score_dam(dam).reason.str.contains("stuck").any()


@pytest.mark.parametrize(("size", "statuses"), [(25, ["alarm"]), (7, ["watch", "alarm"])])
def test_a_frozen_level_is_reported_and_masks_no_step(dam, since, sigma, size, statuses):
    level = transform_series(dam.readings["level"], since, since + YEAR, lambda v: v[0])
    reference_scores = select_scores(score_dam(dam, level=level), "crest", since + 11 * DAY)[:40]
    expected_series = Series(reference_scores.time.to_numpy(), reference_scores.expected.to_numpy())
    point_scores = select_scores(
        score_dam(
            dam, level=level, crest=inject_step(expected_series, since + 60 * DAY, size * sigma["crest"])
        ),
        "crest",
        0,
    )
    assert list(dict.fromkeys(point_scores.status)) == ["unrated", *statuses]
    assert point_scores.reason.str.contains("level seems stuck").all()


@pytest.mark.parametrize("sign", [1, -1])
def test_without_a_level_a_step_counts_whichever_side_the_unknown_level_has_put_the_point(
    dam, since, sigma, sign
):
    level, stepped = dam.readings["level"].slice_period(last=since), since + 100 * DAY
    reference_scores = select_scores(score_dam(dam, level=level), "crest", since + 5 * DAY)[:50]
    sinking = -10 * sigma["crest"] * np.minimum((reference_scores.time - since) / (60 * DAY), 1)
    crest = Series(reference_scores.time.to_numpy(), (reference_scores.expected + sinking).to_numpy())
    point_scores = select_scores(
        score_dam(dam, level=level, crest=inject_step(crest, stepped, sign * 7 * sigma["crest"])), "crest", 0
    )
    assert [status for status, _ in groupby(point_scores.status)] == ["unrated", "watch", "alarm"]
    assert (
        point_scores[point_scores.status == "watch"].time.iloc[0]
        == point_scores[point_scores.time >= stepped].time.iloc[0]
    )


def test_readings_from_before_the_training_record_are_unrated_and_leave_no_alarm_behind(dam):
    first = dam.model.header.points[dam.model.columns["crest"]].first
    crest = transform_series(dam.readings["crest"], first - 60 * DAY, first - 1, lambda v: v + 100)
    point_scores = select_scores(
        pd.DataFrame(Monitor(dam.site, dam.model).score_readings(dam.readings | {"crest": crest})), "crest", 0
    )
    assert set(point_scores[point_scores.time < first].status) == {"unrated"} and "alarm" not in set(
        point_scores.status[:100]
    )


def test_the_band_is_bounded_at_any_level(dam, since):
    level, swing = dam.readings["level"], dam.model.header.points[dam.model.columns["crest"]].swing
    point_scores = select_scores(score_dam(dam, level=inject_drift(level, since, 2000)), "crest", since)
    assert (point_scores.upper - point_scores.expected).max() < 5 * swing


@pytest.mark.parametrize(("moved", "company"), [(["uplift"], "alone"), (["uplift", "heel_joint"], "zone")])
def test_an_alarm_says_whether_the_zone_moved_too_and_is_an_alarm_either_way(
    dam, since, sigma, moved, company
):
    text = dam.site_file.read_text()
    for point, zone in (("uplift", "heel"), ("heel_joint", "heel"), ("crest", "")):
        text = text.replace(f"[channels.{point}]", f'[channels.{point}]\nzone = "{zone}"')
    steps = {point: inject_step(dam.readings[point], since, 8 * sigma[point]) for point in moved}
    point_scores = select_scores(score_dam(dam, parse_site(text), **steps), "uplift", since)[2:10]
    assert set(point_scores.status) == {"alarm"} and set(point_scores.company) == {company}
