"""A load's history as means over 16 spans, from the model's step back to most of a year.

A reading represents the step that ends at its timestamp, so more frequent readings enter as a trailing mean. A
prediction uses no reading later than its own time, and none older than `LOAD_MEMORY`.

A daily mean that is stamped with the start of its day extends past the point's reading. Where more frequent
readings replace it, the spans are shifted forward by the same `lead`, and the future part is assumed to repeat the
previous day.
"""

from functools import cache

import msgspec
import numpy as np

from edge_runtime.readings import Indices, Integers, Series, Times, Values
from edge_runtime.site.loads import KINDS, Kind, LoadKind
from edge_runtime.times import DAY, NEVER, YEAR

SPANS = 16
MAX_LAG = 350 * DAY  # where the oldest span ends
MAX_INTERPOLATED_GAP = 35 * DAY  # the longest gap between two readings that is interpolated
LOAD_MEMORY = 400 * DAY  # `MAX_LAG`, one interpolated gap, and the look-back of the load checks
MAX_HOLD_TIME = 7 * DAY  # the longest that a reading counts as the current value
# Areas are summed as integers, so that a mean does not depend, even by rounding, on where the history starts.
FIXED_POINT_SCALE, MAX_DEPARTURE = 2**16, 200


class Load(msgspec.Struct, frozen=True, kw_only=True):
    """The trained statistics of one load, in its calibrated unit."""

    channel: str
    kind: Kind
    usual: tuple[float, ...]  # a mean and four harmonic coefficients; used where there are no readings
    scale: float
    low: float
    high: float
    spacing: int  # between readings; nine gaps in ten are no longer
    jump: float  # the largest plausible change between readings a day apart
    rest: int | None = None  # the longest plausible time at one constant value
    toe: float | None = None
    total: bool = False
    lead: int = 0  # how long after a point's reading the daily mean ended that training paired it with

    @property
    def traits(self) -> LoadKind:
        """The properties of this load's kind."""
        return KINDS[self.kind]

    def compute_climatology(self, times: Times) -> Values:
        """Return the load's seasonal mean at each of `times`."""
        return np.asarray(self.usual[0] + compute_harmonics(times) @ self.usual[1:])


def compute_harmonics(times: Times) -> Values:
    """Return [time, 4]: the sine and cosine of the annual and of the semi-annual cycle."""
    angle = 2 * np.pi * (times % YEAR) / YEAR
    return np.column_stack([np.sin(angle), np.cos(angle), np.sin(2 * angle), np.cos(2 * angle)])


