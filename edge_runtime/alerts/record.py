"""Reads a channel's verdicts from the stored record: a point's scores, or the limit check of any other channel."""

from collections.abc import Sequence

from edge_runtime.alerts.alert import LIMIT_CAUSES
from edge_runtime.alerts.conditions import STREAK_LENGTH, is_departure, is_outside_model_domain
from edge_runtime.alerts.limits import LimitRater, list_present_exclusions
from edge_runtime.clock import MAX_SKEW
from edge_runtime.scoring.score import Score, Status
from edge_runtime.site.file import Site
from edge_runtime.store.archive import Archive
from edge_runtime.times import NEVER

_INITIAL_COUNT = 8


class VerdictRecord:
    """The verdicts on the readings in `archive`, under the rules of `site`."""

    def __init__(self, site: Site, archive: Archive) -> None:
        self.site, self.archive, self.limits = site, archive, LimitRater(site, archive)
        self.points = frozenset(site.points)
        self.unscored_channels = self.limits.channels.union(site.loads) - self.points
        self.monitored_channels = self.unscored_channels | self.points

    def get_latest_plausible_time(self, name: str) -> int:
        """Return the channel's latest rated timestamp that was not in the future at its last arrival, or NEVER."""
        if not (statistics := self.archive.channels.get(name)):
            return NEVER
        rated_until = statistics.scored if name in self.points else statistics.newest
        if rated_until <= statistics.received_at + MAX_SKEW:
            return rated_until
        reading = self.archive.get_latest_reading(name, statistics.received_at + MAX_SKEW)
        return reading.time if reading else NEVER

    def get_stored_status(self, score: Score) -> Status | None:
        """Return the status of the stored score that `score` replaces, or None if there is none."""
        if score.time > self.archive.channels[score.point].scored:
            return None
        stored_scores = self.archive.get_point_scores(score.point, score.time, score.time)
        return stored_scores[0].status if stored_scores else None

    def has_reading(self, name: str, time: int) -> bool:
        """Return whether channel `name` has a reading at `time`, or had one that was withdrawn."""
        stored = self.archive.get_stored_reading(name, time)
        return stored.value is not None or bool(stored.amendments)

    def load_verdicts(self, name: str, first: int, last: int, now: int) -> list[Score]:
        """Return the verdicts of channel `name` from `first` to `last`.

        In an exclusion that covers the present, the limits rate a point's readings. Before a re-baseline, a
        departure that is not past a limit counts as normal.
        """
        if name not in self.points:
            return self.limits.rate_period(name, first, last, now)
        channel, verdicts = self.site.channels[name], self.archive.get_point_scores(name, first, last)
        if times := [score.time for score in verdicts if self.is_muted(score, now)]:
            rated = {v.time: v for v in self.limits.rate_period(name, times[0], times[-1], now)}
            verdicts = [rated.get(v.time, v) if self.is_muted(v, now) else v for v in verdicts]
        in_force_until = max(now, self.archive.channels[name].scored + 1)
        benign_until = max((e.since for e in channel.rebaseline if e.since <= in_force_until), default=NEVER)
        return [
            v._replace(status="normal", cause="", reason="")
            if v.time < benign_until and is_departure(v) and v.cause not in LIMIT_CAUSES
            else v
            for v in verdicts
        ]

    def load_latest_verdicts(self, name: str, last: int, max_count: int, now: int) -> list[Score]:
        """Return enough verdicts of channel `name` up to `last` to derive its conditions, or about `max_count`."""
        count = _INITIAL_COUNT
        while len(times := self.archive.get_last_readings(name, last, count).times):
            verdicts = self.load_verdicts(name, int(times[0]), last, now)
            if len(times) < count or count >= max_count or _has_quiet_run(verdicts):
                return verdicts
            count *= 8
        return []

    def is_muted(self, score: Score, now: int) -> bool:
        """Return whether `score` lies in an exclusion that covers the present."""
        return score.cause == "excluded" and any(
            period.since <= score.time <= period.until
            for period in list_present_exclusions(self.site.channels[score.point], now)
        )


def is_quiet(verdict: Score) -> bool:
    """Return whether `verdict` is normal, or within the limits of a channel that has no model."""
    return verdict.status in ("normal", "unrated") and not is_outside_model_domain(verdict)


def _has_quiet_run(verdicts: Sequence[Score]) -> bool:
    """Return whether `verdicts` contain a quiet run long enough to end every earlier condition."""
    return any(
        all(map(is_quiet, verdicts[index : index + STREAK_LENGTH]))
        for index in range(len(verdicts) - STREAK_LENGTH + 1)
    )
