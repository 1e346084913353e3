"""Error and band metrics, from a table of predictions with one row per reading and one column per method."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from edge_runtime.readings import Values
from edge_runtime.scoring.noise import BAND

MAPE_MIN_RATIO = 0.1  # MAPE needs every reading to exceed this fraction of the largest
MIN_RATED_READINGS = 10  # with fewer, a point has no ratio on its rated readings
RELATIVE_TOLERANCE = 1e-9  # an error below this fraction of the readings is rounding error


def compute_error_metrics(measured: Values, predicted: Values) -> dict[str, Values]:
    """Return MSE, RMSE, MAE, MAPE and R² (the paper's equations 31 to 34) for each column of `predicted`.

    `predicted` has shape [reading, method]. MAPE is NaN if `measured` comes near zero, and R² if it is constant.
    """
    errors, undefined = predicted - measured[:, None], np.full(predicted.shape[1], np.nan)
    mse = np.mean(errors**2, axis=0)
    has_mape = (measured * np.sign(measured[0])).min() > MAPE_MIN_RATIO * np.abs(measured).max()
    return {
        "mse": mse,
        "rmse": np.sqrt(mse),
        "mae": np.mean(np.abs(errors), axis=0),
        "mape": 100 * np.mean(np.abs(errors / measured[:, None]), axis=0) if has_mape else undefined,
        "r2": 1 - mse / measured.var() if np.ptp(measured) else undefined,
    }


def compute_accuracy(
    predictions: pd.DataFrame, methods: Sequence[str], group_columns: list[str]
) -> pd.DataFrame:
    """Return the error metrics and the MSE relative to HST's, with one row per group and method."""

    def summarise_group(group: pd.DataFrame) -> pd.DataFrame:
        table = pd.DataFrame(
            {"readings": len(group)}
            | compute_error_metrics(group["measured"].to_numpy(), group[list(methods)].to_numpy()),
            pd.Index(methods, name="method"),
        )
        return table.assign(mse_over_hst=table["mse"] / _compute_hst_rmse(group) ** 2)

    return predictions.groupby(group_columns, sort=False).apply(summarise_group).reset_index()


def compute_rated_ratios(predictions: pd.DataFrame, methods: Sequence[str]) -> pd.DataFrame:
    """Return each method's MSE over HST's on the rated readings, with a row per point and a column per method.

    HST fails worst at the unfamiliar loads for which a gateway gives no verdict, so those readings would flatter the
    other methods. A point is omitted if it has under `MIN_RATED_READINGS` rated readings, or if HST is exact.
    """
    ratios = {
        point: group[list(methods)].sub(group["measured"], axis=0).pow(2).mean()
        / _compute_hst_rmse(group) ** 2
        for point, group in predictions[predictions["status"] != "unrated"].groupby("point", sort=False)
        if len(group) >= MIN_RATED_READINGS
    }
    return pd.DataFrame(ratios, index=pd.Index(methods), dtype=float).T.dropna(how="all")


def compute_band_metrics(predictions: pd.DataFrame, group_columns: list[str]) -> pd.DataFrame:
    """Return the band's coverage and width, and the fractions of alarm and unrated readings, per group.

    `width_over_hst` is relative to a 95% band around HST, computed from HST's RMSE on the same readings.
    """

    def summarise_group(group: pd.DataFrame) -> pd.Series[float]:
        width = (group["upper"] - group["lower"]).mean()
        return pd.Series(
            {
                "readings": len(group),
                "inside": group["measured"].between(group["lower"], group["upper"]).mean(),
                "width": width,
                "width_over_hst": width / (2 * BAND * _compute_hst_rmse(group)),
                "in_alarm": (group["status"] == "alarm").mean(),
                "unrated": (group["status"] == "unrated").mean(),
            }
        )

    return (
        predictions.groupby(group_columns, sort=False)
        .apply(summarise_group)
        .reset_index()
        .astype({"readings": int})
    )


def compute_geometric_mean(ratios: pd.Series[float]) -> float:
    """Return the geometric mean of the positive `ratios`, ignoring NaN. The result is NaN if there are none."""
    return float(np.exp(ratios[ratios > 0].map(np.log).mean()))


def _compute_hst_rmse(group: pd.DataFrame) -> float:
    """Return HST's RMSE, or NaN if HST is exact (as on a constant point), where a ratio to it would be meaningless."""
    measured = group["measured"].to_numpy()
    rmse = float(np.sqrt(np.mean((group["HST"].to_numpy() - measured) ** 2)))
    return rmse if rmse > RELATIVE_TOLERANCE * np.abs(measured).max() else np.nan
