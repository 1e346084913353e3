"""Discover the channels in history files, and assign each a role from the command-line options or by inference."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import reduce
from itertools import combinations, islice
from typing import NamedTuple

from msgspec.structs import replace

from edge_runtime.errors import HistoryError
from edge_runtime.history.channels import (
    SeriesSources,
    assign_series_to_channels,
    merge_channels,
    select_unit,
)
from edge_runtime.history.diagnostics import WarningLog, format_name_list
from edge_runtime.history.infer.mixed_sensors import reject_mixed_sensors
from edge_runtime.history.table.series import ExtractedSeries, Table, has_conflicting_overlap
from edge_runtime.history.vocabulary import fold_name, is_depth_heading, normalize_text, sanitize_name
from edge_runtime.readings import Series
from edge_runtime.site.channels import Channel, Role
from trainer.history.draft.copies import find_copies
from trainer.history.draft.duplicates import warn_duplicate_points
from trainer.history.draft.roles import (
    PIEZOMETER,
    InferredRole,
    drop_invalid_values,
    find_level_candidates,
    infer_level_logger_roles,
    infer_role,
    is_bare_downstream,
    is_reservoir_level,
    is_running_total,
)

MAX_COMPARED_PAIRS = 20_000  # pairs of series with one name, which allows for 200 files


class DiscoveredChannel(NamedTuple):
    """A channel from the history files, with its role and its readings."""

    name: str
    role: Role | None  # None if it is left out of the site file
    reason: str
    unit: str
    series: Series
    is_cumulative: bool


def discover_channels(
    tables: list[Table], columns_by_role: Mapping[Role, Sequence[str]], warning_log: WarningLog
) -> list[DiscoveredChannel]:
    """Return the channels in `tables`, and write their names into the tables' descriptions.

    A role in `columns_by_role` is not inferred for any other channel. Raises HistoryError if an option matches no
    column, the level is ambiguous or there are no points.
    """
    names = _assign_channel_names(tables)
    sources_by_channel = assign_series_to_channels(tables, dict.fromkeys(names))
    explicit_roles = _resolve_role_options(columns_by_role, sources_by_channel)
    reject_mixed_sensors(tables, explicit_roles, only_if_jumping=False)
    units = {name: select_unit(sources_by_channel[name]) for name in sources_by_channel}
    inferred_roles = {
        name: _infer_channel_role(name, units[name], sources_by_channel[name]) for name in sources_by_channel
    }
    points = [
        name
        for name in sources_by_channel
        if name not in explicit_roles and inferred_roles[name].role == "point"
    ]
    inferred_roles |= {
        name: InferredRole("load", "a second reservoir")
        for name in points
        if is_reservoir_level(name) and not sources_by_channel[name][0][1].sensor
    }
    if "level" not in columns_by_role:
        candidates = {
            name: units[name]
            for name in points
            if is_reservoir_level(name) or not _has_shared_heading(sources_by_channel[name])
        }
        inferred_roles |= _choose_level(candidates, sources_by_channel)
        inferred_roles |= infer_level_logger_roles(inferred_roles) if not columns_by_role else {}
    inferred_roles |= _choose_tailwater(inferred_roles, explicit_roles, units, sources_by_channel)
    point_sensors = {
        sources_by_channel[name][0][1].sensor for name in points if inferred_roles[name].role == "point"
    } - {""}
    for name in sources_by_channel:
        if (
            inferred_roles[name].role == "temperature"
            and sources_by_channel[name][0][1].sensor in point_sensors
        ):
            inferred_roles[name] = InferredRole("auxiliary", "a gauge's own thermometer")
    barometers = [name for name in sources_by_channel if inferred_roles[name].reason == "a barometer"]
    for name in sorted(barometers, key=lambda name: -sum(len(f.series) for _, f in sources_by_channel[name]))[
        1:
    ]:
        inferred_roles[name] = InferredRole("auxiliary", "a further barometer")
    for name, inferred in inferred_roles.items():
        if name in explicit_roles:
            inferred_roles[name] = InferredRole(explicit_roles[name], "given")
        elif inferred.role and inferred.role in columns_by_role:
            inferred_roles[name] = InferredRole(None, f"not among the --{inferred.role} options")
    if not (points := [name for name in sources_by_channel if inferred_roles[name].role == "point"]):
        raise HistoryError(
            f"there is nothing to watch among {format_name_list(sources_by_channel) or 'the columns'}. "
            "Add the files with the "
            "dam's pendulums, piezometers or weirs, or name such columns with --point COLUMN."
        )
    readings = merge_channels(
        sources_by_channel,
        {
            name: Channel(role="auxiliary", unit=units[name])
            for name in sources_by_channel
            if inferred_roles[name].role
        },
        warning_log,
    )
    warn_duplicate_points({name: readings[name] for name in points if name in readings}, warning_log)
    _warn_missing_loads(points, {inferred.role for inferred in inferred_roles.values()}, warning_log)
    short_names = _shorten_point_names(tables, sources_by_channel, inferred_roles)
    channels = []
    for name, (role, reason) in inferred_roles.items():
        series = readings.get(name, Series.from_arrays())
        is_cumulative = role == "rain" and is_running_total(series)
        reason = "a running total" if is_cumulative else reason
        channels.append(
            DiscoveredChannel(short_names.get(name, name), role, reason, units[name], series, is_cumulative)
        )
    return channels


def _choose_level(
    units: dict[str, str], sources_by_channel: dict[str, SeriesSources]
) -> dict[str, InferredRole]:
    """Return the roles of the reservoir's level and of its copies, among the channels in `units`.

    Raises HistoryError if two different series match equally well. Many such series are wells, and none is chosen.
    """
    best_names = find_level_candidates(units)
    if not best_names:
        return {}
    level_names = [name for name in units if find_level_candidates({name: units[name]})]
    copies = find_copies(best_names[0], _collect_series(level_names, sources_by_channel))
    rivals = [name for name in best_names if name not in copies]
    if len(rivals) == 1:
        raise HistoryError(
            f"which is the reservoir's level: {copies[0]}, {rivals[0]}? Say so with --level COLUMN, or give --no-level."
        )
    return {} if rivals else _assign_copy_roles(copies, InferredRole("level"))


def _choose_tailwater(
    roles: dict[str, InferredRole],
    explicit_roles: dict[str, Role],
    units: dict[str, str],
    sources_by_channel: dict[str, SeriesSources],
) -> dict[str, InferredRole]:
    """Return the roles of the tailwater and of its copies. A bare "downstream" is one if it is beside the level."""
    tailwater = InferredRole("load", "tailwater")
    level_tables = {
        id(table)
        for name, inferred in roles.items()
        if explicit_roles.get(name, inferred.role) == "level"
        for table, _ in sources_by_channel[name]
    }
    names = [
        name
        for name, sources in sources_by_channel.items()
        if name not in explicit_roles
        and (
            roles[name] == tailwater
            or (is_bare_downstream(name, units[name]) and id(sources[0][0]) in level_tables)
        )
    ]
    if not names:
        return {}
    copies = find_copies(names[0], _collect_series(names, sources_by_channel))
    return dict.fromkeys(names, tailwater) | _assign_copy_roles(copies, tailwater)


def _assign_copy_roles(copies: list[str], role: InferredRole) -> dict[str, InferredRole]:
    return dict.fromkeys(copies, InferredRole(None, f"a copy of {copies[0]}")) | {copies[0]: role}


def _collect_series(names: list[str], sources_by_channel: dict[str, SeriesSources]) -> dict[str, Series]:
    return {
        name: drop_invalid_values(
            reduce(Series.merge_series, (extracted.series for _, extracted in sources_by_channel[name]))
        )
        for name in names
    }


def _infer_channel_role(name: str, unit: str, sources: SeriesSources) -> InferredRole:
    longest = max((extracted for _, extracted in sources), key=lambda extracted: len(extracted.series))
    if len(longest.series) or longest.error:
        return infer_role(name, unit, longest.series)
    return InferredRole(None, "no numbers")


def _has_shared_heading(sources: SeriesSources) -> bool:
    """Whether the name ends in a heading that other sensors share, as wells under "Water level" do."""
    table, extracted = sources[0]
    return (
        extracted.sensor not in ("", extracted.name)
        and not find_level_candidates({extracted.sensor: ""})
        and any(other.sensor != extracted.sensor for other in table.extracted_series)
    )


def _warn_missing_loads(points: list[str], roles: set[Role | None], warning_log: WarningLog) -> None:
    if "level" not in roles:
        warning_log.add_warning(
            "missing loads",
            "The site has no reservoir level. If the dam holds water, add the file with the level, or name its "
            "column with --level COLUMN.",
        )
    if "rain" not in roles and (
        piezometers := [name for name in points if PIEZOMETER.search(normalize_text(name))]
    ):
        warning_log.add_warning(
            "missing loads",
            "There is no rain record, although piezometers often follow rain "
            f"({format_name_list(piezometers, 3)}). Without one, "
            "a wet season may raise alarms. Add a file from the nearest rain gauge.",
        )


def _assign_channel_names(tables: list[Table]) -> list[str]:
    """Return the channel names.

    Columns with the same heading form one channel, unless they overlap or differ in location.
    """
    sources_by_key: dict[str, SeriesSources] = defaultdict(list)
    for table in tables:
        for extracted in table.extracted_series:
            sources_by_key[fold_name(extracted.name)].append((table, extracted))
    names: list[str] = []
    for sources in sources_by_key.values():
        if not sources[0][1].sensor:
            _disambiguate_names(sources)
        # Names that differ in letter case are one channel, unless the first table that has them has both.
        first_table_by_key = {fold_name(extracted.name): table for table, extracted in reversed(sources)}
        names += [
            extracted.name
            for table, extracted in sources
            if table is first_table_by_key[fold_name(extracted.name)]
        ]
    return list(dict.fromkeys(names))


def _disambiguate_names(sources: SeriesSources) -> None:
    """Prefix the series' names with whatever distinguishes them: location, file, sheet or column."""
    for label_type in ("location", "file", "sheet", "column"):
        labelled = [
            (_build_labels(table, extracted)[label_type], table, extracted) for table, extracted in sources
        ]
        for (label, table, first), (other_label, other_table, second) in islice(
            combinations(labelled, 2), MAX_COMPARED_PAIRS
        ):
            if label == other_label or fold_name(first.name) != fold_name(second.name):
                continue
            if label_type == "location":
                are_distinct = bool(label and other_label)
            elif label_type == "column":
                are_distinct = table is other_table and first.name == second.name
            else:
                are_distinct = has_conflicting_overlap(
                    first.series, second.series
                ) or has_conflicting_overlap(second.series, first.series)
            if are_distinct:
                for prefix, source_table, extracted in labelled:
                    _rename_series(source_table, extracted, sanitize_name(f"{prefix} {extracted.name}"))
                break


