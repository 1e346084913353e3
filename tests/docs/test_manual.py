"""The manual's examples are read from the pages themselves."""

import dataclasses
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path

import pytest
import tomli_w

from edge_runtime import cli as edge_cli
from edge_runtime.model.file import read_model
from edge_runtime.readings import Series
from edge_runtime.site.file import parse_site
from edge_runtime.times import DAY
from export.hub.settings import read_settings
from tests.support.plain import PROJECT
from tests.support.releases import run_damsight
from tests.support.training import MINIMAL_ARGUMENTS, MINIMAL_SETTINGS
from trainer import api
from trainer import cli as central_cli
from trainer.settings import Settings
from trainer.simulate import simulate_dam, simulate_filling

PAGES = {path.name: path for path in (PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md")))}
PROGRAMS = {"damsight": central_cli.main, "damsight-edge": edge_cli.main}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def extract_code_blocks(page, language=r"\w*"):
    return re.findall(rf"^```{language}\n(.*?)^```$", PAGES[page].read_text(), re.MULTILINE | re.DOTALL)


def run_central_commands(page):
    """Run the `damsight` commands in the `sh` blocks of `page` with minimal networks.

    They run in this process, since a new one would spend longer on its imports than on training.
    """
    for line in "".join(extract_code_blocks(page, "sh")).splitlines():
        program, name, *arguments = shlex.split(line)
        assert program == "damsight"
        run_damsight(name, *arguments, *(MINIMAL_ARGUMENTS if name in ("train", "evaluate") else ()))


def run_script(page, broker_url):
    """Run the `sh` blocks of `page` as one script, with `broker_url` as the local broker."""
    script = "".join(extract_code_blocks(page, "sh")).replace("mqtt://127.0.0.1:1883", broker_url)
    preamble = (
        f"set -e; PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH; trap 'kill $(jobs -p)' ERR\n"
    )
    result = subprocess.run(["bash", "-c", f"{preamble}{script}wait"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]


def test_getting_started(broker, tmp_path):
    dam = simulate_dam(years=4, seed=3, spacing=7 * DAY)
    readings = {
        name: Series(series.times + 2922 * DAY, series.values) for name, series in dam.readings.items()
    }
    dataclasses.replace(dam, readings=readings).write_files(tmp_path)[0].unlink()  # 2023 to 2026
    run_central_commands("getting-started.md")
    run_script("first-gateway.md", broker.url)
    assert (tmp_path / "live.csv").read_text() == (tmp_path / "scores.csv").read_text()
    assert read_model(tmp_path / "dam.model").sha256 in (tmp_path / "report.html").read_text()


def test_a_new_dam(dam, tmp_path):
    simulate_filling(sizes=(1, 0, 2, 0, 0))[0].write_files(tmp_path)
    shutil.copy(dam.model_file, tmp_path / "other-dam.model")
    run_central_commands("new-dam.md")
    filling, full = (read_model(tmp_path / name) for name in ("filling.model", "dam.model"))
    assert [model.header.provenance["init_from"] for model in (filling, full)] == [
        dam.model.sha256,
        filling.sha256,
    ]


def test_from_python(dam, tmp_path, monkeypatch):
    for path in (dam.site_file, dam.history_file):
        shutil.copy(path, tmp_path)
    monkeypatch.setattr(api, "Settings", partial(Settings, **MINIMAL_SETTINGS))
    exec(extract_code_blocks("python.md", "python")[0], names := {})
    assert read_model(tmp_path / "dam.model").trained_until == dam.model.trained_until
    assert (names["scores"].status == "normal").mean() > 0.8
    for table in ("comparison", "accuracy", "bands", "sensitivity", "predictions"):
        assert not getattr(names["evaluation"], table).empty


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_their_options_exist(page):
    text = "".join(extract_code_blocks(page)).replace("\\\n", " ")
    for program, name, arguments in re.findall(
        r"(?:^|sudo |\$ )(damsight(?:-edge)?) ([a-z-]+)(.*)", text, re.M
    ):
        command = PROGRAMS[program].get_command(None, name)
        assert command, name
        assert set(re.findall(r"--[a-z-]+", arguments)) <= {
            option for parameter in command.params for option in parameter.opts
        }


# The examples of MQTT input are tested with the decoders.
@pytest.mark.parametrize("page", [page for page in PAGES if page != "mqtt-input.md"])
def test_settings_are_valid(page, tmp_path):
    for text in extract_code_blocks(page, "toml"):
        if page == "hub.md" and "[gateway" not in text:
            (tmp_path / "hub.toml").write_text(text)
            assert read_settings(tmp_path / "hub.toml").sites
        else:
            minimal_site = {"name": "alto", "timezone": "UTC", "channels": {"P1": {"role": "point"}}}
            assert parse_site(tomli_w.dumps(minimal_site | tomllib.loads(text))).points


@pytest.mark.parametrize("page", PAGES)
def test_link_targets_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        path = PAGES[page].parent / (target or page)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_table_of_settings_has_the_defaults():
    rows = re.findall(
        r"^\| (`.*?) \| (.*?) \|", PAGES["methods.md"].read_text().split("## Settings")[1], re.M
    )
    documented = {
        key.strip("`"): value
        for keys, values in rows
        for key, value in zip(keys.split(", "), values.split(", "), strict=True)
    }
    assert documented == {key: str(getattr(Settings(), key)) for key in Settings.__struct_fields__}
