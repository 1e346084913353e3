import math
import re
from datetime import date, timedelta

import pytest
from click.testing import CliRunner

from edge_runtime.site.file import parse_site, read_site
from trainer.cli import main as group
from trainer.history import read_history


def write_history(path, *columns, base=10, year=2020):
    lines = [",".join(["Date", *columns])]
    for n in range(30):
        values = (f"{base + 8 * math.sin(n / 5 + index):.2f}" for index in range(len(columns)))
        lines.append(",".join([str(date(year, 1, 1) + timedelta(n)), *values]))
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


@pytest.fixture
def site_path(tmp_path):
    return tmp_path / "site.toml"


@pytest.fixture
def run_init(site_path):
    return lambda *arguments: CliRunner().invoke(
        group, ["init", "--out", str(site_path), *map(str, arguments)]
    )


def read_roles(site_path):
    return {name: channel.role for name, channel in read_site(site_path).channels.items()}


@pytest.mark.parametrize(
    "expected",
    [
        {"Water_Level": "level", "Ta": "temperature", "Rainfall": "rain", "PZ3 level": "point"},
        {"level": "level", "air": "temperature", "crest": "point"},
        {"H": "level", "T": "temperature", "Pendulum_1": "point", "T2 (mm)": "point"},
        {"Cote retenue": "level", "Température": "temperature", "Pluie": "rain", "Cote PZ1": "point"},
        {
            "Stauhöhe": "level",
            "Lufttemperatur": "temperature",
            "Betontemperatur": "dam_temperature",
            "Lot": "point",
        },
        {"Nível montante": "level", "Nível jusante": "load", "P1_obs": "point", "Precipitação": "rain"},
        {
            "库水位": "level",
            "气温": "temperature",
            "水温": "water_temperature",
            "降雨量": "rain",
            "测压管水位": "point",
        },
        {"ResLevel": "level", "Tailwater level": "load", "Level 12": "point", "Barometer": "load"},
        {"Pool": "level", "Evaporation": "load", "Pump 2": "load", "Humidity": "auxiliary", "P1": "point"},
        {"level": "level", "RockTemp": "foundation_temperature", "PZ1_temp": "auxiliary", "PZ1": "point"},
        {"WL": "level", "P1": "point", "RECORD": None, "BattV_Min": None, "PTemp": None, "P1 flag": None},
        {
            "level": "level",
            "air_temp": "temperature",
            "temporary_weir": "point",
            "drain": "point",
            "strain": "point",
        },
    ],
    ids=lambda expected: next(iter(expected)),
)
def test_roles_are_inferred_from_headings(run_init, site_path, tmp_path, expected):
    result = run_init(write_history(tmp_path / "dam.csv", *expected))
    assert read_roles(site_path) == {name: role for name, role in expected.items() if role}
    assert all(name in result.stdout for name in expected)


def test_one_instrument_that_is_listed_twice_is_pointed_out(run_init, tmp_path, caplog):
    lines = ["Date,Level,PZ1 head,PZ1 elevation,PZ2 head,Dry 1,Dry 2"]
    for n in range(30):
        head, other = (round(8 * math.sin(n / 5 + index), 2) for index in (0, 0.01))
        lines.append(f"2020-01-{n + 1:02},{90 + n},{head},{head + 56.13:.2f},{other},41.5,43.0")
    (path := tmp_path / "dam.csv").write_text("\n".join(lines))
    assert run_init(path).exit_code == 0
    assert "differ only by a constant: PZ1 elevation and PZ1 head. " in caplog.text


def test_explicit_role_is_not_inferred_for_other_channels(run_init, site_path, tmp_path):
    file = write_history(tmp_path / "dam.csv", "X", "Ta", "Tb", "Rain", "P1", "P2")
    run_init(file, "--level", "x", "--temperature", "Tb", "--point", "P2", "--name", "Dam 7")
    assert read_roles(site_path) == {"X": "level", "Tb": "temperature", "Rain": "rain", "P2": "point"}
    assert read_site(site_path).name == "Dam 7"


def test_a_given_level_leaves_other_levels_as_points(run_init, site_path, tmp_path):
    run_init(write_history(tmp_path / "dam.csv", "Level A", "Level B"), "--level", "Level B")
    assert read_roles(site_path) == {"Level B": "level", "Level A": "point"}


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        (["Level A", "Level B", "P1"], [], "which is the reservoir's level: Level A, Level B"),
        (["Level", "Ta"], [], "nothing to watch"),
        (["Level", "PZ1"], ["--point", "PZ2"], "'PZ2' is no column.*Did you mean PZ1"),
        (["Level", "PZ1"], ["--level", "PZ1", "--point", "PZ1"], "both as --level and as --point"),
        (["Level", "PZ1"], ["--timezone", "Paris"], "no time zone"),
        (["Level", "PZ1"], ["--name", "a/b"], "without / +"),
    ],
)
def test_invalid_input_is_rejected(run_init, site_path, tmp_path, columns, options, message):
    result = run_init(write_history(tmp_path / "dam.csv", *columns), *options)
    assert result.exit_code
    assert re.search(message, result.stderr)
    assert not site_path.exists()


