"""Each format variant gives the same readings as a clean file, or an error that names the ambiguity."""

from datetime import date, datetime, time

import openpyxl
import pytest

from edge_runtime.errors import HistoryError

A, B = "2020-01-02T06:30:00", "2020-01-13T18:00:00"
EXPECTED_READINGS = {"Level": {A: 1232.5, B: 1233.25}, "PZ1": {A: -1.5, B: 2.0}}
HEADER = "Date,Level,PZ1\n"
FIRST, SECOND = "2020-01-02 06:30,1232.5,-1.5\n", "2020-01-13 18:00,1233.25,2\n"
ROWS = FIRST + SECOND

EQUIVALENT_FILES = {
    "clean": HEADER + ROWS,
    "crlf and bom": "\ufeff" + (HEADER + ROWS).replace("\n", "\r\n"),
    "cr": (HEADER + ROWS).replace("\n", "\r"),
    "utf-16 with tabs": (HEADER + ROWS).replace(",", "\t").encode("utf-16"),
    "decimal commas": (HEADER + ROWS).replace(",", ";").replace(".", ","),
    "quoted decimal commas": HEADER + f'{A},"1232,5","-1,5"\n{B},"1233,25",2\n',
    "thousands commas": HEADER + f'{A},"1,232.5",-1.5\n{B},"1,233.25",2\n',
    "thousands points": f"Date;Level;PZ1\n{A};1.232,5;-1,5\n{B};1.233,25;2\n",
    "thousands spaces": f"Date;Level;PZ1\n{A};1\xa0232,5;\u22121,5\n{B};1'233,25;2\n",
    "a mark to each column": f"Date;Level;PZ1\n{A};1232.5;-1,500\n{B};1233.25;2,0\n",
    "accountant's minus": HEADER + ROWS.replace("-1.5", "(1.5)"),
    "titles": "Dam 7, monitoring\n\nDate,2024-05-01\nVersion,3\n" + HEADER + ROWS,
    "dated title": "2024-05-01,Report\n\n" + HEADER + ROWS,
    "units": HEADER + ",m,kPa\n" + ROWS,
    "unknown units": HEADER + "local,rods,atm\n" + ROWS,
    "groups above": ",Loads,Points\n" + HEADER + ROWS,
    "date merged over two rows": "Date,Readings,\n,Level,PZ1\n" + ROWS,
    "case and spaces": " DATE , level ,pz1\n" + ROWS,
    "time last": f"PZ1,Level,Date\n-1.5,1232.5,{A}\n2,1233.25,{B}\n",
    "unnamed time": ",Level,PZ1\n" + ROWS,
    "unknown time heading": "Aika,Level,PZ1\n" + ROWS,
    "index": f",Date,Level,PZ1\n0,{FIRST}1,{SECOND}",
    "newest first": HEADER + SECOND + FIRST,
    "repeated rows": HEADER + ROWS + ROWS,
    "recurring header": "Dam 7\n" + HEADER + FIRST + "\nDam 7\n" + HEADER + SECOND + ",,\n",
    "header changes": HEADER + FIRST + f"Date,PZ1,Level\n{B},2,1233.25\n",
    "header grows": HEADER + FIRST + f"Time,New,PZ1,Level\n{B},9,2,1233.25\n",
    "remark over two lines": f'Date,Level,PZ1,Remark\n{FIRST[:-1]},"wet,\nwindy"\n{SECOND}',
    "observers": f"Date,Who,Level,PZ1\n{A},Ana,1232.5,-1.5\n{B},Bo,1233.25,2\n",
    "date and time apart": "Date,Time,Level,PZ1\n" + ROWS.replace(" ", ","),
    "date at midnight and time": "Date,Time,Level,PZ1\n" + ROWS.replace(" ", " 00:00:00,"),
    "calendar columns": "Year,Month,Day,Hour,Minute,Level,PZ1\n2020,1,2,6,30,1232.5,-1.5\n"
    "2020,1,13,18,0,1233.25,2\n",
    "hhmm": "Date,Time,Level,PZ1\n" + ROWS.replace(" 0", ",").replace(" ", ",").replace(":", ""),
    "clock with a dot": "Date,Time,Level,PZ1\n" + ROWS.replace(" ", ",").replace(":", "."),
    "clock with an h": "Date,Heure,Level,PZ1\n"
    + ROWS.replace(" ", ",").replace(":00", "h").replace(":", "h"),
    "offset apart": HEADER.replace(",", ",Zone,", 1) + "2020-01-02 07:30,+01:00,1232.5,-1.5\n"
    "2020-01-13 13:00,EST,1233.25,2\n",
    "am and pm apart": "Date,Time,Half,Level,PZ1\n2020-01-02,6:30,AM,1232.5,-1.5\n"
    "2020-01-13,6:00,PM,1233.25,2\n",
    "local time and utc": f"Time,Time UTC,Level,PZ1\n{B},{FIRST}{A},{SECOND}",
    "dates of the paperwork": f"Export date,Date,Level,Date checked,PZ1\n{B},{A},1232.5,{B},-1.5\n"
    f"{B},{B},1233.25,{B},2\n",
    "long by place": f"Location,Date,Height\nLevel,{A},1232.5\nLevel,{B},1233.25\nPZ1,{A},-1.5\nPZ1,{B},2\n",
    "long": f"time,channel,value\n{A},Level,1232.5\n{A},PZ1,-1.5\n{B},level ,1233.25\n{B},PZ1,2\n",
    "long with unknown headings": f"Aika,Anturi,Arvo\n{A},Level,1232.5\n{B},Level,1233.25\n{A},PZ1,-1.5\n"
    f"{B},PZ1,2\n",
    "series side by side": f"Date,Level,Date,PZ1\n{A},1232.5,{B},2\n{B},1233.25,{A},-1.5\n",
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_same_as_clean(read_files, name, caplog):
    assert read_files(EQUIVALENT_FILES[name]) == EXPECTED_READINGS
    assert caplog.messages == ["not in the site file, and so not read: New"] * (name == "header grows")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("02/01/2020 06:30", "13/01/2020 18:00"),
        ("1/2/2020 6:30 AM", "1/13/2020 6:00:00 p.m."),
        ("02.01.20 06:30", "13.01.20 18.00"),
        ("2020/1/2 6:30", "2020/01/13 18h00"),
        ("2 Jan 2020 06:30", '"January 13th, 2020 18:00"'),
        ("02-janv.-20 06:30", "13 de janeiro de 2020 18:00"),
        ("06:30 02/01/2020", "18:00 13/01/2020"),
        ("2020年1月2日 6:30", "2020年1月13日18:00"),
        ("202001020630", "202001131800"),
        ("20200102T063000Z", "20200113_1800"),
        ("2020-01-02T07:30:00+01:00", "2020-01-13T13:00:00.000000-0500"),
        ("2020-01-02 06:30 UTC", "2020-01-13 19:00 CET"),
        ("43832.27083333", "43843.75"),
        ("2020-01-02 06:30", "43843.75"),
        ("1577946600", "1578938400.0"),
        ("1577946600000", "1.5789384e12"),
        ("1577946600000000000", "1578938400000000000"),
    ],
)
def test_date_formats(read_files, first, second):
    assert read_files(f"{HEADER}{first},1232.5,-1.5\n{second},1233.25,2\n") == EXPECTED_READINGS


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Vazão", "cp1252"),
        ("T (°C)", "cp1252"),
        ("Q (m³/s)", "cp1252"),
        ("Nível e Precipitação", "cp1252"),
        ("µε", "utf-8"),
        ("上游水位", "utf-16"),
        ("Débit m³/s", "utf-8"),
    ],
)
def test_encodings(read_files, name, encoding):
    text = f"Date,{name},PZ1\n" + ROWS * 200
    assert read_files(text.encode(encoding), channels=[name]) == {name: EXPECTED_READINGS["Level"]}


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Уровень воды", "cp1251"), ("Осадки", "cp1251"), ("库水位", "gbk"), ("气温", "gbk")],
)
def test_other_code_pages_are_refused_until_they_are_named(read_files, name, encoding):
    content = (f"Date,{name},PZ1\n" + ROWS).encode(encoding)
    with pytest.raises(HistoryError, match="--encoding"):
        read_files(content, channels=[name, "PZ1"])
    assert read_files(content, channels=[name], history=f'encoding = "{encoding}"') == {
        name: EXPECTED_READINGS["Level"]
    }


