"""The model's part of a batch: `expected`, the band, the plain forecast and the detectors' findings."""

import numpy as np

from edge_runtime.model.file import Model
from edge_runtime.readings import Indices, Series, Values
from edge_runtime.scoring.anomaly_scorer import AnomalyScorer, ScorerInputs
from edge_runtime.scoring.batch import Batch
from edge_runtime.scoring.expectation import Expected, ExpectedPredictor
from edge_runtime.scoring.loads import LoadHistory
from edge_runtime.scoring.noise import BAND
from edge_runtime.scoring.score import NORMAL, Finding
from edge_runtime.site.channels import Channel
from edge_runtime.site.file import Site

FILLING_CAVEAT = "slow drift is not checked during the first filling"
_CAUSES_ALLOWED_IN_FILLING = ("loads_unfamiliar", "model_old")  # normal in a first filling
_NO_LIMITS = "set fixed and rate limits for this point, and it will be judged by its forecast"
_SUPPORT_REASON = (
    "a sudden change of a load is not yet confirmed, but this point has moved as that change predicts"
)


def _find_supporting_readings(values: Values, expected: Expected) -> Indices:
    """Return the readings that are nearer to what a doubted load predicts than to `expected`, by a clear margin."""
    rows = np.flatnonzero(expected.doubted_effect)
    effect, residual = expected.doubted_effect[rows], values[rows] - expected.values[rows]
    point_band = BAND * expected.sigma[rows] * np.sqrt(np.maximum(1 - expected.load_variance_share[rows], 0))
    return rows[(np.abs(residual - effect) < np.abs(effect) / 2) & (np.abs(residual) > point_band)]


class ModelAssessor:
    """Applies a model to batches. `subjects` holds each model point and its channel, in the model's column order."""

    def __init__(self, site: Site, model: Model, loads: LoadHistory) -> None:
        self._site = site
        self.subjects = [(p, site.channels.get(p.name, Channel(role="point"))) for p in model.header.points]
        self._has_complete_limits = np.array([channel.limits.is_complete for _, channel in self.subjects])
        self._predictor = ExpectedPredictor(model, self.subjects, loads)
        self.anomaly_scorer = AnomalyScorer(self.subjects, loads)

    def build_inputs(self, columns: Indices, series: Series) -> tuple[ScorerInputs, dict[int, Finding]]:
        """Build the scorer's inputs for `series`, sorted by point and time, whose points are the model's `columns`.

        Also returns, by index, the caveats of `ExpectedPredictor.predict_expected`.
        """
        expected, unrated = self._predictor.predict_expected(columns, series.times)
        for index in _find_supporting_readings(series.values, expected).tolist():
            if (caveat := unrated.get(index)) and caveat.cause == "loads_missing":
                unrated[index] = caveat._replace(reason=_SUPPORT_REASON)
        filling = self._site.is_filling(series.times) & self._has_complete_limits[columns]
        return ScorerInputs(columns, series.times, series.values, filling, expected), unrated

    def assess_batch(self, batch: Batch, rows: Indices, columns: Indices) -> None:
        """Write the model's results into `batch` at `rows`, whose points are the model's `columns`."""
        values = batch.values.copy()
        values[list(batch.faults)] = np.nan
        inputs, unrated = self.build_inputs(columns, Series(batch.times[rows], values[rows]))
        outputs, expected = self.anomaly_scorer.score_readings(inputs), inputs.expected
        batch.floor[rows] = self._predictor.floors[columns]
        batch.expected[rows], batch.forecast[rows] = expected.values, outputs.forecast
        batch.band[rows], batch.departure[rows] = BAND * expected.sigma, outputs.departure
        batch.drift[rows], batch.daily_residual[rows] = outputs.drift, outputs.daily_residual

        findings = outputs.findings
        for index in np.flatnonzero(self._site.is_filling(inputs.times)).tolist():
            unrated_finding = unrated.get(index)
            if unrated_finding and unrated_finding.status != "unrated":
                unrated_finding = None
            if unrated_finding and unrated_finding.cause not in _CAUSES_ALLOWED_IN_FILLING:
                continue
            if inputs.filling[index]:  # rated by the forecast, where `expected` is unreliable
                unrated.pop(index, None)
                band = f"+-{BAND * outputs.forecast_std[index]:.3g}{self.subjects[columns[index]][1].suffix}"
                finding = findings.get(index) or NORMAL._replace(
                    reason=f"follows its forecast, whose band is {band}"
                )
                findings[index] = finding._replace(reason=f"{finding.reason}; {FILLING_CAVEAT}")
            elif unrated_finding:
                unrated[index] = unrated_finding._replace(reason=f"{unrated_finding.reason}; {_NO_LIMITS}")
        batch.unrated.update(zip(rows[list(unrated)].tolist(), unrated.values(), strict=True))
        for row, finding in zip(rows[list(findings)].tolist(), findings.values(), strict=True):
            batch.add_findings(row, finding)
            batch.append_unrated_reason(row)
