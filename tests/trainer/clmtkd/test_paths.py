"""The teachers' scales, their neighbours, and the mean path that the student carries. All points are simulated."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from edge_runtime.readings import Series
from edge_runtime.site.file import parse_site
from edge_runtime.times import DAY, YEAR
from trainer.clmtkd.corrections import correct_paths
from trainer.clmtkd.dataset import Dataset, add_floods
from trainer.clmtkd.neighbours import compute_borrowed_paths
from trainer.clmtkd.paths import MeanPath, Paths
from trainer.dataset.table import build_examples
from trainer.hst import parallel
from trainer.hst.fitter import PathFitter
from trainer.hst.level_response import build_impulse_responses, build_steady_factors
from trainer.hst.path import Assumptions
from trainer.hst.point_fit import fit_points
from trainer.hst.scales import CURVATURES, CURVED, compute_scale_bounds, from_curved_scale, to_curved_scale

CPU = torch.device("cpu")
TIMES = np.arange(4 * 365) * DAY
LEVEL = np.sin(TIMES / (37 * DAY)) + np.sin(TIMES / (11 * DAY))
WINTER = np.cos(2 * np.pi * TIMES / YEAR)
LEAN = Assumptions("none", wander=False, detail="lean", errors="independent")


def fit_readings(**points):
    text = 'name = "x"\ntimezone = "UTC"\n[channels]\nlevel.role = "level"\n'
    site = parse_site(text + "".join(f'{name}.role = "point"\n' for name in points))
    examples = build_examples(site, points | {"level": Series(TIMES, LEVEL)})
    return fit_points(examples, CPU)


def fit_weights(points, assumed):
    """Return [stage, factor, point]."""
    return PathFitter(points[0].examples, points, CPU).fit_weights(assumed).mT.numpy()


def sample_weekly(values, noise):
    return Series(TIMES, values + np.random.default_rng(int(1e3 * noise)).normal(0, noise, len(TIMES)))[::7]


@given(st.lists(st.floats(-5, 5), min_size=1, max_size=20), st.sampled_from(CURVATURES))
def test_a_scale_round_trips_and_stays_monotonic_beyond_the_readings(readings, curvature):
    target, curvature = np.array(readings), np.array(curvature)
    round_trip = from_curved_scale(
        to_curved_scale(target, curvature), curvature, compute_scale_bounds(target)
    )
    np.testing.assert_allclose(round_trip, target, atol=1e-4)
    slopes = np.diff(from_curved_scale(np.linspace(-50, 50, 101), curvature, compute_scale_bounds(target)))
    assert (np.abs(slopes - 1) <= CURVED + 1e-6).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_a_flow_whose_causes_multiply_is_fitted_best_on_the_scale_that_suits_its_sign(sign):
    [point] = fit_readings(
        P=sample_weekly(sign * (4 + WINTER + np.sin(4 * np.pi * TIMES / YEAR)) ** 2 * (9 + LEVEL), 0.1)
    )
    errors = {}
    for curvature in CURVATURES:
        path = point.matrix @ fit_weights([point], LEAN._replace(curvature=curvature))[-1, :, 0]
        errors[curvature] = np.var(
            point.target - from_curved_scale(path, curvature, compute_scale_bounds(point.target))
        )
    assert errors[sign * CURVED] < 0.5 * errors[0.0] < 0.5 * errors[-sign * CURVED]


@pytest.mark.parametrize("errors", ["independent", "robust", "correlated"])
def test_a_path_depends_neither_on_the_other_points_in_its_batch_nor_on_readings_after_its_origin(errors):
    points = fit_readings(short=sample_weekly(LEVEL, 0.3)[30:120], long=sample_weekly(LEVEL + WINTER, 0.2))
    assumed = Assumptions("logarithmic", errors=errors, forgetting=4.0, anchored=True, shape="monotonic")
    together = fit_weights(points, assumed)
    for column, point in enumerate(points):
        np.testing.assert_allclose(fit_weights([point], assumed)[:, :, 0], together[:, :, column], atol=1e-4)
        is_later = np.arange(len(point.times)) >= point.counts[0]
        corrupted = fit_weights([replace(point, target=point.target + 0.5 * is_later)], assumed)[:, :, 0]
        np.testing.assert_allclose(corrupted[0], together[0, :, column], atol=1e-4)
        assert not np.allclose(corrupted[-1], together[-1, :, column], atol=0.1)


@pytest.mark.parametrize("sign", [1, -1])
def test_dead_readings_at_full_pool_reverse_only_an_unconstrained_response(sign):
    [point] = fit_readings(P=sample_weekly(sign * np.where(LEVEL > 1.4, 0, LEVEL + 2), 0.1))
    factors = build_steady_factors(point.examples.factors, np.linspace(0, 1.3, 14))
    slopes = {
        shape: sign
        * np.diff(factors @ fit_weights([point], LEAN._replace(detail="full", shape=shape))[-1, :, 0])
        for shape in ("free", "monotonic", "convex")
    }
    assert slopes["free"].min() < -0.1
    assert slopes["monotonic"].min() > -1e-3 and slopes["monotonic"].sum() > 1
    assert np.diff(slopes["convex"], prepend=0).min() > -1e-3 and slopes["convex"].sum() > 1


@pytest.mark.parametrize("sign", [1, -1])
def test_only_an_unconstrained_response_reverses_with_the_lag(sign):
    [point] = fit_readings(P=sample_weekly(sign * (LEVEL - 0.3 * np.roll(LEVEL, 12)), 0.05))
    [impulses] = build_impulse_responses(point.examples.factors).values()
    free, monotonic = (
        sign * impulses @ fit_weights([point], LEAN._replace(shape=shape))[-1, :, 0]
        for shape in ("free", "monotonic")
    )
    assert free.min() < -0.02 and monotonic.min() > -1e-3 and monotonic.sum() > 0.3


def correct_path(point, weights, folds):
    paths = Paths(torch.tensor(weights[None, :, None], dtype=torch.float32), torch.zeros(1))
    return (
        correct_paths(Dataset(point.examples, [point], CPU), paths, np.ones((1, 1)), [folds])
        .weights[0, :, 0]
        .numpy()
    )


def test_a_response_that_was_too_weak_in_validation_is_strengthened_in_part():
    [point] = fit_readings(P=sample_weekly(LEVEL + WINTER, 0.01))
    weights = fit_weights([point], LEAN)[-1, :, 0]
    folds = [point.build_fold(count, point.target[count:] / 6) for count in point.counts[:-1]]
    before, after = point.matrix @ weights, point.matrix @ correct_path(point, weights, folds)
    assert after[:-50].std() / before[:-50].std() == pytest.approx(1.05, abs=0.005)


def test_the_departure_at_the_end_of_the_record_fades_within_a_year():
    [point] = fit_readings(P=sample_weekly(LEVEL + WINTER, 0.01))
    weights, folds = (
        fit_weights([point], LEAN)[-1, :, 0],
        [point.build_fold(n, 0 * point.target[n:]) for n in point.counts[:-1]],
    )
    departed = replace(point, target=point.target + (point.times > point.times[-1] - 60 * DAY))
    matrix = point.examples.compute_matrix(point.times[-1] + np.array([-YEAR, 0, YEAR]))
    assert matrix @ (correct_path(departed, weights, folds) - weights) == pytest.approx(
        [0.03, 0.7, 0.05], abs=0.03
    )


def test_the_paths_are_the_same_on_any_number_of_cores(monkeypatch):
    monkeypatch.setitem(parallel.POINTS_PER_BATCH, "cpu", 2)
    readings, paths = {f"P{n}": sample_weekly(LEVEL + n * WINTER, 0.1 * n) for n in range(1, 6)}, []
    for count in ("1", "3"):
        monkeypatch.setattr(parallel.joblib, "cpu_count", partial(int, count))
        paths.append(np.array([point.paths for point in fit_readings(**readings)]))
    assert np.array_equal(*paths)


def test_a_synthetic_flood_peaks_above_the_trained_range_and_fades_into_the_past(dam):
    factors, window = dam.model.header.factors, np.zeros((200, 16, 3))
    flooded = add_floods(factors, window, np.random.default_rng(0))
    heads = factors.compute_heads(flooded)
    assert 1 <= heads[:, 0].min() < 1.05 and 1.45 < heads[:, 0].max() <= 1.5
    assert (np.diff(heads) <= 0).all() and np.median(heads[:, -1]) < 1 and not flooded[:, :, 1:].any()


def fit_independent_and_borrowed_paths(points):
    independent = fit_weights(points, LEAN)[:, None]
    return independent, compute_borrowed_paths(points, np.ones((len(points),) * 2), independent)


def test_a_noisy_point_learns_its_response_from_a_clean_neighbour_of_the_opposite_sign():
    truth = LEVEL + WINTER
    points = fit_readings(noisy=sample_weekly(truth, 1.0), clean=sample_weekly(-3 * truth, 0.01))
    noisy, errors = points[0], []
    for paths in fit_independent_and_borrowed_paths(points):
        errors.append(np.var(noisy.matrix @ paths[-1, 0, :, 0] * noisy.scale - truth[noisy.times // DAY]))
    assert errors[1] < 0.5 * errors[0]


def test_a_borrowed_path_uses_no_reading_after_its_origin():
    points = fit_readings(a=sample_weekly(LEVEL, 0.3), b=sample_weekly(LEVEL + WINTER, 0.2))
    corrupted = [replace(p, target=p.target + 9 * (np.arange(len(p.times)) >= p.counts[0])) for p in points]
    independent, borrowed = fit_independent_and_borrowed_paths(points)
    from_corrupted = compute_borrowed_paths(corrupted, np.ones((2, 2)), independent)
    assert np.array_equal(from_corrupted[0], borrowed[0]) and not np.allclose(from_corrupted[1], borrowed[1])


def test_a_point_borrows_nothing_from_one_that_was_read_in_other_years():
    independent, borrowed = fit_independent_and_borrowed_paths(
        fit_readings(a=sample_weekly(LEVEL, 0.3)[:100], b=sample_weekly(LEVEL, 0.2))
    )
    assert np.array_equal(independent, borrowed)


def test_the_mean_path_has_the_mean_and_the_scatter_of_the_teachers_on_all_scales():
    torch.manual_seed(0)
    curvatures, ends = torch.tensor(CURVATURES).repeat(2), torch.tensor([[-3.0, -2.0], [3.0, 4.0]])
    weights = torch.randn(5, 2) / 2 + 0.01 * torch.randn(6, 5, 2)
    teacher_weights, factors = torch.rand(6, 2).softmax(dim=0), torch.randn(40, 5)
    teacher_outputs = from_curved_scale(factors @ weights, curvatures[:, None, None], ends)
    mean = (teacher_weights[:, None] * teacher_outputs).sum(dim=0)
    actual = MeanPath(Paths(weights, curvatures), teacher_weights, ends, factors)(factors, None)
    torch.testing.assert_close(actual[:, 0], mean, atol=1e-3, rtol=0)
    torch.testing.assert_close(
        actual[:, 1],
        (teacher_weights[:, None] * (teacher_outputs - mean) ** 2).sum(dim=0).sqrt(),
        atol=0.02,
        rtol=0,
    )
