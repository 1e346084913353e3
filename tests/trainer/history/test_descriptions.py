"""`init` describes each table, and later commands follow the description.

The files in `shapes` have the shapes of real ones, with made-up names and numbers.
"""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edge_runtime.errors import HistoryError, SiteError
from edge_runtime.history import tables
from edge_runtime.history.read import read_history, read_history_with_remarks
from edge_runtime.readings import Remark
from edge_runtime.scoring.calibration import compute_measurements
from edge_runtime.site.file import parse_site, read_site
from edge_runtime.times import DAY, to_iso
from trainer.cli import main as group

SHAPES = Path(__file__).parent / "shapes"
ARRAY = "Array,Year,Day of year,hhmm,Battery,VW1,VW2"


@pytest.fixture
def run_init(tmp_path):
    """Return a function that runs `damsight init` and returns the site and the standard output."""

    def init(*arguments):
        out = tmp_path / "site.toml"
        result = CliRunner().invoke(group, ["init", "--force", "--out", str(out), *map(str, arguments)])
        assert result.exit_code == 0, result.output
        return read_site(out), result.stdout

    return init


@pytest.fixture
def write_file(tmp_path):
    def write(text, name="dam.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


def build_site(*points, history=""):
    channels = "".join(f'[channels."{name}"]\nrole = "point"\n' for name in points)
    return parse_site(f'name = "dam"\ntimezone = "UTC"\n{channels}{history}')


def to_value_lists(readings):
    return {name: series.values.tolist() for name, series in readings.items()}


@pytest.mark.parametrize(
    ("name", "points"),
    [
        ("rounds-by-number.csv", {"Left toe": (24, 40.94), "Right toe": (24, 7.94), "Crest": (24, 63.45)}),
        ("two-tables.csv", {"Depth (cm)": (24, 141), "Head (cm)": (24, 576)}),
        ("work-orders.csv", {"P1": (24, 201.41), "P2": (20, 198.73)}),
        ("spaces.txt", {"WEIR_1": (24, 4), "PZ_3": (24, 188.03)}),
        ("rain-counter.csv", {"PZ_1 (m)": (48, 189.98)}),
        (
            "sheet-per-place.xlsx",
            {
                "North Joint (mm)": (120, -0.009),
                "South Joint (mm)": (60, 2.003),
                "Gallery Joint (mm)": (120, 3.993),
            },
        ),
        (
            "tall-header.xlsx",
            {
                "IP1 across CH1": (24, 0.99),
                "IP1 along CH2": (24, 5.08),
                "IP2 across CH1": (24, -1.92),
                "IP2 along CH2": (24, 9.1),
            },
        ),
    ],
)
def test_shapes(run_init, monkeypatch, name, points):
    files = [SHAPES / name, SHAPES / "level.csv"][: 1 if name.startswith("tall") else 2]
    site, stdout = run_init(*files)
    assert all(f"{first:g}, " in stdout for _, first in points.values())
    inferred = read_history(build_site(*site.channels), files)
    if name != "two-tables.csv":  # its list of instruments has no description
        monkeypatch.delattr(tables, "infer_layout")
    readings = read_history(site, files)
    assert {point: (len(readings[point]), readings[point].values[0]) for point in site.points} == points
    assert to_value_lists(readings) == to_value_lists(inferred)
    assert len(site.get_channels_with_role("level")) == 1


def test_each_sheet_keeps_its_thermometer(run_init):
    file = SHAPES / "sheet-per-place.xlsx"
    site, _ = run_init(file)
    assert sorted(len(read_history(site, [file])[name]) for name in site.loads) == [60, 120, 120]
    with pytest.raises(HistoryError, match="several values for one time"):
        read_history(build_site("Sensor T (°C)"), [file])


def test_a_total_of_rain_that_restarts_at_midnight(run_init):
    file = SHAPES / "rain-counter.csv"
    site, _ = run_init(file)
    rain = compute_measurements(site, "Rain today (mm)", read_history(site, [file]))
    by_day = np.bincount((rain.times - rain.times[0]) // DAY, rain.values)
    assert by_day == pytest.approx([2.8, 0, 2.8, 0, 2.8, 0])


def test_rain_by_the_hour_is_no_running_total(run_init, write_file):
    showers = np.random.default_rng(1).poisson(np.tile([0] * 14 + [1, 2, 4, 4, 2, 1] + [0] * 4, 28)) / 5
    rows = (f"2020-02-{1 + n // 24:02} {n % 24:02}:00,{rain},1\n" for n, rain in enumerate(showers))
    assert run_init(write_file("Time,Rain,P1\n" + "".join(rows)))[0].channels["Rain"].total is False


def test_an_array_logger(run_init, write_file, caplog):
    lines = (SHAPES / "array-logger.dat").read_text().splitlines(keepends=True)
    file = write_file("".join([*lines[:4], "102,2021,152,2400,7,7,7\n", "103,9\n", *lines[4:]]), "cr10.dat")
    with pytest.raises(HistoryError, match=r"no header, so name its 7 columns.*--headings.*Day of year"):
        read_history(build_site("VW1"), [file])
    site, _ = run_init(file, "--headings", ARRAY)
    series = read_history(site, [file])["VW1"]
    assert (site.points, len(series), series.values[3]) == (["VW1", "VW2"], 24, 8919.7)
    assert [to_iso(time)[:16] for time in series.times[[0, 3]].tolist()] == [
        "2021-06-01T06:00",
        "2021-06-02T00:00",
    ]
    assert "the rows with '102' instead of '101' in column 'Array' are left out" in caplog.text


def test_explicit_description_reads_layout_that_cannot_be_inferred(write_file):
    file = write_file("x 1 2\n7 3 2021 1.5 2.5\n8 3 2021 1.6 2.6\n", "old.txt")
    table = """[[history.tables]]
    delimiter = " "
    header_row = 0
    first_row = 2
    columns = [{ use = "day" }, { use = "month" }, { use = "year" }, { use = "skip" }, { channel = "P" }]"""
    series = read_history(build_site("P", history=table), [file])["P"]
    assert (to_iso(int(series.times[1]))[:10], series.values.tolist()) == ("2021-03-08", [2.5, 2.6])
    with pytest.raises(SiteError, match=r'history.tables\[0\].*use = "time"'):
        build_site("P", history=table.replace("year", "skip"))


def test_changed_layout_keeps_configured_channel_names(write_file, caplog):
    table = """[[history.tables]]
    files = ["dam*.csv"]
    columns = [{ heading = "Date", use = "time" }, { heading = "CH1", channel = "Weir" }, { heading = "P" }]"""
    site = build_site("Weir", "P", history=table)
    assert to_value_lists(read_history(site, [write_file("Date,CH1,P\n2020-01-01,1,2\n")])) == {
        "Weir": [1],
        "P": [2],
    }
    assert not caplog.messages
    changed = write_file("Dam 7\nP;Date;CH1\n4,5;2020-01-02;3\n", "dam2.csv")
    assert to_value_lists(read_history(site, [changed])) == {"Weir": [3], "P": [4.5]}
    assert "is not as the site file describes it" in caplog.text


def test_description_resolves_ambiguity_in_later_file(run_init, write_file):
    site, _ = run_init(write_file("Date;Level;P1\n13/01/2020;1,5;2\n"))
    level = read_history(site, [write_file("Date;Level;P1\n01/02/2020;1,234;2\n")])["Level"]
    assert (to_iso(int(level.times[0]))[:10], level.values[0]) == ("2020-02-01", 1.234)
    with pytest.raises(HistoryError, match="decimal mark or a thousands mark"):
        read_history(site, [write_file("Date;Level;P1\n01/02/2020;1.234;2\n02/02/2020;1.25;2\n")])


@pytest.mark.parametrize(
    "text",
    [
        "Date Time P1 P2\n2020-01-01 06:30 1.5 2\n",
        "Timestamp P1 P2\n2020-01-01 06:30 1,5 2\n",
        "# Date Time P1 P2\n  2020-01-01   06:30 1.5     2\n",
        'Dam 7\n"Read at"  "P1"  "P2"\n2020-01-01 06:30  1.5  2\n',
    ],
)
def test_space_delimited_columns(run_init, write_file, text):
    readings = read_history(run_init(file := write_file(text))[0], [file])
    assert to_value_lists(readings) == {"P1": [1.5], "P2": [2]}
    assert to_iso(int(readings["P1"].times[0])).startswith("2020-01-01T06:30")


def test_a_gap_between_spaces_shifts_no_cell(write_file, caplog):
    rows = "".join(f"2020-01-{n:02}  {'1.0' if n % 3 else '   '}  2.0\n" for n in range(1, 13))
    assert to_value_lists(read_history(build_site("P1"), [write_file("Date  P1  P2\n" + rows)])) == {
        "P1": [1] * 8
    }
    assert "line 4 is left out" in caplog.text


@pytest.mark.parametrize("header", ["Site,Read on,B,A", "Paikka,Aika,B,A"])
def test_second_table_uses_its_own_headings(write_file, header):
    text = f"Site,Date,A,B\nx,2020-01-01,1,2\nx,2020-01-02,1,2\n\n{header}\n"
    text += "".join(f"x,2020-02-0{n},4,3\n" for n in range(1, 6))
    assert to_value_lists(read_history(build_site("A"), [write_file(text)])) == {"A": [1, 1, 3, 3, 3, 3, 3]}


def test_no_column_is_dropped_unnamed(run_init, write_file):
    file = write_file("Date,Level,,P1,P1,Tag line\n2020-01-01,1,2,3,4,a\n2020-01-02,1,2,3,4,b\n")
    site, stdout = run_init(file, "--skip-columns", "Tag line")
    assert site.points == ["column 4 P1", "column 5 P1", "dam column 3"]
    assert "skip: Tag line" in stdout


def build_rounds_csv(labels, well_offset, order=range(30)):
    """Return CSV text for three wells, each read every third day, whose heads differ by `well_offset`."""
    rows = (
        f"2020-01-{n + 1:02},{labels[n % 3]},{well_offset * (n % 3) + n / 10:.1f},8.{n % 4}\n" for n in order
    )
    return "Date,Putki,Head,Temp\n" + "".join(rows)


@pytest.mark.parametrize("labels", [("Crest", "Left toe", "Right toe"), (11, 12, 27)])
@pytest.mark.parametrize("apart", [20, 0])
def test_wells_under_an_unknown_heading_that_never_share_a_time(
    run_init, write_file, tmp_path, labels, apart
):
    file = write_file(build_rounds_csv(labels, apart))
    if apart:
        with pytest.raises(HistoryError, match=r"column 'Putki' \(.*may name sensors"):
            read_history(build_site("Head"), [file])
    else:  # as with observers' names, so that a site file that knows the heading goes on working
        assert len(read_history(build_site("Head"), [file])["Head"]) == 30
    if apart or labels[0] == "Crest":
        result = CliRunner().invoke(group, ["init", str(file), "--out", str(tmp_path / "site.toml")])
        assert (result.exit_code, 'name_columns = ["Putki"]' in result.stderr) == (1, True)
    site, _ = run_init(file, "--name-columns", "Putki")
    readings = read_history(site, [file])
    assert [len(readings[f"{label} Head"]) for label in labels] == [10] * 3


@pytest.mark.parametrize(
    "text",
    [
        build_rounds_csv(["Crest", "Left toe", "Right toe"], 20).replace("Putki", "Notes"),
        build_rounds_csv(["1", "2", "2a"], 20),
        build_rounds_csv([0.5, 1, 1.5], 20).replace("Putki", "Depth (m)"),
        build_rounds_csv([1, 2, 3], 20, sorted(range(30), key=lambda n: n % 3)),
        ",Date,Head\n"
        + "".join(f"{'AB'[n % 2]},2020-01-{n + 1:02},{n % 2 * 20 + n / 10}\n" for n in range(9)),
    ],
    ids=["as remarks", "numbers and letters", "depths", "well by well", "no heading"],
)
def test_other_labels_that_would_mix_wells(write_file, text):
    with pytest.raises(HistoryError, match="may name sensors"):
        read_history(build_site("Head"), [write_file(text)])


def test_an_observation_well_is_no_remark(run_init, write_file):
    site, _ = run_init(write_file(build_rounds_csv("ABC", 0).replace("Putki", "Observation well")))
    assert site.points == ["A Head", "B Head", "C Head"]


def test_a_flow_that_follows_from_a_coarse_head_is_no_mixture(run_init, write_file):
    rows = (f"2020-01-{n + 1:02},{n % 4 + 7},{(n % 4 + 7) ** 2.5:.1f}\n" for n in range(30))
    assert run_init(write_file("Date,Head,Flow\n" + "".join(rows)))[0].points == ["Flow", "Head"]


def test_wells_below_a_title_each_are_not_mixed(write_file):
    blocks = ("".join(f"2020-01-{n:02},{9 * index + n}\n" for n in range(index, 20, 2)) for index in (1, 2))
    with pytest.raises(HistoryError, match="line 14: the header has come again, or a title"):
        read_history(build_site("Head"), [write_file("Date,Head\nCrest\n{}Toe\n{}".format(*blocks))])


def test_a_unit_that_changes_below_a_repeated_header(write_file):
    with pytest.raises(HistoryError, match="line 5: a unit changes from 'm' to 'cm'"):
        read_history(
            build_site("P"), [write_file("Date,P\n,m\n2020-01-01,1.5\nDate,P\n,cm\n2020-01-02,150\n")]
        )


@pytest.mark.parametrize("totals", [[800] * 12 + [801] * 12, [800, 801, 801, 0, 802] + [802, 802, 0] * 3])
def test_a_total_in_dry_weather_or_with_dropouts_is_known_as_one(run_init, write_file, totals):
    rows = (f"2020-01-{n + 1:02},{total},1\n" for n, total in enumerate(totals))
    assert run_init(write_file("Date,Rain,P1\n" + "".join(rows)))[0].channels["Rain"].total == "running"


def test_wells_that_are_named_only_in_their_first_row(write_file):
    lines = build_rounds_csv("ABC", 20, sorted(range(30), key=lambda n: n % 3)).splitlines(keepends=True)
    file = write_file(
        "".join(line if n < 1 or n % 10 == 1 else line[:11] + line[12:] for n, line in enumerate(lines))
    )
    with pytest.raises(HistoryError, match="may name sensors"):
        read_history(build_site("Head"), [file])
    with pytest.raises(HistoryError, match="line 3: no sensor is named, here or in most other rows"):
        read_history(build_site("A Head", history='[history]\nname_columns = ["Putki"]'), [file])


def test_files_of_different_locations_give_separate_channels(run_init, write_file):
    files = [
        write_file(f"Station,Date,Head\n{index},202{n}-01-01,{n}\n", f"{n}.csv")
        for n, index in enumerate("AB")
    ]
    assert to_value_lists(read_history(run_init(*files)[0], files)) == {"A Head": [0], "B Head": [1]}


def test_many_values_for_one_time_are_dropped_only_on_request(write_file):
    days = np.arange("2020-01-01", "2021-01-01", dtype="datetime64[D]")
    file = write_file(
        "Date,P\n" + "".join(f"{day},1\n" for day in days) + "".join(f"{day},2\n" for day in days[:9])
    )
    with pytest.raises(HistoryError, match=r"several values for one time.*8 more times"):
        read_history(build_site("P"), [file])
    assert to_value_lists(read_history(build_site("P", history='[history]\nrepeats = "first"'), [file])) == {
        "P": [1] * 366
    }


@pytest.mark.parametrize("text", ["", "Dear all,\nno readings today.\n", "P,Q\n1,2\n"])
def test_a_file_that_cannot_be_read_stops_the_command(write_file, text):
    with pytest.raises(HistoryError, match=r"other\.txt"):
        read_history(build_site("P"), [write_file("Date,P\n2020-01-01,1\n"), write_file(text, "other.txt")])


def test_a_dry_piezometer_in_a_list_of_work_orders():
    remarks = read_history_with_remarks(build_site("P1", "P2"), [SHAPES / "work-orders.csv"]).remarks
    assert [(remark.channel, remark.state) for remark in remarks] == [("P2", "dry")] * 4


@pytest.mark.parametrize(
    ("text", "readings", "remarks"),
    [
        (
            "date,P1,P2,read by,remark\n1970-01-01,1.5,Blocked,Ana,turbid water\n",
            {"P1": [1.5]},
            [Remark("P1", 0, "Ana", "turbid water"), Remark("P2", 0, "Ana", "turbid water", "blocked")],
        ),
        ("date,P1,P2\n1970-01-01,dry,\n", {}, [Remark("P1", 0, state="dry")]),
        (
            "date,channel,value,reader,remark\n1970-01-01,P2,overflowing,Bo,\n",
            {},
            [Remark("P2", 0, "Bo", "", "overflowing")],
        ),
        ("date,channel,value,remark\n1970-01-01,P2,,dry\n", {}, [Remark("P2", 0, "", "dry", "dry")]),
        ("date,P1,Weir\n1970-01-01,1,dry\n", {"P1": [1]}, [Remark("Weir", 0, state="dry")]),
        ("date,P1,P2,condition\n1970-01-01,1,2,dry\n", {"P1": [1], "P2": [2]}, []),
    ],
    ids=["wide", "states alone", "long", "a remark that is a state", "one weir", "the weather"],
)
def test_round_keeps_remarks_and_states(write_file, text, readings, remarks):
    record = read_history_with_remarks(build_site("P1", "P2", "Weir"), [write_file(text)])
    assert (to_value_lists(record.readings), record.remarks) == (readings, remarks)
    assert not any("not a number" in warning for warning in record.warnings)


@settings(
    derandomize=True, deadline=None, database=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
@given(
    st.permutations(["Date", "Level", "P1", "P2", "Remark"]),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("|", ","), ("  ", ","), (" ", ".")]),
    st.sampled_from(["", "Dam 7\n\n"]),
    st.sampled_from(["2020-03-{}", "{}/03/2020", "03/{}/2020"]),
    st.lists(st.integers(-9999, 9999), min_size=2, max_size=5),
)
def test_generated_description_round_trips(run_init, write_file, order, marks, title, date_format, numbers):
    delimiter, decimal = marks
    lines = [delimiter.join(order)]
    for day, number in enumerate(numbers, 13):
        cells = {
            "Date": date_format.format(day),
            "Level": 7,
            "P1": number / 100,
            "P2": -number,
            "Remark": "wet",
        }
        lines.append(delimiter.join(str(cells[name]).replace(".", decimal) for name in order))
    file = write_file(title + "\n".join(lines))
    readings = read_history(run_init(file)[0], [file])
    assert to_value_lists(readings) == {
        "Level": [7] * len(numbers),
        "P1": [n / 100 for n in numbers],
        "P2": [-n for n in numbers],
    }
    assert to_iso(int(readings["P1"].times[0])).startswith("2020-03-13")


@pytest.mark.parametrize("number", ["{}", "{}.0"])
def test_no_well_in_a_list_is_taken_for_the_reservoir(run_init, write_file, number):
    wells = ["Crest", "Well 2"] * 3
    rows = (f"2020-01-0{n + 1},{number.format(n % 2)},{n},{well}\n" for n, well in enumerate(wells))
    site, _ = run_init(write_file("Date,Location ID,Water level,WellName\n" + "".join(rows)))
    assert list(site.channels) == site.points == ["Crest", "Well 2"]


def test_a_cell_may_repeat_its_columns_unit_but_no_other(write_file, caplog):
    file = write_file("Date,P (m)\n2020-01-01,1.5 m\n2020-01-02,2m\n2020-01-03,30 cm\n")
    assert to_value_lists(read_history(build_site("P (m)"), [file])) == {"P (m)": [1.5, 2]}
    assert "line 4: '30 cm'" in caplog.text


def test_a_list_of_instruments_with_a_gap_in_it(write_file, caplog):
    lines = (SHAPES / "two-tables.csv").read_text().splitlines(keepends=True)
    readings = read_history(build_site("Head (cm)"), [write_file("".join([*lines[:2], " \n", *lines[2:]]))])
    assert len(readings["Head (cm)"]) == 24
    assert "lists instruments, not readings: Site, Filter, Code, Easting" in caplog.text


def test_wells_that_have_only_a_number(run_init, write_file):
    rows = (f"{n},2020-01-{n + 1:02},{n % 2 + 1},{n}.5,9\n" for n in range(8))
    site, _ = run_init(write_file("#,Date,ID,Depth,Temp (°C)\n" + "".join(rows)))
    assert (site.points, site.loads) == (["1 Depth", "2 Depth"], [])
    assert site.get_channels_with_role("auxiliary") == ["1 Temp (°C)", "2 Temp (°C)"]
