"""Describes scores for a reader who has never run damsight."""

import math
from collections.abc import Callable
from datetime import tzinfo

from edge_runtime.alerts.alert import LIMIT_CAUSES
from edge_runtime.scoring.detectors.interface import REPEAT_REQUEST
from edge_runtime.scoring.score import Score
from trainer.reports.formatting import format_date

_CAUSE_TEXTS = {
    "step": ", after a sudden step",
    "drift": ", in a drift",
    "spike": ", in one of several surges",
    "zone": ", in a movement of its whole zone",
}
_REPLACEMENTS = {
    f"; {REPEAT_REQUEST}": "",
    "the trained range": "the range on which the model was fitted",
    "no model: only": "it has no expected value, so only",
    "; the next reading will tell": "",
    ", and the next readings will show whether that lasts": "",
    "it ever did in training": "it did in the years on which the model was fitted",
    ": retrain": ", and should be fitted again",
    "that it learnt from": "on which it was fitted",
    "that the model learnt from": "on which the model was fitted",
}


def describe_score(score: Score, format_value: Callable[[float], str], timezone: tzinfo) -> str:
    """Return a sentence about `score` as an episode's worst reading. `format_value` formats a value with its unit."""
    date, departure = format_date(score.time, timezone), score.measured - score.expected
    if score.is_emergency:
        return f"On {date} it read {format_value(score.measured)}, {rewrite_reason(score.reason)}."
    if score.cause in LIMIT_CAUSES or math.isnan(departure):
        return f"Worst on {date}: {rewrite_reason(score.reason)}."
    return (
        f"Worst on {date}: {format_value(score.measured)}, which is {format_value(abs(departure))} "
        f"{'above' if departure > 0 else 'below'} expected (band ±{format_value(score.upper - score.expected)})"
        f"{_CAUSE_TEXTS.get(score.cause, '')}."
    )


def rewrite_reason(reason: str) -> str:
    """Return `reason` with machine-learning terms replaced and remarks about future readings removed."""
    for phrase, replacement in _REPLACEMENTS.items():
        reason = reason.replace(phrase, replacement)
    return reason