def test_an_accent_far_down_a_long_file(read_files):
    text = "time,sensor,value\n" + f"{A},PZ1,1\n" * 4000 + f"{A},Vazão,2\n"
    assert read_files(text.encode("cp1252"), channels=["Vazão"]) == {"Vazão": {A: 2}}


def test_ambiguous_day_and_month_order(read_files):
    text = HEADER + "01/01/2020,1,1\n03/02/2020,2,2\n"
    with pytest.raises(HistoryError, match=r"line 3: '03/02/2020'.*dates = \"day-first\".*--dates"):
        read_files(text)
    assert "2020-02-03T00:00:00" in read_files(text, history='dates = "day-first"')["PZ1"]
    assert "2020-03-02T00:00:00" in read_files(text, history='dates = "month-first"')["PZ1"]


def test_a_short_year_in_front_is_not_taken_for_a_day(read_files):
    text = HEADER + "24/01/30,1,1\n24/01/31,2,2\n24/02/01,3,3\n"
    with pytest.raises(HistoryError, match="year-first"):
        read_files(text)
    assert next(iter(read_files(text, history='dates = "year-first"')["PZ1"])) == "2024-01-30T00:00:00"


def test_dates_written_both_ways(read_files):
    with pytest.raises(HistoryError, match=r"line 3: '01/14/2020' is month-first"):
        read_files(HEADER + "13/01/2020,1,1\n01/14/2020,2,2\n")
    with pytest.raises(HistoryError, match="the site file says month-first"):
        read_files(HEADER + "13/01/2020,1,1\n14/01/2020,2,2\n", history='dates = "month-first"')


