"""The part of the review that training and the trends apply: changes of unit, dead runs and re-zeroings."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from edge_runtime.history.diagnostics import format_name_list
from edge_runtime.model.factors import build_time_terms
from edge_runtime.model.header import Shift
from edge_runtime.readings import Readings, Series, estimate_resolution
from edge_runtime.scoring.derived import derive_readings
from edge_runtime.site.channels import Channel, ChannelPeriod
from edge_runtime.site.file import Site
from edge_runtime.site.values import Since, Until
from trainer.data_review.baseline import MIN_READINGS, Baseline
from trainer.data_review.constant_loads import review_constant_loads
from trainer.data_review.finding import DataFinding, compute_harm
from trainer.data_review.flat_runs import review_flat_runs
from trainer.data_review.outages import find_rezeroings, is_restart_near_zero
from trainer.data_review.units import find_unit_changes
from trainer.hst.outliers import find_shifts, fit_shift_sizes
from trainer.parallel import map_points
from trainer.trends.loads import LoadTerms, build_load_terms, get_plausible_measurements

EXCLUDED_KINDS = ("dead", "unit")
SHIFT_KINDS = ("rezero", "shift")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DataReview:
    """The findings of `review_data`, the most harmful first, with the site and the raw readings that follow from them.

    `site` has an `exclude` entry for each dead run and each period in another unit, and `shifts` for each point that
    was re-zeroed. In `readings`, the derived channels are recomputed without the excluded readings.
    """

    findings: list[DataFinding]
    site: Site
    readings: Readings

    def log_changes(self) -> None:
        """Log one warning for the readings that are left out, and one for each treatment of a step."""
        excluded_counts: Counter[str] = Counter()
        for finding in self.findings:
            if finding.kind in EXCLUDED_KINDS:
                excluded_counts[finding.channel] += finding.reading_count
        if excluded_counts:
            log.warning(
                "Readings of a dead instrument or in another unit are left out: %s. "
                "`damsight check-data` shows them, given the same --until.",
                format_name_list([f"{count} of {name}" for name, count in excluded_counts.items()], 3),
            )
        if names := dict.fromkeys(finding.channel for finding in self.findings if not finding.is_applied):
            log.warning(
                "A step after an outage is not learnt, since it is missing from the point's `shifts`: %s. "
                "`damsight check-data` shows it, and can add it.",
                format_name_list(list(names), 3),
            )
        if names := dict.fromkeys(f.channel for f in self.findings if f.kind in SHIFT_KINDS and f.is_applied):
            log.warning(
                "A step after an outage is taken as a re-zeroing, and the new state as normal: %s. If the dam "
                "moved, have it assessed. `damsight check-data` shows each step.",
                format_name_list(list(names), 3),
            )


def review_data(site: Site, raw_readings: Readings) -> DataReview:
    """Find the changes of unit, flat runs and re-zeroings that `site` does not already explain.

    All of `raw_readings` are used, so slice them first to review a period. Pass the result's `site` and `readings` to
    whatever learns from the history.
    """
    findings = [
        finding
        for name in site.channels
        if name not in site.derived and site.channels[name].role in ("point", "level")
        for finding in find_unit_changes(name, get_plausible_measurements(site, name, raw_readings))
    ]
    for name in (name for name in site.loads if name not in site.derived):
        series = get_plausible_measurements(site, name, raw_readings)
        findings += review_constant_loads(name, site.channels[name], series)
    site, readings = _apply_findings(site, raw_readings, findings)
    if loads := build_load_terms(site, readings):
        for names in ([name for name in site.points if name not in site.derived], site.derived):
            arguments = [
                (name, site.channels[name], get_plausible_measurements(site, name, readings), loads)
                for name in names
            ]
            found = [
                finding
                for point_findings in map_points(_review_point, arguments)
                for finding in point_findings
            ]
            site, readings = _apply_findings(site, readings, found)
            findings += found
    return DataReview(sort_findings(findings), site, readings)


def sort_findings(findings: Iterable[DataFinding]) -> list[DataFinding]:
    """Return `findings` with the most harmful first."""
    return sorted(findings, key=lambda finding: (-finding.harm, finding.channel, finding.since))


def _review_point(name: str, channel: Channel, series: Series, loads: LoadTerms) -> list[DataFinding]:
    series = series[loads.is_level_known(series.times)]
    if len(series) < MIN_READINGS:
        return []
    resolution = estimate_resolution(series.values) or 1.0  # any value suits a constant series
    findings = review_flat_runs(name, channel, series, loads, resolution)
    is_valid = np.ones(len(series), bool)
    for finding in findings:
        if finding.kind == "dead":
            is_valid[series.times.searchsorted(finding.since) :][: finding.reading_count] = False
    series = series[is_valid]
    if len(series) < MIN_READINGS or channel.shifts == ():
        return findings
    rezeroings = find_rezeroings(name, channel, series, loads, resolution)
    if channel.shifts:  # the site file lists all its shifts, so one that came later is only reported
        latest = int(series.times.searchsorted(max(channel.shifts)))
        findings += [
            dataclasses.replace(finding, is_applied=False)
            for finding in rezeroings
            if series.times.searchsorted(finding.since) > latest
        ]
    elif rezeroings:
        findings += rezeroings + _find_other_shifts(channel, series, loads, resolution, rezeroings)
    return findings


def _find_other_shifts(
    channel: Channel, series: Series, loads: LoadTerms, resolution: float, rezeroings: list[DataFinding]
) -> list[DataFinding]:
    """Return the remaining shifts of a re-zeroed point, since `shifts` must list them all."""
    levelled = series.values - sum(finding.size * (series.times >= finding.since) for finding in rezeroings)
    levelled -= sum(entry.shift * (series.times >= entry.since) for entry in channel.rebaseline)
    baseline = Baseline(Series(series.times, levelled), loads, resolution)
    times, unexplained = baseline.sample.times, baseline.sample.values - baseline.load_response
    curves = build_time_terms(times, int(times[0]), int(times[-1]))
    steps = [(times >= finding.since)[:, None] for finding in rezeroings]
    trends = np.hstack([curves["linear"], curves["logarithmic"], *steps])
    starts = find_shifts(times, unexplained, trends, resolution, float(np.ptp(baseline.load_response)))
    sizes = fit_shift_sizes(unexplained, trends, starts)[0].tolist()
    return [
        describe_shift(
            rezeroings[0].channel, channel, series, Shift(int(times[start]), size), baseline.scatter
        )
        for start, size in zip(starts, sizes, strict=True)
    ]


def describe_shift(name: str, channel: Channel, series: Series, shift: Shift, scatter: float) -> DataFinding:
    """Return the finding for a lasting `shift` in `series`: a "rezero" if it ends near zero, otherwise a "shift"."""
    index = int(series.times.searchsorted(shift.time))
    is_restart = is_restart_near_zero(series, index, shift.size)
    return DataFinding(
        channel=name,
        since=shift.time,
        until=shift.time,
        kind="rezero" if is_restart else "shift",
        reading_count=len(series) - index,
        harm=compute_harm(shift.size / scatter, min(index, len(series) - index), series),
        description=f"steps by {shift.size:+.3g}{channel.suffix}"
        + (" to near zero" if is_restart else " and stays there: the instrument was reset, or the dam moved"),
        size=shift.size,
    )


def _apply_findings(site: Site, readings: Readings, findings: list[DataFinding]) -> tuple[Site, Readings]:
    channels, changed_names = dict(site.channels), set()
    for finding in findings:
        channel = channels[finding.channel]
        if finding.kind in EXCLUDED_KINDS:
            period = ChannelPeriod(
                since=Since(finding.since), until=Until(finding.until), note=finding.description
            )
            channels[finding.channel] = replace(channel, exclude=(*channel.exclude, period))
            changed_names.add(finding.channel)
        elif finding.kind in SHIFT_KINDS and finding.is_applied:
            shifts = sorted((*(channel.shifts or ()), Since(finding.since)))
            channels[finding.channel] = replace(channel, shifts=tuple(shifts))
    site = replace(site, channels=channels)
    stale_names = [name for name in site.derived if site.get_inputs(name) & changed_names]
    return site, readings | {name: derive_readings(site, name, readings) for name in stale_names}
