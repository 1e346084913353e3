"""Writes the scores of a replay as CSV. In a long replay, a second process formats them."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from datetime import tzinfo
from functools import partial
from pathlib import Path

from edge_runtime.files import replace_atomically
from edge_runtime.scoring.score import CSV_HEADER, ScoreColumns, iter_csv_rows

MIN_SCORES_FOR_WORKER = 200_000  # below this, the worker's imports take longer than it saves
MAX_PENDING_BATCHES = 3  # bounds the memory if the disk is slower than the scoring


def write_score_file(batches: Iterable[ScoreColumns], score_count: int, zone: tzinfo, path: Path) -> None:
    """Write `batches`, which hold `score_count` scores in all, to `path` atomically, with times in `zone`."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(CSV_HEADER.encode())
        append_batch = partial(_append_scores, temporary_path, zone)
        if score_count < MIN_SCORES_FOR_WORKER:
            deque(map(append_batch, batches), 0)
            return
        with ProcessPoolExecutor(1, initializer=_initialise_worker) as pool:  # one keeps the batches in order
            deque(pool.map(append_batch, batches, buffersize=MAX_PENDING_BATCHES), 0)


def _initialise_worker() -> None:
    """Leave Ctrl+C to the main process, and exit if that process is killed."""

    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _append_scores(path: Path, zone: tzinfo, scores: ScoreColumns) -> None:
    with path.open("ab") as file:
        file.writelines(iter_csv_rows(scores, zone))
