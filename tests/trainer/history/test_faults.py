"""Invalid lines and cells are reported, and the remaining data is read."""

import math
import subprocess
import sys
import zipfile
from contextlib import suppress
from datetime import date, timedelta

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edge_runtime.errors import HistoryError
from edge_runtime.history.table import sheets
from edge_runtime.site.file import parse_site
from trainer.history import read_history

HEADER = "Date,Level,PZ1\n"
fuzz_settings = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


def format_day(number):
    return f"{date(2015, 1, 1) + timedelta(number)}T00:00:00"


def build_rows(count):
    return [f"{format_day(n)},{n}.5,{-n}\n" for n in range(count)]


@pytest.mark.parametrize("insert_index", [0, 3, 1500])
@pytest.mark.parametrize(
    "line",
    [
        "2019-01-01,7\n",
        "2019-01-01,7,8,9\n",
        "2019-02-30,7,8\n",
        ",7,8\n",
        '"2019-01-0\n',
        "\0\0\0\x07\n",
        "Total,7,8\n",
    ],
)
def test_one_corrupt_line(read_files, caplog, line, insert_index):
    lines = build_rows(2000)
    readings = read_files(HEADER + "".join([*lines[:insert_index], line, *lines[insert_index:]]))
    assert readings["Level"] == {format_day(n): n + 0.5 for n in range(2000)}
    if insert_index or "," in line:  # a lone cell below the header is no different from a subtitle
        assert len(caplog.messages) == 1
        assert f"line {insert_index + 2} is left out" in caplog.text


def test_blanks_are_no_readings_but_sentinels_are(read_files, caplog):
    cells = ["", "NaN", '"NAN"', "n/a", "-", "-9999", "INF", '"-INF"']
    readings = read_files(HEADER + "".join(f"{format_day(n)},1,{cell}\n" for n, cell in enumerate(cells)))
    assert readings["PZ1"] == {format_day(5): -9999, format_day(6): math.inf, format_day(7): -math.inf}
    assert not caplog.messages


@pytest.mark.parametrize("cell", ["about 12", "<0.1", "#DIV/0!", "12 cm", "1.2.3", "1_0", "12 5"])
def test_non_numeric_cell_is_skipped_and_its_row_is_kept(read_files, caplog, cell):
    readings = read_files(f"{HEADER}{format_day(0)},1,2\n{format_day(1)},3,{cell}\n")
    assert readings == {"Level": {format_day(0): 1, format_day(1): 3}, "PZ1": {format_day(0): 2}}
    assert f"line 3: {cell!r} in column 'PZ1'" in caplog.text


def test_a_column_that_starts_with_text_is_read(read_files):
    lines = [f"{format_day(n)},1,{'dry' if n < 900 else n}\n" for n in range(1000)]
    assert read_files(HEADER + "".join(lines))["PZ1"] == {format_day(n): n for n in range(900, 1000)}


def test_rows_may_omit_trailing_empty_cells(read_files):
    readings = read_files(HEADER + "".join(f"{format_day(n)},1{',2' * (n == 7)}\n" for n in range(20)))
    assert (len(readings["Level"]), readings["PZ1"]) == (20, {format_day(7): 2})


