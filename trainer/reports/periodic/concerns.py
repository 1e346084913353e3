"""The fixed rules by which a point needs attention, and how much.

A concern's weight is its severity, times the factor of its direction. An alarm's severity grows with its size and
with its duration over the whole period. The wording comes from the figures, never from the detectors' reasons.
"""

import math

import numpy as np

from edge_runtime.alerts.alert import LIMIT_CAUSES
from edge_runtime.alerts.failure_modes import get_harmful_direction
from edge_runtime.scoring.score import Score
from edge_runtime.times import DAY, compute_stale_timeout, format_duration
from trainer.reports.formatting import format_count, format_date, format_percent
from trainer.reports.periodic.episodes import AlertEpisode, find_worst_score
from trainer.reports.periodic.record import ReportRecord
from trainer.reports.periodic.summaries import Concern, Grade, PointFinding
from trainer.reports.periodic.wording import describe_score, rewrite_reason

MAX_UNCHECKED_FRACTION = 0.5  # of a point's readings that may be invalid or unrated
MAX_ALARM_SIZE = 10.0  # in half-widths of the band; a larger departure is no likelier to be the dam's
LIMIT_ALARM_SIZE = 4.0  # in the same unit: the least that an alarm at the engineer's own limit counts for
WATCH_FACTOR = 0.15  # of an alarm of that size and duration
DANGEROUS_FACTOR, SAFE_FACTOR = 2.0, 0.5  # by the direction; an unknown one has 1
FAILURE_MODE_FACTOR = 3.0  # in their place, for a direction that is evidence of a declared failure mode
RECORD_FACTOR = 1.5  # for an alarm with a record reading in the dangerous direction
ACTIVE_ALARM_WEIGHT = 8.0  # added for an alarm at the period's end, so that only another alarm can outrank it
# The severities of the other concerns.
GROWING_RESPONSE_SEVERITY, QUICKENING_SEVERITY, EVENT_SEVERITY = 3.5, 3.0, 3.0
SHIFT_SEVERITY, TREND_SEVERITY, REBASELINE_SEVERITY = 1.5, 1.0, 1.0


def list_concerns(point: PointFinding, record: ReportRecord) -> list[Concern]:
    """Return the concerns about `point` in the period of `record`, the most urgent first."""
    return sorted(_ConcernChecker(point, record).list_concerns(), key=lambda concern: concern.sort_key)


