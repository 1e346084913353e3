"""The detectors' state machines, on their own. Readings are a day apart, and every standard deviation is one."""

from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_runtime.scoring.detectors.band import BandDetector
from edge_runtime.scoring.detectors.detector_set import DetectorSet
from edge_runtime.scoring.detectors.drift import DriftDetector
from edge_runtime.scoring.detectors.interface import Evidence
from edge_runtime.scoring.detectors.limits import RELEASE_DELAY, SLOT_COUNT, LimitCheck
from edge_runtime.scoring.detectors.offset import OffsetDetector
from edge_runtime.scoring.detectors.ramp import RampDetector
from edge_runtime.scoring.detectors.step import StepDetector
from edge_runtime.scoring.detectors.stuck import StuckDetector
from edge_runtime.scoring.detectors.surge import SurgeDetector
from edge_runtime.scoring.noise import as_columns
from edge_runtime.site.channels import Channel, Limits
from edge_runtime.times import DAY, HOUR, MINUTE
from tests.support.detectors import CHANNEL, LIMITS, POINT, make_evidence, run_detector_set

DETECTOR_TYPES = [type(detector) for detector in DetectorSet().detectors]

timed_values = st.lists(st.tuples(st.integers(1, 30 * HOUR), st.floats(-20, 20)), min_size=1, max_size=60)
residual_sequences = st.lists(
    st.sampled_from([0, 0, 0, 1, -1, 2.5, 4.5, -4.5, 7, -7, 12, -30]), min_size=1, max_size=50
)
accelerating_sequences = st.lists(st.sampled_from([0, 2.5, 3, 3]), min_size=1, max_size=12).map(np.cumsum)


def split_rows(readings):
    return [Evidence(*row) for row in np.rec.fromarrays(readings).tolist()]


def collect_findings(detector, residuals, point=POINT, channel=CHANNEL, **overrides):
    return [
        detector.check_reading(row, point, channel)
        for row in split_rows(make_evidence(residuals, **overrides))
    ]


def encode_statuses(detector, residuals, **overrides):
    """Return one character per reading: the first letter of its status, or a dot for no finding."""
    return "".join(
        finding.status[0] if finding else "."
        for finding in collect_findings(detector, residuals, **overrides)
    )


@pytest.mark.parametrize("detector_type", DETECTOR_TYPES)
@given(st.lists(residual_sequences | accelerating_sequences, min_size=1, max_size=3))
def test_screening_changes_no_finding_and_no_final_state(detector_type, sequences):
    points = [make_evidence(residuals, point_index=index) for index, residuals in enumerate(sequences)]
    batch = Evidence._make(map(np.concatenate, zip(*points, strict=True)))
    selections = iter(detector_type.screen_readings(batch, as_columns([LIMITS])))
    for readings in points:
        unscreened, screened = detector_type(), detector_type()
        for reading in split_rows(readings):
            is_checked = next(selections) or not screened.is_idle
            actual = screened.check_reading(reading, POINT, CHANNEL) if is_checked else None
            assert actual == unscreened.check_reading(reading, POINT, CHANNEL)
            assert not unscreened.is_idle or unscreened == detector_type()
        assert screened == unscreened


@pytest.mark.parametrize("detector_type", DETECTOR_TYPES)
@given(residual_sequences, st.booleans())
def test_detector_state_is_small_serialisable_and_symmetric(detector_type, residuals, filling):
    stored, actual = msgspec.msgpack.encode(detector_type()), ""
    for reading in split_rows(make_evidence(residuals, filling=filling)):
        detector = msgspec.msgpack.decode(stored, type=detector_type)
        actual += finding.status[0] if (finding := detector.check_reading(reading, POINT, CHANNEL)) else "."
        stored = msgspec.msgpack.encode(detector)
        assert len(stored) < 250
    assert actual == encode_statuses(detector_type(), -np.array(residuals), filling=filling)


@pytest.mark.parametrize("detector_type", DETECTOR_TYPES)
@given(residual_sequences)
def test_every_detector_becomes_idle_once_the_point_recovers(detector_type, residuals):
    detector = detector_type()
    assert encode_statuses(detector, [*residuals, *[0.1, -0.1] * 35])[-1] == "." and detector.is_idle


@pytest.mark.parametrize(
    ("residuals", "expected"),
    [
        ([0, 6, 0, 0], ".wn."),
        ([0, 6, -6, 0], ".wwn"),
        ([0, 6, 6, 3, 2, 3, 2, 2, 2], ".waaaaa.."),
        ([0, 25, 0, 0], ".an."),
    ],
    ids=["a spike", "two sides", "held until two are back", "extreme"],
)
def test_the_band(residuals, expected):
    assert encode_statuses(BandDetector(), residuals) == expected