@cache
def compute_span_edges(step: int) -> Times:
    """Return [SPANS + 1] ages from zero to `MAX_LAG`, in multiples of `step` that grow geometrically."""
    edges = [0, 1]
    for remaining_count in range(SPANS - 1, 0, -1):
        edges.append(
            max(edges[-1] + 1, int(edges[-1] * (MAX_LAG // step / edges[-1]) ** (1 / remaining_count) + 1e-6))
        )
    return np.array([edge * step for edge in edges])


class LoadTrack:
    """One load's departure from its climatology, in units of its scale, integrated for fast span means."""

    def __init__(self, load: Load, series: Series, step: int, earlier: LoadTrack | None = None) -> None:
        """Integrate `series`. An `earlier` track of the same load supplies the climatology for shared leading
        times.
        """
        self.load, self.series, self._step = load, series, step
        gaps = np.minimum(np.diff(series.times, prepend=NEVER), 2 * LOAD_MEMORY)
        values = series.values if load.toe is None else np.maximum(series.values, load.toe)
        if load.total:
            values = values * DAY / np.where(gaps > MAX_INTERPOLATED_GAP, DAY, gaps)
        cached_climatology = earlier._get_cached_climatology(series.times) if earlier else np.empty(0)
        self._climatology: Values = np.concatenate(
            [cached_climatology, load.compute_climatology(series.times[len(cached_climatology) :])]
        )
        self._departures = np.rint(
            np.clip((values - self._climatology) / load.scale, -MAX_DEPARTURE, MAX_DEPARTURE)
            * FIXED_POINT_SCALE
        )
        # Between a reading's own step and the previous reading, the load is linear from `_near_value` to
        # `far_value`. A level persists across a gap. Weather does not, so across a long gap it is the climatology.
        is_interpolated = gaps <= MAX_INTERPOLATED_GAP
        gap_weight = (
            1.0
            if load.traits.persists
            else np.where(is_interpolated, np.minimum(1, max(MAX_HOLD_TIME, load.spacing) / gaps), 0)
        )
        self._near_value = self._departures * gap_weight
        far_value = (
            np.where(is_interpolated & (not load.total), np.roll(self._departures, 1), self._departures)
            * gap_weight
        )
        self._slope = (far_value - self._near_value) / np.maximum(gaps - step, 1)
        areas = self._integrate_before(np.arange(len(series)), gaps)
        self._cumulative_area = np.cumsum(areas)
        self.resume_times = series.times[~is_interpolated]  # the first reading after each long gap

    def _get_cached_climatology(self, times: Times) -> Values:
        """Return the climatology for the longest prefix of `times` that matches this track's times."""
        start = self.series.times.searchsorted(times[0]) if len(times) else 0
        track_times = self.series.times[start : start + len(times)]
        return self._climatology[
            start : start + np.append(track_times == times[: len(track_times)], False).argmin()
        ]

    def compute_span_means(self, times: Times) -> Values:
        """Return [time, SPANS], latest span first. Rows are zero where the load has no reading within `MAX_LAG`."""
        if not len(self.series):
            return np.zeros((len(times), SPANS))
        timestamps, latest = self.series.times, self.series.find_latest_indices(times)[:, None]
        edges = compute_span_edges(self._step)
        end = np.maximum(
            timestamps[latest], times[:, None] - min(MAX_HOLD_TIME, max(self._step, self.load.spacing))
        )
        now = np.minimum(end, times[:, None])
        if self.load.lead:
            is_frequent = (latest > 0) & (
                timestamps[latest] - timestamps[np.maximum(latest - 1, 0)] <= self._step // 2
            )
            lead = is_frequent * self.load.lead
            area = self._integrate_until(np.minimum(now + lead - edges, now), latest)
            area[:, :1] += self._forecast_integral(now, lead, latest)
        else:
            area = self._integrate_until(now - edges, latest)
        present = (latest >= 0) & (times[:, None] - timestamps[latest] <= MAX_LAG)
        return np.where(present, -np.diff(area) / (np.diff(edges) * FIXED_POINT_SCALE), 0.0)

    def _integrate_until(self, until: Times, latest: Indices) -> Integers:
        """Return the integral up to `until`, using the readings up to index `latest`."""
        timestamps = self.series.times
        measured_until = np.minimum(until, timestamps[latest])
        index = np.searchsorted(timestamps, measured_until)
        area = self._cumulative_area[index] - self._integrate_before(
            index, timestamps[index] - measured_until
        )
        extrapolated_area = (until - measured_until) * self._departures[latest].astype(np.int64)
        return np.asarray(area + extrapolated_area * self.load.traits.persists)

    def _forecast_integral(self, now: Times, lead: Times, latest: Indices) -> Integers:
        """Forecast the integral over `lead`: that of one step earlier, plus, for a level, its rise since then."""
        before = now - self._step
        rise = self._departures[latest] - (
            self._integrate_until(before, latest) - self._integrate_until(before - 1, latest)
        )
        repeated = self._integrate_until(before + lead, latest) - self._integrate_until(before, latest)
        return np.asarray(repeated + lead * rise.astype(np.int64) * (self.load.kind == "level"))

    def _integrate_before(self, index: Indices, duration: Times) -> Integers:
        """Return the integral over the `duration` that ends at reading `index`."""
        beyond = np.maximum(duration - self._step, 0)
        area = (duration - beyond) * self._departures[index] + beyond * (
            self._near_value[index] + self._slope[index] * beyond / 2
        )
        return np.asarray(area, np.int64)