def _build_labels(table: Table, extracted: ExtractedSeries) -> dict[str, str]:
    location = " ".join(column.only for column in table.description.columns if column.only)
    sheet = table.description.sheet.strip("*")
    return {
        "location": location,
        "file": table.default_name,
        "sheet": sheet,
        "column": f"column {extracted.column + 1}",
    }


def _rename_series(table: Table, extracted: ExtractedSeries, channel: str) -> None:
    columns = list(table.description.columns)
    columns[extracted.column] = replace(columns[extracted.column], channel=channel)
    table.description = replace(table.description, columns=tuple(columns))
    extracted.name, extracted.aliases = channel or extracted.sensor, (extracted.name, *extracted.aliases)


def _shorten_point_names(
    tables: list[Table], sources_by_channel: dict[str, SeriesSources], inferred_roles: dict[str, InferredRole]
) -> dict[str, str]:
    """Rename a point to its sensor's name if that sensor has only one series. Return the new names by old name."""
    channels_by_sensor = defaultdict(set)
    for name, sources in sources_by_channel.items():
        for _, extracted in sources:
            channels_by_sensor[fold_name(extracted.sensor or name)].add(name)
    required_headings: set[str] = set()
    for table in tables:
        names = {
            name
            for extracted in table.extracted_series
            for name in channels_by_sensor[fold_name(extracted.sensor or extracted.name)]
        }
        is_long = len({extracted.sensor for extracted in table.extracted_series if extracted.sensor}) == len(
            names
        )
        name_headings = [column.heading for column in table.description.columns if column.use == "name"]
        is_named_by_depth = bool(name_headings) and all(map(is_depth_heading, name_headings))
        if (
            not is_long
            or is_named_by_depth
            or any(inferred_roles[name].role not in ("point", None) for name in names)
        ):
            required_headings |= {fold_name(extracted.heading) for extracted in table.extracted_series}
    short_names: dict[str, str] = {}
    for name, sources in sources_by_channel.items():
        for table, extracted in sources:
            if extracted.sensor and fold_name(extracted.heading) not in required_headings:
                short_names.setdefault(name, extracted.sensor)
                _rename_series(table, extracted, "")
    return short_names


