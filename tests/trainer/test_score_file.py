"""A replay's score file is the same with and without the worker process, which never outlives its parent."""

import subprocess
import sys
from datetime import UTC

from edge_runtime.scoring.score import Score, ScoreColumns
from trainer.score_file import MIN_SCORES_FOR_WORKER, write_score_file

KILLED_WRITER = """
import os, pathlib, signal, sys
from tests.trainer.test_score_file import *

def generate_batches():
    yield from BATCHES
    os.kill(os.getpid(), signal.SIGKILL)

write_score_file(generate_batches(), MIN_SCORES_FOR_WORKER, UTC, pathlib.Path(sys.argv[1]))
"""
BATCHES = [ScoreColumns.from_scores([Score(n, "P", n, 1, 0, 2, 1, "normal")]) for n in range(10)]


def test_the_worker_writes_the_same_file(tmp_path):
    for score_count in (10, MIN_SCORES_FOR_WORKER):
        write_score_file(BATCHES, score_count, UTC, tmp_path / f"{score_count}.csv")
    in_process, by_worker = (path.read_text() for path in sorted(tmp_path.iterdir()))
    assert by_worker == in_process
    assert [line.split(",")[2] for line in by_worker.splitlines()] == ["measured", *map(str, range(10))]


def test_a_killed_replay_leaves_no_worker_and_no_partial_file(tmp_path, pytestconfig):
    command = [sys.executable, "-c", KILLED_WRITER, tmp_path / "scores.csv"]
    # An orphan would hold the output pipes open until the timeout.
    result = subprocess.run(command, capture_output=True, timeout=60, cwd=pytestconfig.rootpath)
    assert result.returncode == -9 and not (tmp_path / "scores.csv").exists()
