"""Complete an inferred description once all rows are read: the uses of text columns, and the channel names."""

import re

import numpy as np
from msgspec.structs import replace

from edge_runtime.history import vocabulary
from edge_runtime.history.infer.mixed_sensors import detect_mixed_sensors
from edge_runtime.history.table.cells import NumberCells
from edge_runtime.history.table.numbers import is_blank, parse_number, strip_unit
from edge_runtime.history.table.rows import TableRows
from edge_runtime.history.table.series import MAX_KEYS, Table, compute_row_keys
from edge_runtime.history.table.sheets import Sheet
from edge_runtime.readings import Times
from edge_runtime.site.history import Use
from edge_runtime.times import NEVER, to_datetime

MAX_DISTINCT_TEXTS = 5  # such as "faulty", in a value column with few numbers
_KEY_HEADING_PATTERNS = (
    vocabulary.SENSOR,
    vocabulary.LOCATION,
    vocabulary.QUANTITY,
    vocabulary.UNIT,
    re.compile("^id$"),
)
_DATE_SUFFIX_PATTERN = re.compile(r"(.+?)[ _-]+(\d{4})(?:[_-]?\d\d){0,2}")
_DEFAULT_TITLES = re.compile(
    r"(?:sheet|data|readings|values|export|feuil|feuille|hoja|planilha|plan|folha|tabelle|foglio|лист|)"
    r"[\d ]*"
)


def complete_description(
    table: Table, rows: TableRows, group: range, wall_times: Times, configured_columns: set[int]
) -> None:
    """Set the final use and channel of each column in `group`, except the `configured_columns` from the site file.

    Updates `rows.description`, and the default name and suspect columns of `table`.
    """
    columns = list(rows.description.columns)
    text_columns = [
        column_index
        for column_index in rows.description.find_columns("name", within=group)
        if column_index not in configured_columns
    ]
    name_columns = [
        column_index
        for column_index in text_columns
        if vocabulary.contains_name(columns[column_index].heading, table.conventions.name_columns)
    ]
    depth_columns = [
        column_index
        for column_index in text_columns
        if vocabulary.is_depth_heading(columns[column_index].heading)
        and table.conventions.name_columns is None
        and all(parse_number(text) or is_blank(text) for text in rows.texts[column_index].texts)
    ]
    text_columns = [column_index for column_index in text_columns if column_index not in depth_columns]
    uses = {
        column_index: use
        for column_index in text_columns
        if column_index not in name_columns and (use := _infer_use_from_cells(rows, column_index))
    }
    headings = {
        column_index: vocabulary.normalize_text(columns[column_index].heading)
        for column_index in text_columns
        if column_index not in uses
    }
    numeric_columns = [column_index for column_index in group if column_index in rows.numbers]
    measured_columns = _find_measured_columns(rows, numeric_columns)
    has_value = any(
        vocabulary.is_generic_value_heading(columns[column_index].heading)
        for column_index in measured_columns
    )
    unit_columns = [
        column_index for column_index in headings if vocabulary.UNIT.search(headings[column_index])
    ][: int(len(measured_columns) == 1 or has_value)]
    name_columns += [
        column_index
        for column_index in group
        if column_index in configured_columns and columns[column_index].use == "name"
    ]
    if table.conventions.name_columns is None and not name_columns:
        only_value = columns[measured_columns[0]].heading if len(measured_columns) == 1 else None
        name_columns = _infer_name_columns(rows, headings, unit_columns, only_value, wall_times)
    if depth_columns:
        # Each borehole's surveys have their own times, so only its heading shows that it is a name.
        name_columns += depth_columns + [
            column_index
            for column_index, heading in headings.items()
            if column_index not in name_columns
            and (vocabulary.LOCATION.search(heading) or vocabulary.NAME.search(heading))
        ]
    uses |= {column_index: "name" if column_index in name_columns else "skip" for column_index in headings}
    uses |= dict.fromkeys(unit_columns if name_columns or len(measured_columns) == 1 else [], "unit")
    uses |= {
        column_index: "skip"
        for column_index in numeric_columns
        if column_index not in measured_columns and (name_columns or not columns[column_index].heading)
    }
    table.default_name = table.default_name or _derive_default_name(rows.sheet, wall_times)
    for column_index in sorted(set(group) - configured_columns):
        column = replace(columns[column_index], use=uses.get(column_index, columns[column_index].use))
        if column_index in numeric_columns or (
            column_index in text_columns and column.use not in ("name", "unit")
        ):
            detect_mixed_sensors(table, rows, column_index, measured_columns, name_columns, wall_times)
        # If all rows have the same location, restrict the description to that location.
        if column.use == "skip" and vocabulary.LOCATION.search(headings.get(column_index, "")):
            locations = {text.strip() for text in rows.texts[column_index].texts if not is_blank(text)}
            column = replace(column, only=locations.pop() if len(locations) == 1 else None)
        elif column.use == "value" and not column.heading:
            column = replace(column, channel=f"{table.default_name} column {column_index + 1}")
        elif column.use == "value" and depth_columns and name_columns == depth_columns:
            quantity = "" if vocabulary.is_generic_value_heading(column.heading) else column.heading
            column = replace(column, channel=f"{table.default_name} {quantity}".strip())
        elif measured_columns == [column_index] and vocabulary.is_generic_value_heading(column.heading):
            column = replace(column, channel="" if name_columns else table.default_name)
        columns[column_index] = column
    rows.description = replace(rows.description, columns=tuple(columns))


