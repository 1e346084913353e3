"""Floods on a simulated dam: levels beyond the trained range, and rises faster than any in training."""

import numpy as np
import pytest
from msgspec.structs import replace

from edge_runtime.model.file import parse_model
from edge_runtime.readings import Series
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.times import DAY
from tests.support.releases import edit_model_file
from tests.support.scoring import (
    raise_level,
    score_after_training,
    score_dam,
    simulate_points,
    transform_series,
)
from trainer.simulate import inject_step


@pytest.fixture
def since(dam):
    return int(dam.readings["level"].slice_period(dam.trained_until + 200 * DAY).times[0])


@pytest.mark.parametrize(
    ("share", "status", "cause"), [(0.3, "normal", ""), (0.7, "unrated", "loads_unfamiliar")]
)
def test_a_level_beyond_the_trained_range_is_stated_and_a_gross_departure_is_an_alarm(
    dam, since, share, status, cause
):
    load = dam.model.header.factors.loads[0]
    height, times = share * (load.high - load.low), since + np.arange(45, 150, 3) * DAY
    level = raise_level(dam, since, height)
    points = simulate_points(dam, times, level=level)
    scores = score_dam(dam, level=level, **points | {"crest": inject_step(points["crest"], times[20], 150)})
    stated = scores.reason.str.extract(r"the level is (\S+) m above the trained range, by (\d+)% of").astype(
        float
    )
    assert np.allclose(stated[0], height, atol=0.2) and np.allclose(stated[1], 100 * share, atol=1.5)
    is_stepped = (scores.point == "crest") & (scores.time >= times[20])
    assert set(zip(scores.status[~is_stepped], scores.cause[~is_stepped], strict=True)) == {(status, cause)}
    assert set(scores.status[is_stepped & (scores.time > times[20])]) == {"alarm"}


def replay_flood(dam, since, rises, rain=None):
    """Add `rises` to the level on consecutive days, and score points that follow it, by a model of a quiet reservoir.

    Returns the scores, and the days on which the level is rejected.
    """
    level, factors = dam.readings["level"], dam.model.header.factors
    added = np.interp(level.times, since + np.arange(len(rises)) * DAY, rises, left=0)
    loads = {"level": Series(level.times, level.values + added)}
    loads["rain"] = transform_series(dam.readings["rain"], since - 5 * DAY, since + 9 * DAY, lambda v: 0 * v)
    if rain:
        loads["rain"] = transform_series(loads["rain"], since, since, lambda v: v + rain)
    points = simulate_points(dam, since + np.arange(-30, 10) * DAY, **loads)
    quiet = replace(factors, loads=(replace(factors.loads[0], jump=1.0), *factors.loads[1:]))
    model = parse_model(edit_model_file(dam.model, factors=quiet))
    monitor = Monitor(dam.site, model)
    monitor.score_readings(
        dam.readings
        | {"level": loads["level"]}
        | dict.fromkeys((*dam.site.points, "rain"), Series.from_arrays())
    )
    monitor.get_load_findings("level", since)  # screens the level before the rain has arrived
    monitor.score_readings({"rain": loads["rain"]})
    rejected_days = [(time - since) // DAY for time in monitor.get_load_findings("level", since)]
    return score_after_training(dam.site, model, dam.readings | loads | points), [
        day for day in rejected_days if day < 10
    ]


@pytest.mark.parametrize(
    ("rises", "rain", "rejected_days"),
    [([1.9, 9.8, 10.3], None, [0]), ([1.9, 9.8, 10.3], 60, []), ([9.5], None, [0, 1, 2])],
    ids=["still rising", "after a storm", "in one day"],
)
def test_a_sudden_flood_is_accepted_and_raises_no_alert_while_it_is_doubted(
    dam, since, rises, rain, rejected_days
):
    scores, actual_days = replay_flood(dam, since, rises, rain)
    assert actual_days == rejected_days
    assert scores.reason.str.contains("has moved as that change predicts").any() or len(rejected_days) < 2
    assert set(scores.status) <= {"normal", "unrated"} and set(scores.status[-9:]) == {"normal"}
