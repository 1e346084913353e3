import gc
import os
import signal
from dataclasses import dataclass
from datetime import UTC, date
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from edge_runtime.model.file import Model, read_model
from edge_runtime.readings import Readings
from edge_runtime.site.file import Site
from edge_runtime.times import to_end_millis

pytest_plugins = [
    "tests.support.broker",
    "tests.support.central",
    "tests.support.gateway",
    "tests.support.plain",
]

# Three test processes share two cores, since many tests wait for a broker or a timer.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A background job ignores Ctrl-C, and would pass that on to the programs under test.
signal.signal(signal.SIGINT, signal.default_int_handler)
# A worker process spends seconds on its imports, and the tests already use every core.
os.environ.setdefault("LOKY_MAX_CPU_COUNT", "1")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Each collection would scan the million objects of torch and pandas again.
gc.set_threshold(100_000)


def pytest_collection_finish(session):
    gc.freeze()
    # hypothesis looks for referrers with `gc.get_referrers`, which does not see frozen objects.
    session.config.addinivalue_line("filterwarnings", "ignore:It looks like `register_random`")


@dataclass(frozen=True)
class Dam:
    """A simulated dam's files and their parsed contents."""

    site_file: Path
    history_file: Path
    model_file: Path
    site: Site
    readings: Readings
    model: Model
    trained_until: int


@pytest.fixture(scope="session")
def dam(tmp_path_factory):
    """A simulated arch dam, 2015 to 2022, with a real model that was trained quickly on 2015 to 2020."""
    from trainer.simulate import simulate_dam

    base = tmp_path_factory.getbasetemp()
    directory = (base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base) / "simulated-dam"
    simulated, until = simulate_dam("arch", years=8, seed=1), to_end_millis(date(2020, 12, 31), UTC)
    files = directory / "site.toml", directory / "history.csv", directory / "dam.model"
    with FileLock(f"{directory}.lock"):
        if not files[-1].exists():
            from tests.support.training import train_quick_model

            directory.mkdir(exist_ok=True)
            simulated.write_files(directory)
            files[-1].write_bytes(train_quick_model(simulated.site, simulated.readings, until).content)
    return Dam(*files, simulated.site, simulated.readings, read_model(files[-1]), until)


@pytest.fixture(scope="session")
def shared():
    """The directory of real dam records and logger samples, which belong to others and are not in the project."""
    if not (directory := os.environ.get("DAMSIGHT_SHARED")):
        pytest.skip("set DAMSIGHT_SHARED to the directory that holds data/ and samples/")
    return Path(directory)
