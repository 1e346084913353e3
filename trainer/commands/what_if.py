"""`damsight what-if`: what the points should read under stated or planned loads."""

from datetime import datetime
from pathlib import Path

import click

from edge_runtime.command_line import INPUT_FILE
from edge_runtime.commands._options import DATETIME_TYPE
from edge_runtime.site.values import parse_duration
from trainer.commands._options import site_argument, validate_output_path


def _parse_load_values(
    context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, float]:
    values = {}
    for name, separator, value in (pair.rpartition("=") for pair in pairs):
        if not separator or name.strip() in values:
            raise click.BadParameter("give each load once, as NAME=VALUE")
        try:
            values[name.strip()] = float(value)
        except ValueError:
            raise click.BadParameter(f"{value!r} is not a number") from None
    return values


@click.command()
@site_argument
@click.argument("model_file", metavar="MODEL", type=INPUT_FILE)
@click.argument("files", nargs=-1, type=INPUT_FILE)
@click.option(
    "--date", "when", type=DATETIME_TYPE, metavar="DATE", help="The date, which gives the season and the age."
)
@click.option("--level", type=float, help="The reservoir level.")
@click.option(
    "--load",
    "values",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_parse_load_values,
    help="Any load, by its name in the site file. May be repeated. The others are as usual.",
)
@click.option(
    "--for",
    "held",
    type=parse_duration,
    metavar="DURATION",
    help="How long the stated loads have lasted, such as 3d.  [default: for good, but weather for 7d]",
)
@click.option("--plan", type=INPUT_FILE, help="A table of dates and loads, in place of stated ones.")
@click.option(
    "--every", type=parse_duration, metavar="DURATION", help="Ask this often.  [default: at the plan's rows]"
)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="The whole answer, as CSV.")
def command(
    site_file: Path,
    model_file: Path,
    files: tuple[Path, ...],
    when: datetime | None,
    level: float | None,
    values: dict[str, float],
    held: int | None,
    plan: Path | None,
    every: int | None,
    out: Path | None,
) -> None:
    """Say what each point should read under stated loads on a date, or through a planned filling or drawdown.

    History FILES give the loads in the year before a plan.
    """
    if plan and (when or values or level is not None or held is not None):
        raise click.UsageError(
            "--plan gives the dates and the loads, so leave out --date, --level, --load and --for"
        )
    if not plan and (files or every is not None):
        raise click.UsageError("history files and --every are only for --plan")
    if not plan and not when:
        raise click.UsageError("give a --date, with --level or --load, or a file of loads with --plan")
    if out:
        validate_output_path(out, [site_file, model_file, *files, *filter(None, [plan])])

    from msgspec.structs import replace

    from edge_runtime.model.file import read_model
    from edge_runtime.protocol.release import replace_unprintable
    from edge_runtime.site.file import read_site
    from edge_runtime.site.history import History
    from edge_runtime.times import to_millis
    from trainer.history import read_history
    from trainer.reports.spreadsheet import write_table
    from trainer.what_if import build_planned_scenario, build_stated_scenario, predict_scenario
    from trainer.what_if.summary import format_answer

    site, model = read_site(site_file), read_model(model_file)
    model.check_compatibility(site)
    if level is not None:
        if not (level_channels := site.get_channels_with_role("level")) or level_channels[0] in values:
            raise click.BadParameter("the site has no level, or --load gives it too", param_hint="--level")
        values[level_channels[0]] = level
    if plan:
        # The site file's `[history]` layout and time zone settings do not apply to a plan file.
        loads = read_history(replace(site, history=History()), [plan], planned=True)
        scenario = build_planned_scenario(
            site, model, loads, read_history(site, files) if files else {}, every
        )
    else:
        assert when
        scenario = build_stated_scenario(site, model, to_millis(when, site.timezone), values, held)
    prediction = predict_scenario(site, model, scenario)
    click.echo("\n".join(map(replace_unprintable, format_answer(site, model, prediction).split("\n"))))
    if out:
        write_table(prediction.points, out, site.timezone)
        click.echo(f"Wrote {len(prediction.points):,} rows to {out}.")
