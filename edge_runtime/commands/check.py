"""`damsight-edge check`."""

import sys
from pathlib import Path

import click

from edge_runtime.command_line import INPUT_FILE


@click.command()
@click.argument("site_file", type=INPUT_FILE)
@click.option("--model", type=INPUT_FILE, help="A model to try against the site file.")
@click.option("--trust", type=INPUT_FILE, help="The public key for model updates, signing.pub.")
@click.option("--broker", metavar="URL", help="The site's broker.  [default: the one that `run` would use]")
@click.option("--uplink", metavar="URL", help="The central broker.  [default: the one that `run` would use]")
@click.option(
    "--seconds", type=click.FloatRange(0), default=60, show_default=True, help="How long to listen."
)
@click.option("--offline", is_flag=True, help="Check the files only.")
@click.option("--rebirth", is_flag=True, help="Ask Sparkplug nodes to send the names of their metrics again.")
def command(
    site_file: Path,
    model: Path | None,
    trust: Path | None,
    broker: str | None,
    uplink: str | None,
    seconds: float,
    offline: bool,
    rebirth: bool,
) -> None:
    """Check a site's files and brokers, and show the readings that its loggers send.

    It stores nothing, and a running gateway goes on undisturbed. Ctrl-C ends the listening.
    It exits with 1 if a check fails or a message is refused.
    """
    from edge_runtime.commissioning.checks import Checklist
    from edge_runtime.commissioning.listening import MessageListener
    from edge_runtime.site.file import read_site

    checks = Checklist(site := read_site(site_file), click.echo)
    checks.check_model(model)
    if trust:
        checks.check_public_keys(trust)
    checks.check_routes_and_page()
    endpoints = checks.check_endpoints(broker, uplink)
    if not offline:
        listener = MessageListener(site, click.echo, rebirth)
        if link := checks.check_connections(endpoints, listener.topics):
            if seconds:
                listener.print_messages(link, seconds)
            link.close()
        checks.failed |= listener.refused > 0
    sys.exit(checks.failed)
