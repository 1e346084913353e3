"""`damsight-edge run`."""

from pathlib import Path

import click

from edge_runtime.command_line import INPUT_FILE
from edge_runtime.commands._options import state_option


@click.command()
@click.argument("site_file", type=INPUT_FILE)
@state_option
@click.option("--model", type=INPUT_FILE, help="The first model. A copy is kept in the state directory.")
@click.option("--broker", metavar="URL", help="The site's broker.  [default: mqtt://127.0.0.1:1883]")
@click.option("--uplink", metavar="URL", help="The central broker. Without it, one broker serves both roles.")
@click.option(
    "--trust",
    type=INPUT_FILE,
    help="The public key, signing.pub, whose model updates it takes. Without it, it takes none.",
)
@click.option(
    "--operator",
    type=INPUT_FILE,
    help="The public key whose orders from the centre it takes. Without it, it takes none.",
)
def command(
    site_file: Path,
    state: Path,
    model: Path | None,
    broker: str | None,
    uplink: str | None,
    trust: Path | None,
    operator: Path | None,
) -> None:
    """Store and score readings as they arrive, raise alerts, and serve the page.

    SIGHUP reads the site file again. SIGTERM or Ctrl-C stops it.
    """
    import signal

    from edge_runtime.gateway import footprint
    from edge_runtime.gateway.start import create_gateway_service
    from edge_runtime.service.systemd import configure_logging

    configure_logging()
    footprint.configure_allocator()
    footprint.exclude_unused_modules()
    service = create_gateway_service(site_file, state, model, trust, operator, broker, uplink)
    signal.signal(signal.SIGTERM, lambda *_: service.request_stop())
    signal.signal(signal.SIGINT, lambda *_: service.request_stop())
    signal.signal(signal.SIGHUP, lambda *_: service.request_reload())
    footprint.freeze_imports()
    service.run_loop()
