"""The training examples: each point's readings with their factors, thinned to one per slot of time."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edge_runtime.errors import HistoryError
from edge_runtime.model.factors import VERSION, Factors, build_load_window
from edge_runtime.model.header import Shift
from edge_runtime.model.lags import LoadTrack, compute_span_edges
from edge_runtime.readings import Indices, Mask, Readings, Series, Times, Values, hash_times
from edge_runtime.scoring.calibration import compute_measurements
from edge_runtime.site.channels import Channel
from edge_runtime.site.file import Site
from edge_runtime.times import DAY, HOUR, YEAR, format_duration
from trainer.dataset.loads import choose_loads, compute_coverage_mask, estimate_spacing
from trainer.dataset.quantiles import compute_quantiles

# The slots in a record. More add little, since the errors of close readings are strongly correlated. On a large dam,
# the teachers' weights are pooled over many points, so that fewer suffice.
MAX_SLOTS, MIN_SLOTS, SLOT_BUDGET = 2000, 750, 50_000
MIN_READINGS = 20
MIN_RECORD_DURATION = 20 * DAY
WARM_UP_DURATION = 120 * DAY  # from the start of the level's record, its lags are mostly unknown
LEVEL_MEMORY = 60 * DAY  # time constant of the effect of a gap in the level on its lags
MAX_LEVEL_AGE = 20 * DAY  # a level reading is stale after this, or after twice its spacing if that is longer
HALF_WEIGHT_GAP_SHARE = 0.1  # with this share of the level's recent past unknown, a reading's weight is 0.5
KNOT_INTERVALS = 12  # in the record
BATCH_ROWS = 4096  # bounds the memory for building factors
_FLOW = re.compile(
    r"(?i)([mcd]?l|lt|[cd]?m\^?[3³]|ft\^?[3³]|gal) ?/ ?(s|sec|mi?n|h|hr|d|day)|lp[sm]|gpm|cfs|mgd"
)


@dataclass(frozen=True)
class PointRecord:
    """One point's history, calibrated."""

    name: str
    full_series: Series
    sample: Series  # at most one reading in each slot
    shifts: tuple[int, ...] | None  # the times of its lasting shifts, where the site file states them
    rebaselines: tuple[Shift, ...]  # those up to its last reading; a gateway adds the later ones itself
    floor: float | None  # the physical lower bound


