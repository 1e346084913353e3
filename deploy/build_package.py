"""Builds the gateway's self-contained Debian package into dist/: `python -m deploy.build_package [ARCHITECTURE]`.

The package holds Python, the libraries at the versions of constraints.txt, and the installer. Its `postinst` runs the
installer, which copies the program to /opt/damsight. So dpkg never replaces a file that the running gateway uses.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from deploy import PROJECT
from deploy.fetch_python import GLIBC_VERSION, PYTHON_VERSION, install_python

PACKAGE_DIRECTORY = Path("/usr/lib/damsight")
ARCHITECTURES = {
    "x86_64": ("amd64", "linux-64"),
    "aarch64": ("arm64", "linux-aarch64"),
}  # Debian's and conda's names
# Headers, static libraries, the GUI toolkit and developer tools. The interpreter is linked statically.
UNUSED_FILES = (
    "include", "share/man", "share/doc", "man", "*-conda-linux-gnu", "lib/cmake", "lib/pkgconfig", "lib/*.a",
    "lib/libpython*", "lib/*tcl*", "lib/*tk*", "lib/tdbc*", "lib/thread2*", "lib/python3*/config-*",
    "lib/python3*/ensurepip", "lib/python3*/idlelib", "lib/python3*/tkinter", "lib/python3*/lib-dynload/_test*",
    "lib/python3*/site-packages/bin", "lib/python3*/site-packages/share", "lib/python3*/site-packages/**/tests",
)  # fmt: skip


def build_package(architecture: str, output_directory: Path, version_suffix: str = "") -> Path:
    """Build the package for `architecture`, a key of `ARCHITECTURES`, and return its path."""
    debian_architecture, conda_platform = ARCHITECTURES[architecture]
    version = (
        tomllib.loads((PROJECT / "pyproject.toml").read_text("utf-8"))["project"]["version"] + version_suffix
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory, "root")
        payload = root / PACKAGE_DIRECTORY.relative_to("/")
        runtime = payload / "runtime"
        install_python(runtime, conda_platform, PACKAGE_DIRECTORY / "runtime")
        _install_libraries(runtime, architecture, Path(temporary_directory, "wheel"))
        _remove_unused_files(runtime)
        shutil.copy(PROJECT / "deploy/damsight-edge", runtime / "bin")
        shutil.copytree(PROJECT / "systemd", payload / "systemd")
        (root / "usr/sbin").mkdir()
        (root / "usr/sbin/damsight-install").symlink_to("../lib/damsight/systemd/install.sh")
        (documentation := root / "usr/share/doc/damsight-edge").mkdir(parents=True)
        shutil.copy(PROJECT / "LICENSE", documentation / "copyright")
        control = shutil.copytree(PROJECT / "deploy/debian", root / "DEBIAN") / "control"
        fields = {"version": version, "architecture": debian_architecture, "glibc_version": GLIBC_VERSION}
        control.write_text(control.read_text("utf-8").format_map(fields), "utf-8")
        subprocess.run(["chmod", "-R", "u+rwX,go+rX,go-w", root], check=True)
        output_directory.mkdir(parents=True, exist_ok=True)
        package = output_directory / f"damsight-edge_{version}_{debian_architecture}.deb"
        subprocess.run(
            ["dpkg-deb", "--root-owner-group", "-Zzstd", "-z9", "--build", root, package], check=True
        )
    return package


def _install_libraries(runtime: Path, architecture: str, wheel_directory: Path) -> None:
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run(
        [*pip, "wheel", "--no-deps", "--ignore-requires-python", "--wheel-dir", wheel_directory, PROJECT],
        check=True,
    )
    # pip accepts only the exact tags that it is given.
    tags = [f"manylinux_2_{minor}" for minor in range(17, int(GLIBC_VERSION.split(".")[1]) + 1)] + [
        "manylinux2014"
    ]
    options = {
        "--target": runtime / f"lib/python{PYTHON_VERSION}/site-packages",
        "--constraint": PROJECT / "constraints.txt",
        "--python-version": PYTHON_VERSION,
        "--only-binary": ":all:",
    }
    arguments = [f"{option}={value}" for option, value in options.items()]
    arguments += [f"--platform={tag}_{architecture}" for tag in tags]
    subprocess.run([*pip, "install", "--no-compile", *arguments, *wheel_directory.glob("*.whl")], check=True)


def _remove_unused_files(runtime: Path) -> None:
    other_programs = [path for path in (runtime / "bin").iterdir() if not path.name.startswith("python")]
    for path in [*other_programs, *(path for pattern in UNUSED_FILES for path in runtime.glob(pattern))]:
        if path.is_dir(follow_symlinks=False):
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architecture", nargs="?", default="x86_64", choices=ARCHITECTURES)
    build_package(parser.parse_args().architecture, PROJECT / "dist")
