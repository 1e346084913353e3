"""`damsight train`: a model file from a dam's history."""

import sys
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edge_runtime.command_line import INPUT_FILE
from trainer.commands._options import (
    add_training_options,
    create_out_option,
    files_argument,
    site_argument,
    until_option,
    validate_output_path,
)

if TYPE_CHECKING:
    from edge_runtime.model.header import Method
    from trainer.settings import Settings


@click.command()
@site_argument
@files_argument
@create_out_option("The model file.")
@until_option
@click.option(
    "--method",
    type=click.Choice(["clmtkd", "pkma"]),
    default="clmtkd",
    show_default=True,
    help="pkma is for a first filling, or any record too short to have seen every season.",
)
@click.option(
    "--init-from",
    type=INPUT_FILE,
    metavar="MODEL",
    help="Start the teachers and the zone forecast from this model of any dam.",
)
@click.option("--tune", is_flag=True, help="Search the zone forecast's batch size, learning rate and heads.")
@add_training_options
def command(
    site_file: Path,
    files: tuple[Path, ...],
    out: Path,
    until: date | None,
    method: Method,
    init_from: Path | None,
    tune: bool,
    seed: int,
    device: str,
    settings: Settings,
) -> None:
    """Learn how the dam behaves from the history in FILES."""
    from edge_runtime.files import replace_atomically
    from edge_runtime.model.file import read_model
    from edge_runtime.site.file import read_site
    from edge_runtime.times import to_end_millis
    from trainer.history import read_history

    validate_output_path(out, [site_file, *files])
    site = read_site(site_file)
    initial_model = read_model(init_from) if init_from else None
    readings = read_history(site, files)

    from trainer.pipeline.summary import format_summary
    from trainer.pipeline.train import Options, train_model

    end_time = to_end_millis(until, site.timezone) if until else None
    options = Options(
        until=end_time,
        seed=seed,
        device=device,
        method=method,
        settings=settings,
        init_from=initial_model,
        tune=tune,
        progress=sys.stderr.isatty(),
    )
    model = train_model(site, readings, options).model
    with replace_atomically(out) as temporary_path:
        temporary_path.write_bytes(model.content)
    click.echo(format_summary(model, site.timezone))
    click.echo(f"Wrote {out}: {len(model.content) / 1024:,.0f} KiB, sha256 {model.sha256}")
