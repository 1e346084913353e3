"""The public Python API: the operations of the commands, with DataFrames as input and output.

A history is a DataFrame of raw readings, with a DatetimeIndex and one column for each channel. NaN means no
reading. Times without a time zone are in the site's time zone.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from edge_runtime.errors import DamsightError, HistoryError
from edge_runtime.model import file as model_file
from edge_runtime.model.file import Model
from edge_runtime.readings import Readings, Series
from edge_runtime.scoring.derived import add_derived_readings
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.scoring.score import Score
from edge_runtime.site import file as site_file
from edge_runtime.site.file import Site
from edge_runtime.times import SECOND, to_end_millis, to_millis
from trainer import history as history_files
from trainer.data_review import DataFinding, review_data, site_entries
from trainer.data_review.survey import survey_data
from trainer.evaluation import backtest
from trainer.pipeline.train import Options, train_model
from trainer.replay import select_readings_since
from trainer.reports.data_check import build_findings_table
from trainer.settings import Settings
from trainer.trends import analyse_trends
from trainer.trends.table import build_trend_table
from trainer.what_if import WhatIfError, build_planned_scenario, build_stated_scenario, predict_scenario

__all__ = [
    "Settings",
    "check_data",
    "evaluate",
    "read_history",
    "read_model",
    "read_site",
    "replay",
    "train",
    "trends",
    "what_if",
    "write_findings",
]


@contextmanager
def _convert_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DamsightError(str(error)) from error


@_convert_os_errors()
def read_site(path: str | Path) -> Site:
    """Read and validate the site file at `path`. Raise a `DamsightError` if it is missing or invalid."""
    return site_file.read_site(Path(path))


@_convert_os_errors()
def read_model(path: str | Path) -> Model:
    """Read the model file at `path`. Raise a `DamsightError` if it is missing or invalid."""
    return model_file.read_model(Path(path))


@_convert_os_errors()
def read_history(site: Site, *files: str | Path) -> pd.DataFrame:
    """Read history `files` into one DataFrame, indexed by time in the site's time zone, with a column for each
    channel.
    """
    readings = history_files.read_history(site, list(map(Path, files)))
    table = pd.DataFrame({name: pd.Series(s.values, s.times) for name, s in readings.items()}).sort_index()
    return table.set_axis(_to_datetime_index(site, table.index).rename("time"))


def check_data(site: Site, history: pd.DataFrame, until: date | None = None) -> pd.DataFrame:
    """Review `history` up to and including the day `until`.

    Return one row for each finding, the most harmful first, with the columns of `damsight check-data`'s table.
    """
    table = build_findings_table(site, _survey_history(site, history, until))
    return table.assign(
        **{name: _to_datetime_index(site, table[name].astype(float)) for name in ("from", "until")}
    )


@_convert_os_errors()
def write_findings(
    site_path: str | Path, history: pd.DataFrame, choices: Iterable[str], until: date | None = None
) -> Site:
    """Write the findings of `check_data` whose `id` or `kind` is in `choices` into the site file at `site_path`.

    Return the updated site. Raise a `DamsightError`, and change nothing, if a choice is unknown.
    """
    findings = _survey_history(read_site(site_path), history, until)
    site_entries.write_findings(
        Path(site_path), findings, {choices} if isinstance(choices, str) else set(choices)
    )
    return read_site(site_path)


def train(site: Site, history: pd.DataFrame, until: date | None = None, **options: Any) -> Model:
    """Train a model on `history` up to and including the day `until`.

    `model.content` holds the bytes of the model file.

    `options` are seed, device, method, settings, init_from, tune and progress. Raise `HistoryError` if the history
    is malformed or no point can be modelled.
    """
    return train_model(site, _to_readings(site, history), _build_options(site, until, options)).model


def replay(site: Site, model: Model, history: pd.DataFrame, since: date | None = None) -> pd.DataFrame:
    """Score `history` from the day `since` as a gateway would.

    Return one row for each score, with the columns of `damsight replay`.
    """
    readings = _to_readings(site, history)
    if since:
        readings = select_readings_since(site, readings, to_millis(since, site.timezone))
    parts = [
        batch.to_score_columns(site).to_arrays() for batch in Monitor(site, model).iter_batches(readings)
    ]
    arrays = map(np.concatenate, zip(*parts, strict=True))
    scores = pd.DataFrame(dict(zip(Score._fields, arrays, strict=False)), columns=list(Score._fields))
    return scores.assign(time=_to_datetime_index(site, scores["time"]))


def evaluate(
    site: Site,
    history: pd.DataFrame,
    origins: int | Sequence[date] = 2,
    seeds: int = 1,
    until: date | None = None,
    research: bool = False,
    **options: Any,
) -> backtest.Evaluation:
    """Backtest: train up to each origin with `seeds` seeds, and test on the later readings up to `until`.

    `origins` is a count or a list of dates, and `options` are those of `train`. `research` adds the rivals that
    need training. The result's `comparison`, `accuracy`, `bands`, `alarms`, `sensitivity` and `predictions`
    are DataFrames.
    """
    origin_times = (
        origins if isinstance(origins, int) else [to_end_millis(origin, site.timezone) for origin in origins]
    )
    return backtest.run_backtests(
        site,
        _to_readings(site, history),
        _build_options(site, until, options),
        origins=origin_times,
        seeds=seeds,
        research=research,
    )


def trends(site: Site, history: pd.DataFrame) -> pd.DataFrame:
    """Return each point's trend at equal loads: one row for each point, with the columns of the report's trend
    table.
    """
    review = review_data(site, _to_readings(site, history))
    review.log_changes()
    table = build_trend_table(site, analyse_trends(review.site, review.readings))
    return table.assign(
        **{name: _to_datetime_index(site, table[name].astype(float)) for name in ("since", "until", "first")}
    )


def what_if(
    site: Site,
    model: Model,
    loads: Mapping[str, float] | pd.DataFrame,
    on: date | None = None,
    lasting: timedelta | None = None,
    history: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Predict the points under hypothetical loads.

    Return one row for each point and time, with the columns of `damsight what-if`.

    `loads` is either a mapping of channel to value, which applies at the date `on` and has been constant for
    `lasting`, or a plan in the form of a history, which `history` precedes. Raise `WhatIfError` for any other
    combination of arguments.
    """
    if isinstance(loads, pd.DataFrame) and on is None and lasting is None:
        scenario = build_planned_scenario(
            site, model, _to_readings(site, loads), {} if history is None else _to_readings(site, history)
        )
    elif not isinstance(loads, pd.DataFrame) and on is not None and history is None:
        duration_millis = None if lasting is None else int(lasting.total_seconds() * SECOND)
        scenario = build_stated_scenario(site, model, to_millis(on, site.timezone), loads, duration_millis)
    else:
        raise WhatIfError(
            "stated loads need `on` and take no `history`, and a plan takes neither `on` nor `lasting`"
        )
    table = predict_scenario(site, model, scenario).points
    return table.assign(time=_to_datetime_index(site, table["time"]))