def _infer_use_from_cells(rows: TableRows, column_index: int) -> Use | None:
    """Return the use of a text column if its heading or cells determine it, converting a value column to numbers.

    A column that starts with "dry" or "not installed" may have numbers further down.
    """
    cells, heading = rows.texts[column_index], rows.description.columns[column_index].heading
    texts = [strip_unit(text, rows.get_unit(column_index)) for text in cells.texts if not is_blank(text)]
    number_count, state_count = (
        sum(bool(predicate(text)) for text in texts) for predicate in (parse_number, vocabulary.parse_state)
    )
    other_count = len(texts) - number_count - state_count
    if annotation_use := vocabulary.classify_annotation_heading(heading):
        is_value = number_count > other_count
    elif any(pattern.search(vocabulary.normalize_text(heading)) for pattern in _KEY_HEADING_PATTERNS):
        # "Weir" may also be a value column.
        is_value = bool(state_count) and not other_count
    else:
        is_value = bool(number_count + state_count) and other_count <= max(number_count, MAX_DISTINCT_TEXTS)
    if not is_value:
        return annotation_use
    rows.numbers[column_index] = NumberCells(rows.number_format)
    rows.numbers[column_index].append_cells(np.array(cells.texts, object)[cells.codes].tolist())
    rows.numbers[column_index].resolve_deferred_cells(rows.get_unit(column_index))
    return "value"


def _find_measured_columns(rows: TableRows, numeric_columns: list[int]) -> list[int]:
    """Return the columns with readings or, if there are none, those with states such as "dry"."""
    headings = {
        column_index: rows.description.columns[column_index].heading for column_index in numeric_columns
    }
    numeric_columns = [
        column_index
        for column_index in numeric_columns
        if not vocabulary.is_metadata_heading(headings[column_index])
    ]
    columns_with_numbers = [
        column_index
        for column_index in numeric_columns
        if rows.numbers[column_index].has_numbers
        or vocabulary.is_generic_value_heading(headings[column_index])
    ]
    return columns_with_numbers or [
        column_index for column_index in numeric_columns if rows.numbers[column_index].texts
    ]


