"""`damsight host`."""

from pathlib import Path

import click


@click.command()
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--broker", metavar="URL", help="The central broker, for sites whose files name none.")
def command(directory: Path, broker: str | None) -> None:
    """Run the gateways of dams that have none, here at the centre.

    Each directory in DIRECTORY that holds a site.toml is one site, as `damsight enrol --hosted` writes it. New ones
    are started as they appear. SIGHUP reads the site files again. SIGTERM or Ctrl-C stops it.
    """
    import signal

    from export.hub.hosting import GatewayHost, configure_site_logging

    configure_site_logging()
    host = GatewayHost(directory, broker)
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: host.stop())
    signal.signal(signal.SIGHUP, lambda *_: host.reload())
    host.run()
