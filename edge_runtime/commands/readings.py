"""`damsight-edge readings`."""

import csv
import heapq
import sys
from pathlib import Path

import click

from edge_runtime.commands._options import site_option, state_option
from edge_runtime.commands._record import add_period_options, parse_period


@click.command()
@state_option
@site_option
@add_period_options
def command(state: Path, site: str | None, since: str | None, until: str | None) -> None:
    """Print the raw readings as CSV, with their origin, their reader's remark and any earlier values.

    The value is empty if the reading was withdrawn, or if only a state such as dry was recorded.
    """
    from edge_runtime.scoring.score import escape_formula
    from edge_runtime.store.sites import open_site_record
    from edge_runtime.times import to_iso

    with open_site_record(state, site) as (archive, zone, _, _):
        first, last = parse_period(since, until, zone)
        annotated_keys = archive.get_manual_entry_keys(first, last)

        def build_annotated_row(time: int, channel: str) -> tuple[int, str, list[object]]:
            stored = archive.get_stored_reading(channel, time)
            origin = (
                f"withdrawn: {stored.amendments[-1].by}" if stored.is_withdrawn else stored.origin or "manual"
            )
            texts = (stored.remark.by, stored.remark.text) if stored.remark else ("", "")
            earlier = " then ".join(map(str, stored.previous_values))
            earlier = escape_formula(earlier) if len(stored.previous_values) > 1 else earlier
            return time, channel, [stored.value, origin, stored.state, *map(escape_formula, texts), earlier]

        unannotated_rows = (
            (time, channel, [value, origin, "", "", "", ""])
            for (channel, time, value), origin in archive.iter_raw_readings(first, last)
            if (time, channel) not in annotated_keys
        )
        rows = heapq.merge(
            unannotated_rows,
            (build_annotated_row(*key) for key in sorted(annotated_keys)),
            key=lambda row: row[:2],
        )
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(["time", "channel", "value", "origin", "state", "by", "remark", "earlier"])
        writer.writerows(
            (to_iso(time, zone), escape_formula(channel), *cells) for time, channel, cells in rows
        )
