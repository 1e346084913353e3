"""Each equation of the CLMTKD paper, on a small case that is worked out independently."""

from math import log

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import integers

from trainer.clmtkd import clustering, losses
from trainer.clmtkd.ensemble import build_cluster_mixture
from trainer.clmtkd.forward import FoldResult, estimate_network_shares
from trainer.clmtkd.student import Student
from trainer.hst.graph import LinearGraph
from trainer.research.weights import compute_paper_weights

LABELS = np.array([[0, 0], [0, 1], [1, 1], [1, 1]])  # four teachers, two base clusterings


def test_13_and_14_the_distance_is_one_less_the_cosine():
    distances = clustering.compute_distance_matrix(np.array([[3.0, 4], [4, 3], [-6, -8]]))
    assert distances == pytest.approx(np.array([[0, 1 / 25, 2], [1 / 25, 0, 49 / 25], [2, 49 / 25, 0]]))


def test_15_to_17_the_entropy_of_a_cluster():
    assert clustering.compute_cluster_entropy(LABELS, [2, 3]) == 0
    assert clustering.compute_cluster_entropy(LABELS, [0, 1]) == pytest.approx(log(2))
    assert clustering.compute_cluster_entropy(LABELS, [0, 1, 2, 3]) == pytest.approx(
        log(2) + log(4) - 0.75 * log(3)
    )


def test_18_and_19_the_entropy_of_a_partition():
    assert clustering.compute_partition_entropy(LABELS, [[0], [1, 2, 3]]) == pytest.approx(
        0.75 * (log(3) - 2 / 3 * log(2))
    )


@given(arrays(np.int64, (7, 4), elements=integers(0, 2)))
def test_21_the_cost_of_a_merge_is_the_rise_of_the_objective(labels):
    a, b, rest = [0, 1], [2, 3, 4], [5, 6]
    rise = clustering.compute_partition_entropy(labels, [a + b, rest]) - clustering.compute_partition_entropy(
        labels, [a, b, rest]
    )
    assert clustering.compute_merge_cost(labels, a, b) == pytest.approx(rise, abs=1e-12) and rise >= -1e-12


def test_algorithm_1_merges_those_that_agree_first():
    assert clustering.merge_clusters(LABELS, 3) == [[0], [1], [2, 3]]
    assert clustering.merge_clusters(LABELS, 2) == [[0, 1], [2, 3]]


def test_fifteen_base_clusterings_find_planted_groups():
    vectors = np.repeat(np.eye(3), 8, axis=0) + np.random.default_rng(0).normal(0, 0.05, (24, 3))
    labels = clustering.compute_base_clusterings(
        clustering.compute_distance_matrix(vectors), cluster_count=5, seed_count=5
    )
    assert labels.shape == (24, 15)
    assert clustering.merge_clusters(labels, 3) == np.arange(24).reshape(3, 8).tolist()


def test_a_cluster_teacher_is_its_best_members_weighted_by_their_errors():
    mixture = build_cluster_mixture([[0, 1, 2], [3]], 1 / np.array([[1.0], [9], [3], [5]]), best=2)
    assert mixture.weights[:, 0] == pytest.approx([20 / 23, 3 / 23])
    assert mixture.members[:, :, 0] == pytest.approx(np.array([[0.75, 0, 0.25, 0], [0, 0, 0, 1]]))


def test_29_and_30_a_better_teacher_weighs_more():
    assert compute_paper_weights(np.array([[1.0], [3], [4]]))[:, 0].tolist() == [7 / 16, 5 / 16, 4 / 16]
    assert compute_paper_weights(np.array([[2.0]])).item() == 1


def test_27_and_28_only_a_teacher_that_is_closer_than_the_student_counts():
    student = torch.tensor([[3.0]], requires_grad=True)
    teachers, reading, weights = (
        torch.tensor([[[1.5]], [[-2.0]]]),
        torch.tensor([[1.0]]),
        torch.tensor([[0.6], [0.4]]),
    )
    assert losses.compute_bounded_imitation(student, teachers, reading).flatten().tolist() == [2.25, 0]
    loss = losses.compute_distillation_loss(student, teachers, reading, weights, alpha=0.8)
    loss.backward()
    assert loss.item() == pytest.approx(0.8 * 4 + 0.2 * 0.6 * 2.25)
    assert student.grad.item() == pytest.approx(0.8 * 4 + 0.2 * 0.6 * 3)
    assert losses.compute_unlabelled_loss(student, teachers, weights).item() == pytest.approx(
        0.6 * 2.25 + 0.4 * 25
    )


def test_the_student_is_a_causal_dilated_convolution():
    torch.manual_seed(0)
    student = Student(3, 8, LinearGraph(torch.zeros(1, 2)), torch.ones(2))
    x = embedded = student.embed(torch.randn(5, 16, 3))
    for level, block in enumerate(student.blocks):
        kernel = block.kernel.weight.unflatten(1, (2, -1)).transpose(1, 2)
        padded = torch.nn.functional.pad(x.transpose(1, 2), (2**level, 0))
        x = x + torch.conv1d(padded, kernel, block.kernel.bias, dilation=2**level).relu().transpose(1, 2)
    torch.testing.assert_close(student.blocks(embedded)[:, 0], x[:, -1])


def test_a_network_that_adds_nothing_gets_no_share():
    errors, noise = np.random.default_rng(0).normal(size=(2, 1, 2000))
    weights = np.full(2000, 1 / 2000)
    assert estimate_network_shares([[FoldResult(errors, noise, weights)]], np.array([2000]))[0] < 0.05
    folds = [[FoldResult(errors + 5, errors / 2, weights)]] * 3
    shares = estimate_network_shares(folds, np.array([2000, 250, 50]))
    assert shares == pytest.approx([0.985, 0.5, 0.038], abs=1e-3)