def test_a_band_that_widens_later_does_not_end_its_alarm():
    assert encode_statuses(BandDetector(), [6] * 6, spread=np.array([1, 1, 9, 9, 9, 9])) == "waaaaa"


@pytest.mark.parametrize(
    ("residuals", "expected"),
    [
        ([0, 10, 10, 10], ".waa"),
        ([0, 7, 7, 7, 7, 7], ".wwwaa"),
        ([0, 5, 5, 5, 5, 5], ".www.."),
        ([0, 7, 7, 0, 0, 0], ".ww..."),
        ([0, 10, 0, 0], ".wn."),
        ([0, 10, 10, 5, 3, 3, 3], ".waaa.."),
    ],
    ids=["large", "lasting", "small", "passing", "a spike", "mostly gone"],
)
def test_a_step(residuals, expected):
    assert encode_statuses(StepDetector(), residuals) == expected


@pytest.mark.parametrize(("days", "expected"), [(50, "a..."), (70, "aaaa")], ids=["a surge", "a new course"])
def test_a_jump_back_is_a_return_only_at_the_end_of_a_short_surge(days, expected):
    assert encode_statuses(StepDetector(), [0, *[12] * days, 0, 0, 0, 0])[-4:] == expected


def test_a_larger_second_reading_confirms_a_jump():
    assert encode_statuses(StepDetector(), [0, 5, 25]) == ".wa"


@pytest.mark.parametrize(
    ("residuals", "expected"), [([0, 10, 10], ".aa"), ([0, 5, 5], ".wa"), ([0, 3.5, 3.5, 3.5], "...a")]
)
def test_confirmation_is_shorter_at_high_water(residuals, expected):
    assert encode_statuses(StepDetector(), residuals, is_high_water=True) == expected


@pytest.mark.parametrize(
    ("changes", "expected"), [([2.1, 2.5, 3, 3.5, 0], "...aa"), ([3.5, 3, 2.5, 2.1, 0], ".....")]
)
def test_only_a_quickening_run_is_a_ramp(changes, expected):
    assert encode_statuses(RampDetector(), np.cumsum(changes)) == expected


def test_a_jump_of_the_prediction_alone_is_no_step():
    assert encode_statuses(StepDetector(), [0.6, 0.6, 0.6], error=np.array([30, 0, 0])) == "..."


@pytest.mark.parametrize(("size", "text"), [(22.049, "+22 m"), (-1234.567, "-1234.57 m")])
def test_a_step_is_given_closely_enough_to_be_entered_as_an_offset(size, text):
    assert f"stepped by {text}, " in collect_findings(StepDetector(), [size, size])[1].reason


def test_in_a_first_filling_only_a_step_back_ends_an_alarm_and_a_small_one_becomes_a_watch():
    assert encode_statuses(StepDetector(), [0, 20, 20, *range(17, -20, -3)], filling=1) == ".w" + "a" * 14
    assert encode_statuses(StepDetector(), [0, 20, 20, 0, 0, 0], filling=1) == ".waa.."
    assert encode_statuses(StepDetector(), [0, *[8] * 40], filling=1)[-12:] == "aaawwwwwwwww"


@pytest.mark.parametrize(
    ("residuals", "expected"),
    [
        ([2.5, 2.5, 2.5, 0, 2.5, 2.5, 2.5, 2.5, 1.5, 1], ".......ww."),
        ([3.5, 3.5, 3.5, 2.5, 3.5, 3.5], "..wwww"),
        ([3.5, 3.5, 3.5, 3.5, 2.5, 2, 0.9, 0.9], "..waaaa."),
        ([3.5, 3.5, 3.5, 3.5, 1.5, 1.5, 1.5], "..waaaa"),
    ],
    ids=["small", "not lasting", "lasting", "half recovered"],
)
def test_a_drift(residuals, expected):
    assert encode_statuses(DriftDetector(), residuals) == expected


@pytest.mark.parametrize(
    ("residuals", "sigma", "expected"),
    [([0, 5, 5], 1, ".ww"), ([0, 5, 5], 3, "..w"), ([0, 5, 5, 5, 5], 3, "..ww.")],
    ids=["outside the band", "inside it", "inside it, and too small for an alarm"],
)
def test_a_jump_inside_the_band_is_a_watch_from_its_second_reading(residuals, sigma, expected):
    assert encode_statuses(StepDetector(), residuals, sigma=sigma) == expected


def test_an_old_drift_is_not_described_by_the_little_that_the_past_year_has_added():
    assert "drifted +4" in collect_findings(DriftDetector(), [5] * 6, moving_average=1)[-1].reason
    assert (
        collect_findings(DriftDetector(), [5] * 6, moving_average=4.5)[-1].reason
        == "it has drifted, and has not come back"
    )


