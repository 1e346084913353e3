"""A channel's active conditions, as pure functions of its verdicts in time order.

A verdict is a point's score, or the result of the limit check on any other channel. `episodes` applies these rules
to each new verdict, and `reconciliation` to the stored ones.
"""

from collections.abc import Iterable
from math import isfinite
from typing import NamedTuple

from edge_runtime.alerts.alert import LIMIT_CAUSES
from edge_runtime.scoring.detectors.limits import is_uncalibrated
from edge_runtime.scoring.score import Score
from edge_runtime.site.alerts import Level
from edge_runtime.times import NEVER

STREAK_LENGTH = 3  # consecutive invalid readings for an alarm, and valid ones to end it


def is_departure(verdict: Score) -> bool:
    """Return whether `verdict` is a watch or an alarm."""
    return verdict.status in ("watch", "alarm")


def is_model_free(verdict: Score) -> bool:
    """Return whether the departure `verdict` was found without a model."""
    return verdict.cause in LIMIT_CAUSES or not isfinite(verdict.expected)


def ends_departure(verdict: Score, needs_model: bool) -> bool:
    """Return whether `verdict` shows that a departure is over. A fault never does, and an unrated reading does only
    if no model found the departure.
    """
    return verdict.status == "normal" or (verdict.status == "unrated" and not needs_model)


def is_outside_model_domain(score: Score) -> bool:
    """Return whether a model exists but could not rate the reading."""
    return score.status == "unrated" and score.cause != "no_model"


class Behaviour(NamedTuple):
    """A channel's behaviour: the last `verdict` that is evidence, and the start of its run of departures."""

    verdict: Score | None = None
    since: int = NEVER
    needs_model: bool = False

    @property
    def departure(self) -> Score | None:
        """The verdict if it is a watch or an alarm, otherwise None."""
        return self.verdict if self.verdict and is_departure(self.verdict) else None


def derive_behaviour(verdicts: Iterable[Score]) -> Behaviour:
    """Return the behaviour after `verdicts`."""
    state = Behaviour()
    for verdict in verdicts:
        if is_departure(verdict):
            since = state.since if state.departure else verdict.time
            state = Behaviour(verdict, since, state.needs_model or not is_model_free(verdict))
        elif ends_departure(verdict, state.needs_model):
            state = Behaviour(verdict)
    return state


class Validity(NamedTuple):
    """A channel's run of invalid readings. `level` is None while there is no condition."""

    level: Level | None = None
    streak: int = 0  # consecutive invalid readings; if negative, valid ones


def is_invalid(verdict: Score) -> bool:
    """Return whether `verdict` shows a fault of the instrument. An excluded reading does not."""
    return (verdict.status == "fault" and verdict.cause != "excluded") or is_uncalibrated(verdict.reason)


def advance_validity(state: Validity, verdict: Score) -> Validity:
    """Return the validity after `verdict`: a watch at the first fault, an alarm after `STREAK_LENGTH` in a row, and
    no condition after as many valid readings.
    """
    if is_invalid(verdict):
        streak = max(state.streak, 0) + 1
        return Validity("alarm" if streak >= STREAK_LENGTH else state.level or "watch", streak)
    streak = min(state.streak, 0) - 1
    return Validity(state.level, streak) if state.level and streak > -STREAK_LENGTH else Validity()
