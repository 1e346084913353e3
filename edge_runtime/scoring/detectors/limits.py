"""The engineer's fixed and rate limits. They need no model, and one reading past them is a watch or an alarm."""

import msgspec

from edge_runtime.scoring.batch import Batch
from edge_runtime.scoring.calibration import NO_TEMPERATURE
from edge_runtime.scoring.score import Finding, select_most_severe
from edge_runtime.site.channels import Limits
from edge_runtime.site.file import Site
from edge_runtime.times import HOUR, NEVER, format_duration

SLOT_COUNT = 8  # the rate window is stored as this many (start, lowest, highest)
RELEASE_DELAY = HOUR  # an alarm ends after this long within the limits
_NO_LIMITS = Limits()
_LATCHED_REASON = "back within the limits, but not yet for long"
_LATCHED_ALARM_REASON = "back within the alarm limits, but not yet for long"


def is_latched(reason: str) -> bool:
    """Return whether the finding with `reason` only continues that of an earlier reading."""
    return reason.startswith((_LATCHED_REASON, _LATCHED_ALARM_REASON))


def is_uncalibrated(reason: str) -> bool:
    """Return whether the finding with `reason` is on a reading that lacks the temperature for its calibration."""
    return NO_TEMPERATURE.reason in reason


def compute_memory(limits: Limits) -> int:
    """Return how long a reading affects the check of later ones against `limits`, if readings are frequent."""
    return RELEASE_DELAY + (0 if limits.rate == float("inf") else limits.per + 2 * limits.per // SLOT_COUNT)


def check_fixed_limits(limits: Limits, value: float) -> Finding | None:
    """Return an alarm or a watch if `value` is past one of the fixed `limits`, else None."""
    if value > limits.high:
        return Finding("alarm", "limit", f"{value:.6g} is above the fixed limit of {limits.high:g}")
    if value < limits.low:
        return Finding("alarm", "limit", f"{value:.6g} is below the fixed limit of {limits.low:g}")
    if value > limits.watch_high:
        return Finding("watch", "limit", f"{value:.6g} is above the watch limit of {limits.watch_high:g}")
    if value < limits.watch_low:
        return Finding("watch", "limit", f"{value:.6g} is below the watch limit of {limits.watch_low:g}")
    return None


class LimitCheck(msgspec.Struct, array_like=True):
    """One channel's state for the limit checks: the rate window, and the finding that is latched."""

    slots: list[tuple[int, float, float]] = []
    last: tuple[int, float] | None = None
    latched_finding: Finding | None = None
    within_since: int = NEVER

    def rate_reading(self, limits: Limits, time: int, value: float, fault: Finding | None) -> Finding | None:
        """Return the finding on a reading whose calibration gave `value` and `fault`.

        A fault stands, except a missing temperature when the estimated `value` is past an alarm limit.
        """
        if fault and fault.cause != NO_TEMPERATURE.cause:
            return fault
        finding = self.check_reading(limits, time, value)
        if not fault:
            return finding
        if finding and finding.status == "alarm" and not is_latched(finding.reason):
            return finding._replace(reason=f"{finding.reason}; {fault.reason}")
        return fault

    def check_reading(self, limits: Limits, time: int, value: float) -> Finding | None:
        """Check a reading against the fixed and rate `limits`. A finding stays latched for `RELEASE_DELAY`."""
        finding = select_most_severe(check_fixed_limits(limits, value), self._check_rate(limits, time, value))
        if finding and select_most_severe(finding, self.latched_finding) is finding:
            self.latched_finding = finding._replace(reason=_LATCHED_REASON)
            self.within_since = NEVER
            return finding
        if self.latched_finding and self.within_since == NEVER:
            self.within_since = time
        if time - self.within_since >= RELEASE_DELAY:
            self.latched_finding = None
        if self.latched_finding and finding:  # an alarm is latched, and a watch limit is still exceeded
            return self.latched_finding._replace(reason=f"{_LATCHED_ALARM_REASON}; {finding.reason}")
        return self.latched_finding or finding

    def _check_rate(self, limits: Limits, time: int, value: float) -> Finding | None:
        if limits.rate == float("inf"):
            return None
        self.slots = [slot for slot in self.slots if time - slot[0] <= limits.per * (1 + 1 / SLOT_COUNT)]
        earlier = [(start, extreme) for start, *extremes in self.slots for extreme in extremes]
        earlier += [self.last] if self.last else []
        self.last = (time, value)
        # Slots lie on a fixed grid, so the result does not depend on the reading at which the check started.
        if self.slots and time * SLOT_COUNT // limits.per == self.slots[-1][0] * SLOT_COUNT // limits.per:
            start, lowest, highest = self.slots[-1]
            self.slots[-1] = (start, min(lowest, value), max(highest, value))
        else:
            self.slots.append((time, value, value))
        for earlier_time, earlier_value in reversed(earlier):
            if abs(value - earlier_value) > limits.rate * max(1.0, (time - earlier_time) / limits.per):
                moved = f"changed by {value - earlier_value:+.4g} in {format_duration(time - earlier_time)}"
                return Finding(
                    "alarm", "rate", f"{moved}; the limit is {limits.rate:g} in {format_duration(limits.per)}"
                )
        return None


def check_limits(site: Site, batch: Batch, checks: dict[str, LimitCheck]) -> None:
    """Add the limit findings of each reading to `batch`, and update `checks` by point name."""
    for name, rows in batch.rows.items():
        channel = site.channels[name]
        if channel.limits != _NO_LIMITS or channel.earlier_limits:
            check = checks.setdefault(name, LimitCheck())
            row_slice = slice(rows.start, rows.stop)
            for row, time, value in zip(
                rows, batch.times[row_slice].tolist(), batch.values[row_slice].tolist(), strict=True
            ):
                fault = batch.faults.get(row)
                finding = check.rate_reading(channel.get_limits_at(time), time, value, fault)
                if fault and finding:  # the model still ignores the reading
                    batch.faults[row] = finding
                else:
                    batch.add_findings(row, finding)
