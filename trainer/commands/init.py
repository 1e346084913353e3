"""`damsight init`: a site file from a dam's history."""

import re
from pathlib import Path
from typing import Any, get_args
from zoneinfo import ZoneInfo

import click

from edge_runtime.command_line import INPUT_FILE
from edge_runtime.errors import SiteError
from edge_runtime.files import replace_atomically
from edge_runtime.site.history import DateOrder, History
from edge_runtime.site.values import parse_zone


@click.command()
@click.argument("files", nargs=-1, required=True, type=INPUT_FILE)
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The site file.")
@click.option("--name", metavar="SITE", help="The dam's name in MQTT topics. Default: from the file names.")
@click.option("--timezone", type=parse_zone, metavar="ZONE", help="The dam's zone, such as Europe/Paris.")
@click.option("--level", metavar="COL", help="The reservoir's level.")
@click.option("--no-level", is_flag=True, help="No column is the reservoir's level.")
@click.option("--temperature", metavar="COL", multiple=True, help="An air temperature. May be repeated.")
@click.option("--rain", metavar="COL", help="The rainfall.")
@click.option(
    "--load", metavar="COL", multiple=True, help="Another load, such as tailwater. May be repeated."
)
@click.option("--point", metavar="COL", multiple=True, help="A channel to watch. May be repeated.")
@click.option("--positions", type=INPUT_FILE, help="Sensors with east and north, or chainage and offset.")
@click.option("--encoding", metavar="NAME", help="Of text that is not Unicode or Western, such as gbk.")
@click.option("--dates", type=click.Choice(get_args(DateOrder)), help="How to read 01/02/2024.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, where 1.234 is in doubt.")
@click.option(
    "--history-timezone", type=parse_zone, metavar="ZONE", help="The files' zone, if not the dam's."
)
@click.option("--summer-time/--no-summer-time", default=None, help="Whether the loggers' clocks change.")
@click.option("--time-column", metavar="COL", help="The column of times, if it is not found.")
@click.option("--name-columns", metavar="COL", multiple=True, help="Names the row's sensor. May be repeated.")
@click.option("--skip-columns", metavar="COL", multiple=True, help="A column not to read. May be repeated.")
@click.option("--headings", metavar="A,B,...", help="The columns of a file that has no header.")
@click.option("--repeats", type=click.Choice(["first"]), help="Of many values for one time, keep the first.")
@click.option("--force", is_flag=True, help="Replace a site file that differs.")
def command(
    files: tuple[Path, ...],
    out: Path,
    name: str | None,
    timezone: ZoneInfo | None,
    level: str | None,
    no_level: bool,
    temperature: tuple[str, ...],
    rain: str | None,
    load: tuple[str, ...],
    point: tuple[str, ...],
    positions: Path | None,
    headings: str | None,
    history_timezone: ZoneInfo | None,
    force: bool,
    **conventions: Any,
) -> None:
    """Write a site file for the dam whose history is in FILES.

    Roles that are not given are guessed. A role that is given is guessed for no further channel.
    """
    from edge_runtime.history.diagnostics import WarningLog
    from edge_runtime.history.read import drop_implausible_times, read_files
    from edge_runtime.site.channels import Role
    from edge_runtime.site.file import parse_site
    from trainer.history.draft.discovery import discover_channels
    from trainer.history.draft.positions import assign_positions, read_positions
    from trainer.history.draft.profiles import propose_profiles
    from trainer.history.draft.text import (
        format_channel_summary,
        format_description,
        format_line_account,
        merge_descriptions,
        render_site_file,
    )

    if out.exists() and any(map(out.samefile, (*files, positions or files[0]))):
        raise SiteError(f"--out {out} is one of the history files")
    conventions["timezone"] = history_timezone
    conventions["headings"] = headings and tuple(heading.strip() for heading in headings.split(","))
    settings = {key: value for key, value in conventions.items() if value not in (None, ())}
    columns_by_role: dict[Role, tuple[str, ...]] = {
        "level": (level,) if level else (),
        "temperature": temperature,
        "rain": (rain,) if rain else (),
        "load": load,
        "point": point,
    }
    columns_by_role = {
        role: columns
        for role, columns in columns_by_role.items()
        if columns or (role == "level" and no_level)
    }
    try:
        history = History(**settings)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    with WarningLog() as warning_log:
        tables = read_files(files, history, timezone or ZoneInfo("UTC"), warning_log, point + load)
        drop_implausible_times(tables, warning_log)
        channels = discover_channels(tables, columns_by_role, warning_log)
        coordinates, sensor_positions = (
            read_positions(positions, history, warning_log) if positions else ("east-north", {})
        )
        channel_positions = assign_positions(channels, sensor_positions, warning_log) if positions else {}
    descriptions = merge_descriptions([table.description for table in tables if table.extracted_series])

    declared_zones = {table.declared_zone for table in tables if table.declared_zone}
    timezone_comment = "of times that have no offset, in history files and below"
    warning = ""
    if timezone is None:
        is_zone_ambiguous = not history_timezone and any(table.has_local_times for table in tables)
        timezone = (
            declared_zones.pop() if len(declared_zones) == 1 and not is_zone_ambiguous else ZoneInfo("UTC")
        )
        warning = f"No --timezone was given, so the site's zone is {timezone.key}."
        if is_zone_ambiguous:
            timezone_comment = (
                "assumed: if the history is in local time, put the dam's zone here before training"
            )
            warning += (
                " Times without an offset are read as UTC, which drops and doubles no hour. If they are "
                "local times, set `timezone` before training."
            )
    name = _derive_site_name(out, files) if name is None else name
    proposal = propose_profiles(tables, channels, timezone)
    text = render_site_file(
        name,
        timezone.key,
        timezone_comment,
        channels,
        coordinates,
        channel_positions,
        proposal,
        settings,
        descriptions,
    )
    site = parse_site(text)
    content = text.encode()
    if out.exists() and not force and out.read_bytes() not in (content, b""):
        raise SiteError(
            f"{out} exists and differs, perhaps by your edits. Choose another --out, or add --force."
        )
    out.parent.mkdir(parents=True, exist_ok=True)
    with replace_atomically(out) as temporary_path:
        temporary_path.write_bytes(content)
    click.echo("\n".join(map(format_description, descriptions)))
    click.echo(format_line_account(tables) + "\n")
    click.echo(format_channel_summary(channels, timezone))
    for note in filter(None, (*proposal.notes, warning)):
        click.echo(note)
    point_count = len(site.points)
    click.echo(
        f"Wrote {out}: site {site.name!r}, {point_count} point{'s' * (point_count != 1)}. Check the roles, then train."
    )


def _derive_site_name(output_path: Path, files: tuple[Path, ...]) -> str:
    """Derive the site name from `output_path`, or from the first history file if the output is named site.toml.

    Sites on one broker need distinct names.
    """
    stem = files[0].stem if output_path.stem.lower() == "site" else output_path.stem
    return re.sub(r"[^\w.-]+", "-", stem).strip("-")[:60] or "dam"
