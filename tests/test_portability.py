"""The central commands run without the modules and functions that Windows lacks."""

import subprocess
import sys

SCRIPT = """
import importlib, os, pkgutil, signal, socket, sys
import click, filelock  # they choose their own implementation by the platform's name

sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))  # importing one now fails
del signal.SIGHUP, socket.AF_UNIX

import edge_runtime.history.read, edge_runtime.web.sheet, export.commands, export.release
from trainer.cli import main

for package in (export.commands, export.release):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        importlib.import_module(module.name)
for name in main.list_commands(None):
    main.get_command(None, name)
main(["keygen", "--out", "keys"], standalone_mode=False)
main(["replay", *sys.argv[1:], "--out", "scores.csv", "--from", "2022-12-01"], standalone_mode=False)
"""


def test_commands_import_and_run_without_unix_modules(dam, tmp_path):
    command = [sys.executable, "-c", SCRIPT, dam.site_file, dam.model_file, dam.history_file]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "keys/signing.key").exists() and ",normal" in (tmp_path / "scores.csv").read_text()