def test_counters_and_running_totals_are_detected_from_values(run_init, site_path, tmp_path):
    file = tmp_path / "dam.csv"
    rows = (f"2020-01-{n:02},{n % 7},{n + 500},{n * n},{n % 3}\n" for n in range(1, 31))
    file.write_text("Date,Level,Scan,Rain,P1\n" + "".join(rows))
    run_init(file)
    assert read_roles(site_path) == {"Level": "level", "P1": "point", "Rain": "rain"}
    assert read_site(site_path).channels["Rain"].total == "running"


def test_options_find_a_column_by_its_heading_or_its_sensor(run_init, site_path, tmp_path):
    file = tmp_path / "points.csv"
    rows = (f"2020-01-01,{key},1\n" for key in ("P1,X", "P1,Y", "P2,X"))
    file.write_text("time,sensor,axis,value\n" + "".join(rows))
    run_init(file, write_history(tmp_path / "gauge.csv", "Valor"), "--level", "Valor", "--point", "p1")
    assert read_roles(site_path) == {"gauge": "level", "P1 X": "point", "P1 Y": "point"}


def test_loggers_in_another_zone_than_the_dam(run_init, site_path, tmp_path):
    file = write_history(tmp_path / "dam.csv", "Level", "PZ1", year=1971)
    run_init(file, "--timezone", "Asia/Tokyo", "--history-timezone", "UTC")
    assert read_history(read_site(site_path), [file])["PZ1"].times[0] == 365 * 86_400_000


def test_an_edited_site_file_is_kept(run_init, site_path, tmp_path):
    file = write_history(tmp_path / "dam.csv", "Level", "PZ1")
    assert run_init(file).exit_code == run_init(file).exit_code == 0
    written = site_path.read_text()
    site_path.write_text(written + "# mine\n")
    assert "--force" in run_init(file).stderr
    assert site_path.read_text().endswith("# mine\n")
    run_init(file, "--force")
    assert site_path.read_text() == written
    assert "one of the history files" in run_init(file, "--out", file, "--force").stderr


def test_the_commented_examples_work(run_init, site_path, tmp_path):
    run_init(write_history(tmp_path / "dam.csv", "Level (m)", "Rain", "PZ1"))
    examples = re.findall(r"^#   (\w+ = .*\n)", site_path.read_text(), re.MULTILINE)
    text = re.sub(r"^# (\w+ = |\[history)", r"\1", site_path.read_text(), flags=re.MULTILINE)
    site = parse_site(text.replace('role = "point"\n', 'role = "point"\n' + "".join(examples)))
    assert site.channels["PZ1"].limits.high == 20
    assert (site.channels["Level (m)"].unit, site.channels["Level (m)"].toe) == ("m", 100)
    assert site.history.dates == "day-first"


def test_format_options_are_stored_in_site_file(run_init, site_path, tmp_path):
    file = tmp_path / "dam.csv"
    file.write_text("Date;Level;PZ1\n01/07/2020;1.234;2\n")
    assert "--dates" in run_init(file).stderr
    assert "--decimal" in run_init(file, "--dates", "day-first").stderr
    run_init(file, "--dates", "day-first", "--decimal", ",", "--timezone", "Europe/Paris", "--no-summer-time")
    level = read_history(read_site(site_path), [file])["Level"]
    assert (level.times.tolist(), level.values.tolist()) == ([1593558000000], [1234])


def test_assumed_zone_is_reported(run_init, site_path, tmp_path):
    assert "read as UTC" in run_init(write_history(tmp_path / "dam.csv", "Level", "PZ1")).stdout
    file = tmp_path / "node.csv"
    file.write_text("Timezone,Australia/Perth\nDate-and-time,Level,PZ1\n2024-04-15 12:35:00,1,2\n")
    run_init(file, "--force")
    assert read_site(site_path).timezone.key == "Australia/Perth"


def test_odd_names_stay_text(run_init, site_path, tmp_path):
    file = write_history(tmp_path / "dam.csv", "Level", '"P ""1"" \\ $x"', "a.b]", '"two\nlines"')
    run_init(file)
    assert set(read_history(read_site(site_path), [file])) == {"Level", 'P "1" \\ $x', "a.b]", "two lines"}


