"""Public logger files and two real dams, compared with pandas given explicit format options."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from edge_runtime.site.file import read_site
from trainer.cli import main as group
from trainer.history import read_history


def to_expected_readings(frame, zone="UTC"):
    frame.index = (
        pd.to_datetime(frame.index).tz_localize(zone).tz_convert("UTC").strftime("%Y-%m-%dT%H:%M:%S")
    )
    numbers = frame.select_dtypes("number")
    return {name: column.dropna().to_dict() for name, column in numbers.items() if column.notna().any()}


@pytest.mark.parametrize(
    ("name", "skipped", "zone"),
    [
        ("campbell/toa5_cr1000.dat", [0, 2, 3], "UTC"),
        ("campbell/toa5_cr1000x_nan.dat", [0, 2, 3], "UTC"),
        ("campbell/toa5_daily_time_columns.dat", [0, 2, 3], "UTC"),
        ("campbell/toa5_hourly_array_names.dat", [0, 2, 3], "UTC"),
        ("campbell/toa5_vibrating_wire.dat", [0, 2, 3], "UTC"),
        ("campbell/toaci1_canal_level.dat", 1, "UTC"),
        ("campbell/toaci1_sentinel_7999.dat", 1, "UTC"),
        ("worldsensing/compacted.dat", 1, "UTC"),
        ("worldsensing/standard_vw.csv", 9, "Australia/Perth"),
    ],
)
def test_logger_files(read_files, shared, caplog, name, skipped, zone):
    path = shared / "samples" / name
    frame = pd.read_csv(path, skiprows=skipped, index_col=0, na_values="NAN")
    expected = to_expected_readings(frame, zone)
    assert read_files(path, channels=expected) == expected
    assert not caplog.messages


def run_init(site_path, *files):
    assert CliRunner().invoke(group, ["init", *map(str, files), "--out", str(site_path)]).exit_code == 0
    return read_site(site_path)


def test_icold(read_files, shared, tmp_path):
    path = shared / "data/icold2022/ThemeA_data_fmt03.xlsx"
    site = run_init(tmp_path / "site.toml", path)
    loads = {name: site.channels[name].role for name in site.loads}
    assert loads == {"Water_Level": "level", "Ta": "temperature", "Tb": "temperature", "Rainfall": "rain"}
    assert len(site.points) == 6
    assert read_files(path, channels=site.channels) == to_expected_readings(
        pd.read_excel(path, index_col=0, engine="calamine")
    )


def test_belo_monte(shared, tmp_path):
    files = [
        shared / "data/belo-monte" / name for name in ("leituras_bvsa.csv", "nivel_dagua_reservatorio.csv")
    ]
    site = run_init(tmp_path / "site.toml", *files)
    readings = read_history(site, files)
    assert site.loads == site.get_channels_with_role("level") == ["nivel_dagua_reservatorio"]
    assert len(readings["nivel_dagua_reservatorio"]) == pd.read_csv(files[1])["Valor"].count()

    frame = pd.read_csv(files[0]).query("Unidade not in ('l/s', 'm3/s')")
    groups = frame.groupby(["Sensor", "Direcao_Saida"])
    assert len(site.points) == len(groups) == 142
    for (sensor, quantity), rows in groups:
        name = f"{sensor} {quantity}".replace("(-)/", "-").replace("(+)", "")
        assert np.array_equal(readings[name].values, rows.groupby("Data")["Valor"].first())


def test_belo_montes_positions(shared, tmp_path):
    directory = shared / "data/belo-monte"
    site = run_init(
        tmp_path / "site.toml", directory / "leituras_bvsa.csv", "--positions", directory / "loc_bvsa.csv"
    )
    expected_positions = pd.read_csv(directory / "loc_bvsa.csv", sep=";", decimal=",", index_col="Sensor")
    expected_positions = expected_positions.rename(lambda name: name.replace("\u2010", "-"))[
        ["E", "N", "Altura"]
    ]
    points_with_position = [name for name in site.points if name.split()[0] in expected_positions.index]
    assert len(points_with_position) > 100
    for name in points_with_position:
        assert site.channels[name].position == pytest.approx(tuple(expected_positions.loc[name.split()[0]]))
