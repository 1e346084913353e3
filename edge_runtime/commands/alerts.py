"""`damsight-edge alerts`."""

from pathlib import Path

import click

from edge_runtime.commands._options import site_option, state_option


@click.command()
@state_option
@site_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(state: Path, site: str | None, as_json: bool) -> None:
    """List the open alerts, worst first."""
    import msgspec

    from edge_runtime.actions.binding import format_alert_reference
    from edge_runtime.alerts.log import AlertLog
    from edge_runtime.alerts.notification import group_to_dict
    from edge_runtime.alerts.zone_movements import group_zone_movements
    from edge_runtime.clock import get_system_time
    from edge_runtime.store.sites import HUB, open_site_record

    with open_site_record(state, site, default_to_hub=True) as record:
        zone, now, is_hub = record.zone, get_system_time(), record.archive.site == HUB
        open_alerts = AlertLog(record.archive).list_open_alerts()
    groups = group_zone_movements(open_alerts)
    alerts = [group_to_dict(group, zone, now) for group in groups]
    references = {group[0].id: " ".join(map(format_alert_reference, group)) for group in groups}
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(alerts)))
        return
    blocks = [
        "\n".join(
            [
                f"{alert['id']}  {'EMERGENCY' if alert['emergency'] else alert['level'].upper()}  "
                f"{alert['kind']}, {alert['state'].replace('_', ' ')}",
                f"  {alert['summary']}",
                *(
                    f"  {label + ':':<15} {' '.join(text.split())}"
                    for label, text in alert["details"].items()
                    if label != "Why" or text.lower() not in alert["summary"].lower()
                ),
                f"  {'Revision:':<16}{references[alert['id']]}",
            ]
        )
        for alert in alerts
    ]
    click.echo("\n\n".join(blocks) or ("The hub itself has no open alerts." if is_hub else "No open alerts."))
    if is_hub:
        click.echo("The dams' alerts are not listed here: add --site, or run `damsight fleet`.", err=True)
