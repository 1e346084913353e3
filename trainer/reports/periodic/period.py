"""The time range that a report covers."""

from datetime import date, timedelta, tzinfo
from typing import Literal, NamedTuple

from edge_runtime.errors import DamsightError
from edge_runtime.times import DAY, YEAR, to_datetime, to_end_millis, to_millis

CalendarUnit = Literal["month", "quarter", "year"]
_MONTHS_PER_UNIT = {"month": 1, "quarter": 3, "year": 12}


class ReportError(DamsightError):
    """The period is invalid, or there is nothing to report on."""


class Period(NamedTuple):
    """A time range in epoch milliseconds. Both ends are included."""

    first: int
    last: int

    def contains_time(self, time: int | None) -> bool:
        """Return whether `time` lies in the period. None does not."""
        return time is not None and self.first <= time <= self.last

    @property
    def chart_start(self) -> int:
        """The time at which charts begin: 180 days to a year before the period, for comparison."""
        return self.first - max(min(self.last - self.first, YEAR), 180 * DAY)


class PeriodRequest(NamedTuple):
    """The period as the user specified it. Its dates are in the site's time zone, so resolving them needs the site."""

    since: date | None = None
    until: date | None = None
    calendar: CalendarUnit | None = None  # selects the last complete month, quarter or year

    def resolve_period(self, timezone: tzinfo, newest_reading_time: int, now: int) -> Period:
        """Convert the request to a `Period`, or raise `ReportError` if it is empty or starts after the readings.

        Without `until` it ends at `newest_reading_time`. It is clipped to the later of that time and `now`, since
        no later reading is due yet.
        """
        since, until = (
            _get_last_complete_range(self.calendar, to_datetime(now, timezone).date())
            if self.calendar
            else self[:2]
        )
        assert since
        first, last = (
            to_millis(since, timezone),
            to_end_millis(until, timezone) if until else newest_reading_time,
        )
        if until and last < first:
            raise ReportError("--until is before --from")
        if first > max(newest_reading_time, now) or last < first:
            newest_date = to_datetime(newest_reading_time, timezone).date()
            raise ReportError(f"the readings end on {newest_date}, before the date of --from")
        return Period(first, min(last, max(newest_reading_time, now)))


def _get_last_complete_range(calendar: CalendarUnit, today: date) -> tuple[date, date]:
    months = _MONTHS_PER_UNIT[calendar]
    current = (12 * today.year + today.month - 1) // months * months
    start, following = (date(month // 12, month % 12 + 1, 1) for month in (current - months, current))
    return start, following - timedelta(days=1)
