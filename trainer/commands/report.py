"""`damsight report`: the periodic surveillance report."""

import time
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from edge_runtime.actions.commands import by_option
from edge_runtime.command_line import INPUT_FILE
from edge_runtime.commands._options import DATETIME_TYPE
from edge_runtime.errors import DamsightError
from edge_runtime.times import SECOND, to_millis
from trainer.commands._options import until_option, validate_output_path

if TYPE_CHECKING:
    from trainer.reports.periodic.period import CalendarUnit, PeriodRequest
    from trainer.reports.periodic.record import ReportRecord

_EXISTING_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command()
@click.argument("paths", nargs=-1, type=INPUT_FILE, metavar="[SITE_FILE] [FILES]...")
@click.option(
    "--out",
    required=True,
    type=click.Path(path_type=Path),
    help="The report, as HTML. Its figures are written beside it as CSV. With --all, a directory.",
)
@click.option("--from", "since", type=DATETIME_TYPE, metavar="DATE", help="The period's first day.")
@until_option
@click.option(
    "--last",
    "calendar",
    type=click.Choice(["month", "quarter", "year", "event"]),
    help="The last whole one of the calendar, or the last declared event, in place of --from and --until.",
)
@click.option("--model", "model_file", type=INPUT_FILE, metavar="MODEL", help="Gives the expected values.")
@click.option(
    "--event", type=DATETIME_TYPE, metavar="TIME", help="Compare each point before and after this time."
)
@click.option(
    "--state", type=_EXISTING_DIRECTORY, metavar="DIR", help="A gateway's or a hub's state directory."
)
@click.option("--site", "name", metavar="NAME", help="Which of a hub's sites.")
@click.option("--all", "every_site", is_flag=True, help="A report for each of a hub's sites.")
@click.option(
    "--work",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="With --all: the directory of `damsight retrain`, whose older history files lengthen the trends.",
)
@click.option(
    "--charts",
    type=click.IntRange(0),
    metavar="N",
    help="Give charts to only N points, the most pressing first.  [default: all]",
)
@click.option("--assessment", metavar="TEXT", help="Record your assessment of the period, and print it.")
@click.option(
    "--recommend",
    "recommendations",
    multiple=True,
    metavar="TEXT",
    help="Record a recommendation, which later reports carry until it is closed. May be repeated.",
)
@click.option(
    "--close",
    "closings",
    type=(str, str),
    multiple=True,
    metavar="ID TEXT",
    help="Close a recommendation, such as R3, and say what was done. May be repeated.",
)
@by_option
def command(
    paths: tuple[Path, ...],
    out: Path,
    since: datetime | None,
    until: date | None,
    calendar: CalendarUnit | Literal["event"] | None,
    model_file: Path | None,
    event: datetime | None,
    state: Path | None,
    name: str | None,
    every_site: bool,
    work: Path | None,
    charts: int | None,
    assessment: str | None,
    recommendations: tuple[str, ...],
    closings: tuple[tuple[str, str], ...],
    by: str,
) -> None:
    """Write the surveillance report for a period, from history FILES or from a state directory.

    With --state, the site file may be left out, and FILES supply the years before the gateway ran.

    What you record by --assessment, --recommend and --close is kept beside SITE_FILE, in NAME-assessments.jsonl.
    """
    if state and (assessment is not None or recommendations or closings):
        raise click.UsageError(
            "nothing was recorded: a site with a gateway keeps these in its log, so use the commands `assess`, "
            "`recommend` and `close-recommendation`"
        )
    if bool(since) == bool(calendar) or (calendar and until):
        raise click.UsageError("give the period either by --from and --until, or by --last")
    if calendar == "event" and (event or not state):
        raise click.UsageError(
            "--last event takes the event from a state directory: give --state, and no --event"
        )
    if not state and (len(paths) < 2 or name or every_site):
        raise click.UsageError("give the site file and its history files, or a state directory with --state")
    if (paths or name or model_file) if every_site else work:
        raise click.UsageError("--all takes no files, --site or --model, and --work is only for --all")

    from edge_runtime.alerts import assessments
    from edge_runtime.alerts.alert import LogEntry
    from edge_runtime.model.file import read_model
    from edge_runtime.site.file import read_site
    from trainer.parallel import preload_workers
    from trainer.reports.periodic import record as records
    from trainer.reports.periodic.assessments import append_to_log_file, get_log_path, read_log_file
    from trainer.reports.periodic.period import PeriodRequest

    now = int(time.time() * SECOND)
    requested_period = None if calendar == "event" else PeriodRequest(since, until, calendar)
    if state and every_site:
        _write_hub_reports(state, work, out, requested_period, event, now, charts)
        return
    explicit_site = read_site(paths[0]) if not state or (paths and paths[0].suffix == ".toml") else None
    if explicit_site and name not in (None, explicit_site.name):
        raise click.UsageError(f"{paths[0]} is for the site {explicit_site.name!r}, not {name!r}")
    files = paths[1:] if explicit_site else paths
    site = (
        records.resolve_site(state, explicit_site.name if explicit_site else name, explicit_site)
        if state
        else explicit_site
    )
    assert site
    if model := read_model(model_file) if model_file else None:
        model.check_compatibility(site)
    event_time = to_millis(event, site.timezone) if event else None
    if not requested_period:
        assert state
        if not (declared := records.find_declared_event(state, site, now)):
            raise click.ClickException(f"{site.name} has had no declared event: give its time with --event")
        requested_period, event_time = declared
    with preload_workers("trainer.data_review", len(site.points)):
        from trainer.reports.periodic.page import list_csv_files

        for path in (out, *list_csv_files(out, event_time is not None).values()):
            validate_output_path(path, [*paths, *filter(None, [model_file])])
        record = (
            records.build_record_from_state(site, state, files, model, requested_period, event_time, now)
            if state
            else records.build_record_from_files(site, files, model, requested_period, event_time, now)
        )
    if explicit_site:
        statements = [
            *([] if assessment is None else [(assessments.ASSESSED, "", assessment)]),
            *((assessments.CLOSED, *closing) for closing in closings),
            *((assessments.RECOMMENDED, "", text) for text in recommendations),
        ]
        entries = [
            LogEntry(now, name, kind=subject, time=record.period.last, by=by, note=text)
            for name, subject, text in statements
        ]
        for entry in append_to_log_file(get_log_path(paths[0]), entries) if entries else ():
            click.echo(assessments.format_confirmation(entry))
        record = replace(record, file_log=read_log_file(get_log_path(paths[0])))
    _write_site_report(record, out, now, charts)