def test_warnings_are_bounded(read_files, caplog):
    read_files(HEADER + "".join(build_rows(500)) + "never,1,2\n" * 100)
    assert len(caplog.messages) == 6
    assert caplog.messages[-1] == "and 95 more lines left out"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (HEADER, "only a header"),
        ("".join(build_rows(3)), "no header"),
        ("Level,PZ1\n1,2\n3,4\n", "no column holds dates.*time_column"),
        ("Date,Other\n2020-01-01,1\n", r"no readings of any channel.*\(Level, PZ1\).*hold: Other"),
        (HEADER + "2020-01-01,1,5,2,5\n" * 9, "as many cells as the header"),
        (HEADER + "".join(build_rows(2)) + "week 7,1,2\n" * 9, "most lines|no column holds dates"),
        ("Date,PZ1,PZ1\n2020-01-01,1,2\n", "two columns called 'PZ1'"),
        (
            HEADER + "".join(f"{format_day(n // 24)},1,{n}\n" for n in range(96)),
            "several values for one time",
        ),
        (b"PK\x03\x04 cut short", "cannot be read as a workbook"),
        (bytes(range(256)) * 20, "file0.csv"),
        ("x" * 2**21, "line of over"),
        ("," * 30_000 + "x\n", "more than 20,000 columns"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unusable_files(read_files, content, message):
    with pytest.raises(HistoryError, match=message):
        read_files(content)


def test_blocks_of_several_sensors_under_one_header_are_not_mixed(read_files):
    blocks = [
        "Date,PZ1\n"
        + "".join(f"{format_day(n + block_index)},{50 * block_index + n}\n" for n in range(0, 20, 2))
        for block_index in (0, 1)
    ]
    with pytest.raises(HistoryError, match="line 15: the header has come again"):
        read_files(f"Sensor,A\n{blocks[0]}Sensor,B\n{blocks[1]}")
    assert len(read_files(f"Copy,1\n{blocks[0]}Copy,2\n{blocks[0]}")["PZ1"]) == 10


def test_a_logger_whose_program_was_changed(read_files, caplog):
    def build_toa5_table(program, names, row):
        heading = f'"TOA5","dam","CR6","1","os","{program}","7","Hourly"\n"TIMESTAMP","RECORD",{names}\n'
        return heading + f'"TS","RN","m","m"\n"","","Smp","Avg"\n{row}\n'

    text = build_toa5_table("a", '"Level","PZ1"', f'"{format_day(0)}",0,1,2') + build_toa5_table(
        "b", '"Level","PZ1"', f'"{format_day(1)}",0,3,4'
    )
    readings = read_files(text + build_toa5_table("c", '"PZ1","Level"', f'"{format_day(2)}",0,6,5'))
    assert [list(series.values()) for series in readings.values()] == [[1, 3, 5], [2, 4, 6]]
    assert not caplog.messages


def test_a_remark_about_the_time_is_no_header(read_files):
    lines = build_rows(40)
    assert (
        len(
            read_files(
                "Aika,Level,PZ1\n" + "".join([*lines[:5], "the time was set by hand,,\n", *lines[5:]])
            )["PZ1"]
        )
        == 40
    )


def test_oversized_workbook_is_rejected(read_files, tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_WORKBOOK_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "big.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", " " * 2000)
    with pytest.raises(HistoryError, match="unpacks to more"):
        read_files(tmp_path / "big.xlsx")


def test_files_are_merged_and_the_first_value_counts(read_files, caplog):
    readings = read_files(
        f"Date,PZ1\n{format_day(1)},1\n{format_day(2)},2\n",
        HEADER,
        f"time;pz1\n{format_day(2)};2,5\n{format_day(0)};0\n",
    )
    assert readings == {"PZ1": {format_day(0): 0, format_day(1): 1, format_day(2): 2}}
    for note in ("file1.csv: it has no rows", "file2.csv: PZ1 has a second", "no readings of Level"):
        assert note in caplog.text


def test_an_exact_name_wins_over_one_in_another_case(read_files):
    assert read_files(f"Date,TA,Ta\n{format_day(0)},1,2\n", channels=["Ta"]) == {"Ta": {format_day(0): 2}}
    assert read_files(f"Date,TA\n{format_day(0)},1\n", channels=["Ta", "TA"]) == {"TA": {format_day(0): 1}}


def test_a_sensor_listed_in_two_units(read_files, caplog):
    text = f"time,sensor,unit,value\n{format_day(0)},W,l/s,1\n{format_day(0)},W,l/min,60\n{format_day(1)},W,l/min,120\n"
    assert read_files(text, channels=["W"]) == {"W": {format_day(0): 60, format_day(1): 120}}
    assert not caplog.messages
    text += f"{format_day(2)},W,m3/h,6\n{format_day(3)},W,m3/h,-9999\n{format_day(4)},W,l/min,1\n"
    readings = read_files(text, channels=["W"])["W"]
    assert (readings[format_day(2)], readings[format_day(3)]) == (pytest.approx(100), -9999)
    assert "Those readings are converted" in caplog.text
    assert read_files(text + f"{format_day(5)},W,mm,5\n", channels=["W"])["W"][format_day(5)] == 5
    assert "W is in mm instead of l/min" in caplog.text


def test_a_file_that_is_wholly_in_another_unit_is_converted(tmp_path, caplog):
    (path := tmp_path / "b.csv").write_text(
        "time,sensor,unit,value\n2020-01-01,PZ1,ft,100\n2020-01-02,PZ1,ft,50\n"
    )
    site = parse_site('name = "dam"\ntimezone = "UTC"\n[channels.PZ1]\nrole = "point"\nunit = "m"')
    assert read_history(site, [path])["PZ1"].values.tolist() == pytest.approx([30.48, 15.24])
    assert "in ft instead of m" in caplog.text


@pytest.mark.parametrize(
    ("calibration", "expected"), [("", 10), ("calibration = [{ from = 2020-01-02, scale = 2 }]", 50)]
)
def test_a_second_unit_is_converted_unless_a_calibration_expects_it(tmp_path, calibration, expected):
    (path := tmp_path / "air.csv").write_text(
        "time,sensor,unit,value\n2020-01-01,T,°C,9\n2020-01-02,T,°F,50\n2020-01-02,U,m,1\n", "utf-8"
    )
    site = parse_site(
        f'name = "dam"\ntimezone = "UTC"\n[channels.T]\nrole = "point"\nunit = "°C"\n{calibration}'
    )
    assert read_history(site, [path])["T"].values.tolist() == pytest.approx([9, expected])


def test_a_misspelt_sensor_is_named(read_files, caplog):
    read_files(f"time,sensor,value\n{format_day(0)},PZ1,1\n{format_day(1)},PZl,2\n", channels=["PZ1"])
    assert "PZl" in caplog.text


def test_numbered_sensors_and_chosen_columns(read_files):
    text = (
        f"Read,Kept,Box,Head\n{format_day(0)},{format_day(9)},1,5.5\n{format_day(0)},{format_day(9)},2,6.5\n"
    )
    readings = read_files(text, channels=["2 Head"], history='time_column = "Kept"\nname_columns = ["Box"]')
    assert readings == {"2 Head": {format_day(9): 6.5}}
    text = f"time,sensor_id,value\n{format_day(0)},101,1\n{format_day(0)},102,2\n"
    assert read_files(text, channels=["102"]) == {"102": {format_day(0): 2}}


@settings(fuzz_settings, max_examples=40)
@given(
    st.lists(st.none() | st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=7),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("|", ".")]),
    st.sampled_from(["", "NA", "-", "NaN"]),
    st.sampled_from(["{}", '"{}"', " {}"]),
    st.booleans(),
)
def test_long_files_round_trip(read_files, values, marks, blank, wrap, time_last):
    """Long enough for both the cell-by-cell and the block-wise reading."""
    delimiter, decimal = marks
    table = [(format_day(n), 0.25, values[n % len(values)], values[-n % len(values)]) for n in range(450)]
    lines = [["Date", "Level", "PZ1", "PZ2"]]
    lines += [[t, *(blank if v is None else repr(v).replace(".", decimal) for v in vs)] for t, *vs in table]
    text = "".join(delimiter.join(map(wrap.format, line[:: -1 if time_last else 1])) + "\n" for line in lines)
    readings = read_files(text, channels=["Level", "PZ1", "PZ2"])
    for column, name in ((2, "PZ1"), (3, "PZ2")):
        assert readings.get(name, {}) == {row[0]: row[column] for row in table if row[column] is not None}


TOKENS = [*',,,;\t\n\n\n"-.: ', "Date", "Time", "PZ1", "sensor", "value", "unit", "Year", "Month", "Day"]
TOKENS += ["2020-03-29", "01/02/20", "02:30", "1", "1,234", "2020", "43831", "1577836800", "inf", "²", "\0"]


@settings(fuzz_settings, max_examples=300)
@given(
    st.sampled_from(["", "Date,PZ1\n2020-01-01,1\n", "sensor;Date;Time;value\nPZ1;1.1.2020;3:00;1,5\n"]),
    st.lists(st.sampled_from(TOKENS), max_size=40),
)
def test_any_text_is_read_or_refused(read_files, prefix, tokens):
    with suppress(HistoryError):
        assert all(
            not math.isnan(v)
            for v in read_files(prefix + "".join(tokens), zone="Europe/Paris")["PZ1"].values()
        )


def test_reading_needs_no_heavy_imports():
    code = "import sys, trainer.history.draft.text; print({'torch', 'pandas', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
