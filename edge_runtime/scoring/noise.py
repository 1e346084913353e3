"""The statistical model of a point's residual, which is its reading less `expected`.

    residual = level + fading + wander + load error + white noise

`Noise`, in the model file, gives the size of each part. The band is the spread that the model gives to a residual
when it knows no reading. The Kalman filter (`kalman`) is the same model once it does.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import msgspec
import numpy as np

from edge_runtime.model.header import Noise, Point
from edge_runtime.readings import Indices, Values
from edge_runtime.times import DAY, YEAR

BAND = 1.96  # standard deviations on each side of `expected`

# The time constants are the same for all points: fitting them as well gained nothing on real records.
FADING_TIME = 15 * DAY
WANDER_TIME = 45 * DAY
GAIN_TIME = 120 * DAY
LOAD_ERROR_TIME = 300 * DAY
DELAY_TIME = 2 * DAY  # of the part of a response that comes late

# For a first filling:
MIN_ERROR_SHARE, MAX_WHITE_SHARE = 0.25, 0.7  # of a plain forecast's error, where white noise counts twice
DIFFUSE_PRIOR_SCALE = 1e5  # the first reading may be anywhere
CREEP_SHARE = 0.3  # of the random walk, goes on in the same direction
UNSEEN_GAIN = 0.5  # of the random walk, for each metre: the water may not have reached the point yet
GAIN_UNCERTAINTY = 1.4  # of the gain at the end of training: a dam responds more as it fills
DELAYED_SHARE, PACE_SHARE = 0.5, 0.1  # of the gain's uncertainty

type Columns = Mapping[str, Values]  # the fields of many records, by name


def as_columns(records: Sequence[msgspec.Struct]) -> Columns:
    """Convert structs of one type, with numeric fields, to one float array per field."""
    table = np.array([msgspec.structs.astuple(record) for record in records], np.float64)
    return dict(zip(records[0].__struct_fields__, np.ascontiguousarray(table.T), strict=True))


class _SelectedColumns(Mapping[str, Values]):
    """The lazy result of `select_columns`. Most callers read only a few of the columns."""

    def __init__(self, columns: Columns, indices: Indices) -> None:
        self._columns, self._indices = columns, indices
        self._selected: dict[str, Values] = {}

    def __getitem__(self, name: str) -> Values:
        if name not in self._selected:
            self._selected[name] = self._columns[name].take(self._indices, -1)
        return self._selected[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


def select_columns(columns: Columns, indices: Indices) -> Columns:
    """Return the entries of each column at `indices`, along its last axis. A column is gathered on first use."""
    return _SelectedColumns(columns, indices)


def compute_white_variance(noise: Columns, expected: Values) -> Values:
    """Return the variance of single readings, which may grow with `expected`, as that of a flow does."""
    return noise["white"] ** 2 + (noise["growth"] * np.maximum(expected - noise["base"], 0)) ** 2


def compute_load_error(noise: Columns, model_std: Values, load_sigma: Values | float) -> Values:
    """Return the standard deviation of the error from the teachers' disagreement, `model_std`, and unfamiliar
    loads.
    """
    return np.sqrt((noise["doubt"] * model_std) ** 2 + (load_sigma / noise["margin"]) ** 2)


def compute_level_variance(noise: Columns, years: Values | float) -> Values:
    """Return the variance that the level adds over `years`, by its random walk and the time term's slope error."""
    return noise["walk"] ** 2 * years + (noise["slope"] * years) ** 2


def compute_transient_variance(noise: Columns, white: Values, load_std: Values) -> Values:
    """Return the total variance of the white noise, the fading and wander components, and the load error."""
    return white + noise["fading"] ** 2 + noise["wander"] ** 2 + load_std**2


def compute_band_sigma(noise: Columns, white: Values, load_std: Values, years: Values) -> Values:
    """Return the band's standard deviation at a distance of `years` from the point's training period."""
    transient = compute_transient_variance(noise, white, load_std)
    level = noise["level"] ** 2 + compute_level_variance(noise, years)
    return np.sqrt(noise["margin"] ** 2 * transient + noise["level_margin"] ** 2 * level)


def estimate_filling_noise(point: Point) -> Noise:
    """Estimate the noise model of the readings themselves during a first filling, when `expected` is unreliable.

    A few weeks of readings are too few to fit it. So the typical error of a plain forecast is divided between white
    noise and a random walk, and the other components follow from those. The gains are per metre of level.
    """
    scale, spacing = point.forecasting.scale, max(point.forecasting.spacing, DAY)
    white = min(max(point.noise.margin * point.noise.white, MIN_ERROR_SHARE * scale), MAX_WHITE_SHARE * scale)
    walk = max(math.sqrt(scale**2 - 2 * white**2), MIN_ERROR_SHARE * scale)
    gain = math.hypot(UNSEEN_GAIN * walk, GAIN_UNCERTAINTY * point.forecasting.gain)
    return Noise(
        white=white,
        fading=0.0,
        wander=CREEP_SHARE * walk * WANDER_TIME / spacing,
        level=DIFFUSE_PRIOR_SCALE * scale,
        walk=walk * math.sqrt(YEAR / spacing),
        slope=0.0,
        gain=gain,
        delayed_gain=DELAYED_SHARE * gain,
        pace=PACE_SHARE * gain,
    )
