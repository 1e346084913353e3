"""Installs the Python version of `.python-version` from conda-forge: `python -m deploy.fetch_python DIRECTORY`."""

import asyncio
import sys
from pathlib import Path

import rattler

from deploy import PROJECT

PYTHON_VERSION = (PROJECT / ".python-version").read_text("utf-8").strip()
GLIBC_VERSION = "2.28"  # the oldest that the wheels of numpy and onnxruntime support


def install_python(directory: Path, platform: str | None = None, final_directory: Path | None = None) -> None:
    """Install Python and the libraries that it links into `directory`.

    `platform` is a conda platform such as "linux-aarch64", by default this computer's. `final_directory` is written
    into the files that contain their own path, if they are to be moved there.
    """
    subdir = rattler.Subdir(platform) if platform else rattler.Subdir.current()
    system_versions = {"__glibc": GLIBC_VERSION, "__linux": "4.18", "__unix": "0"}
    oldest_linux = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in system_versions.items()
    ]
    records = asyncio.run(
        rattler.solve(
            ["conda-forge"],
            [
                f"python {PYTHON_VERSION}.* *_cp{PYTHON_VERSION.replace('.', '')}"
            ],  # not the free-threaded build
            platforms=[subdir, "noarch"],
            virtual_packages=oldest_linux if platform else rattler.VirtualPackage.detect(),
        )
    )
    asyncio.run(
        rattler.install(
            records,
            directory,
            platform=subdir,
            show_progress=False,
            alternative_target_prefix=final_directory,
        )
    )


if __name__ == "__main__":
    install_python(Path(sys.argv[1]).absolute())
