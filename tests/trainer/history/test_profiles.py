"""What `init` proposes for surveys by depth, for survey coordinates, and for positions by chainage."""

import pytest
from click.testing import CliRunner

from edge_runtime.history.read import read_history
from edge_runtime.site.file import read_site
from trainer.commands.init import command

DATES = [f"2024-{month:02}-15" for month in range(1, 5)]
DEPTHS = [0.5, 1.0, 1.5, 2.0, 2.5]


@pytest.fixture
def run_init(tmp_path):
    """A function that runs `init` on `lines`, and returns the site and each channel's readings."""

    def run_on_lines(lines, *options):
        (file := tmp_path / "INC 1.csv").write_text("\n".join(lines))
        arguments = [file, "--out", tmp_path / "site.toml", *options]
        result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        site = read_site(tmp_path / "site.toml")
        return site, {name: series.values.tolist() for name, series in read_history(site, [file]).items()}

    return run_on_lines


def test_depth_date_and_value_give_an_inclinometer_against_its_first_survey(run_init):
    rows = [
        f"{depth},{date},{7 * depth + n * (depth < 1.5)}" for n, date in enumerate(DATES) for depth in DEPTHS
    ]
    site, readings = run_init(["Depth,Date,Value", *rows])
    profile = site.profiles["INC 1"]
    assert (profile.axis, profile.readings, profile.coordinates.tolist()) == (
        "depth",
        "cumulative",
        DEPTHS[::-1],
    )
    assert readings["INC 1 largest displacement"] == pytest.approx([0, 1, 2, 3])
    assert readings["INC 1 largest shear strain"] == pytest.approx([0, 0.2, 0.4, 0.6])


def test_two_boreholes_with_paired_incremental_axes_in_feet(run_init):
    rows = [
        f"{depth * 4:g};{date.replace('15', day)};{borehole};{3 * n};{4 * n}"
        for borehole, day in (("BH 1", "15"), ("BH 2", "16"))
        for n, date in enumerate(DATES)
        for depth in DEPTHS
    ]
    site, readings = run_init(["Depth (ft);Date;Borehole;A incremental (mm);B incremental (mm)", *rows])
    assert list(site.profiles) == ["BH 1", "BH 2"]
    assert site.profiles["BH 2"].coordinates[0] == pytest.approx(3.048)
    assert readings["BH 2 largest displacement"] == pytest.approx([0, 25, 50, 75])


def test_pressures_by_depth_are_a_plain_profile(run_init):
    rows = [f"{date},{depth},{10 * depth + n}" for n, date in enumerate(DATES) for depth in DEPTHS]
    site, _ = run_init(["Date,Depth,Pressure (kPa)", *rows])
    assert [profile.readings for profile in site.profiles.values()] == [None]
    assert not site.derived and not any(channel.calibration for channel in site.channels.values())


def test_the_depth_to_water_in_wells_stays_a_reading(run_init):
    rows = [
        f"{date},W{well},{well + n / 10},{20 - well}" for n, date in enumerate(DATES) for well in range(1, 5)
    ]
    site, readings = run_init(["Date,Well,Depth,Head", *rows])
    assert not site.profiles and readings["W2 Depth"] == [2, 2.1, 2.2, 2.3]


def test_survey_coordinates_give_a_resultant_and_a_paired_profile(run_init):
    rows = [
        f"{date},M{marker},{412000 + 30 * marker + 0.003 * n:.3f},{9652000 + 40 * marker - 0.004 * n:.3f}"
        for n, date in enumerate(DATES)
        for marker in (1, 2, 3)
    ]
    site, readings = run_init(["Date,Point,Easting (m),Northing (m)", *rows])
    assert readings["M2 resultant"] == pytest.approx([0, 0.005, 0.01, 0.015], abs=1e-8)
    profile = site.profiles["survey markers"]
    assert profile.coordinates.tolist() == [0, 50, 100] and profile.paired_names[0] == "M1 Easting (m)"


def test_positions_by_chainage_and_offset(run_init, tmp_path):
    (path := tmp_path / "positions.csv").write_text(
        "Sensor,Station,Offset,Elevation\nP1,0+040.125,12 U/S,150\nP2,1+234,DS 3.5,\nP3,0-012.5,-2,90\nP4,80,0,1\n"
    )
    site, _ = run_init(
        ["Date,P1,P2,P3,P4", *(f"{date},{n},{2 * n},{-n},{n * n}" for n, date in enumerate(DATES))],
        "--positions",
        path,
    )
    assert site.coordinates == "chainage-offset"
    positions = [channel.position for channel in site.channels.values()]
    assert positions == [(40.125, -12, 150), (1234, 3.5), (-12.5, -2, 90), (80, 0, 1)]
