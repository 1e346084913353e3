"""A batch of point readings in the scoring pipeline. Each stage fills in its own columns."""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from edge_runtime.model.graph import Graph
from edge_runtime.model.tokens import Float32Array
from edge_runtime.readings import Indices, Mask, Readings, Times, Values
from edge_runtime.scoring.calibration import are_error_codes, calibrate_series
from edge_runtime.scoring.grouped_series import rank_values
from edge_runtime.scoring.score import Company, Finding, ScoreColumns, Verdict, select_most_severe
from edge_runtime.site.file import Site


class ForecastInput(NamedTuple):
    """The input of the zone forecast's network. Its output, times `unit`, is added to `plain`."""

    rows: Indices
    tokens: Float32Array
    unit: Values
    plain: Values
    has_past: Mask  # whether the point has a reading before this one

    def compute_forecasts(self, network: Graph) -> Values:
        """Run `network` and return the corrected forecasts.

        A point with no earlier reading keeps its plain forecast.
        """
        return np.where(self.has_past, self.plain + network(tokens=self.tokens) * self.unit, self.plain)


class Batch:
    """Calibrated readings and their results, one per row, sorted by point and time. Unknown numbers are NaN."""

    def __init__(self, site: Site, raw: Readings, thermometers: Readings) -> None:
        names = sorted(raw)
        counts = [len(raw[name]) for name in names]
        self.rows = {
            name: range(end - count, end)
            for name, count, end in zip(names, counts, accumulate(counts), strict=True)
        }
        self.points: Indices = np.repeat([site.point_numbers[name] for name in names], counts)
        self.times: Times = np.concatenate([raw[name].times for name in names])
        self.values: Values = np.concatenate([raw[name].values for name in names])
        self.unique_times, self.ranks = rank_values(self.times)
        self.faults = self._calibrate_values(site, raw, thermometers)
        self.expected, self.band, self.forecast = np.full((3, len(self.times)), np.nan)
        self.departure = np.zeros(len(self.times))  # how far the point has moved, in standard deviations
        self.drift = np.zeros(len(self.times))  # the drift detector's statistic, where a drift would count
        self.daily_residual = np.full(len(self.times), np.nan)  # the latest daily mean of the residual
        self.floor = np.full(len(self.times), -np.inf)  # the lowest that it can read
        self.findings: dict[int, Finding] = {}  # of the detectors
        self.unrated: dict[int, Finding] = {}  # findings that rule out `normal`, or state an extrapolation
        self.company: dict[int, Company] = {}
        # None without a zone forecast.
        self.build_forecast_input: Callable[[Indices], ForecastInput] | None = None

    @property
    def forecast_input(self) -> ForecastInput | None:
        """The network's input for all readings that get a zone forecast, or None if no point has one."""
        return self.build_forecast_input(np.arange(len(self.times))) if self.build_forecast_input else None

    def _calibrate_values(self, site: Site, raw: Readings, thermometers: Readings) -> dict[int, Finding]:
        faults: dict[int, Finding] = {}
        is_error_code = are_error_codes(self.values, site.sentinels)
        points_with_error_codes = {site.points[point] for point in self.points[is_error_code].tolist()}
        for name, rows in self.rows.items():
            if name in points_with_error_codes or not site.channels[name].is_raw:
                self.values[rows.start : rows.stop], channel_faults = calibrate_series(
                    site.channels[name], raw[name], thermometers
                )
                faults.update((rows[index], finding) for index, finding in channel_faults.items())
        return faults

    def add_findings(self, row: int, *findings: Finding | None) -> None:
        """Keep the most severe finding for `row`. On a tie, the earlier one is kept."""
        if finding := select_most_severe(self.findings.get(row), *findings):
            self.findings[row] = finding

    def append_unrated_reason(self, row: int) -> None:
        """Append the reason why `row` is unrated to its watch or alarm.

        A watch or alarm overrides `unrated`, but its recipient must still learn of a flood or a failed gauge.
        """
        finding, unrated_finding = self.findings.get(row), self.unrated.get(row)
        if finding and unrated_finding and finding.status in ("watch", "alarm"):
            self.findings[row] = finding._replace(reason=f"{finding.reason}; {unrated_finding.reason}")

    def merge_findings(self) -> dict[int, Finding]:
        """Return the final finding of each row that has one. An instrument fault overrides the others."""
        verdicts = self.unrated | self.findings
        for row in self.findings.keys() & self.unrated.keys():
            verdicts[row] = select_most_severe(self.findings[row], self.unrated[row]) or verdicts[row]
        return verdicts | self.faults

    def stack_numbers(self) -> Values:
        """Return [column, row]: each score's measured, expected, lower, upper and forecast values."""
        lower, upper = np.maximum(self.expected - self.band, self.floor), self.expected + self.band
        return np.array([self.values, self.expected, lower, upper, np.maximum(self.forecast, self.floor)])

    def to_score_columns(self, site: Site) -> ScoreColumns:
        """Return the scores, sorted by time and point."""
        # Small integers sort in linear time.
        ranks = self.ranks.astype(np.min_scalar_type(len(self.unique_times)))
        order, verdicts = ranks.argsort(kind="stable"), self.merge_findings()
        sorted_indices = np.empty_like(order)
        sorted_indices[order] = np.arange(len(order))
        # Many rows share one finding, such as a flood's, so each distinct finding is converted once.
        converted: dict[Finding, Verdict] = {
            f: (f.status, f.reason, f.cause, "") for f in set(verdicts.values())
        }
        verdict_fields = map(converted.__getitem__, verdicts.values())
        verdicts_by_index = dict(zip(sorted_indices[list(verdicts)].tolist(), verdict_fields, strict=True))
        for row in self.company.keys() & verdicts.keys():
            verdicts_by_index[int(sorted_indices[row])] = (*converted[verdicts[row]][:3], self.company[row])
        numbers = self.stack_numbers().take(order, 1)
        return ScoreColumns(self.times[order], site.points, self.points[order], numbers, verdicts_by_index)
