"""A drift that a zone shares is an alarm sooner than the same drift of one point."""

import numpy as np
import pytest
from msgspec.structs import replace

from edge_runtime.readings import Series, slice_readings
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.times import DAY
from tests.support.scoring import score_after_training
from trainer.replay import select_readings_since
from trainer.simulate.faults import inject_drift


@pytest.fixture(scope="module")
def site(dam):
    """The dam with all three points in one zone."""
    points = {name: replace(dam.site.channels[name], zone="block") for name in dam.site.points}
    return replace(dam.site, channels=dam.site.channels | points)


def inject_drifts(dam, rates):
    """Return readings that are `expected` plus white noise and the drifts, so the model's own error plays no part."""
    scores, rng = score_after_training(dam.site, dam.model, dam.readings), np.random.default_rng(0)
    onset, scales = dam.trained_until + 30 * DAY, {p.name: p.noise.total for p in dam.model.header.points}
    readings = dict(dam.readings)
    for name, rate in zip(dam.site.points, rates, strict=True):
        rows = scores[scores.point == name]
        series = Series(rows.time.to_numpy(), rng.normal(rows.expected, scales[name] / 3))
        readings[name] = inject_drift(series, onset, 3 * rate * scales[name])
    return readings


def find_crest_alarms(dam, site, rates):
    return score_after_training(site, dam.model, inject_drifts(dam, rates)).query(
        "point == 'crest' and status == 'alarm'"
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_a_shared_drift_is_an_alarm_sooner_and_names_the_neighbours(dam, site, sign):
    shared, alone = (
        find_crest_alarms(dam, site, rates)
        for rates in ([0.7 * sign, 2 * sign, 2 * sign], [0.7 * sign, 0, 0])
    )
    assert shared.time.min() < min(alone.time, default=2**62) - 60 * DAY
    first = shared.iloc[0]
    assert (first.cause, first.company) == ("drift", "zone")
    assert f"drift {'up' if sign > 0 else 'down'} with heel_joint, uplift" in first.reason


@pytest.mark.parametrize("rates", [(0, 0, 0), (0.7, -2, -2), (0.7, 2, 0)])
def test_a_drift_that_fewer_than_two_neighbours_share_is_left_to_the_single_point_tests(dam, site, rates):
    assert not find_crest_alarms(dam, site, rates).reason.str.contains("began to drift").any()


def test_a_restart_before_or_during_the_alarm_changes_no_score(dam, site):
    readings = select_readings_since(site, inject_drifts(dam, [0.7, 2, 2]), dam.trained_until + 1)
    loads, snapshot, scores = {name: readings[name] for name in site.loads}, None, []
    for day in range(0, 800, 100):
        monitor, first = Monitor(site, dam.model), dam.trained_until + day * DAY
        monitor.restore_snapshot(snapshot)
        scores += monitor.score_readings(slice_readings(readings, first, first + 100 * DAY - 1) | loads)
        snapshot = monitor.create_snapshot()
    assert [score[7:] for score in scores] == [
        score[7:] for score in Monitor(site, dam.model).score_readings(readings)
    ]
    assert any("began to drift" in score.reason for score in scores)
