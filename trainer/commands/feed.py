"""`damsight feed`: publish history files to a gateway over MQTT, as a logger would."""

import math
from contextlib import closing
from datetime import datetime
from pathlib import Path

import click

from edge_runtime.commands._options import DATETIME_TYPE
from trainer.commands._options import files_argument, site_argument


@click.command()
@site_argument
@files_argument
@click.option("--broker", required=True, metavar="URL", help="Such as mqtt://127.0.0.1:1883.")
@click.option(
    "--from", "since", type=DATETIME_TYPE, metavar="DATE", help="Earlier rows only supply load history."
)
@click.option(
    "--wait", default=10.0, metavar="SECONDS", show_default=True, help="How long to look for the gateway."
)
def command(
    site_file: Path, files: tuple[Path, ...], broker: str, since: datetime | None, wait: float
) -> None:
    """Send history to a gateway over MQTT, as fast as it can store it.

    Sending the same readings again does no harm. It ends with status 1 if the gateway has set any aside, or
    if no gateway has answered.
    """
    from tqdm import tqdm

    from edge_runtime.decode import encode_reading
    from edge_runtime.history.read import read_history_with_remarks
    from edge_runtime.mqtt.endpoint import parse_endpoint
    from edge_runtime.mqtt.flow_control import FlowControlledSender
    from edge_runtime.readings import Series
    from edge_runtime.site.file import read_site
    from edge_runtime.times import to_millis
    from trainer.replay import iter_in_time_order, select_readings_since

    site = read_site(site_file)
    address = parse_endpoint(broker)
    history = read_history_with_remarks(site, files)
    readings = {name: series for name, series in history.readings.items() if name not in site.derived}
    remarks = {remark[:2]: remark for remark in history.remarks}
    for name in {remark.channel for remark in history.remarks if remark.state}:
        # A state without a value is sent in time order, as a NaN reading.
        times = [remark.time for remark in history.remarks if remark.state and remark.channel == name]
        readings[name] = readings.get(name, Series.from_arrays()).merge_series(
            Series.from_arrays(times, [math.nan] * len(times))
        )
    if since:
        readings = select_readings_since(site, readings, to_millis(since, site.timezone))
    total = sum(map(len, readings.values()))
    messages = (
        encode_reading(site.name, reading, remarks.get(reading[:2]))
        for reading in iter_in_time_order(site, readings)
    )
    sender = FlowControlledSender(address, site.name)
    with closing(sender.link):
        if not sender.find_gateway(wait):
            click.echo(
                f"No gateway of the site {site.name!r} answers at {address}. Sending anyway.", err=True
            )
        with tqdm(total=total, unit=" readings", disable=None) as progress:
            for count in sender.send_messages(messages):
                progress.update(count)
    if not sender.is_gateway_responding:
        raise click.ClickException(
            f"The broker has taken {total:,} readings, but no gateway has confirmed them, and Mosquitto "
            "keeps only 1,000 for an absent one by default. Feed them again once the gateway runs."
        )
    if sender.refused_count:
        raise click.ClickException(
            f"The gateway has received {total:,} readings, and has set aside {sender.refused_count:,} meanwhile. "
            "`damsight-edge refused` says which, and why."
        )
    click.echo(f"The gateway has taken all {total:,} readings.")
