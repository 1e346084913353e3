"""The protocol that every source of a gateway's alerts follows. `AlertEngine` calls each source in turn."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

from edge_runtime.alerts.active import ActiveAlerts
from edge_runtime.alerts.alert import Alert
from edge_runtime.alerts.justification import Person
from edge_runtime.readings import Reading
from edge_runtime.scoring.score import Score


class Instant(NamedTuple):
    """The gateway's clocks at one call, in milliseconds. A source reads no clock of its own."""

    now: int
    monotonic_ms: int
    max_plausible_time: int  # a later timestamp is ahead of the clock


class OperatorChange(NamedTuple):
    """What operators changed in one channel's record: the last `person` to act, and the amended reading `times`."""

    person: Person
    times: frozenset[int]
    is_rebaseline: bool  # whether a re-baseline was added or undone


class AlertSource:
    """Raises and ends the alerts of its `checks`. A subclass overrides the methods that it needs.

    `alerts` shows all of the site's open alerts, but refuses a change to those of any other check. Every method is
    called inside a transaction.
    """

    checks: ClassVar[tuple[str, ...]]

    def __init__(self, alerts: ActiveAlerts) -> None:
        self.alerts = alerts.restrict_to_checks(self.checks)

    def observe_readings(self, new_readings: Sequence[Reading], instant: Instant) -> None:
        """Process readings that have just been stored, and are not yet scored."""

    def observe_scores(self, scores: Sequence[Score], instant: Instant) -> None:
        """Process new or recomputed scores, just before they are stored."""

    def run_checks(self, instant: Instant) -> None:
        """Run the checks that depend on elapsed time. It is called about once a second."""

    def reconcile_alerts(self, changes: Mapping[str, OperatorChange], instant: Instant) -> None:
        """Derive the conditions from the stored record again, and bring the alerts into line with them.

        It is called once rescoring has finished: after operators' `changes`, by channel, and after every start, which
        includes a reload, a restore and a repair.
        """

    def is_monitored(self, alert: Alert) -> bool:
        """Return whether the site file still has what `alert` is about. If not, only a person can end an alarm."""
        return True
