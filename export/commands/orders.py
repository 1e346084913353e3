"""`damsight orders`."""

from contextlib import closing
from pathlib import Path

import click

from edge_runtime.actions.commands import by_option
from export.commands._releases import check_site_names


@click.command()
@click.argument("site")
@click.option(
    "--state",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    envvar="DAMSIGHT_HUB_STATE",
    show_envvar=True,
    help="The hub's state directory.",
)
@click.option(
    "--broker", metavar="URL", help="Ask this broker in place of a hub. It knows no refused orders."
)
@click.option(
    "--dismiss", metavar="ORDER", help="Say that you have seen this refused order. The hub must be running."
)
@by_option
def command(site: str, state: Path | None, broker: str | None, dismiss: str | None, by: str) -> None:
    """List a site's waiting orders, and the refused ones that nobody has seen yet."""
    from edge_runtime.protocol.release import replace_unprintable

    check_site_names([site])
    if broker and not dismiss:
        lines = _list_broker_orders(broker, site)
    elif not state:
        raise click.UsageError("--dismiss needs --state" if dismiss else "give --state or --broker")
    else:
        lines = [_dismiss_order(state, site, dismiss, by)] if dismiss else _list_hub_orders(state, site)
    click.echo("\n".join(map(replace_unprintable, lines)) or f"No order waits for {site}.")


def _list_broker_orders(broker: str, site: str) -> list[str]:
    from edge_runtime.mqtt.endpoint import parse_uplink_endpoint
    from export.release.sending import OrderReader

    with closing(OrderReader(parse_uplink_endpoint(broker), site)) as reader:
        return [f"{entry.id}  waiting  {entry.order.by}: {entry.summary}" for entry in reader.waiting_orders]


def _list_hub_orders(state: Path, site: str) -> list[str]:
    from edge_runtime.store.sites import open_site_record
    from export.hub.contact import read_contact
    from export.hub.orders import read_refused_orders, read_waiting_orders

    with open_site_record(state, site) as record:
        contact = read_contact(database := record.archive.database, site)
        refused, waiting = (
            read_refused_orders(database, site),
            read_waiting_orders(database, site, contact.status),
        )
    return [
        *(f"{entry.id}  REFUSED  {entry.by}: {entry.summary}: {entry.reason}" for entry in refused),
        *(f"{entry.id}  waiting  {entry.order.by}: {entry.summary}" for entry in waiting),
        *[f"Also waiting: {contact.release}"] * bool(contact.release),
    ]


def _dismiss_order(state: Path, site: str, order_id: str, by: str) -> str:
    from edge_runtime.service.control import ServiceNotRunningError, call_service

    try:
        return str(call_service(state, "dismiss", {"site": site, "order_id": order_id, "by": by}))
    except ServiceNotRunningError:
        raise click.ClickException(f"no hub is running in {state}: start it first") from None
