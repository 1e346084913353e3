"""Assign extracted series to channels, merge them, and resolve conflicting values for the same time."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge_runtime.errors import HistoryError
from edge_runtime.history.diagnostics import WarningLog, format_name_list, format_setting_hint
from edge_runtime.history.table.series import ExtractedSeries, Table, deduplicate_readings
from edge_runtime.history.vocabulary import MOJIBAKE, fold_name
from edge_runtime.readings import Readings, Series, Times
from edge_runtime.scoring.calibration import are_error_codes
from edge_runtime.site.channels import Channel
from edge_runtime.site.units import convert_unit
from edge_runtime.times import to_iso

# A file may have this many conflicting values for one channel and time, with only a warning: 5, or 1% up to 1,000.
# Manual records contain such typos, and a logger's clock repeats an hour each year.
MIN_CONFLICT_LIMIT, CONFLICT_LIMIT_FRACTION, MAX_CONFLICT_LIMIT = 5, 0.01, 1000

type SeriesSources = list[tuple[Table, ExtractedSeries]]


def assign_series_to_channels(tables: list[Table], channels: Collection[str]) -> dict[str, SeriesSources]:
    """Return the (table, series) pairs that belong to each of `channels`, in file order.

    Raises HistoryError if a series name shows that its file was decoded with the wrong encoding.
    """
    channels_by_key = defaultdict(list)
    for channel in channels:
        channels_by_key[fold_name(channel)].append(channel)
    sources_by_channel: dict[str, SeriesSources] = defaultdict(list)
    for table in tables:
        exact_names = {extracted.name for extracted in table.extracted_series}
        for extracted in table.extracted_series:
            if MOJIBAKE.search(extracted.name):
                raise HistoryError(
                    f"{table.source}: the name {extracted.name!r} is garbled, so the file has another encoding. "
                    f"{format_setting_hint('encoding', 'cp1251', 'gbk')}"
                )
            if matched_channel := next(
                _find_matching_channels(extracted, exact_names, channels, channels_by_key), None
            ):
                sources_by_channel[matched_channel].append((table, extracted))
    return dict(sources_by_channel)


def _find_matching_channels(
    extracted: ExtractedSeries,
    exact_names: set[str],
    channels: Collection[str],
    channels_by_key: dict[str, list[str]],
) -> Iterator[str]:
    """Yield the channels that match `extracted`, best first, except those that another column names exactly."""
    for name in (extracted.name, *extracted.aliases):
        if name in channels and (name == extracted.name or name not in exact_names):
            yield name
        candidates = [
            channel for channel in channels_by_key.get(fold_name(name), ()) if channel not in exact_names
        ]
        if len(candidates) == 1:
            yield candidates[0]


def select_unit(sources: SeriesSources) -> str:
    """Return the unit with the most readings, then the smallest unit, or "" if no source has a unit."""
    by_unit = defaultdict(list)
    for _, extracted in sources:
        if extracted.unit:
            by_unit[extracted.unit].append(extracted.series.values)

    def rank_unit(unit: str) -> tuple[int, float]:
        values = np.concatenate(by_unit[unit])
        return len(values), np.abs(values).sum()

    return max(by_unit, key=rank_unit) if len(by_unit) > 1 else "".join(by_unit)


def merge_channels(
    sources_by_channel: Mapping[str, SeriesSources],
    channels: Mapping[str, Channel],
    warning_log: WarningLog,
) -> Readings:
    """Merge the sources of each of `channels`, in that order, and omit channels without readings.

    Readings in a second unit are converted, unless the channel has a calibration, which expects them as written.
    Logs the warnings of the series used, and raises HistoryError if one of them has an error.
    """
    merged, conflicts = {}, []
    for name in (name for name in channels if name in sources_by_channel):
        for _, extracted in sources_by_channel[name]:
            if extracted.error:
                raise HistoryError(extracted.error)
            if extracted.warning:
                warning_log.add_warning("columns with cells that are not numbers", extracted.warning)
        merged[name], discarded = _merge_channel_sources(
            name, sources_by_channel[name], channels[name], warning_log
        )
        conflicts += [(source, name, times) for source, times in discarded if len(times)]
    if conflicts:
        source, name, times = conflicts[0]
        count = sum(len(times) for _, _, times in conflicts)
        channel_names = format_name_list((name for _, name, _ in conflicts), 3)
        warning_log.add_warning(
            "conflicting values",
            f"{source}: {name} has a second, different value at {to_iso(times[0].item())}. The value that comes "
            "first in the files is used"
            + (f", here and in {count - 1:,} more cases ({channel_names})." if count > 1 else "."),
        )
    return {name: series for name, series in merged.items() if len(series)}


def _merge_series(all_series: list[Series]) -> tuple[Series, Times]:
    if len(all_series) == 1:
        return all_series[0], all_series[0].times[:0]
    times = np.concatenate([series.times for series in all_series])
    order = np.argsort(times, kind="stable")
    return deduplicate_readings(times[order], np.concatenate([series.values for series in all_series])[order])


def _merge_file_sources(name: str, sources: SeriesSources) -> tuple[Series, Times]:
    """Merge one file's series for channel `name`. Raises HistoryError if too many times have conflicting values."""
    table = sources[0][0]
    series, merge_conflicts = _merge_series([extracted.series for _, extracted in sources])
    columns = {(id(source_table), extracted.column) for source_table, extracted in sources}
    if len(merge_conflicts) and len(columns) > len(dict(columns)):
        raise HistoryError(f"{table.source} has two columns called {name!r}: rename one")
    conflicts = np.sort(
        np.concatenate([merge_conflicts, *(extracted.conflict_times for _, extracted in sources)])
    )
    conflict_limit = min(
        max(MIN_CONFLICT_LIMIT, len(series) * CONFLICT_LIMIT_FRACTION), MAX_CONFLICT_LIMIT, len(series)
    )
    if len(conflicts) > conflict_limit and not table.conventions.repeats:
        raise HistoryError(
            f"{table.path}: {name} has several values for one time, at {to_iso(conflicts[0].item())} and "
            f"{len(conflicts) - 1:,} more times. Either the time of day is missing, or these are several sensors. "
            'Run init again, with --name-columns if a column names them, or set repeats = "first" under [history] '
            "(with init: --repeats first) to drop all values but the first."
        )
    return series, conflicts


