"""Sites without a reservoir level, and loads that come as daily means."""

import numpy as np
import pandas as pd
import pytest

from edge_runtime.readings import Series
from edge_runtime.site.file import parse_site
from edge_runtime.times import DAY, HOUR, YEAR
from tests.support.scoring import score_after_training
from tests.support.training import SMALL_SETTINGS, train_quick_model
from trainer.pipeline.train import Options, train_model
from trainer.pkma.recipe import has_forecast_weights
from trainer.settings import Settings
from trainer.simulate import simulate_dam
from trainer.simulate.dam import START


@pytest.mark.parametrize(
    ("loads", "method", "error"), [('air.role = "load"', "clmtkd", 0.075), ("", "pkma", 0.15)]
)
def test_a_site_needs_no_level_and_no_load_at_all(loads, method, error):
    site = parse_site(f'name = "x"\ntimezone = "UTC"\n[channels]\njoint.role = "point"\n{loads}')
    readings = {
        name: s for name, s in simulate_dam("gravity", years=5).readings.items() if name in site.channels
    }
    settings = Settings(**SMALL_SETTINGS | {"forecast_max_spacing": 2})
    model = train_model(
        site, readings, Options(until=START + 4 * YEAR, method=method, settings=settings)
    ).model
    assert has_forecast_weights(model) == (method == "pkma")  # the point is read weekly
    scores = score_after_training(site, model, readings)
    assert (scores.expected - scores.measured).std() < error and (scores.status == "normal").mean() > 0.9
    assert np.isfinite(scores[["lower", "upper", "forecast"]]).all(axis=None)


def test_a_model_of_daily_means_that_are_stamped_with_their_date_works_on_hourly_readings():
    dam, daily = simulate_dam("gravity", years=5, step=HOUR, spacing=HOUR), {}
    for name, series in dam.readings.items():
        means = pd.Series(series.values).groupby(series.times // DAY * DAY).mean()
        daily[name] = Series.from_arrays(means.index, means.to_numpy())
    model = train_quick_model(dam.site, daily, START + 4 * YEAR, method="pkma")
    at_noon = {name: Series(daily[name].times + 12 * HOUR, daily[name].values) for name in dam.site.points}
    daily_scores, hourly_scores = (
        score_after_training(dam.site, model, loads | at_noon) for loads in (daily, dam.readings)
    )
    # The other two points depend on rain, and at noon the hourly readings lack the afternoon's rain.
    relative_difference = (
        (daily_scores.expected - hourly_scores.expected) / (daily_scores.upper - daily_scores.expected)
    )[daily_scores.point.isin(["crest", "joint"])]
    assert relative_difference.abs().quantile(0.99) < 0.25 and "alarm" not in set(hourly_scores.status)