class _ConcernChecker:
    """Applies the rules to one point. Each check returns the concerns of one kind."""

    def __init__(self, point: PointFinding, record: ReportRecord) -> None:
        self._point, self._record = point, record
        self._first_row = int(point.scores["time"].to_numpy().searchsorted(record.period.first))
        self._statuses = point.scores["status"].to_numpy()[self._first_row :]
        self._has_mentioned_extreme = False

    def list_concerns(self) -> list[Concern]:
        """Return the concerns of all checks."""
        point = self._point
        if not (point.completeness.due or len(self._statuses) or point.episodes):
            last_read_text = (
                f"It was last read on {self._format_date(point.valid.times[-1])}." if len(point.valid) else ""
            )
            if point.completeness.spacing is None:
                return [Concern("not in use", "gap", last_read_text or "It has no valid reading.")]
            text = f"No reading was due in the period. {last_read_text}"
            return [Concern("not checked", "gap", text), *self._check_trend()]
        checks = self._check_departures, self._check_rebaselines, self._check_event, self._check_trend
        gaps = [Concern("not checked", "gap", text) for text in self._check_gaps()]
        return [concern for check in checks for concern in check()] + gaps

    def _format_date(self, time: int) -> str:
        return format_date(time, self._record.site.timezone)

    def _get_direction_factor(self, direction: int) -> float:
        site, name, side = self._record.site, self._point.name, "up" if direction > 0 else "down"
        modes = [mode for mode in site.failure_modes.values() if name in mode.channels]
        if direction and any(get_harmful_direction(site, mode, name) in (side, "both") for mode in modes):
            return FAILURE_MODE_FACTOR
        return {1: DANGEROUS_FACTOR, 0: 1.0, -1: SAFE_FACTOR}[direction * self._point.danger]

    def _check_departures(self) -> list[Concern]:
        point, concerns = self._point, list[Concern]()
        level, since = self._find_final_state()
        alarm_rows, watch_rows = (
            self._first_row + np.flatnonzero(self._statuses == status) for status in ("alarm", "watch")
        )
        since_text = "" if since is None else f" since {self._format_date(since)}"
        if worst := find_worst_score(point.scores, alarm_rows):
            first, last = point.scores["time"].to_numpy()[alarm_rows[[0, -1]]].tolist()
            dates = " to ".join(dict.fromkeys(map(self._format_date, (first, last))))
            opening = (
                f"In alarm, and flagged{since_text or ' now'}"
                if level == "alarm"
                else f"Was in alarm at {format_count(len(alarm_rows), 'reading')}, {dates}"
            )
            concern = self._weigh_flagged_readings(worst, alarm_rows, opening)._replace(span=(first, last))
            if level == "alarm":
                return [concern._replace(grade="alarm", weight=concern.weight + ACTIVE_ALARM_WEIGHT)]
            concerns.append(concern)
        if level == "watch" and worst:
            concerns.append(Concern("review", "watch", "It is still on watch."))
        elif level == "watch" and len(watch_rows):
            watch_rows = watch_rows[point.scores["time"].to_numpy()[watch_rows] >= (since or -math.inf)]
            worst = find_worst_score(point.scores, watch_rows) or point.latest
            assert worst
            concerns.append(self._weigh_flagged_readings(worst, watch_rows, f"On watch{since_text}"))
        elif level == "watch":
            concerns.append(
                Concern("review", "watch", f"On watch{since_text}, with no rated reading to end that.")
            )
        elif level:
            text = f"In alarm, and flagged{since_text}, with no rated reading to end that."
            concerns.append(Concern("alarm", "alarm", text, ACTIVE_ALARM_WEIGHT))
        return concerns

    def _find_final_state(self) -> tuple[str, int | None]:
        """Return "alarm", "watch" or "" for the period's end, and the time from which the point has been flagged."""
        point, latest = self._point, self._point.latest
        active: list[AlertEpisode] = [
            episode for episode in point.episodes if episode.kind == "behaviour" and episode.last is None
        ]
        since = min(
            (episode.first for episode in (*active, *point.runs) if episode.last is None), default=None
        )
        if not latest or latest.status == "unrated":
            # Only then does an active alert count, since a correction may have removed its evidence.
            return active[0].level if active else "", since
        is_accepted = latest.cause not in LIMIT_CAUSES and any(
            latest.time < entry.since <= self._record.period.last for entry in point.channel.rebaseline
        )
        return "" if is_accepted or latest.status == "normal" else latest.status, since

    def _weigh_flagged_readings(self, worst: Score, rows: np.ndarray, opening: str) -> Concern:
        """Return the concern for the watch or alarm scores at `rows`, of which `worst` is the worst."""
        point = self._point
        times, spacing = point.scores["time"].to_numpy(), point.completeness.spacing or DAY
        days = np.diff(times, append=times[-1] + spacing)[rows].clip(max=4 * spacing).sum() / DAY
        departure = worst.measured - (
            np.median(point.valid.values) if math.isnan(worst.expected) else worst.expected
        )
        direction, half_width = int(np.sign(departure)), worst.upper - worst.expected
        size = float(np.clip(abs(departure) / half_width, 1, MAX_ALARM_SIZE)) if half_width > 0 else 1.0
        factor = self._get_direction_factor(direction)
        if worst.cause in LIMIT_CAUSES:
            size, factor = max(size, LIMIT_ALARM_SIZE), max(factor, DANGEROUS_FACTOR)
        text = f"{opening}. {describe_score(worst, point.format_value, self._record.site.timezone)}"
        if extreme := point.get_extreme(direction):
            text += f" It read its {extreme.kind} on record"
            text += "." if extreme.time == worst.time else f" on {self._format_date(extreme.time)}."
            self._has_mentioned_extreme = True
            factor *= RECORD_FACTOR if factor > 1 else 1
        weight = factor * math.sqrt(size) * (1 + math.log1p(days))
        if worst.status == "watch":
            return Concern("review", "watch", text, WATCH_FACTOR * weight, direction)
        return Concern("review", "emergency" if worst.is_emergency else "alarm", text, weight, direction)

    def _check_rebaselines(self) -> list[Concern]:
        format_value = self._point.format_value
        return [
            Concern(
                "review",
                "rebaseline",
                f"Re-baselined by {format_value(entry.shift, '+')} on {self._format_date(entry.since)}, by {entry.by}.",
                REBASELINE_SEVERITY,
            )
            for entry in self._point.channel.rebaseline
            if self._record.period.contains_time(entry.since)
        ]

    def _check_event(self) -> list[Concern]:
        if not (change := self._point.change) or change.verdict == "no change":
            return []
        if change.verdict == "not yet read":
            return [Concern("not checked", "gap", "It has not been read since the event.")]
        if change.verdict == "cannot tell":
            return [
                Concern("not checked", "gap", f"Whether the event changed it cannot be told: {change.why}.")
            ]
        is_immediate = abs(change.change) > change.usual
        size, threshold = (
            (change.change, change.usual) if is_immediate else (change.later_change, change.later_usual)
        )
        timing_text = "at the event" if is_immediate else "in the weeks after the event"
        reversal_text = ", and has since gone back" if change.verdict == "changed, and back" else ""
        format_value, direction = self._point.format_value, int(np.sign(size))
        text = (
            f"It changed by {format_value(size, '+')} {timing_text}, where up to "
            f"{format_value(threshold)} is usual{reversal_text}."
        )
        return [
            Concern(
                "review", "event", text, EVENT_SEVERITY * self._get_direction_factor(direction), direction
            )
        ]

    def _check_trend(self) -> list[Concern]:
        if not (analysis := self._point.analysis):
            return []
        point, trend, concerns = self._point, analysis.trend, list[Concern]()
        for shift in analysis.fit.shifts:
            if self._record.period.contains_time(shift.time):
                size, direction = point.format_value(shift.size, "+"), int(np.sign(shift.size))
                text = f"At equal loads it shifted by {size} around {self._format_date(shift.time)}."
                weight = SHIFT_SEVERITY * self._get_direction_factor(direction)
                span = shift.time - 30 * DAY, shift.time + 30 * DAY
                concerns.append(Concern("review", "shift", text, weight, direction, span))
        if trend.material and not trend.is_at_full_pool:
            direction = int(np.sign(trend.rate))
            is_dangerous = point.danger == direction and trend.pace != "slowing"
            text = f"At equal loads it moves by {trend.format_summary(point.channel.unit)}"
            text += ", in the direction of danger." if is_dangerous else "."
            if (extreme := point.get_extreme(direction)) and not self._has_mentioned_extreme:
                text += f" It read its {extreme.kind} on record."
            # The rate in units of the scatter adds up to as much again, which orders the trends among themselves.
            severity = QUICKENING_SEVERITY if trend.is_quickening else TREND_SEVERITY
            severity += TREND_SEVERITY * abs(trend.rate) / (abs(trend.rate) + analysis.fit.scatter)
            grade: Grade = "review" if trend.is_quickening or is_dangerous else "trend"
            concerns.append(
                Concern(grade, "trend", text, severity * self._get_direction_factor(direction), direction)
            )
        if full_pool := trend.full_pool:
            direction, is_stronger = (
                int(np.sign(full_pool.now - full_pool.then)),
                trend.response == "stronger",
            )
            text = (
                f"Its response to the level {'became' if full_pool.is_sudden else 'has grown'} {trend.response}: "
                f"at full pool it read {full_pool.format_change(point.channel.unit)}."
            )
            if trend.is_at_full_pool:
                rate, lower, upper = trend.figures
                text += f" That is {rate}{point.channel.suffix} a year ({lower} to {upper})."
            weight = GROWING_RESPONSE_SEVERITY * self._get_direction_factor(direction) * is_stronger
            concerns.append(
                Concern("review" if is_stronger else "trend", "response", text, weight, direction)
            )
        return concerns

    def _check_gaps(self) -> list[str]:
        point, spacing, texts = self._point, self._point.completeness.spacing, list[str]()
        last = int(point.valid.times[-1]) if len(point.valid) else None
        since = f"since {self._format_date(last)}" if last is not None else "at all"
        if not len(self._statuses):
            has_readings = point.completeness.taken
            return [
                "Its readings have no verdict." if has_readings else f"It has had no valid reading {since}."
            ]
        if spacing and (last is None or self._record.period.last - last > compute_stale_timeout(spacing)):
            spacing_text = format_duration(spacing).removeprefix("1 ")
            texts.append(f"It has had no valid reading {since}, but is usually read every {spacing_text}.")
        is_unchecked = (self._statuses == "fault") | (self._statuses == "unrated")
        if is_unchecked.mean() > MAX_UNCHECKED_FRACTION or is_unchecked[-1]:
            row = self._first_row + int(np.flatnonzero(is_unchecked)[-1])
            subject = (
                f"{format_percent(is_unchecked.mean())} of its readings"
                if is_unchecked.mean() > MAX_UNCHECKED_FRACTION
                else "Its last reading"
            )
            texts.append(
                f"{subject} could not be judged: {rewrite_reason(point.scores['reason'].iloc[row])}."
            )
        return texts
