"""Proves the x86-64 package in clean Debian roots: `python -m deploy.check_package [SUITE]...`.

It needs root, debootstrap and systemd-nspawn. The newest package in dist/ is installed under a running systemd, in a
container that has no Python and only a loopback interface.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import trustme

from deploy import PROJECT
from export.release.enrolment import enrol_site
from tests.support.broker import wait_until

ROOTS = PROJECT / "build/roots"
STORED = PROJECT / "tests/stored/format-2"  # a site with a model
BASE_PACKAGES = "systemd,systemd-sysv,dbus,mosquitto,mosquitto-clients,procps"
UNIT, STATE = "damsight-edge.service", "/var/lib/damsight"
LIMITED_POINT = '\n[channels.drain]\nrole = "point"\nlimits = { high = 50 }\n'
TIMEOUT_SECONDS = 300


class Container:
    """A booted root, whose first process is `pid`."""

    def __init__(self, root: Path, pid: int) -> None:
        self.root, self._pid = root, pid

    def run_script(self, script: str, check: bool = True) -> str:
        """Run the shell `script` in the container and return its output. With `check`, exit if it fails."""
        command = ["nsenter", f"--target={self._pid}", "--all", "sh", "-c", script]
        environment = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
        result = subprocess.run(command, capture_output=True, text=True, env=environment)
        if check and result.returncode:
            journal = self.run_script(f"journalctl -u {UNIT} -n 30 --no-pager", check=False)
            raise SystemExit(f"`{script}` failed:\n{result.stdout}{result.stderr}\n{journal}")
        return (result.stdout + result.stderr * (not check)).strip()

    def get_property(self, name: str) -> str:
        """Return the property `name` of the gateway's unit."""
        return self.run_script(f"systemctl show --value -p {name} {UNIT}")

    def query_gateway(self, command: str) -> dict | list:
        """Return the JSON output of the gateway's `command`."""
        return json.loads(
            self.run_script(f"runuser -u damsight -- damsight-edge {command} --json --state {STATE}")
        )

    def wait_for_restart(self, old_pid: str) -> None:
        """Wait until the unit is active with a main process other than `old_pid`."""
        wait_until(
            lambda: (
                time.sleep(1)
                or (self.get_property("MainPID") != old_pid and self.get_property("ActiveState") == "active")
            ),
            "a restart",
            TIMEOUT_SECONDS,
        )


def create_root(suite: str) -> Path:
    """Return a minimal root of Debian's `suite`, which is cached under build/."""
    if not (root := ROOTS / suite).exists():
        options = "--variant=minbase", f"--include={BASE_PACKAGES}"
        subprocess.run(["debootstrap", *options, suite, root.with_suffix(".partial")], check=True)
        root.with_suffix(".partial").rename(root)
    return root


@contextmanager
def boot_container(suite: str) -> Iterator[Container]:
    """Yield a booted copy of the root of `suite`."""
    with tempfile.TemporaryDirectory(dir=ROOTS.parent) as directory:
        subprocess.run(["cp", "-a", create_root(suite), root := Path(directory, suite)], check=True)
        options = (
            "--boot",
            "--quiet",
            "--register=no",
            "--keep-unit",
            "--private-network",
            "--console=passive",
        )
        environment = os.environ | {"SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1"}  # Debian 13 needs cgroup v2
        with subprocess.Popen(
            ["systemd-nspawn", *options, "-D", root], env=environment, stdout=subprocess.DEVNULL
        ) as nspawn:
            try:
                children = psutil.Process(nspawn.pid).children
                (init,) = wait_until(
                    lambda: [child for child in children() if child.name() == "systemd"], "the boot"
                )
                container = Container(root, init.pid)
                wait_until(
                    lambda: container.run_script("systemctl is-active mosquitto", check=False) == "active"
                )
                yield container
            finally:
                nspawn.terminate()


