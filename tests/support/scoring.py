"""Helpers that score the simulated dam's readings after the training period."""

import numpy as np
import pandas as pd
from msgspec.structs import replace

from edge_runtime.model.file import parse_model
from edge_runtime.readings import Series
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.times import DAY
from tests.support.releases import edit_model_file
from trainer.replay import select_readings_since


def score_after_training(site, model, readings):
    """Score the `readings` after the model's training period, and return a DataFrame."""
    return pd.DataFrame(
        Monitor(site, model).score_readings(select_readings_since(site, readings, model.trained_until + 1))
    )


def score_dam(dam, site=None, **replacement_series):
    """Score `dam` after its training period, with `replacement_series` substituted by channel name."""
    return score_after_training(site or dam.site, dam.model, dam.readings | replacement_series)


def transform_series(series, first, last, change):
    """Return a copy of `series` with the function `change` applied to the values from time `first` to `last`."""
    within = (series.times >= first) & (series.times <= last)
    values = series.values.copy()
    values[within] = change(values[within])
    return Series(series.times, values)


def raise_level(dam, since, height):
    """Return a level that moves to `height` above the trained range within 40 days of `since`."""
    level, top = dam.readings["level"], dam.model.header.factors.loads[0].high
    progress = np.clip((level.times - since) / (40 * DAY), 0, 1)
    return Series(level.times, level.values * (1 - progress) + (top + height + level.values % 0.1) * progress)


def simulate_points(dam, times, **loads):
    """Return readings at `times` that equal `expected` under `loads`, with every load reading accepted."""
    factors = dam.model.header.factors
    unscreened = replace(factors, loads=tuple(replace(load, jump=1e9) for load in factors.loads))
    placeholders = dict.fromkeys(dam.site.points, Series(times, np.full(len(times), np.inf)))
    model = parse_model(edit_model_file(dam.model, factors=unscreened))
    scores = score_after_training(dam.site, model, dam.readings | loads | placeholders)
    return {
        point: Series(times, scores.expected[scores.point == point].to_numpy()) for point in dam.site.points
    }
