"""Tests the notification routes of a site or a hub."""

from concurrent.futures import ThreadPoolExecutor

import click

from edge_runtime.alerts.notification import Notification
from edge_runtime.alerts.notifier import build_recipients
from edge_runtime.site.alerts import Alerts


def send_test_notifications(name: str, alerts: Alerts, route: str | None = None) -> None:
    """Send a test message to each recipient, or only to those of `route`, and print the results.

    Exit with status 1 if any delivery fails.
    """
    recipients_by_name = {
        recipient_name: recipient
        for recipient_name, recipient in build_recipients(alerts).items()
        if route in (None, recipient.route.name)
    }
    if not recipients_by_name:
        raise click.ClickException(
            f"{name} has no [[alerts.routes]]" + (f" named {route!r}" if route else "")
        )

    def send_notification(recipient_name: str) -> str:
        recipient_route, address = recipients_by_name[recipient_name]
        levels = "alarms" if recipient_route.level == "alarm" else "watches and alarms"
        subject = "alarms that nobody acknowledges in time" if recipient_route.escalation else levels
        body = (
            f"You are on the route {recipient_route.name}, which is told of {subject}: "
            f"{', '.join(recipient_route.kinds)}."
        )
        return address.send_notification(
            Notification(f"TEST {name[:30]}: alerts from damsight reach you here", body)
        )

    with ThreadPoolExecutor(16) as pool:
        errors = dict(zip(recipients_by_name, pool.map(send_notification, recipients_by_name), strict=True))
    for recipient_name, error in errors.items():
        service_name = recipients_by_name[recipient_name].address.service_name
        click.echo(f"{'NOT SENT' if error else 'sent'} {recipient_name} ({service_name}) {error}".strip())
    if any(errors.values()):
        raise SystemExit(1)
