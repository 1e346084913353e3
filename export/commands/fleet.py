"""`damsight fleet`."""

from pathlib import Path

import click

from export.commands._hub import state_option


@click.command()
@state_option
@click.option("--due", is_flag=True, help="Only the sites whose model is due for retraining.")
@click.option("--trends", is_flag=True, help="Also list each site's main trends.")
@click.option("--digest", is_flag=True, help="Print the weekly digest, which has each row in full.")
@click.option(
    "--events", is_flag=True, help="Only the sites in event mode: what is outstanding, and what changed."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(state: Path, due: bool, trends: bool, digest: bool, events: bool, as_json: bool) -> None:
    """Show each site's contact, newest reading, level, model, open alerts and recent error, the worst first.

    The error is in standard deviations of the band, so it is about 1 for a sound model.
    """
    import msgspec

    from edge_runtime.clock import get_system_time
    from edge_runtime.protocol.release import replace_unprintable
    from edge_runtime.service.status import read_status
    from export.hub.digest import compose_digest, format_events
    from export.hub.fleet import format_fleet_table, is_hub_receiving, open_hub_store, read_fleet

    with open_hub_store(state) as store:
        status = read_status(state)
        rows = [row for row in read_fleet(store.database, is_hub_receiving(status)) if row.due or not due]
        rows, zone, now = [row for row in rows if row.event or not events], store.zone, get_system_time()
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(rows)))
    elif digest:
        message = compose_digest(rows, zone, now)
        click.echo(f"{message.headline}\n\n{message.body}")
    else:
        click.echo(format_events(rows, zone) if events else format_fleet_table(rows, now))
    for row in rows if trends and not as_json else ():
        for point, description in row.trends.items():
            click.echo(replace_unprintable(f"{row.site}  {point}: {description}"))
    staleness_note = "" if is_hub_receiving(status) else ", so this may be out of date"
    for component, text in status.problems.items() if status.running else [("service", "it is not running")]:
        click.echo(f"The hub has a problem{staleness_note}. {component}: {text}", err=True)
