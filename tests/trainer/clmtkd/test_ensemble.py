"""The teachers' assumptions, their weight transfer, and the standard deviation among them that the student learns."""

from collections import Counter
from itertools import groupby
from operator import attrgetter

import numpy as np
import pytest
import torch

from edge_runtime.model.lags import SPANS, Load
from edge_runtime.times import DAY, YEAR
from tests.support.training import MINIMAL_FORECAST, SMALL_SETTINGS
from trainer.clmtkd.assumptions import choose_diverse_assumptions, describe_assumptions
from trainer.clmtkd.ensemble import Ensemble, cluster_teachers
from trainer.clmtkd.forward import FoldResult, compute_error_moments
from trainer.clmtkd.merit import compute_log_mse, compute_log_prior, compute_merit, compute_teacher_weights
from trainer.clmtkd.paths import Paths, compute_principal_paths
from trainer.clmtkd.pretrain import pretrain_trunks, simulate_pretraining_dam
from trainer.clmtkd.teachers import Teachers, train_teachers
from trainer.clmtkd.transfer import PRETRAINED, initialise_teachers
from trainer.hst.path import Assumptions
from trainer.networks.loop import Schedule, to_tensor, use_seed
from trainer.pipeline.train import Options, train_model
from trainer.settings import Settings

CPU = torch.device("cpu")


def make_loads(*kinds):
    defaults = {"usual": (0,) * 5, "scale": 1, "low": 0, "high": 1, "spacing": DAY, "jump": 1}
    return [Load(channel=kind, kind=kind, **defaults) for kind in kinds]


def test_no_two_teachers_assume_the_same_and_the_assumptions_are_balanced():
    assumptions = choose_diverse_assumptions(50)
    assert len(set(assumptions)) == 50
    for field in ("shape", "detail", "errors", "forgetting", "anchored", "curvature borrows"):
        counts = Counter(map(attrgetter(*field.split()), assumptions)).values()
        assert len(counts) > 1 and max(counts) - min(counts) <= 2
    assert len({assumed.time_term for assumed in assumptions}) == 5
    assert len(list(groupby(assumptions, attrgetter("regression")))) <= 24


def test_a_cluster_is_described_by_what_most_of_its_weight_assumes():
    first = Assumptions("linear", detail="lean", forgetting=4.0)
    members = [
        first,
        first._replace(detail="full", errors="robust", anchored=True, borrows=True, shape="convex"),
    ]
    assert (
        describe_assumptions(members, np.array([0.5, 0.5]))
        == "creep goes on at a steady rate; the latest years count most"
    )
    assert "odd readings count less" in describe_assumptions(members, np.array([0.1, 0.9]))
    varied = choose_diverse_assumptions(50)
    skewed_weights = np.array([3.0 if assumed.time_term == "none" else 1.0 for assumed in varied])
    assert (
        describe_assumptions(varied, skewed_weights)
        == "no one thing, though it leans to this: there is no creep"
    )


def test_teachers_that_err_alike_are_one_cluster_and_the_better_cluster_weighs_more():
    random = np.random.default_rng(0)
    errors = np.repeat([[3], [1], [2]] * random.normal(size=(3, 200)), 4, axis=0) + random.normal(
        0, 0.1, (12, 200)
    )
    products, _ = compute_error_moments([[FoldResult(errors, 0 * errors, np.full(200, 1 / 200))]], np.ones(1))
    clusters = cluster_teachers(
        Ensemble(None, None, np.ones(1), products, compute_merit(compute_log_mse(products))),
        Settings(base_seeds=1, base_clusters=3),
    )
    assert clusters.members == [[4, 5, 6, 7], [8, 9, 10, 11], [0, 1, 2, 3]]
    assert clusters.mixture.weights[0, 0] > 0.98 and clusters.mixture.overall.sum() == pytest.approx(1)


def test_of_equally_accurate_teachers_the_one_that_steepens_with_the_level_weighs_most_for_either_sign():
    paths = Paths(torch.tensor([[[1.0, -1.0]]] * 3), torch.tensor([0.5, 0.0, -0.5]))
    weights = compute_merit(np.zeros((3, 2)), compute_log_prior(paths, np.ones((2, 1))))
    assert weights.argsort(axis=0).T.tolist() == [[2, 1, 0], [0, 1, 2]]


def test_the_mse_weighs_the_time_terms_and_the_error_variance_weighs_the_teachers_within_one():
    wave = np.sin(np.linspace(0, 8 * np.pi, 200))
    errors = np.array([0.5 * wave + 1, wave, 0.1 * wave + 3, 0.1 * wave - 3])
    moments = compute_error_moments([[FoldResult(errors, 0 * errors, np.full(200, 1 / 200))]], np.ones(1))
    weights = compute_teacher_weights(
        *moments, ["linear", "linear", "none", "none"], np.zeros((4, 1)), 4 * YEAR
    )
    assert weights[0, 0] > 0.99 and weights.sum() == pytest.approx(1)


