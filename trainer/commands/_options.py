"""Arguments and options that several commands share."""

from collections.abc import Callable, Iterable
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edge_runtime.command_line import INPUT_FILE, F
from edge_runtime.commands._options import DATETIME_TYPE

if TYPE_CHECKING:
    from trainer.settings import Settings

site_argument = click.argument("site_file", type=INPUT_FILE)
files_argument = click.argument("files", nargs=-1, required=True, type=INPUT_FILE)


def create_out_option(help_text: str) -> Callable[[F], F]:
    """Return the decorator for a required `--out` file option."""
    return click.option(
        "--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help=help_text
    )


def validate_output_path(output_path: Path, input_paths: Iterable[Path]) -> None:
    """Raise click.BadParameter if `output_path` has no parent directory, is an input or is not a regular file.

    Call it before any expensive work.
    """
    if not output_path.parent.is_dir():
        raise click.BadParameter(f"directory {output_path.parent} does not exist", param_hint="--out")
    if output_path.exists() and (
        not output_path.is_file() or any(output_path.samefile(path) for path in input_paths)
    ):
        raise click.BadParameter(
            f"{output_path} is one of the inputs, or is not a regular file", param_hint="--out"
        )


def _parse_date_or_datetime(text: str) -> date:
    parsed: datetime = DATETIME_TYPE.convert(text, None, None)
    return parsed if ":" in text else parsed.date()


until_option = click.option(
    "--until",
    type=_parse_date_or_datetime,
    metavar="DATE",
    help="Use nothing later. The day itself is included.",
)


def _parse_settings(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> Settings:
    import msgspec

    from trainer.settings import Settings

    overrides = {
        key.strip().replace("-", "_"): value.strip()
        for key, _, value in (pair.partition("=") for pair in pairs)
    }
    try:
        return msgspec.convert(overrides, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise click.BadParameter(
            f"{error}. The settings are: {', '.join(Settings.__struct_fields__)}"
        ) from None


def add_training_options(command: F) -> F:
    """Add the `--set`, `--device` and `--seed` options to a click command."""
    for option in (
        click.option(
            "--set",
            "settings",
            multiple=True,
            metavar="KEY=VALUE",
            callback=_parse_settings,
            help="A number of the method, such as teachers=50, clusters=3, best=6, alpha=0.8, batch=32 or "
            "learning_rate=0.003. May be repeated.",
        ),
        click.option(
            "--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", show_default=True
        ),
        click.option(
            "--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="The same seed gives the same model."
        ),
    ):
        command = option(command)
    return command
