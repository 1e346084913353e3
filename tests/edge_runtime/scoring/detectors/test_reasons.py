"""Every claim in a reason is checked against the readings and statuses that it describes."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_runtime.scoring.detectors.limits import LimitCheck
from edge_runtime.scoring.noise import BAND
from edge_runtime.site.channels import Channel, Limits
from edge_runtime.times import DAY, MINUTE
from tests.support.detectors import make_evidence, run_detector_set

NUMBER = r"([-+]?[\d.]+(?:e[-+]\d+)?)"
plateaus = st.lists(
    st.tuples(
        st.sampled_from([0, 0, 1, -1, 2.5, 4.5, -4.5, 7, -7, 12, -12, 30, -30]),
        st.sampled_from([1, 1, 2, 12]),
    ),
    min_size=1,
    max_size=10,
)


def check_claims(reason, residuals, times, was_flagged, danger):
    """Assert each claim of `reason`, which is about the last of `residuals`."""
    residual, changes = residuals[-1], np.diff(residuals, prepend=0)
    size, side = re.match(rf"{NUMBER} m (above|below) expected", reason).groups()
    assert float(size) * (1 if side == "above" else -1) == pytest.approx(residual, rel=0.01)
    assert ("is inside the band" in reason) == (abs(residual) <= BAND)
    if match := re.search(rf"(?:jumped by|stepped by|step of) {NUMBER} m", reason):
        assert (changes / float(match[1]) >= 0.99).any()
    if match := re.search(rf"stepped by {NUMBER} m, (\d+) days? before", reason):
        index = times.searchsorted(times[-1] - int(match[2]) * DAY)
        assert changes[index] / float(match[1]) >= 0.99
    if match := re.search(rf"(?:moved by|movement of) {NUMBER} m", reason):
        assert np.ptp([0, *residuals]) >= 0.99 * abs(float(match[1]))
    if match := re.search(r"a (rise|fall) is not its dangerous direction", reason):
        sign = 1 if match[1] == "rise" else -1
        assert danger == ("down" if sign > 0 else "up")
        stated = re.search(r"(?:by|of|drifted) ([-+])", reason)
        assert not stated or (stated[1] == "+") == (sign > 0)
    if match := re.search(r"no longer far (above|below)", reason):
        sign = 1 if match[1] == "above" else -1
        assert was_flagged and sign * residual < BAND + 0.5 < max(sign * residuals)
    if "has gone" in reason or "not come back" in reason:
        assert was_flagged or "drifted" in reason
    if "the band allows" in reason:
        assert abs(residual) > BAND


@given(plateaus, st.sampled_from([None, "up", "down"]), st.sampled_from([1, 7]), st.booleans())
def test_every_claim_of_a_reason_is_true(plateaus, danger, interval_days, is_high_water):
    residuals = np.concatenate([[value] * count for value, count in plateaus]).astype(float)
    gap, times = interval_days * DAY, np.arange(len(residuals)) * interval_days * DAY
    overrides = {"time": times, "gap": gap, "interval": gap, "is_high_water": is_high_water, "is_flat": False}
    channel = Channel(role="point", unit="m", **({"danger": danger} if danger else {}))
    findings = run_detector_set(residuals, channel, **overrides)
    flagged = {row: finding for row, finding in findings.items() if finding.status in ("watch", "alarm")}
    for row, finding in findings.items():
        if row in flagged:
            check_claims(finding.reason, residuals[: row + 1], times[: row + 1], row - 1 in flagged, danger)
        else:  # the reading before was a spike, so this one has moved back
            errors = make_evidence(residuals).error
            assert finding.cause == "spike" and errors[row] != 0


def test_a_latched_alarm_does_not_claim_that_a_watch_limit_is_met():
    check, limits = LimitCheck(), Limits(watch_high=5, high=10)
    check.check_reading(limits, 0, 11)
    finding = check.check_reading(limits, MINUTE, 7)
    assert finding.status == "alarm" and "within the limits" not in finding.reason
    assert "above the watch limit" in finding.reason
