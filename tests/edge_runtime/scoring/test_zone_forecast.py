"""The zone forecast's inputs, against a plain loop over the readings."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from edge_runtime.model.tokens import (
    FIXED_TOKEN_COUNT,
    MAX_TOKEN_VALUE,
    MOVE_ERROR_SHARE,
    POINT_TOKENS,
    STEPS,
)
from edge_runtime.readings import Series, slice_readings
from edge_runtime.scoring import recent_readings
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.times import DAY, HOUR


@pytest.fixture(scope="module")
def model(dam):
    """A model that uses its network for every point, with all other points as negatively correlated neighbours."""
    change, names = msgspec.structs.replace, list(dam.model.columns)

    def enable_network(point):
        others = tuple((name, -0.9) for name in names if name != point.name)
        settings = change(point.forecasting, wins=True, neighbours=others, recent=(), spacing=DAY)
        return change(point, forecasting=settings)

    return replace(
        dam.model, header=change(dam.model.header, points=tuple(map(enable_network, dam.model.header.points)))
    )


@pytest.fixture(scope="module")
def readings(dam):
    """Each point is read at an hour of its own, with gaps and error codes."""
    random, series_by_channel = (
        np.random.default_rng(0),
        {name: dam.readings[name] for name in dam.site.loads},
    )
    for number, name in enumerate(dam.site.points):
        times = dam.trained_until + DAY * np.flatnonzero(random.random(60) < 0.7) + (1 + 5 * number) * HOUR
        values = np.interp(times, dam.readings[name].times, dam.readings[name].values)
        series_by_channel[name] = Series(times, np.where(random.random(len(times)) < 0.15, -9999, values))
    return series_by_channel


def pad_steps(values):
    return np.array([*values, *[0] * STEPS][:STEPS])


@pytest.mark.parametrize("dense", [0, 10**6], ids=["searched", "looked up"])
def test_tokens_hold_the_last_valid_steps_of_the_point_its_level_and_its_neighbours(
    dam, model, readings, dense, monkeypatch
):
    monkeypatch.setattr(recent_readings, "_DENSE", dense)
    (batch,) = Monitor(dam.site, model).iter_batches(readings)
    network_input, level = batch.forecast_input, readings["level"]
    settings = {point.name: point.forecasting for point in model.header.points}
    errors = batch.values - network_input.plain

    def find_rows_before(name, time):
        return [r for r in batch.rows[name] if batch.times[r] < time and r not in batch.faults][::-1]

    assert batch.faults and len(network_input.rows) == len(batch.times)
    for row, time in enumerate(batch.times):
        name = dam.site.points[batch.points[row]]
        previous_rows, point_settings = find_rows_before(name, time)[:STEPS], settings[name]
        ends = [row, *previous_rows][: len(previous_rows)]
        moves = pad_steps(network_input.plain[ends] - batch.values[previous_rows])
        unit = np.linalg.norm(
            [
                point_settings.scale,
                np.median(np.abs(pad_steps(errors[previous_rows]))),
                MOVE_ERROR_SHARE * moves[0],
            ]
        )
        rises = (
            level.values[level.find_latest_indices(batch.times[ends])]
            - level.values[level.find_latest_indices(batch.times[previous_rows])]
        )
        expected = {
            0: pad_steps(errors[previous_rows]) / unit,
            1: moves / (3 * unit),
            2: pad_steps(np.log((batch.times[ends] - batch.times[previous_rows]) / DAY)),
            len(POINT_TOKENS): pad_steps(rises) * point_settings.effects[0] / (3 * unit),
        }
        for token, (other, _) in enumerate(point_settings.neighbours, FIXED_TOKEN_COUNT):
            rows = find_rows_before(other, time - DAY // 2 + 1)
            is_current = bool(rows) and time - batch.times[rows[0]] <= 3 * DAY
            expected[token] = (
                -pad_steps(errors[rows]) * is_current * point_settings.scale / (settings[other].scale * unit)
            )
            age = np.log((time - batch.times[rows[0]]) / DAY) if is_current else 0
            assert network_input.tokens[row, token, STEPS:] == pytest.approx(
                [age, float(is_current)], abs=1e-5
            )
        assert network_input.unit[row] == pytest.approx(unit) and network_input.has_past[row] == bool(
            previous_rows
        )
        steps = np.clip(list(expected.values()), -MAX_TOKEN_VALUE, MAX_TOKEN_VALUE)
        assert network_input.tokens[row, list(expected), :STEPS] == pytest.approx(steps, abs=1e-5)


def test_the_network_gives_the_same_forecasts_for_one_reading_at_a_time(dam, model, readings):
    expected, monitor = Monitor(dam.site, model).score_readings(readings), Monitor(dam.site, model)
    points = {name: readings[name] for name in dam.site.points}
    monitor.score_readings({name: readings[name] for name in dam.site.loads})
    times = sorted({score.time for score in expected})
    assert [
        score for time in times for score in monitor.score_readings(slice_readings(points, time, time))
    ] == expected
