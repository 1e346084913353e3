"""Decomposes a model's `expected` by running its graph repeatedly, enabling one more kind of factor each time."""

import numpy as np
import pandas as pd

from edge_runtime.model.factors import build_load_window
from edge_runtime.model.file import Model
from edge_runtime.model.header import sum_shifts
from edge_runtime.model.lags import LoadTrack
from edge_runtime.readings import Series, Times, Values
from edge_runtime.site.loads import KINDS

# The part for each kind of factor, in the order in which the kinds are enabled.
_LOAD_PARTS = tuple(traits.part for traits in KINDS.values())
PART_BY_FACTOR_KIND = {"time": "irreversible"} | {part: part for part in _LOAD_PARTS}
PARTS = ("constant", *_LOAD_PARTS, "network", "irreversible")


def split_into_parts(model: Model, tracks: list[LoadTrack], times: Times) -> pd.DataFrame:
    """Return one row per point and each of `times` from its first reading on.

    The `PARTS` columns sum to `expected`.

    The network mixes all loads and the season, so it is a separate part; the date is not among its inputs. On a
    nonlinear scale the effects are not additive, so the factors start at their means, and each part is the change
    when one more kind takes its actual values. The date comes first, so that no load enters its part. Reversible
    parts have zero mean over the training period. The irreversible part, which includes any lasting shifts, starts
    at zero.
    """
    factors, graph, window = model.header.factors, model.graphs["expected"], build_load_window(tracks, times)
    groups, sequence = factors.build_groups(times, window), factors.build_sequence(times, window)
    matrix = np.hstack(list(groups.values()))
    kinds = np.concatenate([[name.split()[0]] * group.shape[1] for name, group in groups.items()])

    def predict_expected(table: Values) -> Values:
        return graph(factors=table, sequence=sequence)[:, 0]

    partial_matrix = np.tile(matrix.mean(axis=0), (len(times), 1))
    outputs, total = {"network": predict_expected(0 * matrix)}, predict_expected(partial_matrix)
    constant = total - outputs["network"]
    for kind, part in PART_BY_FACTOR_KIND.items():
        partial_matrix[:, kinds == kind] = matrix[:, kinds == kind]
        previous_total, total = total, predict_expected(partial_matrix)
        outputs[part] = total - previous_total

    tables = []
    for column, point in enumerate(model.header.points):
        rows = np.flatnonzero(times >= point.first)
        shifts = sum_shifts(point.shifts, times[rows])
        parts = pd.DataFrame({part: values[rows, column] * point.scale for part, values in outputs.items()})
        parts["irreversible"] += shifts
        datum = parts.head(max(int(np.sum(times[rows] <= point.last)), 1)).mean()
        datum["irreversible"] = parts["irreversible"].head(1).mean()
        table = (parts - datum).assign(
            time=times[rows],
            point=point.name,
            constant=constant[rows, column] * point.scale + point.mean + datum.sum(),
            expected=total[rows, column] * point.scale + point.mean + shifts,
        )
        tables.append(table[["time", "point", "expected", *PARTS]])
    return pd.concat(tables, ignore_index=True)


def correct_readings(model: Model, tracks: list[LoadTrack], series: Series, parts: pd.DataFrame) -> Values:
    """Return `series` minus the constant and the reversible parts.

    `parts` is the point's rows from `split_into_parts`.
    """
    factors, window = model.header.factors, build_load_window(tracks, series.times)
    column = [point.name for point in model.header.points].index(parts["point"].iloc[0])
    outputs = model.graphs["expected"](
        factors=factors.build_matrix(series.times, window),
        sequence=factors.build_sequence(series.times, window),
    )
    point = model.header.points[column]
    residuals = series.values - outputs[:, 0, column] * point.scale - point.mean
    smooth_trend = parts["irreversible"].to_numpy() - sum_shifts(point.shifts, parts["time"].to_numpy())
    return np.asarray(residuals + np.interp(series.times, parts["time"], smooth_trend))
