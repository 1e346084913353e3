"""Collects a report's input data, from history files or from a gateway's or a hub's state directory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import batched, chain, pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from msgspec.structs import replace

from edge_runtime.alerts.alert import LogEntry
from edge_runtime.alerts.events import read_latest_event
from edge_runtime.alerts.log import AlertLog
from edge_runtime.history.read import read_history, read_history_with_remarks
from edge_runtime.model.file import Model
from edge_runtime.model.lags import LOAD_MEMORY
from edge_runtime.readings import Readings, Remark, Series, slice_readings
from edge_runtime.scoring.event_change import AVERAGING_WINDOW, FOLLOW_UP_DURATION, HISTORY_DURATION
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.scoring.score import Score, ScoreColumns
from edge_runtime.site.file import Site
from edge_runtime.store.effective_site import load_effective_site
from edge_runtime.store.sites import open_site_record, read_description
from edge_runtime.times import NEVER, to_datetime
from trainer.reports.formatting import format_date
from trainer.reports.periodic.period import Period, PeriodRequest, ReportError

_SCORES_PER_BATCH = 50_000  # bounds how many are in memory as Python objects


@dataclass(frozen=True, kw_only=True)
class ReportRecord:
    """The input data of one periodic report."""

    site: Site
    period: Period
    event: int | None
    readings: Readings  # raw, from the beginning to the period's end
    scores: pd.DataFrame  # with the columns of `Score`, from some time before the period to its end
    # By point: the start of a run of watch or alarm scores that precedes `scores`.
    flagged_since: dict[str, int]
    model: Model | None  # that made the scores, unless a gateway did
    log: list[LogEntry] | None = None  # oldest first; None without a state directory
    file_log: Sequence[LogEntry] = ()  # the assessments and recommendations kept beside the site file
    open_alerts: frozenset[str] = frozenset()  # the ids of those open when the report is made
    remarks: list[Remark] = field(default_factory=list)


def build_record_from_files(
    site: Site,
    files: Sequence[Path],
    model: Model | None,
    request: PeriodRequest,
    event: int | None,
    now: int,
) -> ReportRecord:
    """Read the history `files` and score them with `model`, or against the limits alone if it is None.

    `event` is the time of a flood or earthquake, if any. Raises `ReportError` if the period has no readings to
    report on or does not contain `event`.
    """
    readings, remarks, _ = read_history_with_remarks(site, files)
    period = _resolve_and_validate_period(site, readings, request, event, now)
    readings = slice_readings(readings, last=period.last)
    scores, flagged_since = _score_readings(
        site, model, readings, period, _get_first_score_time(period, event)
    )
    return ReportRecord(
        site=site,
        period=period,
        event=event,
        readings=readings,
        scores=scores,
        flagged_since=flagged_since,
        model=model,
        remarks=remarks,
    )


def resolve_site(state_directory: Path, name: str | None, supplied_site: Site | None = None) -> Site:
    """Return the site `name` as its gateway last ran it, or `supplied_site` with the stored re-baselines and
    limits.

    Raises `ReportError` if `state_directory` has no site description and `supplied_site` is None.
    """
    with open_site_record(state_directory, name) as (archive, _, _, store):
        site = load_effective_site(store) if store else read_description(archive.database, archive.site)
    if not site or not supplied_site:
        if not (available_site := site or supplied_site):
            raise ReportError(
                f"{state_directory} does not describe the site's channels yet: give the site file as well"
            )
        return available_site
    channels = {
        name: replace(
            channel,
            rebaseline=stored_channel.rebaseline,
            earlier_limits=stored_channel.earlier_limits,
            limits=stored_channel.limits,
        )
        for name, channel in supplied_site.channels.items()
        if (stored_channel := site.channels.get(name)) and stored_channel.role == channel.role
    }
    return replace(supplied_site, channels=supplied_site.channels | channels)


def find_declared_event(state_directory: Path, site: Site, now: int) -> tuple[PeriodRequest, int] | None:
    """Return the report's period and the start of the last event declared for `site`, or None if there is none.

    The period runs from the week before the event to the end of its follow-up, or of event mode if that is later.
    """
    with open_site_record(state_directory, site.name) as record:
        if not (event := read_latest_event(record.archive)):
            return None
    last = max(event.since + FOLLOW_UP_DURATION, now if event.ended is None else event.ended)
    since, until = (
        to_datetime(time, site.timezone).date() for time in (event.since - AVERAGING_WINDOW, last)
    )
    return PeriodRequest(since, until), event.since


def build_record_from_state(
    site: Site,
    state_directory: Path,
    files: Sequence[Path],
    model: Model | None,
    request: PeriodRequest,
    event: int | None,
    now: int,
) -> ReportRecord:
    """Read the readings, scores and alert log that the gateway stored in `state_directory`.

    `files` and `model` supply readings and scores for the time before the gateway ran. Raises `ReportError` as
    `build_record_from_files` does.
    """
    file_readings = read_history(site, files) if files else {}
    with open_site_record(state_directory, site.name) as (archive, *_):
        withdrawn = {
            (amendment.channel, amendment.time)
            for amendment in archive.get_amendments()
            if amendment.new is None
        }
        readings = {name: series for name, series in archive.get_readings().items() if name in site.channels}
        for name, series in file_readings.items():
            if withdrawn_times := {time for channel, time in withdrawn if channel == name}:
                series = series[~pd.Index(series.times).isin(withdrawn_times)]
            readings[name] = readings.get(name, Series.from_arrays()).merge_series(series)
        period = _resolve_and_validate_period(site, readings, request, event, now)
        first = _get_first_score_time(period, event)
        readings = slice_readings(readings, last=period.last)
        stored_scores = _to_score_table(archive.iter_scores(first, period.last))
        last_unscored = int(stored_scores["time"].min()) - 1 if len(stored_scores) else period.last
        scores, flagged_since = _score_readings(
            site, model, slice_readings(readings, last=last_unscored), period, first
        )
        for point in stored_scores["point"][stored_scores["status"].isin(["watch", "alarm"])].unique():
            if earlier_scores := archive.get_point_scores(point, last=first - 1):
                if flagged_since.get(point, NEVER) >= earlier_scores[0].time:
                    flagged_since.pop(point, None)  # the gateway's own scores decide for the time that it ran
                _track_flagged_runs(_to_score_table(earlier_scores), flagged_since)
        log = [entry for _, entry in AlertLog(archive).iter_entries()][::-1]
        open_alerts = frozenset(alert.id for alert in AlertLog(archive).list_open_alerts())
        remarks = archive.get_remarks(*period)
    scores = pd.concat([scores, stored_scores], ignore_index=True)
    return ReportRecord(
        site=site,
        period=period,
        event=event,
        readings=readings,
        scores=scores[scores["point"].isin(site.points)],
        flagged_since=flagged_since,
        model=model,
        log=log,
        open_alerts=open_alerts,
        remarks=remarks,
    )


def _resolve_and_validate_period(
    site: Site, readings: Readings, request: PeriodRequest, event: int | None, now: int
) -> Period:
    points = [series for name in site.points if (series := readings.get(name))]
    if not points:
        raise ReportError("there is no reading of any point")
    period = request.resolve_period(site.timezone, max(int(series.times[-1]) for series in points), now)
    if period.last < (oldest := min(int(series.times[0]) for series in points)):
        raise ReportError(
            f"the points' readings begin on {format_date(oldest, site.timezone)}, after the period"
        )
    if event is not None and not period.contains_time(event):
        first, last = (format_date(time, site.timezone) for time in period)
        raise ReportError(f"--event must lie within the period, {first} to {last}: --until sets its end")
    return period


def _get_first_score_time(period: Period, event: int | None) -> int:
    """Return the time of the first score needed. An event needs two earlier years, to estimate normal variation."""
    return period.chart_start if event is None else min(period.chart_start, event - HISTORY_DURATION)


def _score_readings(
    site: Site, model: Model | None, readings: Readings, period: Period, first: int
) -> tuple[pd.DataFrame, dict[str, int]]:
    """Score `readings` as a gateway that has run `model` since its training ended, so a departure is tracked from
    its start.

    Return the scores from `first` on, and the start of each run of flagged scores that was open at `first`. Readings
    before the end of training are scored separately, and do not affect the later scores.
    """
    oldest = min((int(series.times[0]) for series in readings.values()), default=first)
    start = min(period.first, model.trained_until + 1 if model else oldest)
    tables, flagged_since = [_to_score_table([])], dict[str, int]()
    for since, until in pairwise(dict.fromkeys((min(first, start), start, period.last + 1))):
        loads = {name: readings[name] for name in readings.keys() & site.load_inputs}
        inputs = slice_readings(readings, since, until - 1) | slice_readings(
            loads, since - LOAD_MEMORY, until - 1
        )
        for batch in Monitor(site, model).iter_batches(inputs):
            table = _convert_score_columns(batch.to_score_columns(site))
            earlier_count = int(table["time"].searchsorted(first))
            _track_flagged_runs(table[:earlier_count], flagged_since)
            tables.append(table[earlier_count:].copy())
    return pd.concat(tables, ignore_index=True), flagged_since


def _track_flagged_runs(scores: pd.DataFrame, flagged_since: dict[str, int]) -> None:
    """Update `flagged_since`, the start of each point's open run of watch or alarm scores, with later `scores`."""
    statuses = scores["status"].to_numpy()
    last_normal_times = scores[statuses == "normal"].groupby("point")["time"].max()
    for point in last_normal_times.index:
        flagged_since.pop(point, None)
    flagged = scores[(statuses == "watch") | (statuses == "alarm")]
    flagged = flagged[~(flagged["time"] < flagged["point"].map(last_normal_times))]
    for point, time in flagged.groupby("point")["time"].min().items():
        flagged_since.setdefault(str(point), int(time))


def _convert_score_columns(columns: ScoreColumns) -> pd.DataFrame:
    arrays = columns.to_arrays()
    return pd.DataFrame(
        {name: pd.Series(array, dtype=array.dtype) for name, array in zip(Score._fields, arrays, strict=True)}
    )


def _to_score_table(scores: Iterable[Score]) -> pd.DataFrame:
    no_indices = np.empty(0, np.int64)
    parts = chain(
        [ScoreColumns(no_indices, [], no_indices, np.empty((5, 0)), {})],
        map(ScoreColumns.from_scores, batched(scores, _SCORES_PER_BATCH, strict=False)),
    )
    return pd.concat(map(_convert_score_columns, parts), ignore_index=True)
