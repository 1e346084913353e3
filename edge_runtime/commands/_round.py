"""Imports a round's sheet from the command line, at a gateway or at the centre."""

from collections import Counter
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import click

from edge_runtime.actions.definitions.readings import ManualReading
from edge_runtime.command_line import INPUT_FILE

if TYPE_CHECKING:
    from edge_runtime.site.file import Site
    from edge_runtime.site.history import DateOrder
    from edge_runtime.store.archive import Archive
    from edge_runtime.web.preview import PreviewRow


class RoundOptions(NamedTuple):
    """The argument and the options that `add_round_options` adds."""

    sheet: Path
    save: bool
    backdated: bool
    suspicious: bool
    dates: DateOrder | None
    decimal: Literal[".", ","] | None


def add_round_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the argument SHEET and its options to `command`, which receives them as `options: RoundOptions`."""

    @click.argument("sheet", type=INPUT_FILE)
    @click.option("--save", is_flag=True, help="Store the new readings. Without it, they are only shown.")
    @click.option(
        "--backdated", is_flag=True, help="With --save, also store the readings that are marked backdated."
    )
    @click.option(
        "--suspicious",
        is_flag=True,
        help="With --save, also store those that are marked suspicious or backdated.",
    )
    @click.option(
        "--dates",
        type=click.Choice(["day-first", "month-first", "year-first"]),
        help="How to read 09/01/2027.",
    )
    @click.option(
        "--decimal", type=click.Choice([".", ","]), help="The decimal mark, for numbers like 400,215."
    )
    @wraps(command)
    def run_command(**parameters: Any) -> None:
        options = RoundOptions(*(parameters.pop(name) for name in RoundOptions._fields))
        command(options=options, **parameters)

    return run_command


def import_round(
    site: Site, archive: Archive, options: RoundOptions, store_readings: Callable[[list[ManualReading]], None]
) -> None:
    """Print the verdict on each row of the sheet. With `options.save`, pass the accepted ones to `store_readings`.

    Raise ClickException if the sheet is ambiguous, or if it is saved and a row is skipped for any reason other than
    being stored already. The message lists those rows.
    """
    from edge_runtime.clock import get_system_time
    from edge_runtime.web.preview import preview_reading
    from edge_runtime.web.sheet import SheetConventions, read_sheet

    sheet = read_sheet(site, options.sheet, SheetConventions(options.dates, options.decimal))
    if sheet.question:
        raise click.ClickException(f"{sheet.question.text} Add --{sheet.question.setting}.")
    rows = [row if row.why else preview_reading(site, archive, row, get_system_time()) for row in sheet.rows]
    for line in [*(_format_row(row, site) for row in rows), *sheet.omissions]:
        click.echo(line)
    click.echo(", ".join(f"{count} {verdict}" for verdict, count in Counter(r.verdict for r in rows).items()))
    if not options.save:
        click.echo("Nothing is stored until you add --save.")
        return
    is_accepted = {
        "new": True,
        "backdated": options.backdated or options.suspicious,
        "suspicious": options.suspicious,
    }
    skipped = [row for row in rows if not is_accepted.get(row.verdict) and row.verdict != "repeated"]
    unsaved_lines = [*(_format_row(row, site) for row in skipped), *sheet.omissions]
    hints = [
        f"If the {verdict} ones are right, add --{verdict}."
        for verdict in ("backdated", "suspicious")
        if any(row.verdict == verdict for row in skipped)
    ]
    if accepted := [row.to_reading() for row in rows if is_accepted.get(row.verdict)]:
        store_readings(accepted)
    if unsaved_lines:
        raise click.ClickException(
            "\n".join([f"{len(unsaved_lines)} of the readings were not stored:", *unsaved_lines, *hints])
        )


def _format_row(row: PreviewRow, site: Site) -> str:
    from edge_runtime.times import to_iso

    value_text = row.to_reading().format_value() or repr(row.note)
    reasons = "; ".join(filter(None, [row.why, row.age and f"its date is {row.age} ago"]))
    line = f"{row.verdict:<10}  {to_iso(row.time, site.timezone)}  {row.channel} = {value_text}"
    return line + f"  ({reasons})" * bool(reasons)
