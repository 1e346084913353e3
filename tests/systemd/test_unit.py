import configparser
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from tests.support.broker import Peer, require_dependency, wait_until
from tests.support.gateway import SITE, as_messages, generate_scans

UNIT = Path(__file__).parents[2] / "systemd" / "damsight-edge.service"
PROGRAM = "/opt/damsight/current/bin/damsight-edge"


def run_systemd_analyze(*arguments):
    require_dependency(
        shutil.which("systemd-analyze"), "this test needs systemd-analyze, which is not installed"
    )
    return subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)


def test_exposure_is_two_or_less():
    result = run_systemd_analyze("security", "--offline=true", "--threshold=20", UNIT)
    assert "Overall exposure level" in result.stdout
    assert result.returncode == 0, result.stdout


def test_systemd_verify_reports_no_problems(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace(PROGRAM, sys.executable))  # it must exist here
    result = run_systemd_analyze("verify", "--recursive-errors=no", unit)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_the_gateway_does_what_the_unit_expects(tmp_path, broker, start_gateway):
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read(UNIT)
    service = unit["Service"]
    assert (service["Type"], service["ExecReload"]) == ("notify", "/bin/kill -HUP $MAINPID")
    environment = dict(pair.split("=") for pair in service["Environment"].split())
    assert environment["ORT_DISABLE_TELEMETRY"] == "1"

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("")  # Linux picks an abstract address
        systemd.settimeout(60)

        def wait_for_notification(line):
            wait_until(lambda: line in systemd.recv(4096).decode().split("\n"), line)

        environment["NOTIFY_SOCKET"] = "@" + systemd.getsockname()[1:].decode()
        gateway = start_gateway("--broker", broker.url, site=SITE, env=environment)
        wait_for_notification("READY=1")
        wait_for_notification("WATCHDOG=1")
        gateway.reload()
        wait_for_notification("RELOADING=1")
        wait_for_notification("READY=1")
        with Peer(broker.port) as logger:
            logger.publish_messages(as_messages(generate_scans(1)))
        gateway.wait_until_scored(2)
        gateway.process.terminate()
        wait_for_notification("STOPPING=1")
        assert gateway.process.wait(60) == 0
