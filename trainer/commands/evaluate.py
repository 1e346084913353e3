"""`damsight evaluate`: back-tests, and the report from which a model is signed off."""

import sys
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edge_runtime.command_line import INPUT_FILE
from trainer.commands._options import (
    _parse_date_or_datetime,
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

MAX_ORIGINS = 50


@click.command()
@site_argument
@files_argument
@create_out_option("The report, as HTML. Its figures are written beside it as CSV.")
@click.option(
    "--model", "model_file", type=INPUT_FILE, metavar="MODEL", help="The model file that is to be signed off."
)
@click.option(
    "--method",
    type=click.Choice(["clmtkd", "pkma"]),
    help="As for train.  [default: that of --model, or clmtkd]",
)
@click.option("--init-from", type=INPUT_FILE, metavar="MODEL", help="As for train, in each back-test.")
@click.option("--tune", is_flag=True, help="As for train, in each back-test.")
@until_option
@click.option(
    "--origins",
    "count",
    type=click.IntRange(1, MAX_ORIGINS),
    metavar="N",
    help="How many back-tests share the last two fifths of the record. Each is one training.  [default: 2]",
)
@click.option(
    "--origin",
    "dates",
    type=_parse_date_or_datetime,
    multiple=True,
    metavar="DATE",
    help="Train to the end of this day, and test up to the next origin. May be repeated.",
)
@click.option(
    "--seeds",
    type=click.IntRange(1, 100),
    default=1,
    metavar="N",
    help="Repeat with N seeds, from --seed up.",
)
@click.option(
    "--research",
    type=click.Choice(["rivals", "losses", "alpha", "clustering", "raw", "all"]),
    multiple=True,
    is_flag=False,
    flag_value="rivals",
    help="Add the rivals that need training, the teachers' and attention maps, and the elbow plot. Any value but "
    "`rivals` also adds variants of the CLMTKD paper: its losses, its sweep of alpha, clusters against a plain "
    "average, or its recipe on the ten raw factors. May be repeated.",
)
@click.option(
    "--charts",
    type=click.IntRange(0),
    default=60,
    show_default=True,
    help="How many points get charts, the most pressing first.",
)
@add_training_options
def command(
    site_file: Path,
    files: tuple[Path, ...],
    out: Path,
    model_file: Path | None,
    method: Method | None,
    init_from: Path | None,
    tune: bool,
    until: date | None,
    count: int | None,
    dates: tuple[date, ...],
    seeds: int,
    research: tuple[str, ...],
    charts: int,
    seed: int,
    device: str,
    settings: Settings,
) -> None:
    """Back-test the method on the history in FILES, and write a report for signing a model off."""
    from edge_runtime.model.file import read_model
    from edge_runtime.site.file import read_site
    from edge_runtime.times import to_end_millis
    from trainer.history import read_history

    if count and dates:
        raise click.UsageError("give either --origins or --origin, not both")
    inputs = [site_file, *files, *filter(None, [model_file, init_from])]
    validate_output_path(out, inputs)
    site = read_site(site_file)
    if model := read_model(model_file) if model_file else None:
        model.check_compatibility(site)
    method = method or (model.header.method if model else "clmtkd")
    if set(research) - {"rivals"} and method != "clmtkd":
        raise click.UsageError(
            "this --research varies the teachers and the student, so it needs --method clmtkd"
        )
    initial_model = read_model(init_from) if init_from else None
    readings = read_history(site, files)

    from trainer.evaluation.backtest import run_backtests
    from trainer.pipeline.train import Options
    from trainer.reports.page import write_report
    from trainer.reports.review import Review
    from trainer.reports.tables import format_review_summary, list_csv_files
    from trainer.research.variants import GROUPS

    for csv_path in list_csv_files(out, bool(research)).values():
        validate_output_path(csv_path, inputs)
    end_time = to_end_millis(until, site.timezone) if until else None
    evaluation = run_backtests(
        site,
        readings,
        Options(
            until=end_time,
            seed=seed,
            device=device,
            method=method,
            settings=settings,
            init_from=initial_model,
            tune=tune,
            progress=sys.stderr.isatty(),
        ),
        origins=[to_end_millis(origin_date, site.timezone) for origin_date in dates] or count or 2,
        seeds=seeds,
        extra_rivals=[
            variant for name, group in GROUPS.items() if {name, "all"} & set(research) for variant in group
        ],
        research=bool(research),
    )
    review = Review(evaluation, model)
    write_report(review, out, charts)
    click.echo(format_review_summary(review))
    click.echo(f"Wrote {out}, and its figures as {out.with_name(f'{out.stem}-*.csv')}")
