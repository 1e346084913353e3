"""Updates the alerts after an edit of the site file or a change of model."""

from msgspec.structs import replace

from edge_runtime.alerts.alert import Condition
from edge_runtime.alerts.justification import Recovery
from edge_runtime.alerts.lifecycle import clear_dispute
from edge_runtime.alerts.source import AlertSource
from edge_runtime.model.file import Model
from edge_runtime.site.file import Site

NO_MODEL_CHECK = "no_model"
_ORPHAN_REASON = "the site file no longer has this channel in the same role"


def update_orphaned_alerts(source: AlertSource, now: int) -> None:
    """Update the alerts of `source` that are no longer monitored.

    A watch is ended; an alarm is disputed until an operator accepts it.
    """
    alerts = source.alerts
    for alert in [alert for (check, _), alert in alerts.open.items() if check in source.checks]:
        orphaned = alert.active and not source.is_monitored(alert)
        if orphaned and alert.peak == "watch":
            alerts.relax_alert(alert, Recovery(now, _ORPHAN_REASON), now)
        elif orphaned != alert.orphaned:
            alerts.update_alert(alert := replace(clear_dispute(alert), orphaned=orphaned))
            if orphaned:
                alerts.dispute_alert(alert, now, _ORPHAN_REASON)


class ModelCoverageSource(AlertSource):
    """Raises an alarm for each point that has lost its model."""

    checks = (NO_MODEL_CHECK,)

    def check_coverage(
        self,
        site: Site,
        model: Model | None,
        previously_modelled: set[str],
        previously_scored: set[str],
        now: int,
    ) -> None:
        """Raise an alarm for each point in `previously_modelled` that `model` does not cover.

        If one of the model's points was removed from the site file, a point that is not in `previously_scored` also
        gets the alarm, because it may be that point under a new name.
        """
        alerts = self.alerts
        for name in {name for check, name in alerts.open if check == NO_MODEL_CHECK} - set(site.points):
            alerts.clear_condition(NO_MODEL_CHECK, name, Recovery(now, _ORPHAN_REASON), now)
        modelled = model.columns.keys() if model else set[str]()
        has_removed_points = bool(modelled - set(site.points))
        for point in site.points:
            may_be_renamed = has_removed_points and point not in previously_scored
            if point in modelled:
                alerts.clear_condition(NO_MODEL_CHECK, point, Recovery(now, "the model covers it"), now)
            elif (
                model
                and (point in previously_modelled or may_be_renamed)
                and (NO_MODEL_CHECK, point) not in alerts.open
            ):
                condition = Condition(
                    check=NO_MODEL_CHECK,
                    channel=point,
                    kind="model",
                    level="alarm",
                    time=now,
                    cause=NO_MODEL_CHECK,
                    reason="the model does not cover this point, so only acceleration and limits are checked",
                    model=model.version,
                    action="If it was renamed, give it its old name again. Otherwise train a model that includes it.",
                )
                alerts.observe_condition(condition, now)
