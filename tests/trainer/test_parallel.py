import os

import pytest

from edge_runtime.readings import slice_readings
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.times import DAY
from trainer.parallel import MIN_POINTS_PER_WORKER, map_in_processes, run_in_background


def score_task(task):
    site, model, readings = task
    return os.getpid(), model, Monitor(site, model).score_readings(readings)


def test_a_model_passes_to_two_workers_and_back_and_gives_the_same_scores(dam, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    tasks = [
        (
            dam.site,
            dam.model,
            slice_readings(dam.readings, dam.trained_until + 1, dam.trained_until + days * DAY),
        )
        for days in (10, 20)
    ]
    results = list(map_in_processes(score_task, tasks, max_workers=2))
    for (pid, model, scores), task in zip(results, tasks, strict=True):
        assert pid != os.getpid() and model.sha256 == dam.model.sha256
        assert scores and scores == score_task(task)[2]


@pytest.mark.parametrize("point_count", [1, 2 * MIN_POINTS_PER_WORKER], ids=["in process", "in workers"])
def test_background_calls_are_complete_after_the_context_and_their_errors_are_raised(
    tmp_path, monkeypatch, point_count
):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    with run_in_background(os.mkdir, [(tmp_path / name,) for name in "abc"], point_count):
        pass
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "c"]
    with pytest.raises(FileExistsError), run_in_background(os.mkdir, [(tmp_path / "a",)], point_count):
        pass
