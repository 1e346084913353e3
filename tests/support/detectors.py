"""Synthetic evidence for the detectors. Readings are a day apart, and every standard deviation is one."""

from types import SimpleNamespace

import numpy as np

from edge_runtime.model.header import Noise, Thresholds
from edge_runtime.scoring.detectors.detector_set import run_detectors
from edge_runtime.scoring.detectors.interface import Evidence
from edge_runtime.scoring.grouped_series import GroupedSeries
from edge_runtime.scoring.noise import as_columns
from edge_runtime.site.channels import Channel
from edge_runtime.times import DAY

LIMITS = Thresholds(
    step_watch=4, step=6, leap=9, drift_watch=2, drift=3, gross=5, extreme=20, lasting=3 * DAY
)
NOISE = Noise(white=1, fading=0, wander=0, level=0, walk=0, slope=0, gain=0, delayed_gain=0, pace=0)
POINT = SimpleNamespace(thresholds=LIMITS, noise=NOISE, resolution=0.01, resting=())
CHANNEL = Channel(role="point", unit="m")


def make_evidence(residuals, **overrides):
    """Build evidence whose prediction is the previous residual, and whose moving average is zero."""
    residuals = np.array(residuals, float)
    one, values = np.ones(len(residuals)), overrides.pop("value", residuals)
    columns = {
        "point_index": 0,
        "time": np.arange(len(one)) * DAY,
        "gap": DAY,
        "value": values,
        "filling": 0,
        "moving_average": 0,
    }
    columns |= dict.fromkeys(
        ("load_variance_share", "is_level_unknown", "is_level_missing", "is_high_water"), 0
    ) | {"interval": DAY}
    columns |= dict.fromkeys(("residual_change", "value_change"), np.diff(residuals, prepend=0))
    columns |= dict.fromkeys(("residual", "observed", "daily_mean", "change"), residuals)
    columns |= dict.fromkeys(("sigma", "spread", "is_significant", "forecast_std"), 1)
    columns |= {"error": np.diff(residuals, prepend=0), "is_flat": np.diff(values, prepend=np.nan) == 0}
    dtypes = dict.fromkeys(("point_index", "time", "gap", "interval"), int)
    dtypes |= {name: bool for name in columns if name.startswith("is_") or name == "filling"}
    return Evidence(
        **{
            name: (one * column).astype(dtypes.get(name, float))
            for name, column in (columns | overrides).items()
        }
    )


def run_detector_set(residuals, channel=CHANNEL, **overrides):
    """Run all detectors on `residuals`, and return the findings by row."""
    groups = GroupedSeries(np.zeros(len(residuals), int), 1)
    return dict(
        run_detectors(
            make_evidence(residuals, **overrides), as_columns([LIMITS]), groups, [(POINT, channel)], {}
        )
    )
