"""Generates the pretrained trunks, from simulated dams only: `python -m trainer.clmtkd.pretrain`, in a minute or
two.

All simulated dams have the same points, each with its own physics, under different weather. The trunks learn the
residuals of a lean linear path, since that is a teacher's task at a real dam.
"""

import numpy as np
import tomli_w
import torch
from sklearn.linear_model import Ridge

from edge_runtime.readings import Series, Values
from edge_runtime.site.file import FORMAT, parse_site
from edge_runtime.times import DAY
from trainer.clmtkd.teachers import Teachers, train_teachers
from trainer.clmtkd.transfer import PRETRAINED, extract_trunks
from trainer.dataset.table import Examples, build_examples
from trainer.hst.path import Assumptions, Basis
from trainer.networks.loop import Schedule, to_tensor, use_seed
from trainer.settings import Settings
from trainer.simulate.physics import compute_evaporation, sample_response, sample_weather

DAMS, POINTS, TRUNKS = 60, 96, 10
DAYS, WARM_UP_DAYS, SPACING_DAYS = 2200, 400, 5
SCHEDULE = Schedule(epochs=8, steps=500, batch=64, learning_rate=8e-3, weight_decay=0.02)
MIN_RESIDUAL_SCALE = 0.03  # of a point's standard deviation; bounds the residuals' normalisation


def simulate_pretraining_dam(seed: int, point_count: int) -> tuple[Examples, Values, Values]:
    """Return a simulated dam's examples, its sequences, and the residuals [row, point] of a lean path, scaled to
    about one.
    """
    times = np.arange(DAYS) * DAY
    weather, sample_slice = (
        sample_weather(np.random.default_rng(seed), times),
        slice(WARM_UP_DAYS, None, SPACING_DAYS),
    )
    responses = np.column_stack([sample_response(point, weather) for point in range(point_count)])[
        sample_slice
    ]
    loads = {
        "level": 50 * weather.fill,
        "temperature": weather.air,
        "rain": weather.rain,
        "load": compute_evaporation(weather),
    }
    readings = {role: Series(times, values) for role, values in loads.items()}
    channels = {role: {"role": role} for role in loads} | {"point": {"role": "point"}}
    site = parse_site(
        tomli_w.dumps({"format": FORMAT, "name": "simulated", "timezone": "UTC", "channels": channels})
    )
    examples = build_examples(site, readings | {"point": Series(times[sample_slice], responses[:, 0])})
    basis, window = Basis(examples, times[:1]), examples.compute_window(times[sample_slice])
    lean = basis.select_columns(Assumptions("none", wander=False, detail="lean"))
    design = examples.factors.build_matrix(times[sample_slice], window)[:, lean]
    residuals = responses - Ridge(0.1).fit(design, responses).predict(design)
    scale = np.hypot(residuals.std(axis=0), MIN_RESIDUAL_SCALE * responses.std(axis=0))
    return examples, examples.factors.build_sequence(times[sample_slice], window), residuals / scale


def pretrain_trunks(
    dams: int = DAMS, points: int = POINTS, trunks: int = TRUNKS, schedule: Schedule = SCHEDULE
) -> dict[str, np.ndarray]:
    """Train `trunks` teachers on `dams` simulated dams with `points` points each, and return the trunks' arrays by
    name.
    """
    examples, sequences, residuals = zip(
        *(simulate_pretraining_dam(seed, points) for seed in range(dams)), strict=True
    )
    sequence, targets = (
        to_tensor(np.concatenate(arrays), torch.device("cpu")) for arrays in (sequences, residuals)
    )
    with use_seed(0):
        teachers = Teachers(Settings(teachers=trunks), sequence.shape[-1], torch.ones(points))
        uniform_weights = torch.ones_like(targets), torch.ones(trunks, 1)
        train_teachers(
            teachers, sequence, targets.expand(trunks, -1, -1), *uniform_weights, schedule, "pretraining"
        )
    return extract_trunks(teachers, examples[0].factors.loads, range(trunks))


if __name__ == "__main__":
    np.savez_compressed(PRETRAINED, allow_pickle=False, **pretrain_trunks())
