"""Derived channels: their formulas, and when they have a reading."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_runtime.errors import SiteError
from edge_runtime.readings import Series
from edge_runtime.scoring.derived import add_derived_readings
from edge_runtime.site.file import parse_site
from edge_runtime.site.formula import Formula
from edge_runtime.times import DAY, MINUTE
from tests.support.gateway import SITE


def parse_site_with_formula(formula):
    return parse_site(f'{SITE}[channels.D]\nrole = "point"\nformula = """{formula}"""')


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("(a - 1) / ('weir 2' - 1)", 2 / 3),
        ("a - a - a * 2", -6),
        ("-a ** 2", -9),
        ('sqrt(a**2 +\n "weir 2"**2)', 5),
        ("max(a, 'weir 2', 0) + min(a, 1e1) + abs(-a)", 10),
    ],
)
def test_arithmetic(text, value):
    assert Formula(text).evaluate_inputs({"a": np.array([3.0]), "weir 2": np.array([4.0])}) == pytest.approx(
        [value]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("open('file')", "may hold numbers"),
        ("P1.real", "may hold numbers"),
        ("P1 ^ 2", r"\*\*"),
        ("P1 + True", "may hold numbers"),
        ("abs(P1, P2)", "may hold numbers"),
        ("P1 +", "cannot be read"),
        ("(" * 900 + "P1" + ")" * 900, "cannot be read"),
        ("-" * 300 + "P1", "200 names"),
        ("P1+" * 900, "2,000 characters"),
        ("1 + 2", "names no channel"),
        ("PZ-1", "'PZ' must be a channel"),
        ("D + 1", "no formula of its own"),
    ],
    ids=lambda text: text[:20],
)
def test_an_invalid_formula_is_rejected(text, message):
    with pytest.raises(SiteError, match=f"channels.D.*{message}"):
        parse_site_with_formula(text)


@given(st.lists(st.sampled_from([*"a9+-*/(),.[] '\0", "**", "min", "sqrt", "9" * 400]), max_size=12))
def test_any_text_is_refused_or_gives_numbers(parts):
    with suppress(ValueError):
        formula = Formula("".join(parts))
        assert formula.evaluate_inputs(dict.fromkeys(formula.inputs, np.array([0.0, -2.0]))).shape == (2,)


def derive_values(formula, **raw):
    readings = {name: Series.from_arrays(list(values), list(values.values())) for name, values in raw.items()}
    series = add_derived_readings(parse_site_with_formula(formula), readings).get("D", Series.from_arrays())
    return dict(zip(series.times.tolist(), series.values.tolist(), strict=True))


def test_points_pair_up_within_a_round_or_a_scan_and_never_across_them():
    week, later = 7 * DAY, 10 * MINUTE
    assert derive_values("P1 - P2", P1={0: 5, week: 9}, P2={later: 1, week + later: 2}) == {
        later: 4,
        week + later: 7,
    }
    scans = {0: 1, later: 2, 2 * later: 3}
    assert derive_values("P1 + P2", P1=scans, P2={0: 10, later: 20}) == {0: 11, later: 22}


def test_it_takes_the_latest_load_and_has_no_reading_without_valid_inputs():
    points = {-1: 1, DAY: 2, DAY + 1: -9999, 3 * DAY: 4, 5 * DAY: 5}
    assert derive_values("P1 / level", P1=points, level={0: 10, 5 * DAY: 0}) == {DAY: 0.2}
    assert derive_values("P1 + P2", P1=points) == {}
