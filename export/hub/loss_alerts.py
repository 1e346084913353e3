"""The hub's alert about a gateway that has lost part of its record. Acknowledging it accepts the loss."""

from edge_runtime.alerts.active import ActiveAlerts
from edge_runtime.site.alerts import Level
from export.hub.loss import Loss
from export.hub.restoration import Restorer
from export.hub.site_replica import SiteReplica
from export.release.waiting_orders import get_site_zone

LOSS_CHECK = "loss"


def get_loss_channel(site: str) -> str:
    """Return the channel of the hub's alert about `site`. That of its silence alert is the bare name."""
    return f"{site}/record"


def update_loss_alert(alerts: ActiveAlerts, replica: SiteReplica, restorer: Restorer, now: int) -> None:
    """Raise, update or clear the alert for the `Loss` of `replica`, and set `contact.loss` to its reason."""
    loss, channel = replica.losses.loss, get_loss_channel(replica.site)
    obstacle, zone = restorer.find_obstacle(replica), get_site_zone(replica.contact.status)
    alert = alerts.open.get((LOSS_CHECK, channel))
    if alert and alert.state == "acknowledged" and alert.acted is not None:
        if alert.acted < loss.grew_at:  # the operator has not seen the addition, so it is announced again
            alerts.update_state_alert(LOSS_CHECK, channel, "instrument", "watch", "", now)
        elif obstacle and (accepted := loss.describe_loss(zone)):
            replica.losses.accept_loss(alert.by, alert.note, now)
            loss.periods, loss.rejected_periods, loss.entries = [], [], []
            replica.log_event(now, "loss accepted", accepted, alert.by)
        elif loss.rejected_periods and not loss.periods:
            replica.log_event(
                now, "loss accepted", Loss(periods=loss.rejected_periods).describe_loss(zone), alert.by
            )
            loss.rejected_periods = []
    has_alarm = any(item.alarm for item in loss.confirmed_items)
    reason = ""
    if description := loss.describe_loss(zone):
        obstacle = obstacle or "the gateway has other values there" * (
            not (loss.periods or loss.entries or loss.confirmed_items)
        )
        remedy = f"It cannot be restored: {obstacle}. Acknowledge this to accept the loss" if obstacle else ""
        remedy += " and close the lost alarms" * bool(obstacle and has_alarm)
        reason = f"its gateway lacks {description}. {remedy or 'The hub is restoring it'}"
    elif replica.contact.loss and not (alert and alert.state == "acknowledged" and obstacle):
        replica.log_event(now, "record restored")
    level: Level = "alarm" if has_alarm else "watch"
    alerts.update_state_alert(LOSS_CHECK, channel, "instrument", level, reason, now)
    replica.contact.loss = reason
