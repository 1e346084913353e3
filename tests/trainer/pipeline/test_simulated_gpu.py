"""Training keeps its tensors on the right device. The device is simulated; `make gpu` tests a real one."""

import pytest
import torch

from tests.support.simulated_gpu import CPU, GPU, simulate_gpu
from tests.support.training import MINIMAL_SETTINGS, run_quick_training
from trainer.clmtkd.assumptions import choose_diverse_assumptions
from trainer.clmtkd.dataset import Dataset
from trainer.clmtkd.paths import fit_paths
from trainer.simulate import simulate_dam


@pytest.mark.parametrize("misuse", [lambda x: x + torch.ones(2), lambda x: (2 * x).numpy()])
def test_the_simulated_gpu_refuses_what_a_real_one_would(misuse):
    with simulate_gpu(), pytest.raises(RuntimeError):
        misuse(torch.ones(2, device=GPU))


def test_training_runs_on_a_gpu_and_downloads_all_paths_at_once():
    dam = simulate_dam("gravity", years=2)
    with simulate_gpu() as gpu:
        trained = run_quick_training(dam.site, dam.readings, settings=MINIMAL_SETTINGS, trends=False)
        assert trained.distilled.ensemble.paths.weights.device == GPU
        assert trained.distilled.student.unit.device == CPU
        download_counts = []
        for points in (trained.point_fits[:1], trained.point_fits):
            gpu.download_count, dataset = 0, Dataset(trained.examples, points, GPU)
            fit_paths(
                dataset, choose_diverse_assumptions(5), trained.zoning.correlations[:, : len(points)], False
            )
            download_counts.append(gpu.download_count)
    assert download_counts[0] == download_counts[1] > 0
