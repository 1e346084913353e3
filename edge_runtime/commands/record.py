"""`damsight-edge record`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edge_runtime.commands._options import site_option, state_option
from edge_runtime.commands._record import parse_period

if TYPE_CHECKING:
    from edge_runtime.scoring.score import Score
    from edge_runtime.site.channels import Limits


@click.command()
@click.argument("name", metavar="CHANNEL")
@click.option("--on", "day", required=True, metavar="DATE", help="The day of the readings, like 2024-03-01.")
@state_option
@site_option
def command(name: str, day: str, state: Path, site: str | None) -> None:
    """Show how a channel's readings of one day were scored, under which limits, and any later changes."""
    from edge_runtime.actions.writer import require_channel
    from edge_runtime.store.effective_site import load_effective_site
    from edge_runtime.store.sites import open_site_record, read_description
    from edge_runtime.times import to_iso

    with open_site_record(state, site) as (archive, zone, _, store):
        if not (
            site_description := load_effective_site(store)
            if store
            else read_description(archive.database, archive.site)
        ):
            raise click.ClickException(
                "the hub has not yet received this site's list of channels from its gateway"
            )
        channel, (first, last) = require_channel(site_description, name), parse_period(day, day, zone)
        times = archive.get_entry_times(name, first, last)
        if not times:
            click.echo(
                f"{name} has no reading on {day}. Its limits: {_format_limits(channel.get_limits_at(last))}."
            )
        for time in times:
            stored = archive.get_stored_reading(name, time)
            click.echo(
                f"{to_iso(time, zone)}  {name}  {stored}" + f"  ({stored.origin})" * bool(stored.origin)
            )
            lines = [("limits", _format_limits(channel.get_limits_at(time)))]
            for score, replaced in archive.get_superseded_scores(name, time, time):
                lines.append(
                    ("said before", f"{_format_score(score)}; until {to_iso(replaced // 1000 * 1000, zone)}")
                )
            for amendment in stored.amendments:
                old, new = (
                    "withdrawn" if value is None else value for value in (amendment.old, amendment.new)
                )
                attribution = (
                    f"by {amendment.by}: {amendment.note}"
                    if amendment.by
                    else "because an input of its formula changed"
                )
                lines.append(
                    (
                        "changed",
                        f"from {old} to {new} on {to_iso(amendment.clock_time // 1000 * 1000, zone)} {attribution}",
                    )
                )
            lines += [("says", _format_score(score)) for score in archive.get_point_scores(name, time, time)]
            lines += [
                (
                    "re-baseline",
                    f"{entry.shift:+.6g} from {to_iso(entry.since, zone)} by {entry.by}: {entry.note}",
                )
                for entry in channel.rebaseline
                if entry.since <= time
            ]
            for label, text in lines:
                click.echo(f"    {label:<12} {' '.join(text.split())}")


def _format_limits(limits: Limits) -> str:
    from edge_runtime.times import format_duration

    values = {key: getattr(limits, key) for key in ("low", "watch_low", "watch_high", "high", "rate")}
    parts = [f"{key} {value:.12g}" for key, value in values.items() if math.isfinite(value)]
    return ", ".join(parts) + f" in {format_duration(limits.per)}" * math.isfinite(limits.rate) or "none"


def _format_score(score: Score) -> str:
    expected = f", expected {score.expected:.6g} ({score.lower:.6g} to {score.upper:.6g})"
    numbers = f"{score.status} at {score.measured:.6g}" + expected * math.isfinite(score.expected)
    return numbers + f": {score.reason}" * bool(score.reason)