def _resolve_role_options(
    columns_by_role: Mapping[Role, Sequence[str]], sources_by_channel: dict[str, SeriesSources]
) -> dict[str, Role]:
    """Return the role of each channel that an option names. In a long-format table the sensor name is sufficient."""
    channels_by_alias = defaultdict(list)
    for channel, sources in sources_by_channel.items():
        for alias in {
            fold_name(alias) for _, extracted in sources for alias in (extracted.name, *extracted.aliases)
        }:
            channels_by_alias[alias].append(channel)
    explicit_roles: dict[str, Role] = {}
    for role, columns in columns_by_role.items():
        for column in columns:
            matches = (
                [column] if column in sources_by_channel else channels_by_alias.get(fold_name(column), [])
            )
            if len(matches) > 1:
                raise HistoryError(
                    f"--{role} {column!r} may mean {format_name_list(matches)}: give one of these"
                )
            if not matches and role == "point":  # every quantity of that sensor
                matches = [
                    name for name in sources_by_channel if name.casefold().startswith(f"{column.casefold()} ")
                ]
            if not matches:
                suggestions = " or ".join(get_close_matches(column, sources_by_channel, 3))
                hint = (
                    f"Did you mean {suggestions}?"
                    if suggestions
                    else f"The files hold {format_name_list(sources_by_channel)}."
                )
                raise HistoryError(f"--{role} {column!r} is no column of these files. {hint}")
            for name in matches:
                if explicit_roles.setdefault(name, role) != role:
                    raise HistoryError(f"{name} is given both as --{explicit_roles[name]} and as --{role}")
    return explicit_roles
