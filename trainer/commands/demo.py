"""`damsight demo`: an end-to-end run on a simulated dam."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from trainer.commands._options import add_training_options

if TYPE_CHECKING:
    from trainer.settings import Settings


@click.command()
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="damsight-demo",
    show_default=True,
    help="The directory for its files.",
)
@click.option("--live", is_flag=True, help="Keep the gateway running, with its page open.")
@add_training_options
def command(out: Path, live: bool, seed: int, device: str, settings: Settings) -> None:
    """Simulate a dam, train on it, and watch a real gateway flag a planted fault."""
    import signal

    from trainer.demo.workflow import run_demo
    from trainer.simulate.dam import HEADING

    out.mkdir(parents=True, exist_ok=True)
    site_file = out / "site.toml"
    if any(out.iterdir()) and not (
        site_file.exists() and site_file.read_bytes().startswith(HEADING.encode())
    ):
        raise click.BadParameter(f"{out} holds files that are not the demo's", param_hint="--out")
    # So that the broker and gateway are stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run_demo(out, settings, seed, device, live)
