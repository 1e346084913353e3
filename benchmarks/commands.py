"""Times the central commands as whole processes, on simulated dams with hourly readings and default settings.

    python -m benchmarks.commands [POINTSxYEARS]...

500x10 can take 45 minutes, 9 GiB of memory and 7 GB of disk. It needs Linux.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

import click
import psutil

from edge_runtime.times import HOUR

DAMSIGHT = [sys.executable, "-c", "from trainer.cli import main; main()"]
MEMORY_INTERVAL_SECONDS = 1
COMMANDS = {
    "--help": "--help",
    "init": "init history.csv --out site.toml --force",
    "train": "train site.toml history.csv --out dam.model",
    "train --method pkma": "train site.toml history.csv --out pkma.model --method pkma",
    "replay": "replay site.toml dam.model history.csv --out scores.csv",
    "evaluate": "evaluate site.toml history.csv --model dam.model --out report.html",
}
beside_option = click.option(
    "--beside",
    type=click.Path(exists=True, resolve_path=True),
    help="Another checkout, such as an earlier release, to time first on the same files.",
)


def write_history(directory, points, years):
    """Write a simulated dam's files to `directory`.

    Run it in a separate process, because a child's peak memory starts from its parent's.
    """
    from trainer.simulate import simulate_dam

    dam = simulate_dam("gravity", int(years), seed=21, step=HOUR, spacing=HOUR, copies=-(-int(points) // 4))
    replace(dam, readings=dict(list(dam.readings.items())[: 3 + int(points)])).write_files(Path(directory))


def measure_tree_memory(pid):
    """Return the proportional set size in bytes of the process `pid` and its descendants, or 0 if one has ended."""
    try:
        parent = psutil.Process(pid)
        return sum(process.memory_full_info().pss for process in (parent, *parent.children(recursive=True)))
    except psutil.Error:
        return 0


def measure_command(arguments, directory, checkout=None):
    """Run `damsight` with `arguments` in `directory`. Return the wall-clock seconds, CPU seconds and peak MiB.

    The peak is that of the largest process, or of all together with shared pages counted once, whichever is more.
    If `checkout` is given, import the code from that path.
    """
    paths = filter(None, [checkout, os.environ.get("PYTHONPATH")])
    env, peak_bytes = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}, 0
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(
            [*DAMSIGHT, *arguments.split()], cwd=directory, env=env, stdout=log, stderr=log
        )
        with ThreadPoolExecutor(1) as pool:
            exit_future = pool.submit(os.wait4, process.pid, 0)
            while wait([exit_future], MEMORY_INTERVAL_SECONDS).not_done:
                peak_bytes = max(peak_bytes, measure_tree_memory(process.pid))
        _, status, usage = exit_future.result()
        if status:
            log.seek(0)
            sys.exit(f"damsight {arguments} failed:\n{log.read()[-2000:]}")
    peak_mebibytes = max(usage.ru_maxrss / 1024, peak_bytes / 2**20)
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak_mebibytes


@click.command(help=__doc__)
@click.argument("sizes", nargs=-1)
@click.option("--only", multiple=True, type=click.Choice(list(COMMANDS)), help="Time only these commands.")
@beside_option
def main(sizes, only, beside):
    for size in sizes or ("5x1", "5x10", "50x1"):
        if not re.fullmatch(r"\d+x\d+", size):
            raise click.BadParameter(f"write {size} like 50x10")
        with tempfile.TemporaryDirectory() as directory:
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_history, directory, *size.split("x")).result()
            print("{} points, {} years".format(*size.split("x")))
            for checkout in [beside, None] if beside else [None]:
                print(f" {checkout or 'this checkout'}")
                for name in only or COMMANDS:
                    measured = measure_command(COMMANDS[name], directory, checkout)
                    print(
                        "  {:20} {:7.1f} s {:7.1f} processor s {:6,.0f} MiB".format(name, *measured),
                        flush=True,
                    )


if __name__ == "__main__":
    main()
