"""Rates stored readings by the engineer's limits, against their stored neighbours.

It applies the scoring's own `LimitCheck` to what is not scored at once: loads, late, amended and quarantined
readings, and readings in an exclusion that covers the present. It stores no state.
"""

from collections.abc import Mapping
from itertools import pairwise
from math import nan

from msgspec.structs import replace

from edge_runtime.alerts.archive_calibration import calibrate_from_archive
from edge_runtime.readings import Reading, Series
from edge_runtime.scoring.calibration import EXCLUDED
from edge_runtime.scoring.detectors.limits import LimitCheck, compute_memory
from edge_runtime.scoring.score import Finding, Score, Status
from edge_runtime.site.channels import Channel, ChannelPeriod, Limits
from edge_runtime.site.file import Site
from edge_runtime.store.archive import Archive
from edge_runtime.times import DAY

# Valid readings on each side that a verdict can depend on, however sparse: two release a latch, and one more gives
# the rate.
NEIGHBOUR_COUNT = 3
MAX_INVALID_RUN = 4096  # readings searched for those neighbours
_MAX_GROUP_GAP = 30 * DAY  # changes further apart are rated separately, so the history between is not read
_DELIVERY_DELAY = DAY  # an exclusion counts as present for this long after its end
_WITHIN_LIMITS = Finding("unrated", "no_model", "")


def list_present_exclusions(channel: Channel, now: int) -> list[ChannelPeriod]:
    """Return the exclusions of `channel` under which readings are still arriving at `now`."""
    return [period for period in channel.exclude if period.until >= now - _DELIVERY_DELAY]


