"""Sends a long run of readings through a gateway, and shows its memory on the way.

    python -m benchmarks.gateway_soak [--readings 10000000]

The dam is simulated, with 47 points, three loads and a real model, read every ten minutes. Page, alerts and
retention are at work, and one reading in 50,000 is far off. It needs Mosquitto and Linux.
"""

import time
from contextlib import closing
from itertools import islice

import click
import psutil

from benchmarks.gateway_setup import BenchmarkDam, directory_option, prepare_work_directory, to_scan_message
from edge_runtime.mqtt.endpoint import parse_endpoint
from edge_runtime.mqtt.flow_control import FlowControlledSender
from edge_runtime.times import MINUTE
from tests.support.gateway import read_peak_megabytes

STAGE_COUNT = 10
SCANS_PER_BURST = 200  # ingestion has priority over publishing, so the outbox drains between bursts
RETAINED_MEGABYTES = 100


def inject_faults(scans):
    """Yield `scans`, adding 100 to the last reading of every 1000th scan."""
    for index, scan in enumerate(scans):
        if index % 1000 == 999:
            scan[-1] = scan[-1]._replace(value=scan[-1].value + 100)
        yield scan


@click.command()
@click.option("--readings", default=1_000_000, show_default=True)
@directory_option
def main(readings, output_directory):
    with prepare_work_directory(output_directory) as work_directory:
        dam = BenchmarkDam(work_directory, 47)
        scans_per_stage = readings // len(dam.site.channels) // STAGE_COUNT
        messages = map(
            to_scan_message,
            inject_faults(dam.generate_scans(scans_per_stage * STAGE_COUNT, step=10 * MINUTE)),
        )
        with dam.start_gateway(
            "set_tcp_nodelay true", extra_site_toml=f"[gateway]\nmax_megabytes = {RETAINED_MEGABYTES}\n"
        ) as (
            gateway,
            broker,
        ):
            sender, started = (
                FlowControlledSender(parse_endpoint(broker.url), dam.site.name),
                time.perf_counter(),
            )
            with closing(sender.link):
                assert sender.find_gateway(30)
                for stage in range(1, STAGE_COUNT + 1):
                    for start in range(0, scans_per_stage, SCANS_PER_BURST):
                        sum(
                            sender.send_messages(
                                islice(messages, min(SCANS_PER_BURST, scans_per_stage - start))
                            )
                        )
                        gateway.wait_for_status(lambda status: sum(status.outbox.values()) < 300)
                    status = gateway.wait_until_scored(stage * scans_per_stage * len(dam.site.points))
                    resident = psutil.Process(gateway.process.pid).memory_info().rss / 2**20
                    print(
                        f"{status.stored:>11,} readings in {time.perf_counter() - started:4.0f} s: "
                        f"{resident:.1f} MiB, peak {read_peak_megabytes(gateway.process.pid):.1f}; "
                        f"database {status.database_bytes / 1e6:.0f} MB",
                        flush=True,
                    )
    assert status.model_sha256 == dam.model.sha256


if __name__ == "__main__":
    main()
