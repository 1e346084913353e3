import math

import pytest

from trainer.reports.formatting import UNKNOWN, format_number, format_percent, format_ratio


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0, "0"),
        (0.012345, "0.0123"),
        (-2.5, "-2.50"),
        (12345.6, "12,346"),
        (3e-12, "3.0e-12"),
        (math.nan, UNKNOWN),
    ],
)
def test_numbers_have_three_figures(value, text):
    assert format_number(value) == text


def test_a_small_ratio_does_not_read_as_zero():
    assert [format_ratio(value) for value in (0.00052, 0.05, 0.456, 0, 1234)] == [
        "0.00052",
        "0.050",
        "0.46",
        "0.00",
        "1,234",
    ]


def test_percentages_are_rounded_down():
    assert [format_percent(value) for value in (0.899, 0.9, 0.29, 1)] == ["89%", "90%", "29%", "100%"]
