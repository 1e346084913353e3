"""Benchmark the history reader against pandas on simulated files.

    python -m benchmarks.history [--channels 500] [--years 10]

Each reader runs in a fresh process, imports included, and its fastest run is reported. pandas is given the file
format explicitly and produces a table with parsed times; damsight produces a sorted series per channel.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import pandas as pd

DAMSIGHT_SCRIPT = """
from pathlib import Path
from edge_runtime.site.file import read_site
from trainer.history import read_history
count = sum(map(len, read_history(read_site(Path({site!r})), [Path({path!r})]).values()))
"""
PANDAS_SCRIPT = """
import pandas as pd
table = pd.{call}
table["time"] = pd.to_datetime(table["time"], format={time_format!r})
count = table.select_dtypes("number").count().sum()
"""
REPORT_SCRIPT = """
import re, time
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(count, time.process_time(), int(peak) / 1024)
"""


def measure_script(code: str, run_count: int) -> list[float]:
    """Run `code` in `run_count` fresh processes. Return the fastest run's reading count, CPU seconds and peak MiB."""
    outputs = (
        subprocess.check_output([sys.executable, "-c", code + REPORT_SCRIPT]) for _ in range(run_count)
    )
    return min([float(token) for token in output.split()] for output in outputs)


def simulate_history(channel_count: int, hour_count: int, missing_fraction: float = 0) -> pd.DataFrame:
    """Return one hourly random walk per channel, with `missing_fraction` of the values set to NaN."""
    rng = np.random.default_rng(1)
    values = (100 + rng.normal(0, 0.1, (hour_count, channel_count)).cumsum(axis=0)).round(3)
    values[rng.random(values.shape) < missing_fraction] = np.nan
    times = pd.date_range("2012-01-01", periods=hour_count, freq="h", name="time")
    return pd.DataFrame(values, times, [f"PZ{number}" for number in range(channel_count)])


@click.command()
@click.option("--channels", default=500)
@click.option("--years", default=10)
@click.option("--runs", default=3)
def main(channels: int, years: int, runs: int) -> None:
    """Print CPU time and peak memory of both readers for each file layout."""
    hours, european_time_format = years * 8766, "%d.%m.%Y %H:%M"
    european_channel_count, long_channel_count = max(1, channels // 5), max(1, channels // 20)
    cases: dict[str, tuple[Callable[[Path], None], str, str | None]] = {
        "10 channels, a month": (lambda path: simulate_history(10, 720).to_csv(path), "read_csv({!r})", None),
        f"{channels} channels": (
            lambda path: simulate_history(channels, hours).to_csv(path),
            "read_csv({!r})",
            None,
        ),
        f"{european_channel_count} channels, European, 10% blank": (
            lambda path: simulate_history(european_channel_count, hours, 0.1).to_csv(
                path, sep=";", decimal=",", date_format=european_time_format
            ),
            "read_csv({!r}, sep=';', decimal=',')",
            european_time_format,
        ),
        f"{long_channel_count} channels, a reading to a row": (
            lambda path: (
                simulate_history(long_channel_count, hours)
                .reset_index()
                .melt("time", var_name="sensor")
                .sort_values("time", kind="stable")
                .to_csv(path, index=False)
            ),
            "read_csv({!r})",
            None,
        ),
        "10 channels, a year, xlsx": (
            lambda path: simulate_history(10, 8766).to_excel(path),
            "read_excel({!r}, engine='calamine')",
            None,
        ),
    }
    print(f"{'hourly readings of':38}{'damsight':>18}{'pandas':>18}  time ratio")
    with tempfile.TemporaryDirectory() as directory:
        site_path = Path(directory, "site.toml")
        for name, (write, call, time_format) in cases.items():
            path = Path(directory, "history.xlsx" if "excel" in call else "history.csv")
            write(path)
            points = "".join(f'[channels.PZ{n}]\nrole = "point"\n' for n in range(int(name.split()[0])))
            site_path.write_text(f'name = "dam"\ntimezone = "Etc/GMT-1"\n{points}')
            damsight_result = measure_script(
                DAMSIGHT_SCRIPT.format(site=str(site_path), path=str(path)), runs
            )
            pandas_result = measure_script(
                PANDAS_SCRIPT.format(call=call.format(str(path)), time_format=time_format), runs
            )
            if damsight_result[0] != pandas_result[0]:
                sys.exit(f"{name}: damsight read {damsight_result[0]} readings and pandas {pandas_result[0]}")
            result_columns = "".join(
                f"{seconds:7.2f} s {peak:4.0f} MiB" for _, seconds, peak in (damsight_result, pandas_result)
            )
            print(f"{name:38}{result_columns}  {damsight_result[1] / pandas_result[1]:.2f}", flush=True)


if __name__ == "__main__":
    main()