@pytest.mark.parametrize("cell", ["1.234", "1,234"])
def test_ambiguous_decimal_or_thousands_mark(read_files, cell):
    text = f"Date;Level;PZ1\n{A};7;12\n{B};8;{cell}\n"
    with pytest.raises(HistoryError, match=rf"line 3: the mark in '{cell}' in column 'PZ1'.*--decimal"):
        read_files(text)
    values = {read_files(text, history=f'decimal = "{mark}"')["PZ1"][B]: mark for mark in ".,"}
    assert values[1.234] == cell[1] != values[1234]
    assert read_files(text, channels=["Level"]) == {"Level": {A: 7, B: 8}}


def test_a_column_shows_its_own_thousands_mark(read_files):
    assert read_files(f"Date;PZ1\n{A};1.234\n{B};1.234,5\n")["PZ1"] == {A: 1234, B: 1234.5}
    with pytest.raises(HistoryError, match="thousands mark"):
        read_files(f"Date;PZ1\n{A};1.234\n{B};1,5\n")


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_workbook_with_several_sheets(read_files, tmp_path, caplog):
    path = write_workbook(
        tmp_path / "dam.xlsx",
        About=[["Readings of dam 7"], ["Ask", "the owner"]],
        Level=[[], [None, "Date", "Value"], [None, datetime.fromisoformat(A), 1232.5], [None, B, "1233,25"]],
        Points=[
            ["Date", "Time", "PZ1"],
            [date(2020, 1, 2), time(6, 30), -1.5],
            [date(2020, 1, 13), time(18), 2],
            [date(2020, 1, 14), time(18), "faulty"],
        ],
        Empty=[],
    )
    assert read_files(path) == EXPECTED_READINGS
    assert "sheet 'About'" in caplog.text
    assert "sheet 'Points', row 4: 'faulty'" in caplog.text


def test_numeric_workbook_cells_are_never_ambiguous(read_files, tmp_path):
    path = write_workbook(tmp_path / "dam.xlsx", Data=[[], [], ["Date", "PZ1"], [A, 1.234], [B, "1.234,5"]])
    assert read_files(path, history='decimal = ","') == {"PZ1": {A: 1.234, B: 1234.5}}


def test_a_workbooks_rows_are_named_by_their_numbers(read_files, tmp_path, caplog):
    read_files(write_workbook(tmp_path / "dam.xlsx", Data=[[], [], ["Date", "PZ1"], [A, 1], ["soon", 2]]))
    assert "row 5 is left out" in caplog.text