def _merge_channel_sources(
    name: str, sources: SeriesSources, channel: Channel, warning_log: WarningLog
) -> tuple[Series, list[tuple[Path, Times]]]:
    """Merge a channel's sources.

    For each time, the first value in the unit of `channel` wins. Also returns the discarded times by file.
    """
    unit = channel.unit
    if not unit or all(extracted.unit != unit for _, extracted in sources):
        unit = select_unit(sources)
        if convert_unit(np.empty(0), unit, channel.unit) is not None and not channel.calibration:
            sources = [
                (table, _convert_series(table, extracted, channel, channel.unit, warning_log))
                if extracted.unit == unit
                else (table, extracted)
                for table, extracted in sources
            ]
            unit = channel.unit
    by_file: dict[Path, SeriesSources] = defaultdict(list)
    for table, extracted in sources:
        if extracted.unit in (unit, ""):
            by_file[table.path].append((table, extracted))
    files = {path: _merge_file_sources(name, file_sources) for path, file_sources in by_file.items()}
    merged, merge_conflicts = _merge_series([series for series, _ in files.values()])
    discarded = [(path, conflicts) for path, (_, conflicts) in files.items()]
    for path, (series, _) in files.items() if len(merge_conflicts) else ():
        discarded.append(
            (path, series.times[merged.values[merged.find_latest_indices(series.times)] != series.values])
        )
    for table, extracted in (source for source in sources if source[1].unit not in (unit, "")):
        if len(series := extracted.series[~np.isin(extracted.series.times, merged.times)]):
            converted = _convert_series(table, replace(extracted, series=series), channel, unit, warning_log)
            merged = merged.merge_series(converted.series)
    return merged, discarded


def _convert_series(
    table: Table, extracted: ExtractedSeries, channel: Channel, unit: str, warning_log: WarningLog
) -> ExtractedSeries:
    """Return `extracted` in `unit`, or unchanged if that is impossible or `channel` has a calibration. Log which."""
    series = extracted.series
    values = None if channel.calibration else convert_unit(series.values, extracted.unit, unit)
    outcome = (
        "converted"
        if values is not None
        else "not converted: they need a dated `calibration` in the site file"
    )
    for first_time in series.times[:1].tolist():
        warning_log.add_warning(
            "channels that change their unit",
            f"{table.source}: {extracted.name} is in {extracted.unit} instead of {unit}, first at "
            f"{to_iso(first_time)}. Those readings are {outcome}.",
        )
    if values is None:
        return extracted
    values = np.where(are_error_codes(series.values, channel.sentinels), series.values, values)
    return replace(extracted, series=Series(series.times, values), unit=unit)
