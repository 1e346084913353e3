"""The demo, step by step. Each step is what a user does with `train`, `damsight-edge run` and `feed`."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import pandas as pd

from edge_runtime.decode import encode_reading
from edge_runtime.errors import DamsightError
from edge_runtime.mqtt.endpoint import parse_endpoint
from edge_runtime.mqtt.flow_control import FlowControlledSender
from edge_runtime.protocol.status import Status
from edge_runtime.readings import Readings
from edge_runtime.service.status import read_status
from edge_runtime.site.file import Site
from edge_runtime.store.store import open_store
from edge_runtime.times import DAY, to_iso
from trainer.broker import run_local_broker
from trainer.demo.dam import (
    DRIFT_MM_PER_YEAR,
    DRIFTING_POINT,
    FINDING,
    INSPECTED_ITEM,
    RUNAWAY_DURATION,
    RUNAWAY_POINT,
    simulate_demo_dam,
)
from trainer.demo.plot import save_plot
from trainer.pipeline.summary import format_summary
from trainer.pipeline.train import Options, train_model
from trainer.replay import iter_in_time_order, select_readings_since
from trainer.settings import Settings

_EDGE_COMMAND = [sys.executable, "-c", "from edge_runtime.cli import main; main()"]
_TIMEOUT_SECONDS = 120


def run_demo(output_directory: Path, settings: Settings, seed: int, device: str, live: bool) -> None:
    """Simulate a dam, train a model, replay two years through a real gateway and print the resulting alarm.

    The site file, history, model, log and plot are written to `output_directory`. If `live` is true, the gateway
    runs until Ctrl-C. Raises `DamsightError` if the gateway fails or times out, or if the drift raises no alarm.
    """
    dam, training_end, drift_start = simulate_demo_dam()
    site, (site_file, _), model_file = (
        dam.site,
        dam.write_files(output_directory),
        output_directory / "dam.model",
    )
    _print_heading(
        f"1. A simulated arch dam. From {to_iso(drift_start)[:10]} its crest drifts by {DRIFT_MM_PER_YEAR:g} mm a year."
        f"\n   In the last {RUNAWAY_DURATION // DAY} days, {RUNAWAY_POINT} opens ever faster."
    )
    _print_heading(f"2. Training on its history to {to_iso(training_end)[:10]}")
    options = Options(
        until=training_end, settings=settings, seed=seed, device=device, progress=sys.stderr.isatty()
    )
    model = train_model(site, dam.readings, options).model
    model_file.write_bytes(model.content)
    click.echo(format_summary(model))

    readings = select_readings_since(site, dam.readings, training_end + 1)
    with (
        run_local_broker() as broker,
        TemporaryDirectory(prefix="damsight-") as temporary_directory,
        _run_gateway(
            site_file, model_file, state_directory := Path(temporary_directory), broker.url
        ) as gateway,
    ):
        _print_heading("3. Sending the two years since through an MQTT broker to a gateway")
        _send_readings(site, readings, broker.url)
        expected_score_count = sum(len(readings[point]) for point in site.points)
        status = _wait_for_status(
            state_directory, lambda status: status.scored >= expected_score_count and not status.rescoring
        )
        with open_store(state_directory) as store:
            scores = pd.DataFrame(store.archive.iter_scores())
        _print_alarm_summary(scores, drift_start)
        save_plot(scores[scores["point"] == DRIFTING_POINT], drift_start, output_directory / "demo.png")
        _print_heading(f"4. An inspection of the {INSPECTED_ITEM}: {FINDING}")
        arguments = ["inspect", INSPECTED_ITEM, "watch", "--by", "demo", "--note", FINDING]
        subprocess.run([*_EDGE_COMMAND, *arguments, "--state", state_directory], check=True)
        _print_heading("5. What the engineer is told")
        _wait_for_status(state_directory, lambda status: bool(status.alerts))
        subprocess.run([*_EDGE_COMMAND, "alerts", "--state", state_directory], check=True)
        click.echo(f"\nThe plot is {output_directory / 'demo.png'}, beside the site file, history and model.")
        if live:
            click.echo(f"The gateway's page is at {status.page}. Ctrl-C ends the demo.")
            if status.page and sys.stdout.isatty():
                click.launch(status.page)
            with suppress(KeyboardInterrupt):
                gateway.wait()


def _print_heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


@contextmanager
def _run_gateway(
    site_file: Path, model_file: Path, state_directory: Path, broker_url: str
) -> Iterator[subprocess.Popen[bytes]]:
    with site_file.with_name("gateway.log").open("w") as log_file:
        arguments = [site_file, "--state", state_directory, "--model", model_file, "--broker", broker_url]
        process = subprocess.Popen([*_EDGE_COMMAND, "run", *map(str, arguments)], stderr=log_file)
        try:
            yield process
        finally:
            process.terminate()
            process.wait()


def _send_readings(site: Site, readings: Readings, broker_url: str) -> None:
    sender = FlowControlledSender(parse_endpoint(broker_url), site.name)
    with closing(sender.link):
        if not sender.find_gateway(_TIMEOUT_SECONDS):
            raise DamsightError("the gateway did not start in time: see gateway.log in the output directory")
        sent_count = sum(
            sender.send_messages(
                encode_reading(site.name, reading) for reading in iter_in_time_order(site, readings)
            )
        )
    click.echo(f"The gateway has stored {sent_count:,} readings.")


def _wait_for_status(state_directory: Path, condition: Callable[[Status], bool]) -> Status:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not condition(status := read_status(state_directory)):
        if not status.running or time.monotonic() > deadline:
            raise DamsightError("the gateway exited or timed out: see gateway.log in the output directory")
        time.sleep(0.1)
    return status


def _print_alarm_summary(scores: pd.DataFrame, drift_start: int) -> None:
    alarms = scores[scores["status"] == "alarm"]
    true_alarms = alarms[(alarms["point"] == DRIFTING_POINT) & (alarms["time"] >= drift_start)]
    if true_alarms.empty:
        raise DamsightError("the planted drift raised no alarm")
    first_alarm = true_alarms.iloc[0]
    runaway_start = scores["time"].max() - RUNAWAY_DURATION
    runaway_alarms = alarms[(alarms["point"] == RUNAWAY_POINT) & (alarms["time"] >= runaway_start)]
    false_alarm_count = len(alarms) - len(true_alarms) - len(runaway_alarms)
    click.echo(f"It gave {len(scores):,} scores, with {false_alarm_count} false alarms.")
    delay_days = (first_alarm["time"] - drift_start) // DAY
    click.secho(
        f"ALARM on {to_iso(first_alarm['time'])[:10]}, {delay_days} days into the drift: {DRIFTING_POINT} "
        f"{first_alarm['reason']}",
        fg="red",
    )
    for row in runaway_alarms[runaway_alarms["cause"] == "acceleration"][:1].to_dict("records"):
        click.secho(f"EMERGENCY on {to_iso(row['time'])[:10]}: {RUNAWAY_POINT} {row['reason']}", fg="red")
