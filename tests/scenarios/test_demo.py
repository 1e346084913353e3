import re
import signal
import subprocess
import sys
from urllib.request import urlopen

from tests.support.releases import run_damsight
from tests.support.training import MINIMAL_ARGUMENTS


def test_demo_flags_the_injected_drift_and_with_live_serves_the_page_until_it_is_stopped(tmp_path):
    command = [
        sys.executable,
        "-uc",
        "import trainer.cli; trainer.cli.main()",
        "demo",
        "--live",
        *MINIMAL_ARGUMENTS,
    ]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as demo:
        try:
            output = ""
            while "Ctrl-C" not in output and (line := demo.stdout.readline()):
                output += line
            with urlopen(re.search(r"http://\S+/", output)[0] + "api/overview") as page:
                assert b"crest" in page.read()
        finally:
            demo.send_signal(signal.SIGTERM)
    assert demo.returncode == 0 and "days into the drift: crest" in output
    assert (
        "EMERGENCY on" in output and "sliding-on-the-foundation" in output and "fine sand (found by" in output
    )
    assert (tmp_path / "damsight-demo/demo.png").read_bytes().startswith(b"\x89PNG")


def test_demo_does_not_modify_a_directory_with_other_files(tmp_path):
    (tmp_path / "site.toml").write_text("mine")
    assert "not the demo's" in run_damsight("demo", "--out", tmp_path, status=2)
    assert (tmp_path / "site.toml").read_text() == "mine"
