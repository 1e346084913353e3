"""Feeds one history to a gateway on this machine and to one on aarch64, and compares their scores.

    python -m benchmarks.aarch64 site.toml MODEL FILE --from 2009-01-01 --scratch /tmp/aarch64

The second gateway is the package of `make package ARCH=aarch64`, under qemu-user with Debian's arm64 C libraries. Both
are unpacked into the scratch directory, and nothing is installed on this machine. It needs Debian, qemu-user-static and
the train extra. It exits with 1 if the scores differ.
"""

import io
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
import pandas as pd

from tests.support.broker import run_mosquitto

PROJECT = Path(__file__).resolve().parents[1]
EDGE_ARGUMENTS = ["-c", "from edge_runtime.cli import main; main()"]
CENTRAL_COMMAND = [sys.executable, "-c", "from trainer.cli import main; main()"]
NUMERIC_COLUMNS = ["measured", "expected", "lower", "upper", "forecast"]
TOLERANCE = 1e-3  # of the band's half-width: float32 sums come out differently on another processor

# onnxruntime reads the CPU features from this file. It describes a Raspberry Pi 4's Cortex-A72.
CPUINFO = """processor\t: {}
Features\t: fp asimd evtstrm crc32 cpuid
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: 0xd08
CPU revision\t: 3

"""


def run_command(*command: object) -> str:
    """Run `command` and return its standard output. Raises `CalledProcessError` if it fails."""
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def unpack_debian_libraries(scratch: Path, root: Path) -> None:
    """Download Debian's arm64 C and C++ libraries into `scratch`, and unpack them into `root`."""
    apt = scratch / "apt"
    for directory in ("lists/partial", "archives/partial"):
        (apt / directory).mkdir(parents=True, exist_ok=True)
    (apt / "status").touch()
    settings = {
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "Dir::State": apt,
        "Dir::State::status": apt / "status",
        "Dir::Cache": apt,
    }
    apt_get = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
    run_command(*apt_get, "update")
    run_command(*apt_get, "install", "--download-only", "--no-install-recommends", "libstdc++6")
    (root / "usr/lib").mkdir(parents=True)
    (root / "lib").symlink_to("usr/lib")
    for package in (apt / "archives").glob("*.deb"):
        archive = subprocess.run(["dpkg-deb", "--fsys-tarfile", package], check=True, capture_output=True)
        subprocess.run(
            ["tar", "-x", "--keep-directory-symlink", "-C", root], input=archive.stdout, check=True
        )
    (root / "proc").mkdir(exist_ok=True)
    (root / "proc/cpuinfo").write_text("".join(map(CPUINFO.format, range(os.cpu_count() or 1))))


def unpack_arm_package(scratch: Path) -> list[str]:
    """Unpack the newest aarch64 package into `scratch`, and return the command that runs its Python."""
    if not (packages := list(PROJECT.glob("dist/*_arm64.deb"))):
        sys.exit("There is no dist/*_arm64.deb. Run `make package ARCH=aarch64` first.")
    if not ((root := scratch / "root") / "proc/cpuinfo").exists():
        unpack_debian_libraries(scratch, root)
    run_command("dpkg-deb", "--extract", max(packages, key=os.path.getmtime), scratch / "package")
    python = scratch / "package/usr/lib/damsight/runtime/bin/python"
    return ["qemu-aarch64-static", "-cpu", "cortex-a72", "-L", str(root), str(python), "-I"]


def collect_live_scores(
    python: list[str], state: Path, site: Path, model: Path, feed_arguments: list[object]
) -> pd.DataFrame:
    """Run a gateway with the `python` command, feed it a history, and return its scores."""
    version_script = (
        "import platform, onnxruntime; print(platform.machine(), 'onnxruntime', onnxruntime.__version__)"
    )
    click.echo(run_command(*python, "-c", version_script), nl=False)
    with run_mosquitto() as broker:
        options = ["--state", str(state), "--model", str(model), "--broker", broker.url]
        with subprocess.Popen([*python, *EDGE_ARGUMENTS, "run", str(site), *options]) as gateway:
            try:
                run_command(
                    *CENTRAL_COMMAND, "feed", site, *feed_arguments, "--broker", broker.url, "--wait", 600
                )
            finally:
                gateway.terminate()  # it scores pending readings before it exits
    return pd.read_csv(io.StringIO(run_command(sys.executable, *EDGE_ARGUMENTS, "scores", "--state", state)))


@click.command(help=__doc__)
@click.argument("site", type=Path)
@click.argument("model", type=Path)
@click.argument("files", type=Path, nargs=-1, required=True)
@click.option("--from", "since", required=True)
@click.option("--scratch", type=Path, required=True)
def main(site: Path, model: Path, files: tuple[Path, ...], since: str, scratch: Path) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    scratch = scratch.resolve()
    pythons, feed_arguments = ([sys.executable], unpack_arm_package(scratch)), [*files, "--from", since]
    with TemporaryDirectory(dir=scratch) as state_root:
        native, arm = (
            collect_live_scores(python, Path(state_root, str(index)), site, model, feed_arguments)
            for index, python in enumerate(pythons)
        )

    if not native[["time", "point"]].equals(arm[["time", "point"]]) or native.expected.isna().all():
        sys.exit(
            f"The gateways did not score the same readings with the model: {len(native)} and {len(arm)}."
        )
    differences = (native[NUMERIC_COLUMNS] - arm[NUMERIC_COLUMNS]).abs()
    max_relative_difference = differences.div((native.upper - native.lower) / 2, axis=0).max(axis=None)
    status_mismatches = int((native.status != arm.status).sum())
    nan_mismatches = np.count_nonzero(native[NUMERIC_COLUMNS].isna() != arm[NUMERIC_COLUMNS].isna())
    click.echo(f"{len(native):,} scores: {native.status.value_counts().to_dict()}")
    click.echo(f"Different statuses: {status_mismatches}. Numbers blank on one side only: {nan_mismatches}.")
    click.echo(
        f"Largest difference: {differences.max(axis=None):.2g}, and {max_relative_difference:.2g} of the "
        "band's half-width."
    )
    sys.exit(bool(status_mismatches or nan_mismatches or not max_relative_difference <= TOLERANCE))


if __name__ == "__main__":
    main()