def _write_hub_reports(
    state_directory: Path,
    work_directory: Path | None,
    output_directory: Path,
    requested_period: PeriodRequest | None,
    event: datetime | None,
    now: int,
    max_charts: int | None,
) -> None:
    """Write a report for each site of the hub. A failure at one site does not stop the others.

    If `requested_period` is None, each report is about the site's last declared event, if it has one.
    """
    from edge_runtime.protocol.release import replace_unprintable
    from export.hub.contact import read_contacts
    from export.hub.fleet import open_hub_store
    from trainer.reports.formatting import format_date
    from trainer.reports.periodic.record import build_record_from_state, find_declared_event, resolve_site
    from trainer.retrain.workspace import Workspace

    with open_hub_store(state_directory) as store:
        names = sorted(name for name, contact in read_contacts(store.database).items() if contact.status)
    failure_count = 0
    for name in names:
        site_directory = Workspace(work_directory or output_directory).get_site_directory(name)
        try:
            site = resolve_site(state_directory, name)
            files = (
                sorted(filter(Path.is_file, (site_directory / "history").glob("[!.]*")))
                if work_directory
                else []
            )
            event_time = to_millis(event, site.timezone) if event else None
            scope = (
                (requested_period, event_time)
                if requested_period
                else find_declared_event(state_directory, site, now)
            )
            if not scope:
                click.echo(replace_unprintable(f"{name}: no declared event."))
                continue
            record = build_record_from_state(site, state_directory, files, None, *scope, now)
            first, last = (format_date(end, site.timezone) for end in record.period)
            (output_directory / site_directory.name).mkdir(parents=True, exist_ok=True)
            _write_site_report(
                record, output_directory / site_directory.name / f"{first}-to-{last}.html", now, max_charts
            )
        except (DamsightError, OSError) as error:
            failure_count += 1
            click.echo(replace_unprintable(f"{name}: no report: {error}"), err=True)
    if failure_count:
        raise click.ClickException(f"{failure_count} of {len(names)} sites have no report")
    if not names:
        click.echo("The hub has heard no gateway yet.")


def _write_site_report(record: ReportRecord, output_path: Path, now: int, max_charts: int | None) -> None:
    from collections import Counter

    from edge_runtime.protocol.release import replace_unprintable
    from trainer.reports.periodic.findings import Findings
    from trainer.reports.periodic.page import write_periodic_report

    findings = Findings(record)
    write_periodic_report(findings, output_path, now, max_charts)
    grades = Counter(point.label for point in findings.points_by_rank)
    counts = ", ".join(f"{count} {grade}" for grade, count in grades.items())
    click.echo(replace_unprintable(f"{record.site.name}: points by status: {counts}."))
    click.echo(
        replace_unprintable(
            f"Wrote {output_path}, and its figures as {output_path.with_name(f'{output_path.stem}-*.csv')}"
        )
    )
