import math

import numpy as np
import pandas as pd
import pytest

from trainer.evaluation.metrics import (
    compute_accuracy,
    compute_band_metrics,
    compute_error_metrics,
    compute_geometric_mean,
    compute_rated_ratios,
)


def test_the_five_metrics_match_a_worked_example():
    results = compute_error_metrics(
        np.array([2.0, 4, 6, 8]), np.array([[3.0], [4], [4], [9]])
    )  # errors of 1, 0, -2 and 1
    assert {name: values[0] for name, values in results.items()} == pytest.approx(
        {"mse": 1.5, "rmse": 1.2247449, "mae": 1, "mape": 25 * (1 / 2 + 1 / 3 + 1 / 8), "r2": 0.7}
    )


@pytest.mark.parametrize(
    ("measured", "meaningful"),
    [([-3, 4], False), ([0, 4], False), ([0.01, 4], False), ([0, 0], False), ([-3, -4], True)],
)
def test_mape_is_undefined_for_readings_near_zero(measured, meaningful):
    assert (
        np.isfinite(compute_error_metrics(np.array(measured, float), np.ones((2, 1)))["mape"][0])
        == meaningful
    )


def test_a_constant_point_has_no_r2_and_no_ratio_to_a_perfect_hst():
    table = pd.DataFrame({"point": "dry", "measured": [0.1] * 3, "HST": 0.1 + 1e-14, "ours": 0.1001})
    row = compute_accuracy(table, ["HST", "ours"], ["point"]).set_index("method").loc["ours"]
    assert row.rmse == pytest.approx(1e-4)
    assert math.isnan(row.r2) and math.isnan(row.mse_over_hst)


def test_band_metrics_match_a_worked_example():
    table = pd.DataFrame(
        {
            "point": "a",
            "measured": [0.0, 1, 2, 9],
            "lower": [-1.0, 1, 0, 0],
            "upper": [1.0, 3, 4, 4],
            "HST": [2.0, -1, 4, 7],
            "status": ["normal", "unrated", "unrated", "alarm"],
        }
    )
    assert compute_band_metrics(table, ["point"]).iloc[0, 1:].to_dict() == pytest.approx(
        {
            "readings": 4,
            "inside": 0.75,
            "width": 3,
            "width_over_hst": 3 / 7.84,
            "in_alarm": 0.25,
            "unrated": 0.5,
        }
    )


def test_the_geometric_mean_ignores_nan():
    assert compute_geometric_mean(pd.Series([0.25, np.nan, 1.0])) == pytest.approx(0.5)
    assert math.isnan(compute_geometric_mean(pd.Series([np.nan])))


def test_unrated_readings_do_not_flatter_the_ratio():
    def build_rows(point, count, status, hst):
        return pd.DataFrame(
            {"point": point, "status": status, "measured": [1.0] * count, "HST": hst, "ours": 2.0}
        )

    table = pd.concat(
        [
            build_rows("weir", 10, "normal", 3.0),
            build_rows("weir", 90, "unrated", 100.0),
            build_rows("flooded", 9, "normal", 100.0),
        ]
    )
    assert compute_rated_ratios(table, ["HST", "ours"]).to_dict("index") == {"weir": {"HST": 1, "ours": 0.25}}
