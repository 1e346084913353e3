"""Scores a test period as a gateway would: with the scoring core and the exported model."""

from dataclasses import dataclass, replace

import msgspec
import numpy as np
import pandas as pd
import torch

from edge_runtime.model.file import Model
from edge_runtime.model.tokens import FEATURES, TOKENS
from edge_runtime.readings import Indices, Readings
from edge_runtime.scoring.batch import Batch
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.scoring.score import NORMAL, Finding, Score
from edge_runtime.site.file import Site
from trainer.pkma.dataset import ForecastDataset
from trainer.replay import select_readings_since


@dataclass
class Alarm:
    """A run of one point's readings in alarm. An invalid reading does not end it."""

    point: str
    first: int
    last: int
    cause: str  # `cause` and `reason` are those of the first reading
    reason: str
    readings: int = 0
    cleared: bool = False


@dataclass(frozen=True)
class ScoringResult:
    """The scores, forecast inputs and alarms of one run of the scoring core."""

    scores: dict[str, pd.DataFrame]  # by point, for the selected readings
    forecast_dataset: ForecastDataset  # the zone forecast's inputs for the same readings, in their order
    alarms: list[Alarm]  # on all readings


def score_after_origin(
    site: Site, model: Model, readings: Readings, origin: int, selected: Readings
) -> ScoringResult:
    """Score `readings` as a gateway that starts just after `origin` would, retaining the `selected` ones."""
    return score_selected_readings(site, model, select_readings_since(site, readings, origin + 1), selected)


def score_selected_readings(
    site: Site, model: Model, readings: Readings, selected: Readings
) -> ScoringResult:
    """Score all `readings`, but retain only the `selected` ones and run the forecast network only on those."""
    sizes = [len(series) for series in selected.values()]
    offsets = dict(zip(selected, np.cumsum([0, *sizes]).tolist(), strict=False))
    columns = np.repeat(np.array([model.columns[name] for name in selected], np.int64), sizes)
    wins = np.array([point.forecasting.wins for point in model.header.points])[columns]
    numbers, (plain, unit) = np.zeros((5, sum(sizes))), np.zeros((2, sum(sizes)))
    tokens = np.zeros((sum(sizes), TOKENS, FEATURES), np.float32)
    status = np.full(sum(sizes), "normal", object)
    alarms: list[Alarm] = []
    active_alarms: dict[str, Alarm] = {}
    for batch in Monitor(site, _enable_all_forecast_inputs(model)).iter_batches(readings):
        verdicts = batch.merge_findings()
        _track_alarms(site, batch, verdicts, alarms, active_alarms)
        rows, output_indices = _find_selected_rows(batch, selected, offsets)
        if batch.build_forecast_input and len(rows):
            forecast_inputs = batch.build_forecast_input(rows)
            if network := model.graphs.get("forecast"):
                batch.forecast[rows] = forecast_inputs._replace(
                    has_past=forecast_inputs.has_past & wins[output_indices]
                ).compute_forecasts(network)
            plain[output_indices], unit[output_indices], tokens[output_indices] = (
                forecast_inputs.plain,
                forecast_inputs.unit,
                forecast_inputs.tokens,
            )
            numbers[:, output_indices] = batch.stack_numbers()[:, rows]
            status[output_indices] = [verdicts.get(row, NORMAL).status for row in rows.tolist()]

    times = np.concatenate([series.times for series in selected.values()])
    table = pd.DataFrame(
        {
            "time": times,
            "point": np.repeat(list(selected), sizes),
            **dict(zip(Score._fields[2:7], numbers, strict=True)),
            "status": status,
        }
    )
    scores = {
        name: table[offset : offset + len(selected[name])].reset_index(drop=True)
        for name, offset in offsets.items()
    }
    dataset = ForecastDataset(columns, times, numbers[0], plain, unit, torch.from_numpy(tokens))
    return ScoringResult(scores, dataset, sorted(alarms, key=lambda alarm: (alarm.first, alarm.point)))


def _find_selected_rows(batch: Batch, selected: Readings, offsets: dict[str, int]) -> tuple[Indices, Indices]:
    """Return the rows of `batch` that are in `selected`, and their indices in the concatenation of `selected`."""
    rows, output_indices = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for name in batch.rows.keys() & selected.keys():
        span = batch.rows[name]
        times = batch.times[span.start : span.stop]
        series_indices = np.arange(*selected[name].times.searchsorted([times[0], times[-1] + 1]))
        rows.append(span.start + times.searchsorted(selected[name].times[series_indices]))
        output_indices.append(offsets[name] + series_indices)
    return np.concatenate(rows), np.concatenate(output_indices)


def _track_alarms(
    site: Site,
    batch: Batch,
    verdicts: dict[int, Finding],
    alarms: list[Alarm],
    active_alarms: dict[str, Alarm],
) -> None:
    alarmed_points = batch.points[[row for row, verdict in verdicts.items() if verdict.status == "alarm"]]
    for point in (active_alarms.keys() & batch.rows) | {
        site.points[point_index] for point_index in alarmed_points.tolist()
    }:
        rows = batch.rows[point]
        for row, time in zip(rows, batch.times[rows.start : rows.stop].tolist(), strict=True):
            status, cause, reason = verdicts.get(row, NORMAL)
            if status == "alarm":
                if point not in active_alarms:
                    active_alarms[point] = Alarm(point, time, time, cause, reason)
                    alarms.append(active_alarms[point])
                active_alarms[point].last = time
                active_alarms[point].readings += 1
            elif status != "fault" and point in active_alarms:
                active_alarms.pop(point).cleared = True


def _enable_all_forecast_inputs(model: Model) -> Model:
    """Return a copy of `model` that builds forecast inputs for every point and has no forecast network.

    A gateway builds them only for the points where the network won in validation.
    """
    points = tuple(
        msgspec.structs.replace(point, forecasting=msgspec.structs.replace(point.forecasting, wins=True))
        for point in model.header.points
    )
    header = msgspec.structs.replace(model.header, points=points)
    return replace(model, header=header, graphs={"expected": model.graphs["expected"]})
