"""The plain install, without a download: the real wheel, and only the packages that it declares."""

import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement

PROJECT = Path(__file__).parents[2]


def build_wheel(directory):
    """Build the wheel in `directory`, and return its path and its requirements without extras."""
    builder = WheelBuilder(str(PROJECT))
    return next(
        builder.build(directory=str(directory), versions=["standard"])
    ), builder.metadata.core.dependencies


def _iter_transitive_distributions(requirements):
    for requirement in map(Requirement, requirements):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            yield (distribution := metadata.distribution(requirement.name))
            yield from _iter_transitive_distributions(distribution.requires or ())


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    """The `bin` directory of a virtual environment with the plain install."""
    directory = tmp_path_factory.mktemp("plain")
    wheel, requirements = build_wheel(directory)
    venv.create(directory)
    install = "-m", "pip", "--python", directory / "bin/python", "install", "--no-deps", "--no-index", wheel
    subprocess.run([sys.executable, *install], check=True, capture_output=True, env={})
    (packages,) = directory.glob("lib/*/site-packages")
    distributions = _iter_transitive_distributions(requirements)
    for path in {
        Path(distribution.locate_file(file.parts[0]))
        for distribution in distributions
        for file in distribution.files
    }:
        if path.name not in ("..", "__pycache__"):
            (packages / path.name).symlink_to(path)
    return directory / "bin"