def test_a_drift_back_to_expected_is_no_alarm():
    assert encode_statuses(DriftDetector(), [0] * 6, change=-5) == "......"


def test_a_point_that_keeps_outside_its_band_for_a_season_is_a_watch():
    assert encode_statuses(OffsetDetector(), [1.8, *[2.2, 1.8] * 46, 1.0]) == "." * 91 + "ww."
    assert set(encode_statuses(OffsetDetector(), [*[2.2] * 80, 1.0, *[2.2] * 80, *[-2.2] * 80])) == {"."}


def test_the_third_surge_is_an_alarm_until_they_stop():
    assert encode_statuses(SurgeDetector(), [0, 8, 0, 8, 0, 8, *[0] * 10]) == "....." + "a" * 9 + ".."
    assert set(
        encode_statuses(SurgeDetector(), [8, *[0] * 9] * 4)
        + encode_statuses(SurgeDetector(), [8, 16, 24, 32])
    ) == {"."}


@pytest.mark.parametrize(
    ("resting", "dry", "stuck"),
    [((), None, True), ((5.0,), None, False), ((), 5.0, False)],
    ids=["wet", "resting", "dry"],
)
def test_a_repeated_value_is_stuck_unless_the_point_is_known_to_rest_there(resting, dry, stuck):
    point, channel = SimpleNamespace(**vars(POINT) | {"resting": resting}), Channel(role="point", dry=dry)
    faults = StuckDetector().check_readings(
        make_evidence(range(30), value=np.full(30, 5.0)), slice(0, 30), point, channel
    )
    assert min(faults, default=4) >= 4 and (29 in faults) == stuck


@pytest.mark.parametrize(
    ("digits", "resting", "stuck"),
    [([0, 1, -1], (), True), ([0, 1, -1], (5.0,), False), ([0, 2, -1], (), False)],
    ids=["one digit", "at a resting value", "wider than flicker"],
)
def test_a_flickering_value_is_stuck_unless_the_point_is_known_to_rest_there(digits, resting, stuck):
    point = SimpleNamespace(**vars(POINT) | {"resting": resting, "resolution": 0.1})
    values = 5 + np.tile(digits, 10) / 10
    readings = make_evidence(range(30), value=values, is_flat=True)
    assert bool(StuckDetector().check_readings(readings, slice(0, 30), point, CHANNEL)) == stuck


def test_the_step_wins_a_severity_tie_and_the_reason_starts_with_the_latest_reading():
    results = run_detector_set([0, 10, 10.1, 277])
    assert results[3] == (
        "alarm",
        "step",
        "277 m above expected: it stepped by +10 m, 2 days before this reading",
    )


def test_an_alarm_inside_the_band_says_why():
    reason = run_detector_set([0, 12, 12.1], sigma=7, spread=7, change=0)[2].reason
    assert reason.startswith("12.1 m above expected, which is inside the band, but it stepped by +12 m")


@pytest.mark.parametrize(("size", "status"), [(4, "alarm"), (-4, "watch"), (-6, "alarm")])
def test_a_departure_in_the_harmless_direction_is_a_watch_unless_it_is_gross(size, status):
    results = run_detector_set(size + np.arange(6) / 100, Channel(role="point", danger="up"), error=0)
    assert results[5].status == status


@given(timed_values)
def test_limits_detect_every_violation_with_bounded_state(walk):
    limits, check, history, time = Limits(low=-15, high=15, rate=10), LimitCheck(), [], 0
    for gap, value in walk:
        time += gap
        finding = check.check_reading(limits, time, value)
        if abs(value) > 15 or any(
            time - earlier_time <= DAY and abs(value - earlier_value) > 10
            for earlier_time, earlier_value in history
        ):
            assert finding.status == "alarm"
        history.append((time, value))
        assert len(check.slots) <= SLOT_COUNT + 2


@given(timed_values)
def test_a_point_within_its_rate_limit_has_no_finding(walk):
    check, time = LimitCheck(), 0
    for gap, _ in walk:
        time += gap
        assert check.check_reading(Limits(rate=10), time, 8 * time / DAY) is None


def test_a_limit_alarm_does_not_chatter():
    check, limits = LimitCheck(), Limits(high=10)
    assert all(check.check_reading(limits, minute * MINUTE, 10.1 - minute % 5) for minute in range(100))
    assert check.check_reading(limits, 100 * MINUTE + RELEASE_DELAY, 5) is None


def test_a_rate_limit_names_no_time_of_zero():
    check, limits = LimitCheck(), Limits(rate=10)
    check.check_reading(limits, 0, 0.0)
    assert "changed by +20 in less than a second;" in check.check_reading(limits, 3, 20.0).reason
