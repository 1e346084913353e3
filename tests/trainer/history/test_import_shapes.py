"""Every line of a history file is read or left out for a stated reason, and only measurements become points.

The files in `shapes` have the shapes of real ones, with made-up names and numbers.
"""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edge_runtime.errors import HistoryError
from edge_runtime.history.diagnostics import WarningLog
from edge_runtime.history.read import read_files as read_tables
from edge_runtime.history.read import read_history
from edge_runtime.history.vocabulary import extract_unit
from edge_runtime.scoring.calibration import compute_measurements
from edge_runtime.site.file import read_site
from edge_runtime.site.history import History
from edge_runtime.site.values import parse_zone
from trainer.cli import main

SHAPES = Path(__file__).parent / "shapes"
DAYS = [date(2023, 1, 1) + timedelta(day) for day in range(120)]


def invoke_init(directory, *arguments):
    return CliRunner().invoke(main, ["init", "--out", str(directory / "site.toml"), *map(str, arguments)])


def import_files(directory, *files, options=()):
    """Run `init`, and return the site and each channel's measurements as its site file reads them."""
    result = invoke_init(directory, *files, *options)
    assert result.exit_code == 0, result.output
    site = read_site(directory / "site.toml")
    readings = read_history(site, files)
    return site, {name: compute_measurements(site, name, readings) for name in site.channels}


def write_csv(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]), encoding="utf-8")
    return path


def get_roles(site):
    return {name: channel.role for name, channel in site.channels.items()}


@pytest.mark.parametrize(
    ("name", "expected_counts"),
    [
        ("quality-code.csv", {"quality-code": 38}),
        ("gap-code.csv", {"PZ1": 38}),
        ("info-beside.xlsx", {"Pressure": 60}),
        ("cover-sheet.xlsx", {"PZ1 [kPa]": 40}),
        ("logger-messages.csv", {"PZ1": 40}),
        ("sections.lev", {"LEVEL": 40, "TEMPERATURE": 40}),
        ("qualifier.rdb", {"01_72019_00003": 40}),
        ("dates-settled-elsewhere.csv", {"Head (cm)": 24}),
    ],
)
def test_a_shape_gives_its_readings(name, expected_counts, tmp_path, caplog):
    _, measured = import_files(tmp_path, SHAPES / name)
    assert {channel: len(series) for channel, series in measured.items()} == expected_counts
    assert all(series.values.min() > 0 and series.values.max() < 1000 for series in measured.values())
    assert "not as the site file describes" not in caplog.text


def test_a_keyed_header_names_the_columns(tmp_path):
    files = SHAPES / "keyed-header.dat", SHAPES / "keyed-header-points.csv"
    assert "keyed-header.dat, line 8: the mark in '412.000'" in invoke_init(tmp_path, *files).output
    site, measured = import_files(tmp_path, *files, options=["--decimal", "."])
    assert site.channels["Level"].role == "level" and len(measured["Level"]) == 960


def test_rain_that_accumulates_through_each_wet_spell_is_a_running_total(tmp_path):
    site, measured = import_files(tmp_path, SHAPES / "spell-rain.csv")
    assert measured["Rainfall/mm"].values.sum() == 2276
    assert [(channel.role, channel.unit) for channel in site.channels.values()] == [
        *(("level", "m"), ("temperature", "℃"), ("rain", "mm"), ("point", "mm"))
    ]


def test_barometers_thermometers_and_helper_columns_are_not_points(tmp_path):
    site, _ = import_files(tmp_path, SHAPES / "roles.csv")
    assert site.points == ["P1 (kilopascal)"] and "ms" not in site.channels
    assert site.channels["T1 (degree_Celsius)"].role == "temperature"


