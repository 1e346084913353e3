"""`damsight check-data`: a review of a dam's history for instrument faults."""

from collections import Counter
from datetime import date
from pathlib import Path

import click

from trainer.commands._options import (
    create_out_option,
    files_argument,
    site_argument,
    until_option,
    validate_output_path,
)

PRINTED_FINDING_COUNT = 10


@click.command()
@site_argument
@files_argument
@create_out_option("The page, NAME.html. NAME-findings.csv is written beside it.")
@until_option
@click.option(
    "--apply",
    "choices",
    multiple=True,
    metavar="ID|KIND",
    help="Write this finding, or all of a kind such as dead or rezero, into SITE_FILE. May be repeated.",
)
@click.option(
    "--charts",
    type=click.IntRange(0, 1000),
    default=60,
    show_default=True,
    help="How many findings get a plot, the most harmful first.",
)
def command(
    site_file: Path,
    files: tuple[Path, ...],
    out: Path,
    until: date | None,
    choices: tuple[str, ...],
    charts: int,
) -> None:
    """Review the history in FILES for dead instruments, re-zeroings, changes of unit and other defects."""
    from edge_runtime.readings import slice_readings
    from edge_runtime.site.file import read_site
    from edge_runtime.times import to_end_millis, to_iso
    from trainer.data_review.site_entries import write_findings
    from trainer.data_review.survey import survey_data
    from trainer.history import read_history
    from trainer.reports.data_check import get_findings_path, write_data_check

    for path in (out, csv_path := get_findings_path(out)):
        validate_output_path(path, [site_file, *files])
    site = read_site(site_file)
    history, last = read_history(site, files), to_end_millis(until, site.timezone) if until else None
    if not (readings := slice_readings(history, last=last)):
        raise click.BadParameter(f"there is no reading up to {until}", param_hint="--until")
    findings = survey_data(site, history, last).findings
    written = write_findings(site_file, findings, choices) if choices else []
    write_data_check(site, readings, findings, written, out, charts)

    for finding in findings[:PRINTED_FINDING_COUNT]:
        day = to_iso(finding.since, site.timezone)[:10]
        click.echo(f"{finding.id:<18}  {day}  {finding.channel} {finding.description}")
    counts = Counter(finding.kind for finding in findings)
    click.echo(f"Findings: {', '.join(f'{count} {kind}' for kind, count in counts.items()) or 'none'}")
    if choices:
        click.echo(f"Entered in {site_file}: {len(written)} of them")
    click.echo(f"Wrote {out} and {csv_path}")