@dataclass(frozen=True)
class Examples:
    """A site's training data: the factor definitions, the load tracks and each point's record.

    `slot` and `spacing` are in ms.
    """

    factors: Factors
    tracks: list[LoadTrack]
    slot: int
    records: list[PointRecord]
    unmodelled: dict[str, str]  # the reason, by point
    spacing: dict[str, int]  # by channel

    @property
    def level(self) -> LoadTrack | None:
        """The track of the reservoir level, or None if the site has none."""
        return self.tracks[0] if self.factors.level else None

    def get_sampled_matrix(self, times: Times, columns: int | slice = slice(None)) -> Values:
        """Return `columns` of the factor matrix from a cache that all points share.

        `times` must be times of the records' samples.
        """
        cached_times, matrix = self._sampled_matrix
        return np.asarray(matrix[np.searchsorted(cached_times, times), columns], np.float64)

    @cached_property
    def _sampled_matrix(self) -> tuple[Times, np.ndarray]:
        times = np.unique(np.concatenate([record.sample.times for record in self.records]))
        batches = np.array_split(times, len(times) // BATCH_ROWS + 1)
        return times, np.concatenate([self.compute_matrix(batch).astype(np.float32) for batch in batches])

    def compute_certainty(self, times: Times) -> Values:
        """Return the weight of a reading at each of `times`: one, or less after a gap in the level's record."""
        if not self.level:
            return np.ones(len(times))
        level, ages = self.level.series, compute_span_edges(self.factors.step)
        span_midpoints = times[:, None] - (ages[:-1] + ages[1:]) // 2
        index = level.find_latest_indices(span_midpoints)
        unknown = (index < 0) | (
            span_midpoints - level.times[index] > max(MAX_LEVEL_AGE, 2 * self.level.load.spacing)
        )
        return np.asarray(
            1 / (1 + (unknown @ np.diff(np.exp(-ages / LEVEL_MEMORY)) / HALF_WEIGHT_GAP_SHARE) ** 2)
        )

    def compute_window(self, times: Times) -> Values:
        """Return the lagged loads [time, span, load] at `times`."""
        return build_load_window(self.tracks, times)

    def compute_matrix(self, times: Times) -> Values:
        """Return the factors [time, factor] at `times`."""
        return self.factors.build_matrix(times, self.compute_window(times))

    @cached_property
    def columns(self) -> dict[str, Indices]:
        """The column indices of each group of factors in the matrix."""
        times = np.array([self.factors.first])
        widths = {
            name: group.shape[1]
            for name, group in self.factors.build_groups(times, self.compute_window(times)).items()
        }
        ends = np.cumsum(list(widths.values()))
        return {
            name: np.arange(end - width, end) for (name, width), end in zip(widths.items(), ends, strict=True)
        }


def filter_series(series: Series, mask: Mask) -> Series:
    """Return the readings of `series` where `mask` is true.

    If all are, no copy is made, since a large dam's readings fill much of the memory.
    """
    return series if mask.all() else series[mask]


def compute_reading_weights(times: Times) -> Values:
    """Return normalised weights by the interval that each reading represents, so that bursts do not outweigh years
    of regular readings.
    """
    gaps: Values = np.asarray(np.gradient(times)) if len(times) > 1 else np.ones(len(times))
    weights: Values = np.minimum(gaps, compute_quantiles(gaps, 0.75)) if len(gaps) else gaps
    return np.asarray(weights / max(weights.sum(), 1))


def build_examples(site: Site, raw: Readings) -> Examples:
    """Calibrate and thin the `raw` readings, choose the loads, and define the factors.

    Raise `HistoryError` if the level has no valid reading, or if no point has enough readings.
    """
    measured = {name: compute_measurements(site, name, raw) for name in site.channels}
    points = {name: measured[name] for name in site.points}
    for level in site.get_channels_with_role("level"):
        if not len(measured[level]):
            raise HistoryError(f"the level, {level}, has no valid reading in the training period")
        points = {name: _filter_by_level_coverage(series, measured[level]) for name, series in points.items()}
    unmodelled = {
        name: reason for name, series in points.items() if (reason := _explain_insufficient_data(series))
    }
    points = {name: series for name, series in points.items() if name not in unmodelled}
    if not points:
        name, reason = next(iter(unmodelled.items()))
        raise HistoryError(f"no point can be modelled; {name}, for one, has {reason}")

    first = min(int(series.times[0]) for series in points.values())
    last = max(int(series.times[-1]) for series in points.values())
    min_spacing = min(estimate_spacing(series, 0.5) for series in points.values())
    spacings = [estimate_spacing(measured[level], 0.5) for level in site.get_channels_with_role("level")]
    step = int(np.clip(max([min_spacing, *spacings]), HOUR, DAY))
    slot_count = min(max(SLOT_BUDGET // len(points), MIN_SLOTS), MAX_SLOTS)
    slot = step * -(-(last - first) // (step * slot_count))
    records = [_build_record(name, site.channels[name], series, slot) for name, series in points.items()]
    loads = choose_loads(site, measured, np.unique(np.concatenate([r.sample.times for r in records])))
    return Examples(
        factors=Factors(
            version=VERSION,
            step=step,
            loads=tuple(load for load, _ in loads),
            first=first,
            last=last,
            knots=_compute_knots(first, last),
        ),
        tracks=[LoadTrack(load, series, step) for load, series in loads],
        slot=slot,
        records=records,
        unmodelled=unmodelled,
        spacing={
            name: estimate_spacing(s.slice_period(last - 2 * YEAR))
            for name, s in measured.items()
            if len(s) > 1
        },
    )


def _compute_knots(first: int, last: int) -> tuple[int, ...]:
    """Return the time knots: evenly spaced, denser at the start, where a new dam settles fast, and at doubling
    distances after `last`.
    """
    gap = int(np.clip((last - first) / KNOT_INTERVALS, 10 * DAY, max(YEAR / 2, (last - first) / 40)))
    early, ahead = (first + gap // 4, first + gap // 2), (last + gap * 2**n for n in range(6))
    return tuple(sorted({*range(last, first - gap, -gap), *early, *ahead}))


def _build_record(name: str, channel: Channel, series: Series, slot: int) -> PointRecord:
    rebaselines = tuple(
        Shift(int(rebaseline.since), rebaseline.shift)
        for rebaseline in channel.rebaseline
        if rebaseline.since <= series.times[-1]
    )
    shifts = None if channel.shifts is None else tuple(map(int, channel.shifts))
    return PointRecord(
        name, series, _sample_one_per_slot(series, slot), shifts, rebaselines, _infer_floor(channel, series)
    )


def _infer_floor(channel: Channel, series: Series) -> float | None:
    """Return `channel.dry`, or zero for a flow, which is recognised by its unit.

    A flow with negative readings is bidirectional.
    """
    if channel.dry is None and is_flow_unit(channel.unit) and np.quantile(series.values, 0.01) >= 0:
        return 0.0
    return channel.dry


def _filter_by_level_coverage(series: Series, level: Series) -> Series:
    """Drop readings without a recent `level`, and in a long record those of the warm-up, whose unknown lags would
    bias the time term.
    """
    is_covered = compute_coverage_mask(level, series.times)
    if is_covered.any() and np.ptp(series.times[is_covered]) > 6 * WARM_UP_DURATION:
        series = series.slice_period(level.times[0] + WARM_UP_DURATION)
    return filter_series(series, is_covered[len(is_covered) - len(series) :])


def _explain_insufficient_data(series: Series) -> str:
    """Return the reason why `series` is too short to model, or an empty string."""
    if len(series) < MIN_READINGS:
        return f"{len(series)} valid readings with known loads, and needs {MIN_READINGS}"
    if np.ptp(series.times) < MIN_RECORD_DURATION:
        return (
            f"a record of {format_duration(int(np.ptp(series.times)))}, and needs "
            f"{format_duration(MIN_RECORD_DURATION)}"
        )
    return ""


def _sample_one_per_slot(series: Series, slot: int) -> Series:
    """Keep one reading in each slot, chosen by a hash of its time: no hour is favoured, and points that are scanned
    together agree.
    """
    hashes = hash_times(series.times)
    slots = series.times // slot
    starts = np.flatnonzero(np.diff(slots, prepend=slots[0] - 1))
    slot_minima = np.repeat(np.minimum.reduceat(hashes, starts), np.diff(starts, append=len(slots)))
    sample = series[hashes == slot_minima]
    return sample if len(sample) >= MIN_READINGS else series[:: max(1, len(series) // (2 * MIN_READINGS))]


def is_flow_unit(unit: str) -> bool:
    """Return whether `unit` is that of a flow, such as "l/s"."""
    return bool(_FLOW.fullmatch(unit.strip()))
