import numpy as np
import pytest

from edge_runtime.model.header import Noise
from trainer.calibration.margins import MAX_YEARLY_WALK, WALK_SHARE, adjust_level_margins, set_drift_scales

SIZES = dict.fromkeys(("white", "fading", "wander", "level", "slope", "gain", "delayed_gain", "pace"), 1e-4)


def compute_band_walks(walks, reading_stds):
    noises = adjust_level_margins(
        [Noise(**SIZES, walk=walk, level_margin=2) for walk in walks], np.array(reading_stds)
    )
    assert [noise.walk for noise in noises] == walks
    return [noise.level_margin * noise.walk / WALK_SHARE for noise in noises]


def test_a_walk_moves_towards_the_median_of_the_site_in_any_unit():
    assert compute_band_walks([0.001, 0.032, 32.0], [1, 1, 1000]) == pytest.approx(
        [0.008, 0.064, 64], rel=0.01
    )


def test_a_walk_far_beyond_the_spread_of_the_readings_is_limited():
    assert compute_band_walks([500.0], [2]) == pytest.approx([2 * MAX_YEARLY_WALK], rel=0.01)


def test_the_band_starts_wider_than_the_fitted_level_alone():
    [noise] = adjust_level_margins([Noise(**SIZES, walk=1.0)], np.array([100]))
    assert noise.level == pytest.approx(0.63, abs=0.01)


def test_a_point_with_an_unusually_small_spread_needs_a_larger_drift_in_any_unit():
    noises = set_drift_scales([Noise(**SIZES, walk=walk) for walk in (1, 16, 16_000)], np.array([1, 1, 1000]))
    assert [noise.drift_scale for noise in noises] == pytest.approx([0.5, 1, 1], rel=0.01)