def write_enrolment(directory: Path) -> None:
    """Write the output of `damsight enrol` for the stored site to `directory`."""
    with tempfile.TemporaryDirectory() as name:
        authority, site_file = trustme.CA(), Path(name, "site.toml")
        authority.cert_pem.write_to_path(Path(name, "ca.pem"))
        authority.private_key_pem.write_to_path(Path(name, "ca.key"))
        site_file.write_text((STORED / "site.toml").read_text("utf-8") + LIMITED_POINT, "utf-8")
        enrol_site(site_file, Path(name), "mqtts://127.0.0.1", directory, model=STORED / "dam.model")


def check_under_systemd(suite: str, package: Path) -> None:
    """Install `package` in `suite`, and print each property that holds. Exits at the first that does not."""
    with boot_container(suite) as container:
        run_script = container.run_script

        def report_check(description: str, holds: object) -> None:
            print(f"{suite}: {description}: {'yes' if holds else 'NO'}", flush=True)
            if not holds:
                raise SystemExit(run_script(f"journalctl -u {UNIT} -n 30 --no-pager"))

        def has_alarm() -> bool:
            return any(
                (alert["channel"], alert["level"]) == ("drain", "alarm")
                for alert in container.query_gateway("alerts")
            )

        report_check("there is no Python", not list(container.root.glob("usr/bin/python*")))
        shutil.copy(package, container.root / "root/gateway.deb")
        write_enrolment(container.root / "root/site")
        run_script("DAMSIGHT_ENROLLED=/root/site dpkg -i /root/gateway.deb")
        status, pid = container.query_gateway("status"), container.get_property("MainPID")
        report_check("it starts with its model", status["model_sha256"])
        process_status = run_script(f"cat /proc/{pid}/status")
        report_check(
            "it runs under the unit's restrictions",
            container.get_property("MemoryDenyWriteExecute") == "yes" and "Seccomp:\t2" in process_status,
        )
        reading = json.dumps({"time": time.strftime("%FT%TZ", time.gmtime()), "value": 60})
        run_script(f"mosquitto_pub -h 127.0.0.1 -q 1 -t 'damsight/{status['site']}/in/drain' -m '{reading}'")
        report_check("a reading through Mosquitto raises an alarm", wait_until(has_alarm))
        run_script(f"echo '# edited' >> /etc/damsight/site.toml && systemctl reload {UNIT}")
        wait_until(lambda: "reloaded" in run_script(f"journalctl -u {UNIT}"), "the reload")
        report_check("it reloads in the same process", container.get_property("MainPID") == pid)
        run_script(f"kill -KILL {pid}")
        container.wait_for_restart(pid)
        report_check("it restarts after a kill, with its alarm", has_alarm())
        run_script(f"kill -STOP {(pid := container.get_property('MainPID'))}")
        container.wait_for_restart(pid)
        report_check("the watchdog restarts it when it hangs", "Watchdog timeout" in run_script("journalctl"))
        run_script("dpkg -i /root/gateway.deb")
        report_check(
            "it upgrades, with its alarm", run_script("readlink /opt/damsight/current") == "b" and has_alarm()
        )
        # This version passes the installer's trial, damages the database, and then fails to start.
        launcher = container.root / "usr/lib/damsight/runtime/bin/damsight-edge"
        fault = f'[ "$1" != run ] || {{ echo damaged > {STATE}/gateway.sqlite; exit 1; }}\nexec '
        launcher.write_text(launcher.read_text("utf-8").replace("exec ", fault), "utf-8")
        output = run_script("damsight-install", check=False)
        report_check(
            "it goes back after a failed upgrade, with its alarm",
            "previous one runs again" in output
            and container.get_property("ActiveState") == "active"
            and has_alarm(),
        )
        run_script("dpkg -r damsight-edge")
        report_check("removal keeps the state", (container.root / STATE[1:] / "gateway.sqlite").exists())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=["bookworm", "trixie"])
    arguments = parser.parse_args()
    for suite in arguments.suites:
        check_under_systemd(suite, max(PROJECT.glob("dist/*_amd64.deb"), key=os.path.getmtime))