class LimitRater:
    """Rates the readings in `archive`. `channels` are those of `site` that have, or once had, limits."""

    def __init__(self, site: Site, archive: Archive) -> None:
        self._site, self._archive = site, archive
        self.channels = {
            name
            for name, channel in site.channels.items()
            if channel.limits != Limits() or channel.earlier_limits
        }
        # By channel: the state after the reading at that time.
        self._cached_checks: dict[str, tuple[int | None, LimitCheck]] = {}
        # Each with the channel's newest time at seeding.
        self._unstored_checks: dict[str, tuple[int, LimitCheck]] = {}

    def rate_period(self, name: str, first: int, last: int, now: int) -> list[Score]:
        """Return the verdicts on the stored readings of channel `name` from `first` to `last`."""
        raw = self._archive.get_series(name, first, last)
        return self._rate_series(name, raw, self._restore_check(name, first, now), now)

    def rate_validity(self, name: str, raw: Series, now: int) -> list[Score]:
        """Return the verdicts on `raw` for channel `name`, which has no limits and so needs no neighbours."""
        return self._rate_series(name, raw, LimitCheck(), now)

    def rate_changes(
        self, name: str, old_values: Mapping[int, float | None], now: int, max_plausible_time: int
    ) -> list[tuple[Score, Status | None]]:
        """Rate the readings of channel `name` that have just been stored or amended, and the later ones that they
        can affect.

        `old_values` maps each changed time to the value before the change, or to None if there was no reading.
        Return each verdict with the status that it had before the change, or None.
        """
        times, rated = sorted(old_values), []
        starts = [
            0,
            *(i for i, (a, b) in enumerate(pairwise(times), 1) if b - a > _MAX_GROUP_GAP),
            len(times),
        ]
        for start, stop in pairwise(starts):
            until = min(max_plausible_time, times[stop] - 1) if stop < len(times) else max_plausible_time
            rated += self._rate_group(
                name, {time: old_values[time] for time in times[start:stop]}, now, until
            )
        return rated

    def _rate_group(
        self, name: str, old_values: Mapping[int, float | None], now: int, until: int
    ) -> list[tuple[Score, Status | None]]:
        """Like `rate_changes`, for changes that are close in time. Successors are rated up to `until`."""
        first, last = min(old_values), max(old_values)
        last = max(last, min(self._find_last_affected_time(name, last), until))
        raw = self._archive.get_series(name, first, last)
        check = self._restore_check(name, first, now)
        old_readings = {
            time: value
            for time, value in (
                dict(zip(raw.times.tolist(), raw.values.tolist(), strict=True)) | dict(old_values)
            ).items()
            if value is not None
        }
        old_statuses = {}
        if old_readings:
            old_raw = Series.from_arrays(list(old_readings), list(old_readings.values()))
            old_verdicts = self._rate_series(name, old_raw, replace(check, slots=list(check.slots)), now)
            old_statuses = {verdict.time: verdict.status for verdict in old_verdicts}
        verdicts = self._rate_series(name, raw, check, now)
        self._cached_checks[name] = verdicts[-1].time if verdicts else None, check
        return [(verdict, old_statuses.get(verdict.time)) for verdict in verdicts]

    def rate_unstored_reading(self, reading: Reading, now: int, follows_unstored: bool = True) -> Score:
        """Rate a quarantined `reading` against the stored readings before its time.

        With `follows_unstored`, it is also compared with the quarantined ones since the channel's newest reading.
        """
        name, raw = reading.channel, Series.from_arrays([reading.time], [reading.value])
        statistics = self._archive.channels.get(name)
        newest_time = statistics.newest if statistics else 0
        seeded_time, check = self._unstored_checks.get(name, (None, LimitCheck()))
        if (
            not follows_unstored
            or seeded_time != newest_time
            or (check.last and reading.time < check.last[0])
        ):
            check = self._restore_check(name, reading.time + follows_unstored, now)
        if follows_unstored:
            self._unstored_checks[name] = newest_time, check
        return self._rate_series(name, raw, check, now)[0]

    def _restore_check(self, name: str, first: int, now: int) -> LimitCheck:
        """Return the state of the limit check after the stored readings of channel `name` before `first`."""
        archive = self._archive
        if name not in self.channels or not (previous := archive.get_latest_reading(name, first - 1)):
            return LimitCheck()
        cached_time, check = self._cached_checks.get(name, (None, LimitCheck()))
        if cached_time == previous.time:
            return replace(check, slots=list(check.slots))
        memory, count = compute_memory(self._site.channels[name].limits), 2 * NEIGHBOUR_COUNT
        while True:
            raw = archive.get_last_readings(name, previous.time - memory, count)
            valid_count = len(raw) - len(calibrate_from_archive(self._site, archive, name, raw)[1])
            if valid_count >= NEIGHBOUR_COUNT or len(raw) < count or count >= MAX_INVALID_RUN:
                break
            count *= 8
        check = LimitCheck()
        self._rate_series(
            name,
            raw.merge_series(archive.get_series(name, previous.time - memory, previous.time)),
            check,
            now,
        )
        return check

    def _find_last_affected_time(self, name: str, time: int) -> int:
        """Return the time up to which a change to the reading at `time` can change later verdicts."""
        statistics = self._archive.channels[name]
        newest_time = statistics.newest
        if name not in self.channels or newest_time <= time:
            return time
        period = compute_memory(self._site.channels[name].limits)
        # The search starts at the next stored reading, which follows a reset clock's timestamp by decades.
        time = self._archive.find_nth_time_from(time + 1, 1, statistics.load) - 1
        while (
            time + period < newest_time
            and len(self._archive.get_series(name, time + 1, time + period)) < 2 * NEIGHBOUR_COUNT
        ):
            period *= 4
        return time + period

    def _rate_series(self, name: str, raw: Series, check: LimitCheck, now: int) -> list[Score]:
        """Rate `raw` in order, advancing `check`. A present exclusion hides faults, but no limit."""
        channel = self._site.channels[name]
        if present_exclusions := list_present_exclusions(channel, now):
            channel = replace(
                channel, exclude=tuple(p for p in channel.exclude if p not in present_exclusions)
            )
        values, faults = calibrate_from_archive(self._site, self._archive, name, raw, channel)
        verdicts, has_limits = [], name in self.channels
        for index, (time, value) in enumerate(zip(raw.times.tolist(), values.tolist(), strict=True)):
            finding = faults.get(index)
            if has_limits:
                finding = check.rate_reading(channel.get_limits_at(time), time, value, finding)
            status, cause, reason = finding or _WITHIN_LIMITS
            if status == "fault" and any(
                period.since <= time <= period.until for period in present_exclusions
            ):
                status, cause, reason = EXCLUDED
            verdicts.append(Score(time, name, value, nan, nan, nan, nan, status, reason, cause))
        return verdicts
