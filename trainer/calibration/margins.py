"""Adjusts what each point's band and drift test allow for a change of its level, by the other points of its dam.

One point's validation says little about its slow errors, so both move towards the site's median.
"""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from edge_runtime.model.header import Noise
from edge_runtime.readings import Values
from edge_runtime.scoring.noise import as_columns, compute_level_variance, compute_transient_variance
from edge_runtime.scoring.residuals import LEVEL_YEARS

BAND_POOLING, DRIFT_POOLING = 0.4, 0.25  # the weight of the site's median
MAX_YEARLY_WALK = 3.0  # in standard deviations of the point's readings; short records give larger estimates
# Real errors are larger at first than a random walk's, and then grow more slowly. So the level starts with the
# variance of `INITIAL_WALK_YEARS`, and the band takes `WALK_SHARE` of the margin.
INITIAL_WALK_YEARS, WALK_SHARE = 0.4, 0.78


def adjust_level_margins(noises: Sequence[Noise], reading_stds: Values) -> list[Noise]:
    """Return `noises` with each `level_margin` scaled, so that the point's yearly random walk, relative to its entry
    in `reading_stds`, lies nearer to the site's median and stays below `MAX_YEARLY_WALK`.
    """
    walks = np.array([noise.level_margin * noise.walk for noise in noises]) / reading_stds
    pooled = walks ** (1 - BAND_POOLING) * np.median(walks) ** BAND_POOLING
    factors = WALK_SHARE * pooled / np.hypot(1, pooled / MAX_YEARLY_WALK) / walks
    return [
        replace(
            noise,
            level=math.hypot(noise.level, noise.walk * math.sqrt(INITIAL_WALK_YEARS)),
            level_margin=noise.level_margin * factor,
        )
        for noise, factor in zip(noises, factors.tolist(), strict=True)
    ]


def set_drift_scales(noises: Sequence[Noise], reading_stds: Values) -> list[Noise]:
    """Return `noises` with a `drift_scale` above one where the drift test's spread, relative to the point's entry in
    `reading_stds`, exceeds the site's median, and below one elsewhere.
    """
    columns = as_columns(noises)
    transient = compute_transient_variance(columns, columns["white"] ** 2, np.zeros(len(noises)))
    spreads = np.sqrt(transient + compute_level_variance(columns, LEVEL_YEARS)) / reading_stds
    scales = (spreads / np.median(spreads)) ** DRIFT_POOLING
    return [replace(noise, drift_scale=scale) for noise, scale in zip(noises, scales.tolist(), strict=True)]