def test_files_of_one_series_each_are_known_by_their_names(run_init, site_path, tmp_path):
    files = [write_history(tmp_path / f"level_{year}.csv", "Value", year=year) for year in (2020, 2021)]
    files += [write_history(tmp_path / f"PZ_{n}.csv", "Value", base=n) for n in (1001, 1002)]
    run_init(*files)
    counts = {name: len(series) for name, series in read_history(read_site(site_path), files).items()}
    assert counts == {"level": 60, "PZ_1001": 30, "PZ_1002": 30}


def test_sensors_whose_files_share_a_heading_are_kept_apart(run_init, site_path, tmp_path):
    files = [
        write_history(tmp_path / f"{name}.csv", "Head", base=base) for name, base in (("A", 10), ("B", 50))
    ]
    files += [write_history(tmp_path / f"{name}.csv", "Level") for name in ("export", "backup")]
    run_init(*files)
    firsts = {name: series.values[0] for name, series in read_history(read_site(site_path), files).items()}
    assert firsts == {"Level": 10, "A Head": 10, "B Head": 50}


def test_repeated_headings_take_their_groups_name(run_init, site_path, tmp_path):
    file = tmp_path / "dam.csv"
    file.write_text(",,Pendulum 1,,Pendulum 2,\nDate,Level,X,Y,X,Y\n,m,mm,mm,mm,mm\n2020-01-01,9,1,2,3,4\n")
    run_init(file)
    assert read_history(read_site(site_path), [file])["Pendulum 2 Y"].values == [4]
    assert read_site(site_path).channels["Pendulum 1 X"].unit == "mm"


@pytest.mark.parametrize(
    ("columns", "options"),
    [(["P1", "P2"], []), (["Level A", "Level B", "Level C"], []), (["Level", "P1"], ["--no-level"])],
)
def test_a_site_may_have_no_level(run_init, site_path, tmp_path, caplog, columns, options):
    run_init(write_history(tmp_path / "dam.csv", *columns), *options)
    assert read_roles(site_path) == dict.fromkeys(columns, "point")
    assert "no reservoir level" in caplog.text


def test_a_second_reservoir_is_a_load(run_init, site_path, tmp_path):
    file = write_history(tmp_path / "dam.csv", "Upper reservoir level", "Lower reservoir level", "Q", "P1")
    run_init(file, "--level", "Upper reservoir level")
    assert read_roles(site_path)["Lower reservoir level"] == "load"
    run_init(file, "--level", "Upper reservoir level", "--load", "Q", "--force")
    assert read_site(site_path).get_channels_with_role("load") == ["Q"]


@pytest.mark.parametrize(("other", "expects_warning"), [("Ta", True), ("Rain", False)])
def test_piezometers_without_a_rain_record(run_init, tmp_path, caplog, other, expects_warning):
    run_init(write_history(tmp_path / "dam.csv", "Level", other, "PZ1"))
    assert ("no rain record" in caplog.text) == expects_warning


def test_positions(run_init, site_path, tmp_path, caplog):
    file = write_history(tmp_path / "dam.csv", "Level", "PZ-1 head", "PZ-10", "W", "Crest")
    (positions_path := tmp_path / "places.csv").write_text(
        "Survey 2020\n;Sensor;N;E;Altura;E_norm\n0;pz\u20101;9652528;412251,5;72;0,4\n1;W;7;8;;0\n2;Lost;1;2;3;0\n"
    )
    run_init(file, "--positions", positions_path)
    positions = {
        name: channel.position for name, channel in read_site(site_path).channels.items() if channel.position
    }
    assert positions == {"PZ-1 head": (412251.5, 9652528, 72), "W": (8, 7)}
    assert "no channel: Lost" in caplog.text
    assert "no position: PZ-10, Crest" in caplog.text
    assert "--positions" in run_init(file, positions_path).stderr
    assert "needs a header such as" in run_init(file, "--positions", file).stderr


@pytest.mark.parametrize(
    ("heading", "unit"),
    [
        ('"Abs Pres, psi"', "psi"),
        ('"Abs Pres, kPa (LGR S/N: 207, SEN S/N: 207)"', "kPa"),
        ("Crest_mm", "mm"),
        ("CREST (MM)", "mm"),
        ("PRESSURE-1-IN-MBAR", "mbar"),
        ("Stress (MPa)", "MPa"),
        ("Crest in m", "m"),
        ("Weir / l/s", "l/s"),
        ("Block C", ""),
        ("Pipe in", ""),
    ],
)
def test_units_in_headings(run_init, site_path, tmp_path, heading, unit):
    run_init(write_history(tmp_path / "dam.csv", "Level", heading))
    assert read_site(site_path).channels[heading.strip('"')].unit == unit


def test_a_long_error_lists_a_few_channels(run_init, tmp_path):
    result = run_init(write_history(tmp_path / "dam.csv", *(f"W{n}" for n in range(80))), "--level", "Pool")
    assert result.stderr.endswith("W7 and 72 more.\n")
