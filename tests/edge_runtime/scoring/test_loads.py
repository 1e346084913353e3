"""A bad load reading must not corrupt the scores, and a real flood or heat wave must still be accepted."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from edge_runtime.model.file import parse_model
from edge_runtime.model.lags import Load, LoadTrack
from edge_runtime.readings import Series
from edge_runtime.scoring.detectors.frozen import estimate_max_constant_duration
from edge_runtime.scoring.loads import screen_load
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.times import DAY
from tests.support.releases import edit_model_file
from tests.support.scoring import score_after_training, score_dam, transform_series

LEVEL = Load(
    channel="L",
    kind="level",
    usual=(210, 0, 0, 0, 0),
    scale=5,
    low=200,
    high=220,
    spacing=DAY,
    jump=2,
    rest=3 * DAY,
)
QUIET_LEVEL = replace(LEVEL, low=597, high=601, jump=0.5)
AIR = replace(LEVEL, kind="temperature", low=-5, high=25, jump=200)
RAIN = replace(LEVEL, kind="rain", low=0, high=80, jump=1e300, rest=None)


def get_accepted_values(load, values):
    return screen_load(Series.from_arrays(np.arange(len(values)) * DAY, values), load)[0].values.tolist()


@pytest.mark.parametrize(
    ("load", "values", "expected"),
    [
        (LEVEL, [210, 215, 210.5], [210, 210.5]),
        (LEVEL, [210, 215, 219, 222, 223], [210, 219, 222, 223]),
        (QUIET_LEVEL, [600.1, 602.0, 604.9, 605.4, 603.0], [600.1, 604.9, 605.4, 603.0]),
        (QUIET_LEVEL, [600.1, 604.9, 604.91, 600.2], [600.1, 600.2]),
        (QUIET_LEVEL, [600.1, 630, 660, 690], [600.1]),
        (LEVEL, [210, 190, 190.1, 190.2, 211], [210, 211]),
        (LEVEL, [210, *[0] * 90, 205], [210, 205]),
        (LEVEL, [210, 210, 210, 210, 210, 210, 214], [210, 210, 210, 210, 214]),
        (AIR, [10, 850, 850, -127, 85, 41, 11], [10, 41, 11]),
        (replace(AIR, low=268, high=298), [280, 290, 315], [280, 290, 315]),
        (RAIN, [0, 9999, 400, 0, 0, 0, 0, 0], [0, 400, 0, 0, 0, 0, 0]),
    ],
    ids=[
        "a spike",
        "a flood",
        "a flood in a quiet reservoir",
        "an offset",
        "faster than any flood",
        "too large a jump",
        "a failed gauge",
        "frozen",
        "a heat wave",
        "kelvin",
        "a storm",
    ],
)
def test_screening_accepts_only_plausible_readings(load, values, expected):
    assert get_accepted_values(load, values) == expected


@given(
    st.lists(st.sampled_from([0, 190, 205, 206, 210, 215, 230]), min_size=1, max_size=40), st.integers(0, 40)
)
def test_screening_does_not_depend_on_later_readings(values, cut):
    early = get_accepted_values(LEVEL, values[:cut])
    assert get_accepted_values(LEVEL, values)[: len(early)] == early


@pytest.mark.parametrize(
    ("load", "value", "days"),
    [("air", 850, 2), ("air", -127, 5), ("air", 85, 5), ("level", 0, 1), ("level", 0, 12)],
)
def test_a_bad_gauge_is_reported_raises_no_alarm_and_scores_recover(dam, load, value, days):
    first = dam.readings[load].slice_period(dam.trained_until + 200 * DAY).times[0]
    last = first + (days - 1) * DAY
    bad = transform_series(dam.readings[load], first, last, lambda v: 0 * v + value)
    scores, baseline = score_dam(dam, **{load: bad}), score_dam(dam)
    assert "alarm" not in set(scores.status)
    after = scores.time > last + 3 * DAY
    assert (scores.status[after] == baseline.status[after]).all()
    assert ((scores.expected - baseline.expected).abs() < 0.5 * (baseline.upper - baseline.expected))[
        after
    ].all()

    monitor = Monitor(dam.site, dam.model)
    monitor.score_readings({load: bad})
    findings = monitor.get_load_findings(load, first - 30 * DAY)
    assert sorted(findings) == bad.slice_period(first, last).times.tolist()
    assert all(finding.status == "fault" and str(value) in finding.reason for finding in findings.values())


@pytest.mark.parametrize("start", [100, 200, 300])
def test_a_frozen_level_gauge_is_reported_and_raises_no_alarm(dam, start):
    first = dam.trained_until + start * DAY
    scores = score_dam(
        dam, level=transform_series(dam.readings["level"], first, first + 90 * DAY, lambda v: v[0])
    )
    frozen = scores[scores.time.between(first + 11 * DAY, first + 90 * DAY)]
    assert frozen.reason.str.contains("level seems stuck").all() and "normal" not in set(frozen.status)
    assert "alarm" not in set(scores.status)


def test_a_track_is_the_same_whatever_track_came_before_it(dam):
    load, step = dam.model.header.factors.loads[0], dam.model.header.factors.step
    series = dam.readings[load.channel][:600]
    expected = LoadTrack(load, series, step).compute_span_means(series.times)
    for earlier in (series[:0], series[:500], series[100:], series[::2], dam.readings[load.channel]):
        actual = LoadTrack(load, series, step, LoadTrack(load, earlier, step)).compute_span_means(
            series.times
        )
        assert (actual == expected).all()


@pytest.mark.parametrize(
    ("load", "trained", "values", "spacing", "frozen", "suspect"),
    [
        (LEVEL, [210] * 9 + [211], [212] * 19, DAY, [17, 18], []),
        (LEVEL, [210, 210, 211], [212] * 5, 7 * DAY, [4], []),
        (RAIN, [0] * 21 + [3], [0] * 42, DAY, [], [41]),
        (RAIN, [0] * 21 + [3], [20] * 13, DAY, [11, 12], []),
        (replace(RAIN, kind="load"), [1, 2, 3], [4] * 12, DAY, [], [11]),
    ],
    ids=["a level that rests for days", "a weekly level", "no rain", "one rate of rain", "another load"],
)
def test_every_kind_of_gauge_is_checked_for_freezing(load, trained, values, spacing, frozen, suspect):
    history, series = (
        Series.from_arrays(np.arange(len(samples)) * spacing, samples) for samples in (trained, values)
    )
    _, flagged = screen_load(
        series, replace(load, spacing=spacing, rest=estimate_max_constant_duration(history, spacing))
    )
    assert (flagged.frozen.times // spacing).tolist() == frozen
    assert (flagged.suspect.times // spacing).tolist() == suspect


def test_a_frozen_level_with_a_long_allowed_run_is_reported_and_raises_no_alarm(dam):
    first, factors = dam.trained_until + 200 * DAY, dam.model.header.factors
    loads = (replace(factors.loads[0], rest=16 * DAY), *factors.loads[1:])
    model = parse_model(edit_model_file(dam.model, factors=replace(factors, loads=loads)))
    level = transform_series(dam.readings["level"], first, first + 150 * DAY, lambda v: v[0])
    scores = score_after_training(dam.site, model, dam.readings | {"level": level})
    frozen = scores[scores.time.between(first + 18 * DAY, first + 150 * DAY)]
    assert frozen.reason.str.contains("level seems stuck").all() and "alarm" not in set(scores.status)
