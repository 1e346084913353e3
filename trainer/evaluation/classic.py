"""The rivals that need no network. They use the calibrated valid readings, with no further screening."""

from collections.abc import Callable, Container

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import TimeSeriesSplit

from edge_runtime.model.lags import LoadTrack
from edge_runtime.readings import Series, Times, Values
from trainer.baselines import compute_hst_factors, predict_hst
from trainer.evaluation.split import Predictions, Split, sample_series

TIME_CONSTANTS_DAYS = (2, 7, 15, 30, 60, 120)
RIDGE_PENALTIES = np.geomspace(1e-3, 1e3, 7)
MAX_FIT_READINGS = 2000
MAX_HST_READINGS = 10_000  # 27 years of daily readings. More would not change its 11 coefficients.
_HST_COLUMNS, _DATE_COLUMNS = slice(10), slice(8, 10)  # of the design matrix


def predict_with_hst(split: Split) -> Predictions:
    """Predict with the hydrostatic-season-time (HST) least-squares model."""
    level, toe = _get_level(split)
    return {
        name: predict_hst(level, sample_series(split.past[name], MAX_HST_READINGS), test.times, toe)
        for name, test in split.test.items()
    }


def predict_with_hstt(split: Split) -> Predictions:
    """Predict with ridge regression on the HST factors plus the smoothed level and temperatures."""
    return _predict_from_smoothed_loads(split, ("level", "temperature"), _fit_predict_ridge)


def predict_with_boosted_trees(split: Split) -> Predictions:
    """Predict with HST plus gradient-boosted trees on the smoothed level, temperatures and rain."""
    return _predict_from_smoothed_loads(split, ("level", "temperature", "rain"), _fit_predict_trees)


def predict_with_last_reading(split: Split) -> Predictions:
    """Predict each reading as the point's previous valid reading."""
    return {
        name: split.measured[name].values[split.measured[name].find_latest_indices(test.times - 1)]
        for name, test in split.test.items()
    }


def smooth_load(load: Series) -> Values:
    """Return exponential moving averages of `load` at each of its readings, with shape [reading, time constant]."""
    values, times = pd.Series(load.values), pd.Series(pd.to_datetime(load.times, unit="ms"))
    halflives = (pd.Timedelta(seconds=round(days * 86400 * np.log(2))) for days in TIME_CONSTANTS_DAYS)
    means = [values.ewm(halflife=halflife, times=times).mean() for halflife in halflives]  # type: ignore[arg-type]
    return np.column_stack(means)


def _predict_from_smoothed_loads(
    split: Split, kinds: Container[str], fit_predict: Callable[[Values, Values, Values], Values]
) -> Predictions:
    level, toe = _get_level(split)
    loads = [
        (track.series, smooth_load(_clip_to_toe(track)))
        for track in split.examples.tracks
        if track.load.kind in kinds
    ]

    def build_design(times: Times, first: int) -> Values:
        lags = [means[np.maximum(series.find_latest_indices(times), 0)] for series, means in loads]
        return np.hstack([compute_hst_factors(level, times, first, toe), *lags])

    def predict_point(past: Series, times: Times) -> Values:
        first, sample = int(past.times[0]), sample_series(past, MAX_FIT_READINGS)
        return fit_predict(build_design(sample.times, first), sample.values, build_design(times, first))

    with config_context(assume_finite=True, skip_parameter_validation=True):
        # The checks outlast such small fits.
        return {name: predict_point(split.past[name], test.times) for name, test in split.test.items()}


def _get_level(split: Split) -> tuple[Series | None, float | None]:
    """Return the level's readings and the toe elevation, or (None, None) if the site has no level."""
    level = split.examples.level
    return (level.series, level.load.toe) if level else (None, None)


def _clip_to_toe(track: LoadTrack) -> Series:
    return Series(
        track.series.times,
        track.series.values.clip(min=-np.inf if track.load.toe is None else track.load.toe),
    )


def _fit_predict_ridge(train_design: Values, readings: Values, test_design: Values) -> Values:
    """Fit ridge regression and predict `test_design`.

    The penalty is chosen by forward validation. One multi-target fit per fold evaluates all penalties.
    """
    mean, std = train_design.mean(axis=0), train_design.std(axis=0)
    train_design, test_design = np.split(
        (np.vstack([train_design, test_design]) - mean) / np.where(std > 1e-9, std, 1), [len(train_design)]
    )
    targets = np.tile(readings[:, None], len(RIDGE_PENALTIES))
    errors = sum(
        (
            (
                Ridge(RIDGE_PENALTIES)
                .fit(train_design[train_rows], targets[train_rows])
                .predict(train_design[validation_rows])
                - targets[validation_rows]
            )
            ** 2
        ).sum(axis=0)
        for train_rows, validation_rows in TimeSeriesSplit(3, test_size=len(train_design) // 8).split(
            train_design
        )
    )
    return np.asarray(
        Ridge(RIDGE_PENALTIES[np.argmin(errors)]).fit(train_design, readings).predict(test_design)
    )


def _fit_predict_trees(train_design: Values, readings: Values, test_design: Values) -> Values:
    """Fit trees to HST's residuals and predict `test_design`.

    Trees cannot extrapolate a trend, so they get no date columns.
    """
    linear_model = LinearRegression().fit(train_design[:, _HST_COLUMNS], readings)
    trees = HistGradientBoostingRegressor(
        max_depth=4, min_samples_leaf=5, early_stopping=False, random_state=0
    )
    trees.fit(
        np.delete(train_design, _DATE_COLUMNS, axis=1),
        readings - linear_model.predict(train_design[:, _HST_COLUMNS]),
    )
    return np.asarray(
        linear_model.predict(test_design[:, _HST_COLUMNS])
        + trees.predict(np.delete(test_design, _DATE_COLUMNS, axis=1))
    )
