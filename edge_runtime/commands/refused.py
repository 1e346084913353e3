"""`damsight-edge refused`."""

from pathlib import Path

import click

from edge_runtime.commands._options import state_option


@click.command()
@state_option
@click.option(
    "--last", default=20, type=click.IntRange(1, 10_000), show_default=True, help="How many to show."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(state: Path, last: int, as_json: bool) -> None:
    """Show which messages and readings were set aside, and why."""
    import json

    from edge_runtime.store.store import open_store
    from edge_runtime.times import to_iso

    with open_store(state) as store:
        rows = [
            refusal._asdict() | {"received": to_iso(refusal.received, store.zone)}
            for refusal in store.quarantine.get_refusals(last)
        ]
        total = store.quarantine.refused_count
    if as_json:
        click.echo(json.dumps(rows, indent=2))
        return
    for row in rows:
        for line in ("{received}  {source}: {reason}", "    {excerpt}"):
            # Replace control characters, so that a payload cannot inject terminal escape sequences.
            click.echo(
                "".join(character if character.isprintable() else "?" for character in line.format(**row))
            )
    click.echo(f"{total:,} set aside in all.")
