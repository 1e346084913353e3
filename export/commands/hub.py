"""`damsight hub`."""

from pathlib import Path

import click

from edge_runtime.command_line import INPUT_FILE
from export.commands._hub import state_option


@click.command()
@click.argument("settings_file", type=INPUT_FILE, required=False, metavar="[HUB.TOML]")
@state_option
@click.option("--broker", metavar="URL", help="The central broker.  [default: mqtt://127.0.0.1:1883]")
@click.option(
    "--test-routes",
    is_flag=True,
    help="Send a test message to everyone on the routes, and do not start the hub.",
)
def command(settings_file: Path | None, state: Path, broker: str | None, test_routes: bool) -> None:
    """Keep what the gateways forward, raise an alarm when one goes silent, and serve the fleet's page."""
    import signal

    from edge_runtime.commands._routes import send_test_notifications
    from edge_runtime.gateway.footprint import freeze_imports
    from edge_runtime.service.systemd import configure_logging
    from edge_runtime.store.sites import HUB
    from export.hub.service import HubService
    from export.hub.settings import read_settings

    settings = read_settings(settings_file)
    if test_routes:
        send_test_notifications(HUB, settings.alerts)
        return
    service = HubService(settings, state, broker)
    configure_logging()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: service.request_stop())
    freeze_imports()
    service.run_loop()
