"""A plain verdict on each point, by fixed rules that the report states."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal

from edge_runtime.model.file import Model
from edge_runtime.model.header import Point
from trainer.evaluation.backtest import Evaluation
from trainer.evaluation.origins import format_date
from trainer.evaluation.scoring import Alarm
from trainer.reports.formatting import format_count, format_number, format_percent, format_ratio

Outcome = Literal["review", "untested", "not modelled", "passes"]
OUTCOMES: tuple[Outcome, ...] = ("review", "untested", "not modelled", "passes")  # the most urgent first

BETTER_MSE_RATIO, WORSE_MSE_RATIO = 0.8, 1.25  # relative to HST
MIN_BAND_COVERAGE = 0.9  # the fraction of readings inside the 95% band
MAX_UNRATED_FRACTION = 0.2
MIN_TEST_READINGS = 10


@dataclass
class Verdict:
    """The outcome of the evaluation for one point, with its reasons and supporting figures."""

    name: str
    unit: str
    point: Point | None  # its entry in the header of the model under review
    alarms: list[Alarm]
    outcome: Outcome = "passes"
    reasons: list[str] = field(default_factory=list)
    against_hst: str = ""
    rated_ratio: float = math.nan  # the MSE of `expected` over HST's, on the rated readings
    # Its rows of the evaluation's tables, if it was tested.
    accuracy: dict[str, Any] = field(default_factory=dict)  # by method
    band: Any = None
    sensitivity: Any = None


def assess_points(evaluation: Evaluation, model: Model, is_supplied: bool) -> list[Verdict]:
    """Return a verdict on each point of the site, the most urgent first.

    `model` is the model under review: the user's file if `is_supplied`, or else that of the last back-test.
    """
    site, seed = evaluation.site, evaluation.options.seed
    points, alarms = {point.name: point for point in model.header.points}, defaultdict(list)
    for backtest in evaluation.first_seed_backtests:
        for alarm in backtest.alarms:
            alarms[alarm.point].append(alarm)
    verdicts = {
        name: Verdict(name, site.channels[name].unit, points.get(name), alarms[name]) for name in site.points
    }
    for row in evaluation.accuracy.query(f"seed == {seed}").itertuples():
        verdicts[str(row.point)].accuracy[str(row.method)] = row
    for row in evaluation.bands.query(f"seed == {seed}").itertuples():
        verdicts[str(row.point)].band = row
    for name, ratio in evaluation.rated_ratios["expected"].items():
        verdicts[str(name)].rated_ratio = ratio
    for row in evaluation.sensitivity.itertuples():
        verdicts[str(row.point)].sensitivity = row

    origin_date = format_date(evaluation.first_seed_backtests[-1].origin, site.timezone)
    for name, verdict in verdicts.items():
        unmodelled_reason = model.header.unmodelled.get(name)
        if not verdict.point and (is_supplied or name in evaluation.unmodelled):
            unmodelled_reason = unmodelled_reason if is_supplied else evaluation.unmodelled[name]
            reason = (
                f"It has {unmodelled_reason}." if unmodelled_reason else "The model file does not know it."
            )
            verdict.outcome, verdict.reasons = (
                "not modelled",
                [f"{reason} Only its fixed limits are checked."],
            )
        elif not verdict.band or verdict.band.readings < MIN_TEST_READINGS:
            count_text = format_count(verdict.band.readings if verdict.band else 0, "reading")
            reason = (
                f"Up to {origin_date} it had {unmodelled_reason}."
                if unmodelled_reason
                else f"It has {count_text} in the test periods, too few to judge."
            )
            verdict.outcome, verdict.reasons = "untested", [reason]
        else:
            verdict.against_hst = _compare_with_hst(verdict)
            verdict.reasons = _list_quality_concerns(verdict)
        verdict.reasons += _describe_alarms_and_shifts(verdict, evaluation)
        if verdict.outcome == "passes" and verdict.reasons:
            verdict.outcome = "review"
    return sorted(verdicts.values(), key=_get_urgency_key)


def _get_urgency_key(verdict: Verdict) -> tuple[int, bool, bool]:
    return OUTCOMES.index(verdict.outcome), all(alarm.cleared for alarm in verdict.alarms), not verdict.alarms


def _compare_with_hst(verdict: Verdict) -> str:
    model_metrics, baseline_metrics = verdict.accuracy["expected"], verdict.accuracy["HST"]
    if verdict.point and max(model_metrics.rmse, baseline_metrics.rmse) < verdict.point.resolution:
        return "both exact"
    if math.isnan(ratio := verdict.rated_ratio):
        return "not compared"
    return "better" if ratio < BETTER_MSE_RATIO else "worse" if ratio > WORSE_MSE_RATIO else "alike"


def _list_quality_concerns(verdict: Verdict) -> list[str]:
    band, sensitivity, unit, concerns = verdict.band, verdict.sensitivity, verdict.unit, []
    if verdict.against_hst == "worse":
        concerns.append(
            f"Less accurate than HST: {format_ratio(verdict.rated_ratio)} times its squared error."
        )
    if band.inside < MIN_BAND_COVERAGE:
        concerns.append(f"The 95% band held only {format_percent(band.inside)} of the readings.")
    if band.unrated > MAX_UNRATED_FRACTION:
        concerns.append(
            f"{format_percent(band.unrated)} of the readings were unrated, so the model could not vouch for them."
        )
    failure_reasons = {"a step": sensitivity.step_unknown, "a drift": sensitivity.drift_unknown}
    if sensitivity.runaway_unknown == "not even a gross one":  # a short test period has no room for one
        failure_reasons["a runaway"] = sensitivity.runaway_unknown
    if sensitivity.drift_unknown == "not checked":  # a first filling: noted once for all points
        del failure_reasons["a drift"]
        model_metrics, baseline_metrics = (
            verdict.accuracy[method] for method in ("forecast", "last reading")
        )
        if model_metrics.mse > WORSE_MSE_RATIO * baseline_metrics.mse:
            concerns.append(
                "Its forecast is less accurate than the last reading: an RMSE of "
                f"{format_number(model_metrics.rmse, unit)} "
                f"against {format_number(baseline_metrics.rmse, unit)}."
            )
    if distinct_reasons := dict.fromkeys(filter(None, failure_reasons.values())):
        kinds = " or ".join(kind for kind, reason in failure_reasons.items() if reason)
        concerns.append(f"It could not be shown that {kinds} would be caught: {', '.join(distinct_reasons)}.")
    return concerns


def _describe_alarms_and_shifts(verdict: Verdict, evaluation: Evaluation) -> list[str]:
    timezone, messages = evaluation.site.timezone, []
    if alarms := verdict.alarms:
        first_date_text = (
            f"{'on' if len(alarms) == 1 else 'the first on'} {format_date(alarms[0].first, timezone)}"
        )
        messages.append(f"{format_count(len(alarms), 'alarm')} in the back-tests, {first_date_text}.")
    if uncleared_starts := [alarm.first for alarm in alarms if not alarm.cleared]:
        dates = " and ".join(format_date(time, timezone) for time in uncleared_starts)
        messages.append(f"Still in alarm at the end of a test period, since {dates}.")
    if uncleared_starts and verdict.point and uncleared_starts[0] <= verdict.point.last:
        messages.append(
            "The model under review has learnt from the readings after "
            f"{format_date(uncleared_starts[0], timezone)}, and may take "
            "that change as normal. Have it assessed, or exclude those readings."
        )
    if verdict.point and (shifts := verdict.point.shifts):
        shift_text = ", ".join(
            f"{format_number(shift.size, verdict.unit, sign='+')} around {format_date(shift.time, timezone)}"
            for shift in shifts
        )
        messages.append(
            f"The model takes {format_count(len(shifts), 'lasting shift')} in the history as normal: {shift_text}."
        )
    return messages
