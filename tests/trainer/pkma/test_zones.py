from pathlib import Path

import numpy as np
import pytest
import torch

from edge_runtime.model.file import read_model
from edge_runtime.model.tokens import FEATURES, FIXED_TOKEN_COUNT, STEPS, TOKENS
from edge_runtime.readings import Series
from edge_runtime.site.file import parse_site
from edge_runtime.times import DAY, HOUR
from trainer.dataset.table import build_examples
from trainer.hst.point_fit import fit_points
from trainer.pkma import attention
from trainer.pkma.jaya import apply_jaya_step, minimise_cost
from trainer.pkma.loads import choose_inputs
from trainer.pkma.recipe import create_network, predict_corrections
from trainer.pkma.zones import compute_correlations, find_elbow, find_zones, fit_k_medoids
from trainer.settings import Settings

DAYS = np.arange(400) * DAY


def make_site(**channels):
    return parse_site(
        'name = "a"\ntimezone = "UTC"\n[channels]\n'
        + "\n".join(f"{n} = {{ {t} }}" for n, t in channels.items())
    )


@pytest.fixture
def points():
    """Three families, read at their own hours with gaps; the second of each has the opposite sign."""
    rng, readings = np.random.default_rng(0), {"flat": Series(DAYS, np.ones(400))}
    for family, period in zip("abc", (9, 23, 57), strict=True):
        for member, sign in enumerate((1, -2, 1, 3)):
            values = sign * np.sin(np.arange(400) / period) + rng.normal(0, 0.1, 400)
            readings[f"{family}{member}"] = Series(DAYS + member * HOUR, values)[rng.random(400) > 0.3]
    return readings


def test_zones_are_found_at_the_elbow_whatever_the_signs_and_gaps(points):
    zoning = find_zones(make_site(**dict.fromkeys(points, 'role = "point"')), points, None)
    assert {name: zone[:1] for name, zone in zoning.zones.items()} == {
        name: name[0].strip("f") for name in points
    }
    assert {name: np.sign(r) for name, r in zoning.find_neighbours("a0")} == {"a1": -1, "a2": 1, "a3": 1}


def test_the_count_can_be_given_and_the_site_file_overrides(points):
    site = make_site(
        **dict.fromkeys(points, 'role = "point"') | dict.fromkeys(("a0", "b0"), 'role = "point", zone = "x"')
    )
    zoning = find_zones(site, points, 13)
    assert {name for name, zone in zoning.zones.items() if zone} == {"a0", "b0"} and zoning.count == 13


def test_equation_3_and_no_reading_counts_before_its_time():
    x, y = np.tile([1.0, 2, 3, 4], 5), np.tile([1.0, 3, 2, 4], 5)
    assert compute_correlations({"x": Series(DAYS[:20], x), "y": Series(DAYS[:20], y)})[
        0, 1
    ] == pytest.approx(0.8)
    assert compute_correlations({"x": Series(DAYS[:20], x), "y": Series(DAYS[100:120], x)})[0, 1] == 0


def test_a_centre_is_the_member_most_correlated_with_the_others():
    similarity = np.array([[1, 0.9, 0.7, 0], [0.9, 1, 0.9, 0], [0.7, 0.9, 1, 0], [0, 0, 0, 1]])
    assert fit_k_medoids(similarity, np.array([0, 3])).tolist() == [1, 3]
    assert find_elbow(np.array([0.5, 0.75, 0.95, 0.97, 0.99, 1])) == 3


