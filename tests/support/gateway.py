"""A real gateway process, and a small site to run it on."""

import io
import math
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from datetime import UTC, date
from pathlib import Path

import pytest
from click.testing import CliRunner

from edge_runtime import cli
from edge_runtime.decode import encode_reading
from edge_runtime.errors import DamsightError
from edge_runtime.readings import Reading, group_by_channel
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.scoring.score import write_csv
from edge_runtime.service.status import read_status
from edge_runtime.store.store import open_store
from edge_runtime.times import HOUR, to_millis
from tests.support.broker import wait_until

EDGE_COMMAND = [sys.executable, "-c", "from edge_runtime.cli import main; main()"]
START = to_millis(date(2020, 1, 1), UTC)

# The rate limits make scoring stateful, so that the order of readings matters even without a model.
SITE = """
name = "alto"
timezone = "Europe/Lisbon"

[channels.level]
role = "level"

[channels.P1]
role = "point"
limits = { high = 100, rate = 9, per = "12h" }

[channels.P2]
role = "point"
limits = { rate = 9, per = "12h" }
"""


def generate_scans(count, start=START, step=HOUR):
    """Return `count` scans of readings for `SITE` in time order, `step` milliseconds apart, with the level first."""
    return [
        Reading(name, start + index * step, round(50 + 10 * math.sin(index / period) ** 3, 3))
        for index in range(count)
        for name, period in (("level", 200), ("P1", 17), ("P2", 11))
    ]


def as_messages(readings, site="alto"):
    """Encode `readings` as (topic, payload) pairs in the default form."""
    return [encode_reading(site, reading) for reading in readings]


def as_csv(site, scores):
    """Format `scores` as lines of CSV, with a header."""
    text = io.StringIO()
    write_csv(scores, site.timezone, text)
    return text.getvalue().splitlines()


def replay_to_csv(site, readings, model=None):
    """Score `readings` in one uninterrupted pass, and return the lines of CSV."""
    return as_csv(site, Monitor(site, model).score_readings(group_by_channel(readings)))


def run_edge_command(*arguments, check=True):
    """Run `damsight-edge` and return the completed process. With `check`, assert that it succeeds."""
    result = subprocess.run(
        [*EDGE_COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120
    )
    assert not check or result.returncode == 0, result.stderr
    return result


class GatewayProcess:
    """`damsight-edge run`. `options` may be changed between starts."""

    def __init__(self, site_file, state, *options, env=None, program=EDGE_COMMAND):
        self.site_file, self.state, self.options = site_file, state, list(options)
        self.log_file = site_file.with_name(f"{state.name}.log")
        self.process = None
        self._env, self._program = os.environ | (env or {}), program

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def log(self):
        """The output of all runs so far."""
        return self.log_file.read_text()

    def start(self, wait=True):
        """Start the process and return self. With `wait`, block until it has subscribed."""
        command = [*self._program, "run", self.site_file, "--state", self.state, *self.options]
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=self._env)
        if wait:
            self.wait_for_status(lambda status: status.links.get("broker"))
        return self

    def get_status(self):
        """Return the service's current status, without the problem that most test sites have no route."""
        status = read_status(self.state)
        status.problems.pop("routes", None)
        return status

    def wait_for_status(self, condition, timeout_seconds=90):
        """Wait until the process is running and its status satisfies `condition`. Return that status."""
        last_status = None

        def is_satisfied():
            nonlocal last_status
            assert self.process.poll() is None, f"the gateway has ended:\n{self.log}"
            with suppress(DamsightError):
                last_status = self.get_status()
                return last_status.running and condition(last_status)

        try:
            wait_until(is_satisfied, "the gateway", timeout_seconds)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{last_status}\n{self.log[-3000:]}") from None
        return last_status

    def wait_until_scored(self, scored, stored=0, timeout_seconds=90):
        """Wait for at least `scored` scores and `stored` readings, with no rescoring pending. Return the status."""
        return self.wait_for_status(
            lambda status: status.scored >= scored and status.stored >= stored and not status.rescoring,
            timeout_seconds,
        )

    def read_scores_csv(self):
        """Run `damsight-edge scores` in this process, and return its output as lines."""
        result = CliRunner().invoke(cli.main, ["scores", "--state", str(self.state)], catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        return result.stdout.splitlines()

    def read_refusals(self):
        """Return the quarantined messages."""
        with open_store(self.state) as store:
            return store.quarantine.get_refusals()

    def reload(self):
        """Send SIGHUP, which reloads the site file."""
        self.process.send_signal(signal.SIGHUP)

    def stop(self):
        """Send SIGTERM, and assert that the process exits with status 0."""
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log

    def kill(self):
        """Send SIGKILL if the process was started, and wait for it to exit."""
        if self.process:
            self.process.kill()
            self.process.wait()


@pytest.fixture
def start_gateway(tmp_path):
    """`start_gateway("--broker", url, site=text or path)` returns a GatewayProcess, killed after the test."""
    with ExitStack() as stack:

        def start_process(*options, site=SITE, state=None, wait=True, **process_options):
            state = state or tmp_path / "state"
            site_file = tmp_path / f"{state.name}.toml"
            site_file.write_text(site if isinstance(site, str) else site.read_text())
            return stack.enter_context(GatewayProcess(site_file, state, *options, **process_options)).start(
                wait
            )

        yield start_process


def read_peak_megabytes(pid):
    """Return the peak resident memory of process `pid`, in MiB."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024
