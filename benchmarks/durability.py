"""Kills a gateway, a hub and the central broker at random moments, and cuts their lines. Nothing may be lost.

    python -m benchmarks.durability [--kills 200] [--seed 1]

All is real but the readings: a gateway process, a site's Mosquitto and a central one, each behind a proxy on
loopback, a logger that sends at QoS 1, partly late and twice, and a hub process, which is also restored from old
backups. At the end the hub and the gateway must agree in their readings, scores, open alerts and log.
"""

import tempfile
from pathlib import Path

import click

from edge_runtime.times import DAY
from tests.support.fault_injection import run_fault_injection
from tests.support.training import train_quick_model
from trainer.replay import iter_in_time_order
from trainer.simulate import simulate_dam


@click.command()
@click.option("--kills", default=30, show_default=True)
@click.option("--seed", default=1)
def main(kills, seed):
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        # The history must end in the past, or the gateway quarantines readings for their future timestamps.
        dam = simulate_dam("arch", years=10, seed=seed, spacing=DAY)
        site_file, _ = dam.write_files(directory)
        readings = list(iter_in_time_order(dam.site, dam.readings))
        (directory / "model").write_bytes(train_quick_model(dam.site, dam.readings).content)
        fault_counts = run_fault_injection(directory, site_file, directory / "model", readings, kills, seed)
    click.echo(", ".join(f"{count} {name}" for name, count in fault_counts.items()))
    click.echo(
        f"{len(readings):,} readings, each stored once at the dam and at the hub, with a replay's scores. "
        "Their open alerts and logs agree too."
    )


if __name__ == "__main__":
    main()
