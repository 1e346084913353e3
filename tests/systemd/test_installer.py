"""The installer, run against a temporary root with a directory of wheels."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
import trustme
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from packaging.requirements import Requirement

from export.release.enrolment import enrol_site
from tests.support.broker import require_dependency
from tests.support.gateway import SITE
from tests.support.plain import PROJECT, build_wheel

WITH_SECRET = SITE + '[gateway.broker]\nusername = "gateway"\npassword_file = "credentials/broker"\n'


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """damsight's real wheel. To spare a download, each dependency's only points at the installed one."""
    directory = tmp_path_factory.mktemp("wheels")
    for text in build_wheel(directory)[1]:
        name = Requirement(text).name.replace("-", "_")
        version = metadata.version(name)
        with zipfile.ZipFile(directory / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            info = f"{name}-{version}.dist-info"
            wheel.writestr(f"{name}.pth", sysconfig.get_path("platlib"))
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
    return directory


def run_installer(root, *options):
    require_dependency(
        shutil.which("systemd-sysusers"), "this test needs systemd's tools, which are not installed"
    )
    command = [PROJECT / "systemd" / "install.sh", "--root", root, *options]
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"PYTHON": sys.executable}
    )


def read_installed_config(root):
    files = [path for path in (root / "etc").rglob("*") if path.is_file() and path.suffix != ".trial"]
    return {
        path: path.read_bytes() for path in files if "shadow" not in path.name
    }  # which only root may read


def test_the_wheel_holds_the_units(wheels):
    with zipfile.ZipFile(next(wheels.glob("damsight-*"))) as wheel:
        shipped = {Path(name).name for name in wheel.namelist() if "/share/damsight/systemd/" in name}
    assert shipped == {path.name for path in (PROJECT / "systemd").iterdir()}


def test_install_again_and_a_failed_upgrade(tmp_path, wheels):
    root, site, key = tmp_path / "a root", tmp_path / "my site.toml", tmp_path / "signing.pub"
    for directory in ("etc/mosquitto/conf.d", "etc/damsight/credentials"):
        (root / directory).mkdir(parents=True)
    (root / "etc/damsight/credentials/broker").write_text("a password")
    site.write_text(WITH_SECRET)
    public = Ed25519PrivateKey.generate().public_key()
    key.write_bytes(public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))

    first = run_installer(root, "--wheels", wheels, "--site", site, "--trust", key)
    assert first.returncode == 0, first.stderr
    units, current = root / "etc/systemd/system", root / "opt/damsight/current"
    assert (units / "multi-user.target.wants/damsight-edge.service").is_symlink()
    settings = (units / "damsight-edge.service.d/installed.conf").read_text()
    assert "--trust=/etc/damsight/signing.pub" in settings
    assert "--model" not in settings
    assert "LoadCredential=broker:/etc/damsight/credentials/broker\n" in settings
    assert (root / "etc/damsight/credentials").stat().st_mode & 0o777 == 0o700
    assert "damsight:x:" in (root / "etc/passwd").read_text()
    assert "persistence true" in (root / "etc/mosquitto/conf.d/damsight.conf").read_text()
    installed = read_installed_config(root)

    second = run_installer(root, "--wheels", wheels)
    assert second.returncode == 0, second.stderr
    assert read_installed_config(root) == installed
    version = current.resolve()

    site.write_text(WITH_SECRET.replace("credentials/broker", "credentials/mistyped"))
    failed = run_installer(root, "--wheels", wheels, "--site", site)
    assert failed.returncode == 1
    assert "credentials/mistyped" in failed.stdout
    assert (read_installed_config(root), current.resolve()) == (installed, version)
    subprocess.run([current / "bin/damsight-edge", "--version"], check=True, capture_output=True)

    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.private_key_pem.write_to_path(tmp_path / "ca.key")
    site.write_text(SITE)
    enrol_site(site, tmp_path, "mqtts://centre.example", tmp_path / "the directory", operator=key)
    enrolled = run_installer(root, "--wheels", wheels, "--enrolled", tmp_path / "the directory")
    assert enrolled.returncode == 0, enrolled.stdout + enrolled.stderr
    settings = (units / "damsight-edge.service.d/installed.conf").read_text()
    assert "--operator=/etc/damsight/operator.pub" in settings and "LoadCredential=uplink.key:" in settings
    assert "ReadWritePaths=/etc/damsight/editable\n" in settings
    assert (root / "etc/damsight/site.toml").resolve() == root / "etc/damsight/editable/site.toml"
    assert "centre.example" in (root / "etc/damsight/site.toml").read_text()


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [([], "--site"), (["--site"], "needs a file"), (["--sight", "x"], "unknown option")],
)
def test_a_wrong_call_changes_nothing(tmp_path, options, expected_message):
    result = run_installer(tmp_path, *options)
    assert (result.returncode, expected_message in result.stderr) == (1, True)
    assert not any(tmp_path.iterdir())