def _survey_history(site: Site, history: pd.DataFrame, until: date | None) -> list[DataFinding]:
    last = to_end_millis(until, site.timezone) if until else None
    return survey_data(site, _to_readings(site, history), last).findings


def _build_options(site: Site, until: date | None, options: dict[str, Any]) -> Options:
    return Options(until=to_end_millis(until, site.timezone) if until else None, **options)


def _to_datetime_index(site: Site, millis: pd.Index[Any] | pd.Series[Any]) -> pd.DatetimeIndex:
    return pd.to_datetime(millis.to_numpy(), unit="ms", utc=True).tz_convert(site.timezone)


def _to_readings(site: Site, history: pd.DataFrame) -> Readings:
    index = history.index
    if not isinstance(index, pd.DatetimeIndex) or index.hasnans:
        raise HistoryError("the history needs a DatetimeIndex with no missing time")
    if not (names := [name for name in history.columns if name in site.channels]) or len(set(names)) < len(
        names
    ):
        raise HistoryError(f"the history needs one column for each channel, such as {site.points[0]!r}")
    try:
        times = (
            (index if index.tz else index.tz_localize(site.timezone))
            .as_unit("ms")
            .astype(np.int64)
            .to_numpy()
        )
        columns = {name: history[name].to_numpy(np.float64, na_value=np.nan) for name in names}
    except ValueError as error:
        raise HistoryError(f"the history needs plain times and numbers: {error}") from None
    readings = {
        name: Series.from_arrays(times[is_present], values[is_present])
        for name, values in columns.items()
        if (is_present := ~np.isnan(values)).any()
    }
    return add_derived_readings(site, readings)
