"""Whether a point moved alone."""

import numpy as np
import pytest
from msgspec.structs import replace

from edge_runtime.scoring.detectors.company import Episode
from edge_runtime.times import DAY
from tests.support.releases import clone_model
from tests.support.scoring import score_after_training
from trainer.calibration.companions import find_companions
from trainer.simulate import inject_step


def test_company_is_unknown_until_a_neighbour_has_been_read_again():
    episode = Episode(since=10 * DAY)
    assert episode.classify_reading(10 * DAY, [9 * DAY] * 3, [False] * 3) == ""
    assert episode.classify_reading(11 * DAY, [10 * DAY] * 3, [False] * 3) == "alone"
    assert episode.classify_reading(12 * DAY, [11 * DAY] * 3, [False, True, True]) == "zone"
    assert Episode(since=400 * DAY).classify_reading(401 * DAY, [0], [True]) == ""


def test_a_long_drift_that_the_zone_once_shared_is_not_called_alone_again():
    episode = Episode(since=0)
    moved = [False] * 5 + [True, False, True]
    results = [
        episode.classify_reading(day * DAY, [day * DAY], [has_moved]) for day, has_moved in enumerate(moved)
    ]
    assert results == ["alone"] * 5 + ["zone", "", "zone"]


@pytest.mark.parametrize(("moved_index", "company"), [(0, "zone"), (2, ""), (7, "alone")])
def test_a_close_neighbour_counts_for_more_than_a_distant_one(moved_index, company):
    assert (
        Episode(since=0).classify_reading(DAY, [0] * 8, [index == moved_index for index in range(8)])
        == company
    )


def test_companions_are_the_points_with_correlated_residuals():
    correlations = np.array([[1, 0.5, -0.9, 0], [0.5, 1, 0.1, 0], [-0.9, 0.1, 1, 0.3], [0, 0, 0.3, 1]])
    assert find_companions(list("abcd"), correlations) == [("c", "b"), ("a",), ("a",), ()]


@pytest.mark.parametrize(("moved", "company"), [(["uplift"], "alone"), (["uplift", "crest"], "zone")])
def test_a_companion_in_another_zone_is_company_too(dam, moved, company):
    points = {
        p.name: replace(p, zone="", companions=("crest",) * (p.name == "uplift"))
        for p in dam.model.header.points
    }
    since = dam.trained_until + 200 * DAY
    steps = {name: inject_step(dam.readings[name], since, 8 * points[name].noise.total) for name in moved}
    scores = score_after_training(
        dam.site, clone_model(dam.model, points=tuple(points.values())), dam.readings | steps
    )
    assert set(scores[(scores.point == "uplift") & (scores.time >= since)].company[3:10]) == {company}