def _infer_name_columns(
    rows: TableRows,
    headings: dict[int, str],
    unit_columns: list[int],
    only_value: str | None,
    wall_times: Times,
) -> list[int]:
    """Return the indices of the columns that identify a row's sensor and quantity.

    A heading such as "Sensor" always qualifies, so that a channel has the same name in every file.
    """
    sensor_columns = [
        column_index
        for column_index, heading in headings.items()
        if vocabulary.SENSOR.search(heading) or heading == "id"
    ]
    quantity_columns = [
        column_index for column_index, heading in headings.items() if vocabulary.QUANTITY.search(heading)
    ]
    time_indices = None
    # A well's name is preferred to its number.
    for column_index in sorted(
        headings,
        key=lambda column_index: bool(vocabulary.INTEGER_ID.fullmatch(rows.texts[column_index].texts[0])),
    ):
        texts, codes = rows.texts[column_index].texts, rows.texts[column_index].codes
        blank = np.array([is_blank(text) for text in texts])
        if (
            column_index in sensor_columns + quantity_columns + unit_columns
            or len(texts) > MAX_KEYS
            or blank[codes].mean() > 0.1
        ):
            continue
        is_varied = (~blank).sum() > 1
        if not sensor_columns and only_value is not None:
            are_tags = all(is_blank(text) or re.match(r"\s*[^\W\d_].*\d", text) for text in texts)
            if vocabulary.is_generic_value_heading(only_value) or (
                is_varied and (are_tags or vocabulary.NAME.search(headings[column_index]))
            ):
                sensor_columns.append(column_index)
                continue
        if not is_varied:
            continue
        keys_without_column = compute_row_keys(rows, sensor_columns + quantity_columns, unit_columns)[1]
        keys_with_column = np.unique(keys_without_column * len(texts) + codes, return_inverse=True)[1]
        if vocabulary.LOCATION.search(headings[column_index]):
            sensor_columns += [column_index] * (
                len(np.unique(keys_with_column)) > len(np.unique(keys_without_column))
            )
            continue
        # Any other column names sensors if its rows share their times, as an observer's would not.
        time_indices = np.unique(wall_times, return_inverse=True)[1] if time_indices is None else time_indices
        count_without, count_with = (
            len(np.unique(keys * len(wall_times) + time_indices))
            for keys in (keys_without_column, keys_with_column)
        )
        sensor_columns += [column_index] * (count_with > 1.2 * count_without)
    return sensor_columns + quantity_columns


def _derive_default_name(sheet: Sheet, wall_times: Times) -> str:
    """Return the sheet title or file stem, without a date suffix or copy number, which differ between exports."""
    is_default = not sheet.title or _DEFAULT_TITLES.fullmatch(vocabulary.normalize_text(sheet.title))
    name = re.sub(r" \(\d+\)$", "", sheet.path.stem if is_default else sheet.title or "")
    times = wall_times[wall_times != NEVER]
    first_year, last_year = (
        (to_datetime(int(time)).year for time in (times.min(), times.max())) if len(times) else (0, 0)
    )
    while (date_match := _DATE_SUFFIX_PATTERN.fullmatch(name)) and first_year - 1 <= int(
        date_match[2]
    ) <= last_year + 1:
        name = date_match[1]
    return vocabulary.sanitize_name(name)


def add_aliases(table: Table) -> None:
    """Set each series' aliases, so that a site file without a description can match it by heading, sensor or file
    name.
    """
    is_only_sensor = len({extracted.sensor for extracted in table.extracted_series}) == 1
    has_one_value_column = len(table.description.find_columns("value")) == 1
    for extracted in table.extracted_series:
        aliases = [vocabulary.sanitize_name(f"{extracted.sensor or table.default_name} {extracted.heading}")]
        if extracted.sensor and (
            has_one_value_column or vocabulary.is_generic_value_heading(extracted.heading)
        ):
            aliases.append(extracted.sensor)
        extracted.aliases = (
            (*aliases, extracted.heading) if is_only_sensor or not extracted.sensor else tuple(aliases)
        )
