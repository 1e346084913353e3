from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_runtime.errors import SiteError
from edge_runtime.site.file import MAX_BYTES, parse_site, read_site
from edge_runtime.site.values import parse_duration
from edge_runtime.times import HOUR, to_millis

SITE = """
name = "alto"
timezone = "Europe/Paris"
[channels.level]
role = "level"
[channels.P1]
role = "point"
"""

ERROR_BY_INVALID_TOML = {
    'rol = "x"': "channels.P1: unknown key `rol`",
    "limits = { low = 5, high = 1 }": "channels.P1.limits: `low` must be below `high`",
    'limits = { high = "ten" }': "channels.P1.limits.high",
    "limits = { high = nan }": "channels.P1.limits",
    'silent_after = "soon"': "channels.P1.silent_after: 'soon' is no duration",
    "toe = 0": "`toe` is only for",
    "range = [3, 1]": "`range` must be",
    'exclude = [{ from = "May", until = 2020-06-01 }]': "channels.P1.exclude[0].from: 'May' is no date",
    "exclude = [{ from = 2021-01-01, until = 2020-06-01 }]": "`until` is before `from`",
    "calibration = [{ from = 2021-01-01 }, { from = 2020-01-01 }]": "rising `from` dates",
    "calibration = [{ scale = 0 }]": "`scale` must not be zero",
    'calibration = [{ thermometer = "T", thermal = 1 }]': "the thermometer 'T'",
    '[channels.second]\nrole = "level"': "level, second",
    '[channels.P2]\nrole = "pendulum"': "channels.P2.role: unknown choice 'pendulum'",
    "[first_filling]\nfrom = 2020-01-01": "first_filling: missing key `until`",
    "role = point": "line 8",
}


@pytest.mark.parametrize(("addition", "message"), ERROR_BY_INVALID_TOML.items())
def test_a_mistake_is_named_by_its_key(addition, message):
    with pytest.raises(SiteError) as error:
        parse_site(SITE + addition)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("alto", "a/b", "without / + or #"),
        ("Europe/Paris", "CEST", "no time zone"),
        ('"point"', '"rain"', 'no channel with role = "point"'),
        ("name =", "format = 2\nname =", "reads format 1"),
    ],
)
def test_a_wrong_heading_is_explained(old, new, message):
    with pytest.raises(SiteError) as error:
        parse_site(SITE.replace(old, new))
    assert message in str(error.value)


def test_a_period_of_days_includes_its_last_day_in_the_sites_zone():
    (period,) = (
        parse_site(SITE + "exclude = [{ from = 2020-07-01, until = 2020-07-01 }]").channels["P1"].exclude
    )
    assert period.since == to_millis(datetime(2020, 6, 30, 22, tzinfo=UTC), UTC)
    assert period.until - period.since == 24 * HOUR - 1


def test_a_file_saved_by_notepad_reads_the_same(tmp_path):
    (path := tmp_path / "site.toml").write_text(SITE, encoding="utf-8-sig", newline="\r\n")
    assert read_site(path).channels == parse_site(SITE).channels


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ((SITE + 'unit = "°"').encode("cp1252"), "line 8 is not UTF-8"),
        (b"#" * (MAX_BYTES + 1), "larger than"),
    ],
    ids=["cp1252", "huge"],
)
def test_an_oversized_or_non_utf8_file_is_rejected(tmp_path, content, message):
    (path := tmp_path / "site.toml").write_bytes(content)
    with pytest.raises(SiteError, match=message):
        read_site(path)


@given(st.integers(0, 10**6), st.sampled_from([("s", 1), (" min", 60), ("H", 3600), ("d", 86400)]))
def test_durations(count, unit):
    assert parse_duration(f"{count}{unit[0]}") == count * unit[1] * 1000


@given(
    st.sampled_from(["limits", "range", "calibration", "exclude", "sentinels", "unit", "position", "zone"]),
    st.text('[]{}=,." 01-:ainftrue', max_size=20),
)
def test_any_value_gives_a_site_or_a_message(key, value):
    try:
        assert parse_site(f"{SITE}{key} = {value}").points == ["P1"]
    except SiteError as error:
        assert key in str(error) or "TOML" in str(error)


@pytest.mark.parametrize(
    "text",
    ["a" + ".a" * 60_000 + "=1", "[a" + ' . "b\\".c"' * 60_000 + "]", "x = {a" + ".'b'" * 60_000 + "=1}"],
    ids=["bare", "table", "inline"],
)
def test_a_key_of_very_many_parts_is_refused_before_it_is_parsed(text):
    with pytest.raises(SiteError, match="line 2 has a key of more than 32 parts"):
        parse_site('name = "dam"\n' + text)


def test_very_many_dotted_keys_are_refused():
    with pytest.raises(SiteError, match="more than 500,000 dots"):
        parse_site("".join(f"k{n}{'.a' * 30}=1\n" for n in range(20_000)))