def test_a_point_takes_its_own_group_its_nearest_foundation_and_the_depth_that_moves_it():
    rng = np.random.default_rng(0)
    channels = {"level": 'role = "level"', "P": 'role = "point", group = "b7", position = [90, 5]'}
    channels |= {
        f"body{group}{n}": f'role = "dam_temperature", group = "{group}"'
        for group in ("b7", "b8")
        for n in (1, 2)
    }
    channels |= {
        f"rock{x}_{depth}": f'role = "foundation_temperature", group = "{x}", position = [{x}, 0], depth = {depth}'
        for x in (0, 100)
        for depth in (10, 20, 30, 40)
    }
    readings = {name: Series(DAYS, 20 + np.cumsum(rng.normal(0, 0.1, 400))) for name in channels}
    response = readings["level"].values + readings["rock100_20"].values + readings["rock100_30"].values
    site, readings["P"] = make_site(**channels), Series(DAYS, response + rng.normal(0, 0.02, 400))
    examples = build_examples(site, readings)
    point_fits = fit_points(examples, torch.device("cpu"))
    (forecasting,) = choose_inputs(
        site, readings, examples, point_fits, find_zones(site, {"P": readings["P"]}, None)
    ).forecasting
    assert forecasting.loads == (("level",), (), (), ("bodyb71", "bodyb72"), ("rock100_20", "rock100_30"))
    assert forecasting.effects == pytest.approx((1, 0, 0, 0, 2), abs=0.1)


@pytest.mark.parametrize("heads", attention.HEADS)
def test_the_points_errors_attend_as_in_torchs_own_attention_and_ignore_absent_tokens(heads):
    torch.manual_seed(0)
    network, tokens = attention.ZoneAttention(heads), torch.randn(5, TOKENS, FEATURES)
    tokens[:, :, -1], tokens[:, 10:] = 1, 0
    torch.nn.init.normal_(network.readout), torch.nn.init.normal_(network.path)
    x = (network.embed(tokens[:, :10]) + network.kind[network.kinds[:10]]).relu()
    query, key = (
        projection.unflatten(2, (-1, heads)).permute(0, 3, 1, 2)
        for projection in (network.query(x[:, :1]), x)
    )
    attend = torch.nn.functional.scaled_dot_product_attention
    weights = attend(query, key, torch.eye(10).expand(5, heads, -1, -1)).mean(dim=1)
    torch.testing.assert_close(network.compute_attention_weights(tokens)[:, :, :10], weights)

    attended = attend(query, key, key)[:, :, 0].mT.flatten(1)
    hidden = network.hidden(torch.cat([x[:, 0], x[:, 1], attended], dim=1)).relu()
    steps = torch.cat(
        [tokens[:, :FIXED_TOKEN_COUNT], tokens[:, FIXED_TOKEN_COUNT:10].mean(dim=1, keepdim=True)], dim=1
    )[:, :, :STEPS]
    expected = hidden @ network.readout[0] + (steps * network.path).sum(dim=(1, 2))
    torch.testing.assert_close(network(tokens), expected)


@pytest.mark.parametrize(("directory", "is_transferred"), [("format-1", False), ("format-2", True)])
def test_the_network_starts_from_a_stored_model_only_if_that_has_the_same_network(directory, is_transferred):
    model = read_model(Path(__file__).parents[2] / "stored" / directory / "dam.model")
    tokens = model.read_arrays("vectors/forecast")["tokens"]
    outputs, stored_outputs = (
        predict_corrections(create_network(Settings(), model), torch.tensor(tokens)),
        model.graphs["forecast"](tokens=tokens),
    )
    assert stored_outputs.any() and outputs == pytest.approx(stored_outputs * is_transferred, abs=1e-5)


def test_jaya_moves_towards_the_best_and_keeps_to_its_budget():
    assert apply_jaya_step(*np.array([[0.5], [0.9], [0.1], [0.5], [0.25]])) == pytest.approx([0.8])
    costs = []

    def compute_cost(position):
        costs.append(float(np.sum((position - 0.3) ** 2)))
        return costs[-1]

    best = minimise_cost(compute_cost, np.array([0.9, 0.9]), 80, np.random.default_rng(0))
    assert len(costs) == 80 and best == pytest.approx([0.3, 0.3], abs=0.05)
