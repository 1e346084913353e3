"""`damsight-edge backup`."""

from pathlib import Path

import click

from edge_runtime.commands._options import state_option


@click.command()
@state_option
@click.option(
    "--out",
    required=True,
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="A directory that does not exist yet.",
)
def command(state: Path, out: Path) -> None:
    """Make a backup of the state directory. The gateway can keep running.

    To restore it, make the gateway's user the owner of the copy, and give it to `run` as --state.
    """
    import shutil

    from edge_runtime.files import create_directory_atomically
    from edge_runtime.store.store import DATABASE_FILENAME, RESTORED_MARKER_FILENAME, open_store

    if out.exists() or out.resolve().is_relative_to(state.resolve()):
        raise click.BadParameter("name a new directory, outside the state directory", param_hint="--out")
    with open_store(state) as store, create_directory_atomically(out) as staging_directory:
        shutil.copytree(
            state,
            staging_directory,
            ignore=shutil.ignore_patterns(f"{DATABASE_FILENAME}*", "*.socket", "damaged-*"),
        )
        store.database.write_copy(staging_directory / DATABASE_FILENAME)
        (staging_directory / RESTORED_MARKER_FILENAME).write_text("")
    click.echo(f"Copied {state} to {out}.")
