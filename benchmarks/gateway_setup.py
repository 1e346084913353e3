"""Shared by the gateway's benchmarks: simulated dams with real models, and process measurements."""

import compileall
import hashlib
import json
import shutil
import tomllib
from contextlib import contextmanager
from pathlib import Path

import click
import numpy as np
import psutil
import tomli_w

from edge_runtime.model.file import read_model
from edge_runtime.readings import Reading, Series
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.site.file import read_site
from edge_runtime.times import HOUR, to_iso
from tests.support.alerting import build_route_toml, run_webhook_server
from tests.support.broker import run_mosquitto
from tests.support.gateway import GatewayProcess

BROKER_SETTINGS = "max_queued_messages 0\nmax_inflight_messages 1000"  # as in the shipped configuration
SCAN_TOPIC = "logger"  # one message per scan
_EXTRA_SITE_TOML = (
    f'[[sources]]\ntopic = "{SCAN_TOPIC}"\nformat = "json"\ntime = "time"\nvalues = "values"\n'
    "[page]\nport = 0\n"
)

ROOT = Path(__file__).parents[1]

directory_option = click.option(
    "--directory",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="For models and databases, on a real disk.  [default: under build/]",
)


@contextmanager
def prepare_work_directory(directory):
    """Yield `directory`, or by default a cache directory under build/, and delete the baselines' databases
    afterwards.

    Training the models takes a minute, so the default directory is keyed by a hash of the training code.
    """
    compileall.compile_dir(ROOT / "edge_runtime", quiet=1)  # as an installation does
    sources = sorted(
        path for package in ("trainer", "edge_runtime/model") for path in (ROOT / package).rglob("*.py")
    )
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    directory = directory or ROOT / "build" / "benchmarks" / digest
    directory.mkdir(parents=True, exist_ok=True)
    yield directory
    for baseline_file in directory.glob("baseline-*.sqlite*"):
        baseline_file.unlink()


class BenchmarkDam:
    """A simulated dam with a level, a temperature, rain and `point_count` points.

    Its model is cached in `directory`.
    """

    def __init__(self, directory, point_count):
        self.directory = directory / f"{point_count}-points"
        self.site_file, self.model_file = self.directory / "site.toml", self.directory / "model"
        if not self.model_file.exists():
            self._train_model(point_count)
        self.site, self.model = read_site(self.site_file), read_model(self.model_file)

    def _train_model(self, point_count):
        from tests.support.training import train_quick_model
        from trainer.simulate import simulate_dam

        dam = simulate_dam(years=4, copies=max(2, -(-point_count // 3)))
        tables = tomllib.loads(dam.site_text)
        tables["channels"] = dict(list(tables["channels"].items())[: 3 + point_count])
        self.directory.mkdir(parents=True, exist_ok=True)
        self.site_file.write_text(tomli_w.dumps(tables) + _EXTRA_SITE_TOML)
        readings = {name: dam.readings[name] for name in tables["channels"]}
        self.model_file.write_bytes(train_quick_model(read_site(self.site_file), readings).content)

    def generate_scans(self, count, step=HOUR):
        """Yield `count` scans, `step` apart.

        Each lists the loads, then the points with noise around their expected values.
        """
        first = max(int(self.model.history[name].times[-1]) for name in self.site.loads) + step
        times = first + step * np.arange(count)
        days = np.arange(first, times[-1] + 48 * HOUR, 24 * HOUR)
        loads, oscillation = self.model.header.factors.loads, 0.3 * np.sin(np.arange(len(days)) / 10)
        load_readings = {
            load.channel: Series(days, load.compute_climatology(days) + load.scale * oscillation)
            for load in loads
        }
        scores = Monitor(self.site, self.model).score_readings(
            load_readings | dict.fromkeys(self.site.points, Series(days, 0.0 * days))
        )
        points = sorted(self.model.header.points, key=lambda point: point.name)
        names = [*load_readings, *(point.name for point in points)]
        expected = np.reshape([score.expected for score in scores], (len(days), -1))
        daily = np.column_stack([*(series.values for series in load_readings.values()), expected])
        noise = np.array([0] * len(load_readings) + [point.noise.total / 4 for point in points])
        rng = np.random.default_rng(1)
        for timestamp in times.tolist():
            day, day_fraction = divmod((timestamp - first) / (24 * HOUR), 1)
            values = rng.normal(
                (1 - day_fraction) * daily[int(day)] + day_fraction * daily[int(day) + 1], noise
            )
            yield [
                Reading(name, timestamp, v) for name, v in zip(names, values.round(3).tolist(), strict=True)
            ]

    @contextmanager
    def start_gateway(self, broker_settings="", extra_site_toml="", options=()):
        """Yield a new gateway and its private broker.

        The gateway serves its page and sends alerts to a local webhook.

        `broker_settings` is appended to the broker's configuration, `extra_site_toml` to the site file, and
        `options` to the arguments of `run`.
        """
        state, site_file = self.directory / "state", self.directory / "running.toml"
        shutil.rmtree(state, ignore_errors=True)
        with (
            run_mosquitto(f"{BROKER_SETTINGS}\n{broker_settings}") as broker,
            run_webhook_server() as hook,
        ):
            site_file.write_text(
                self.site_file.read_text() + extra_site_toml + build_route_toml("duty", hook.url)
            )
            options = "--broker", broker.url, "--model", self.model_file, *options
            with GatewayProcess(site_file, state, *options) as gateway:
                yield gateway.start(), broker
        shutil.rmtree(state)


def to_scan_message(scan):
    """Return the topic and JSON payload of one message that contains all readings of `scan`."""
    return SCAN_TOPIC, json.dumps({"time": to_iso(scan[0].time), "values": {name: v for name, _, v in scan}})


def get_cpu_seconds(gateway):
    """Return the user plus system CPU time of the gateway's process."""
    return sum(psutil.Process(gateway.process.pid).cpu_times()[:2])


def get_bytes_written(gateway=None):
    """Return the bytes written to disk, in whole file-system pages, by `gateway` or by default by this process."""
    return psutil.Process(gateway and gateway.process.pid).io_counters().write_bytes