def test_a_coordinate_is_a_point_only_if_it_varies(tmp_path):
    rows = [(day, 1200.5, 7003 + index % 7 / 1000) for index, day in enumerate(DAYS)]
    site, _ = import_files(tmp_path, write_csv(tmp_path / "a.csv", "Date,PZ1 Easting,M1 Northing", rows))
    assert list(site.channels) == ["M1 Northing"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ((SHAPES / "dates-across.csv").read_bytes(), "its dates run across"),
        ((SHAPES / "table.html").read_bytes(), "is HTML, which is not read"),
        (b'<?xml version="1.0"?>\n<Body/>', "is XML, which is not read"),
        (b'[{"time": "2023-01-01", "PZ1": 1}]', "is JSON, which is not read"),
        (b"%PDF-1.7\n", "is PDF, which is not read"),
        (b"Date,PZ1\n2023-01-01,\n2023-01-02,n/a\n", "gives no readings, from 3 lines"),
    ],
    ids=["transposed", "html", "xml", "json", "pdf", "no number"],
)
def test_a_file_that_gives_no_readings_stops_the_command(content, message, read_files):
    with pytest.raises(HistoryError, match=rf"file1\.csv:? {message}"):
        read_files("Date,PZ1\n2023-01-01,1\n", content)


def test_a_quality_code_drops_only_its_own_missing_reading(read_files):
    text = "Date,Level,Level flag,PZ1,PZ1 flag\n2023-01-01,5,missing,0,ok\n2023-01-02,6,9,-999,9.0\n"
    assert read_files(text) == {"Level": {"2023-01-02T00:00:00": 6}, "PZ1": {"2023-01-01T00:00:00": 0}}


def test_another_column_settles_the_order_of_the_dates(read_files):
    text = "Date,PZ1,Checked\n01/02/2023,1,28/02/2023\n01/03/2023,2,28/03/2023\n"
    assert list(read_files(text)["PZ1"]) == ["2023-02-01T00:00:00", "2023-03-01T00:00:00"]


def test_of_near_identical_levels_the_one_with_the_best_coverage_is_used(tmp_path):
    level = (140 + 8 * np.sin(np.arange(120) / 20)).round(2)
    tailwater = (44 + np.cos(np.arange(120) / 9)).round(2)
    daily = write_csv(tmp_path / "水位.csv", "日期,上游,下游", zip(DAYS, level, tailwater, strict=True))
    rows = zip(DAYS[::7], level[::7] + 0.01, tailwater[::7], level[::7] - 0.02, strict=True)
    rounds = write_csv(tmp_path / "rounds.csv", "日期,库水位,下游水位,P1", rows)
    site, _ = import_files(tmp_path, rounds, daily)
    assert get_roles(site) == {"上游": "level", "下游": "load", "P1": "point"}


def test_a_table_that_init_did_not_describe_for_lack_of_readings_is_not_reported_as_changed(tmp_path, caplog):
    path = write_csv(
        tmp_path / "a.csv", "Date,PZ1", [(DAYS[0], 1), (DAYS[1], 2), ("Date", "Event"), (DAYS[1], "visit")]
    )
    assert len(import_files(tmp_path, path)[1]["PZ1"]) == 2
    assert "not as the site file describes" not in caplog.text


@pytest.mark.parametrize(
    ("heading", "unit"),
    [
        *(("RWL/m", "m"), ("Flow/l/s", "l/s"), ("Flow l/s", "l/s"), ("PZ1kPa", "kPa"), ("Rainmm", "mm")),
        *(("库水位m", "m"), ("WaterLevelM", "m"), ("Temp°C", "°C"), ("AirTempC", "C")),
        *(("A/C", ""), ("T10cm", ""), ("Comm", ""), ("Dam", ""), ("U/S", "")),
    ],
)
def test_a_unit_after_a_slash_or_joined_to_the_name_is_read(heading, unit):
    assert extract_unit(heading) == unit


LINE_BY_OUTCOME = {
    "with readings": "{},1.5,2",
    "of titles, headers or blanks": "",
    "with no number": "{},,",
    "with no valid time or sensor": "2023-02-31,1,2",
    "with the wrong number of cells": "{},1,2,3",
    "of text": "Battery low",
}


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(list(LINE_BY_OUTCOME)), max_size=15))
def test_every_line_is_accounted_for(tmp_path, outcomes):
    outcomes = ["with readings"] * 20 + outcomes + ["with readings"]
    lines = [LINE_BY_OUTCOME[outcome].format(day) for outcome, day in zip(outcomes, DAYS, strict=False)]
    (path := tmp_path / "a.csv").write_text("\n".join(["Date,Level,PZ1", *lines]))
    (table,) = read_tables([path], History(), parse_zone("UTC"), WarningLog())
    assert sorted(table.line_counts.elements()) == sorted([*outcomes, "of titles, headers or blanks"])