def test_a_point_follows_the_sites_ranking_unless_its_own_is_very_different():
    log_errors = np.tile([[0.0], [0.3]], 100)
    log_errors[:, :2] = [[0.5, 3.0], [0.0, 0.0]]
    assert compute_merit(log_errors).argmax(axis=0)[:3].tolist() == [0, 1, 0]


def test_principal_paths_preserve_the_variance_of_all_paths():
    torch.manual_seed(0)
    departures = torch.einsum("kr,rfp->kfp", torch.randn(20, 3), torch.randn(3, 9, 2))
    factors = torch.randn(50, 9)
    outputs = factors @ compute_principal_paths(departures, factors)
    torch.testing.assert_close(
        (outputs**2).sum(dim=0), ((factors @ departures) ** 2).sum(dim=0), rtol=1e-3, atol=1e-3
    )


def test_pretrained_teachers_learn_an_unseen_simulated_dam_sooner():
    examples, sequence, residuals = simulate_pretraining_dam(seed=1000, point_count=24)
    sequence, residuals, errors = to_tensor(sequence, CPU), to_tensor(residuals, CPU), {}
    training_weights = (torch.arange(len(residuals)) < 120).float()[:, None].expand_as(residuals)
    for pretrained in (False, True):
        with use_seed(0):
            teachers = Teachers(Settings(teachers=3), sequence.shape[-1], torch.ones(24))
            initialise_teachers(teachers, examples.factors.loads, None, pretrained)
            schedule = Schedule(epochs=1, steps=50, batch=32, learning_rate=8e-3)
            train_teachers(
                teachers,
                sequence,
                residuals.expand(3, -1, -1),
                training_weights,
                torch.ones(3, 1),
                schedule,
                None,
            )
        errors[pretrained] = float(((teachers.predict(sequence).mean(dim=0) - residuals)[120:] ** 2).mean())
    assert errors[True] < 0.9 * errors[False]


def test_pretraining_makes_arrays_like_those_that_are_shipped():
    trunks = pretrain_trunks(
        dams=1, points=2, trunks=1, schedule=Schedule(epochs=1, steps=2, batch=4, learning_rate=1e-3)
    )
    with np.load(PRETRAINED) as shipped:
        assert {name: array.shape[1:] for name, array in shipped.items()} == {
            n: e.shape[1:] for n, e in trunks.items()
        }


def test_two_loads_of_a_kind_that_agree_count_as_one():
    one, two = (Teachers(Settings(teachers=2), channels, torch.ones(1)) for channels in (4, 5))
    initialise_teachers(one, make_loads("level", "temperature"), None, pretrained=True)
    initialise_teachers(two, make_loads("level", "temperature", "temperature"), None, pretrained=True)
    two.head.load_state_dict(one.head.state_dict())
    sequence = torch.randn(6, SPANS, 4)
    torch.testing.assert_close(one.predict(sequence), two.predict(sequence[:, :, [0, 1, 1, 2, 3]]))


def test_every_second_teacher_starts_from_an_earlier_models(dam, caplog):
    teachers = Teachers(Settings(teachers=4), 3, torch.ones(1))
    initialise_teachers(teachers, make_loads("level"), dam.model, pretrained=False)
    stored = dam.model.read_arrays("weights/expected")["teachers.position"]
    assert [np.array_equal(teachers.position[n].detach(), stored[n // 2]) for n in range(4)] == [
        True,
        False,
    ] * 2
    initialise_teachers(
        Teachers(Settings(teacher_width=8), 3, torch.ones(1)), make_loads("level"), dam.model, pretrained=True
    )
    assert "of another size" in caplog.text


def test_teacher_std_grows_with_the_horizon_and_at_an_unseen_level(dam):
    all_teachers = Settings(
        **SMALL_SETTINGS | MINIMAL_FORECAST | {"teachers": Settings().teachers}
    )  # a handful may agree by chance
    model = train_model(dam.site, dam.readings, Options(until=dam.trained_until, settings=all_teachers)).model
    factors, graph = model.header.factors, model.graphs["expected"]

    def predict_teacher_std(years, level):
        times, window = np.array([factors.last + years * YEAR]), np.zeros((1, SPANS, len(factors.loads)))
        window[:, :, 0] = level
        return graph(
            factors=factors.build_matrix(times, window), sequence=factors.build_sequence(times, window)
        )[0, 1]

    crest = model.columns["crest"]
    assert predict_teacher_std(3, 0)[crest] > 1.5 * predict_teacher_std(0, 0)[crest] > 0
    assert (predict_teacher_std(0, -5) > 1.5 * predict_teacher_std(0, 0)).all()
