"""`damsight-edge test-routes`."""

from pathlib import Path

import click

from edge_runtime.command_line import INPUT_FILE


@click.command()
@click.argument("site_file", type=INPUT_FILE)
@click.option("--route", metavar="NAME", help="Only this route.")
def command(site_file: Path, route: str | None) -> None:
    """Send a test message to everyone whom the site file lists for alerts."""
    from edge_runtime.commands._routes import send_test_notifications
    from edge_runtime.site.file import read_site

    site = read_site(site_file)
    send_test_notifications(site.name, site.alerts, route)
