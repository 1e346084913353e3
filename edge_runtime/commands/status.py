"""`damsight-edge status`."""

from pathlib import Path
from zoneinfo import ZoneInfo

import click

from edge_runtime.commands._options import state_option
from edge_runtime.times import to_iso


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items() if count)


@click.command()
@state_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--prometheus", is_flag=True, help="Print Prometheus metrics.")
def command(state: Path, as_json: bool, prometheus: bool) -> None:
    """Show how the gateway is doing."""
    import msgspec

    from edge_runtime.service.status import read_status
    from edge_runtime.store.store import open_store

    status = read_status(state)
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(status)))
        return
    if prometheus:
        from edge_runtime.web.metrics import format_gateway_metrics

        with open_store(state) as store:
            click.echo(format_gateway_metrics(status, store.archive.get_latest_scores().values()), nl=False)
        return
    newest = status.newest_reading
    rows = [
        ("Site", status.site),
        ("Model", status.model or "none: only acceleration and limits are checked"),
        ("Release", str(status.updates.latest_report or "")),
        ("Points", _format_counts(status.points)),
        ("Alerts", _format_counts(status.alerts | {"unacknowledged": status.unacknowledged}) or "none"),
        ("Newest", "" if newest is None else to_iso(newest, ZoneInfo(status.timezone))),
        (
            "Readings",
            f"{status.stored:,} stored, {status.refused:,} set aside"
            + f", {status.dropped:,} dropped to make room" * bool(status.dropped),
        ),
        ("Scores", f"{status.scored:,}" + (", some to be made again" if status.rescoring else "")),
        ("Links", ", ".join(f"{name} {'up' if up else 'down'}" for name, up in status.links.items())),
        ("Outbox", ", ".join(f"{count:,} for {name}" for name, count in status.outbox.items()) or "empty"),
        ("Database", f"{status.database_bytes / 1e6:,.1f} MB"),
        ("Page", status.page or ""),
        *(("Note", f"{link}: {text}") for link, text in status.notes.items()),
        *(("PROBLEM", f"{part}: {text}") for part, text in status.problems.items()),
    ]
    click.echo("\n".join(f"{label:<9} {text}" for label, text in rows if text))
