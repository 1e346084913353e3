"""Validates a new model on the gateway in shadow mode: its scores are neither stored nor published."""

from collections.abc import Iterable
from pathlib import Path

from edge_runtime.alerts.alert import Alert
from edge_runtime.model.file import Model, parse_model
from edge_runtime.protocol.release import Acceptance, RejectedError
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.scoring.score import Status
from edge_runtime.site.file import Site
from edge_runtime.store.archive import Archive
from edge_runtime.times import NEVER
from edge_runtime.updates.comparison import Comparison, format_name_list
from edge_runtime.updates.recent import iter_recent_readings


class ModelRegressionError(RejectedError):
    """The running model does better on the stored readings."""


class AlarmSuppressionError(RejectedError):
    """The model would rate as normal a point that is currently in alarm."""


class ShadowRun:
    """Scores the recent readings with the model at `path`, and compares it with `baseline_model` if one is given.

    Raises ModelError if the model is malformed, fails its test vectors, does not match `site` or fails to run.
    """

    def __init__(self, site: Site, archive: Archive, path: Path, baseline_model: Model | None) -> None:
        self.model = parse_model(path.read_bytes())
        self.monitor = Monitor(site, self.model)
        self._baseline_monitor = Monitor(site, baseline_model) if baseline_model else None
        self._comparison = Comparison()
        self._statuses: dict[str, Status] = {}
        newest = max([NEVER, *(statistics.scored for statistics in archive.channels.values())])
        self._readings = iter_recent_readings(site, archive, newest)

    def score_next_batch(self) -> bool:
        """Score one small batch, so that live readings are not delayed. Return False if none was left."""
        if (readings := next(self._readings, None)) is None:
            return False
        scores = self.monitor.score_readings(readings)
        self._statuses |= {score.point: score.status for score in scores if score.status != "fault"}
        if self._baseline_monitor:
            self._comparison.add_scores(self._baseline_monitor.score_readings(readings), scores)
        return True

    def check_alarms(self, alerts: Iterable[Alert], acceptance: Acceptance | None) -> None:
        """Raise AlarmSuppressionError if the model would end an active alarm in `alerts` that `acceptance` does not
        list.
        """
        suppressed = {
            alert.id: f"{alert.id} on {alert.condition.channel}"
            for alert in alerts
            if alert.active
            and alert.rests_on
            and alert.condition.level == "alarm"
            and self._statuses.get(alert.condition.channel) != "alarm"
        }
        if unaccepted := suppressed.keys() - set(acceptance.alarms if acceptance else ()):
            raise AlarmSuppressionError(
                f"it would end open alarms: {format_name_list((suppressed[id_] for id_ in unaccepted), 50)}. If an "
                "engineer has found the new state safe, sign again with --accept ID, --by NAME and --note TEXT"
            )

    def evaluate_comparison(self) -> str | None:
        """Return a summary of the comparison, or None if there are too few readings.

        Raises ModelRegressionError if the model is worse than the baseline.
        """
        if not self._baseline_monitor:
            return "it was not compared with another model"
        if objections := self._comparison.find_objections():
            raise ModelRegressionError(f"it is worse than the running model: {'; '.join(objections)}")
        return self._comparison.format_summary() if self._comparison.points else None
