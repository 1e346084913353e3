"""The full review that `check-data` shows: what `review_data` applies, and what is only reported."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.ndimage import find_objects, label, median_filter
from threadpoolctl import threadpool_limits

from edge_runtime.errors import HistoryError
from edge_runtime.readings import Mask, Readings, Series, Values, slice_readings
from edge_runtime.site.channels import Channel
from edge_runtime.site.file import Site
from edge_runtime.times import format_duration
from trainer.data_review.baseline import (
    MIN_READINGS,
    SECOND_DIFFERENCE_TO_STD,
    Baseline,
    estimate_white_noise,
)
from trainer.data_review.finding import DataFinding, FindingKind, compute_harm
from trainer.data_review.outages import find_outage_ends
from trainer.data_review.review import DataReview, describe_shift, review_data, sort_findings
from trainer.dataset.loads import estimate_spacing
from trainer.dataset.table import build_examples
from trainer.history.draft.duplicates import find_duplicates
from trainer.hst.outliers import find_spikes
from trainer.hst.point_fit import PointFit, clean_points
from trainer.networks.loop import choose_device
from trainer.trends.loads import LoadTerms, build_load_terms, get_plausible_measurements

ERRATIC_WINDOW = 11  # readings, over which the noise is measured
ERRATIC_FACTOR = 5.0  # times the point's usual white noise
# This share of an erratic period's changes reverse: white noise has 2/3, and a flood far fewer.
MIN_REVERSAL_SHARE = 0.45
# Nominal errors in standard deviations, which rank the defects that make no reading wrong.
GAP_ERROR, DUPLICATE_ERROR = 0.5, 1.0


def survey_data(site: Site, raw_readings: Readings, last: int | None = None) -> DataReview:
    """Return the result of `review_data` on the readings up to the time `last`, with findings added for erratic
    periods, gaps, duplicate channels, and the spikes and shifts that training finds.
    """
    review = review_data(site, slice_readings(raw_readings, last=last))
    # A calibration must not reach readings that were not reviewed.
    continued_names = slice_readings(raw_readings, last + 1).keys() if last is not None else ()
    reviewed = [replace(f, is_ongoing=False) if f.channel in continued_names else f for f in review.findings]
    measured = {
        name: series
        for name in (*site.loads, *site.points)
        if len(series := get_plausible_measurements(review.site, name, review.readings))
    }
    findings = [*reviewed, *_find_duplicate_channels(measured)]
    for name in measured:
        # Excluded readings were taken, so they leave no gap.
        findings += _find_gaps(name, review.readings[name])
    with threadpool_limits(1, "blas"), suppress(HistoryError):  # too few readings to fit any point
        findings += _find_fit_defects(review, measured)
    return DataReview(sort_findings(findings), review.site, review.readings)


def _find_fit_defects(review: DataReview, measured: Readings) -> Iterator[DataFinding]:
    site = review.site
    examples, loads = build_examples(site, review.readings), build_load_terms(site, review.readings)
    for track in examples.tracks:
        name = track.load.channel
        series = measured[name]
        is_rejected = ~np.isin(series.times, track.series.times)
        errors = series.values - np.interp(series.times, track.series.times, track.series.values)
        yield from _describe_spikes(name, site.channels[name], series, is_rejected, errors, track.load.scale)
    assert loads, "`build_examples` has found a level, if the site has one"
    for fit in clean_points(examples, choose_device("cpu")):
        yield from _find_point_defects(site.channels[fit.record.name], measured[fit.record.name], fit, loads)


def _find_point_defects(
    channel: Channel, series: Series, fit: PointFit, loads: LoadTerms
) -> Iterator[DataFinding]:
    name, series = fit.record.name, series[loads.is_level_known(series.times)]
    if len(series) < MIN_READINGS:
        return
    baseline = Baseline(series, loads, fit.resolution, [shift.time for shift in fit.shifts])
    residuals = series.values - baseline.predict_values(series.times)
    if channel.shifts is None:
        rebaseline_times = {entry.since for entry in channel.rebaseline}
        for shift in fit.shifts:
            if shift.time not in rebaseline_times and shift.time <= series.times[-1]:
                yield describe_shift(name, channel, series, shift, baseline.scatter)

    # Training examines one reading in each time slot, and so the others are tested here.
    is_unexamined = ~np.isin(series.times, fit.record.sample.times)
    is_spike = np.isin(series.times, fit.spikes) | (is_unexamined & find_spikes(residuals, fit.resolution))
    usual_noise = max(estimate_white_noise(residuals), fit.resolution)
    for period in _find_erratic_periods(residuals, max(ERRATIC_FACTOR * usual_noise, 2 * baseline.scatter)):
        noise, is_spike[period] = estimate_white_noise(residuals[period]), False
        description = (
            f"scatters by {noise:.3g}{channel.suffix} between readings, against a usual {usual_noise:.3g}"
        )
        yield _create_finding(name, "erratic", series, period, noise / baseline.scatter, description)
    yield from _describe_spikes(name, channel, series, is_spike, residuals, baseline.scatter)


def _find_erratic_periods(residuals: Values, min_noise: float) -> Iterator[slice]:
    """Yield the periods whose white noise exceeds `min_noise`, and whose changes reverse as noise does."""
    local_noise = SECOND_DIFFERENCE_TO_STD * median_filter(np.abs(np.diff(residuals, 2)), ERRATIC_WINDOW)
    # Each period is found with half the threshold, so that a dip in the noise does not split it.
    for run in _find_runs(local_noise > min_noise / 2):
        period = slice(run.start, run.stop + 2)
        changes = np.diff(residuals[period])
        if (
            len(changes) >= ERRATIC_WINDOW
            and estimate_white_noise(residuals[period]) > min_noise
            and np.mean(changes[1:] * changes[:-1] < 0) >= MIN_REVERSAL_SHARE
        ):
            yield period


def _describe_spikes(
    name: str, channel: Channel, series: Series, is_spike: Mask, errors: Values, scatter: float
) -> Iterator[DataFinding]:
    for run in _find_runs(is_spike):
        index = run.start + int(np.argmax(np.abs(errors[run])))
        description = (
            f"reads {series.values[index]:.6g}{channel.suffix}, which is {errors[index]:+.3g} from expected"
        )
        yield _create_finding(name, "spike", series, run, errors[index] / scatter, description)


def _find_gaps(name: str, series: Series) -> Iterator[DataFinding]:
    spacing = estimate_spacing(series, 0.5)
    for end in find_outage_ends(series).tolist():
        since, until = series.times[end - 1 : end + 1].tolist()
        yield DataFinding(
            channel=name,
            since=since,
            until=until,
            kind="gap",
            reading_count=(count := round((until - since) / spacing) - 1),
            harm=compute_harm(GAP_ERROR, count, series),
            description=f"has no reading for {format_duration(until - since)}",
        )


def _find_duplicate_channels(measured: Readings) -> Iterator[DataFinding]:
    longest_first = dict(sorted(measured.items(), key=lambda item: -len(item[1])))
    for name, original in find_duplicates(longest_first).items():
        series, description = measured[name], f"differs from {original} only by a constant"
        yield _create_finding(name, "duplicate", series, slice(0, len(series)), DUPLICATE_ERROR, description)


def _find_runs(mask: Mask) -> list[slice]:
    return [run for (run,) in find_objects(label(mask)[0])]


def _create_finding(
    name: str, kind: FindingKind, series: Series, run: slice, error_size: float, description: str
) -> DataFinding:
    count = run.stop - run.start
    return DataFinding(
        channel=name,
        since=int(series.times[run.start]),
        until=int(series.times[run.stop - 1]),
        kind=kind,
        reading_count=count,
        harm=compute_harm(error_size, count, series),
        description=description,
    )
