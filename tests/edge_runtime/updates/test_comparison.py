import math

import pytest

from edge_runtime.scoring.score import Score
from edge_runtime.updates.comparison import Comparison


def make_scores(error=0.4, band=1.0, status="normal", count=20, points="ABCDEFGH", **errors):
    return [
        Score(time, point, errors.get(point, error), 0.0, -band, band, 0.0, status)
        for time in range(count)
        for point in points
    ]


def compare_scores(current, candidate):
    comparison = Comparison()
    comparison.add_scores(current, candidate)
    return comparison


@pytest.mark.parametrize(
    ("candidate", "objection"),
    [
        (make_scores(error=0.3), None),
        (make_scores(error=0.44), None),
        (make_scores(error=0.5), "on 160 readings its error is 1.25 times"),
        (make_scores(A=0.9), "its error more than doubles at A"),
        (make_scores(band=1.6), "its bands are 1.6 times as wide"),
        (
            make_scores(band=2.1, count=20, points="A") + make_scores(points="BCDEFGH"),
            "its band more than doubles at A",
        ),
        (make_scores(status="alarm"), "`alarm` to 160 more of 160"),
        (make_scores(status="unrated"), "`unrated` to 160 more of 160"),
        (
            [s._replace(expected=math.nan) if s.point == "C" else s for s in make_scores()],
            "it does not know C",
        ),
    ],
)
def test_worse_candidate_gets_the_expected_objection(candidate, objection):
    objections = compare_scores(make_scores(), sorted(candidate)).find_objections()
    assert [objection in text for text in objections] == [True] if objection else objections == []


def test_widened_band_is_detected_at_a_rarely_read_point():
    current, candidate = (make_scores() + make_scores(band=band, count=1, points="Z") for band in (1, 50))
    assert compare_scores(current, candidate).find_objections() == ["its band more than doubles at Z"]


def test_errors_below_the_floor_compare_as_equal():
    assert compare_scores(make_scores(error=0.01), make_scores(error=0.1)).find_objections() == []


def test_a_band_may_widen_where_the_current_one_was_too_narrow():
    assert compare_scores(make_scores(error=1.2), make_scores(error=1.2, band=3)).find_objections() == []


@pytest.mark.parametrize("current", [make_scores(count=4), make_scores(status="fault")])
def test_too_few_or_invalid_readings_are_not_compared(current):
    assert not compare_scores(current, current).points
