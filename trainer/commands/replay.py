"""`damsight replay`: the scores that a gateway would have given."""

import gc
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import click

from edge_runtime.command_line import INPUT_FILE
from edge_runtime.commands._options import DATETIME_TYPE
from edge_runtime.errors import HistoryError
from trainer.commands._options import create_out_option, files_argument, site_argument, validate_output_path

_GC_THRESHOLD = 200_000  # allocations between collections: imports and scoring create no cyclic garbage
# Once a block of this size is freed, glibc keeps smaller ones, and each batch reuses the pages of the one before.
_REUSED_BLOCK_BYTES = 30 * 2**20


@click.command()
@site_argument
@click.argument("model_file", metavar="MODEL", type=INPUT_FILE)
@files_argument
@create_out_option("The scores, as CSV.")
@click.option(
    "--from", "since", type=DATETIME_TYPE, metavar="DATE", help="Earlier rows only supply load history."
)
def command(
    site_file: Path, model_file: Path, files: tuple[Path, ...], out: Path, since: datetime | None
) -> None:
    """Score the history in FILES exactly as a gateway would."""
    gc.set_threshold(_GC_THRESHOLD)
    bytes(_REUSED_BLOCK_BYTES)

    from edge_runtime.model.file import read_model
    from edge_runtime.scoring.monitor import Monitor
    from edge_runtime.scoring.score import ScoreColumns
    from edge_runtime.site.file import read_site
    from edge_runtime.times import to_millis
    from trainer.history import read_history
    from trainer.replay import select_readings_since
    from trainer.score_file import write_score_file

    validate_output_path(out, [site_file, model_file, *files])
    site = read_site(site_file)
    monitor = Monitor(site, read_model(model_file))
    readings = read_history(site, files)
    if since:
        readings = select_readings_since(site, readings, to_millis(since, site.timezone))
    if not (score_count := sum(len(readings.get(point, ())) for point in site.points)):
        raise HistoryError(f"the files hold no reading of any point{' from that date on' if since else ''}")
    counts: Counter[str] = Counter()

    def generate_score_batches() -> Iterator[ScoreColumns]:
        for batch in monitor.iter_batches(readings):
            score_columns = batch.to_score_columns(site)
            counts.update(status for status, *_ in score_columns.verdicts.values())
            counts["normal"] += len(score_columns.times) - len(score_columns.verdicts)
            yield score_columns

    write_score_file(generate_score_batches(), score_count, site.timezone, out)
    statuses = ", ".join(f"{count:,} {status}" for status, count in (+counts).most_common())
    click.echo(f"Wrote {counts.total():,} scores to {out}: {statuses}.")
