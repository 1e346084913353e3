"""Checks the tuned constants of training by leaving each real record out.

    DAMSIGHT_SHARED=DIRECTORY python -m benchmarks.left_out [RECORD]... [--jobs N]

Each constant takes other values in turn, with the rest at their defaults. Each figure is a test error over the
default's, as a geometric mean over a group's points and splits: the MSE, or the interval score for the band's
constants. "left out" scores each record with the value that is best on all the others. The group "high water" is the
last split of each dam, trained without the highest levels and tested at them.
"""

import logging
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import click
import msgspec
import numpy as np
import pandas as pd
import torch

from benchmarks.distillation import compute_interval_score, select_test_values
from benchmarks.records import Case, iter_cases, withhold_high_water
from trainer.calibration import margins
from trainer.clmtkd import corrections, dataset, forward, merit, recipe
from trainer.clmtkd.distil import distil_student
from trainer.clmtkd.losses import compute_distillation_loss
from trainer.evaluation.scoring import score_after_origin
from trainer.evaluation.split import Split
from trainer.networks.loop import use_seed
from trainer.pipeline import points
from trainer.pipeline.train import Options

# For each stage that is rerun: (module, constant, its other values).
WEIGHT_CONSTANTS = (
    (merit, "RESPONSE_EXPONENT", (2, 12)),
    (merit, "STEEPENING_LOG_PRIOR", (0, 1.4)),
    (corrections, "GAIN_ERROR_SHARE", (0, 0.5)),
    (corrections, "DEPARTURE_SHARE", (0, 1)),
    (forward, "HALF_SHARE_READING_COUNT", (0, 1000, 10**6)),
)
STUDENT_CONSTANTS = ((dataset, "FLOOD_SHARE", (0, 0.5)),)
BAND_CONSTANTS = (
    (margins, "BAND_POOLING", (0, 0.8)),
    (margins, "WALK_SHARE", (0.6, 1)),
    (margins, "INITIAL_WALK_YEARS", (0, 1)),
    (margins, "MAX_YEARLY_WALK", (1, 10**6)),
)
DEFAULT = "default"


def compute_network_errors(split: Split, predict: Callable[..., torch.Tensor]) -> dict[str, float]:
    """Return each point's test MSE. `predict` maps the factors and the sequence to [time, point]."""
    inputs = split.distilled.dataset.copy_with_loads(split.examples)
    predicted = split.to_predictions(lambda times: predict(*inputs.build_inputs(times)))
    return {
        name: np.mean((predicted[name] - values) ** 2) for name, values in select_test_values(split).items()
    }


def score_teachers(split: Split, arguments: tuple) -> dict[str, float]:
    """Rerun `combine_teachers` on `arguments`, and return the MSE of the mean that the student would copy."""
    ensemble, clusters, _ = recipe.combine_teachers(*arguments)
    return compute_network_errors(
        split, partial(ensemble.predict, clusters.mixture, split.distilled.dataset.ends)
    )


def score_student(split: Split) -> dict[str, float]:
    """Distil the student of `split` again, and return its MSE."""
    distilled, settings = split.distilled, split.options.settings
    loss = partial(compute_distillation_loss, alpha=settings.alpha)
    student = distil_student(
        distilled.dataset, distilled.ensemble, distilled.clusters.mixture, loss, settings
    )
    return compute_network_errors(split, lambda *inputs: student(*inputs)[:, 0])


def score_bands(split: Split, arguments: tuple) -> dict[str, float]:
    """Rerun `adjust_level_margins` on `arguments`, and return each point's interval score."""
    model = split.trained.model
    adjusted = tuple(
        msgspec.structs.replace(point, noise=noise)
        for point, noise in zip(model.header.points, margins.adjust_level_margins(*arguments), strict=True)
    )
    model = replace(model, header=msgspec.structs.replace(model.header, points=adjusted))
    scores = score_after_origin(split.site, model, split.readings, split.origin, split.test).scores
    return {name: compute_interval_score(scores[name], v) for name, v in select_test_values(split).items()}


def measure_case(case: Case) -> pd.DataFrame:
    """Train on `case`. Return the log of each error over the default's, by point, constant and value."""
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    with (
        patch.object(recipe, "combine_teachers", wraps=recipe.combine_teachers) as combine,
        patch.object(points, "adjust_level_margins", wraps=margins.adjust_level_margins) as adjust,
    ):
        options = Options(seed=1, device="cpu")
        split = Split.train_until_origin(case.site, case.readings, case.origin, options)
    stages = {WEIGHT_CONSTANTS: partial(score_teachers, split, combine.call_args.args)}
    if case.group == "high water":
        stages[STUDENT_CONSTANTS] = partial(score_student, split)
    else:
        stages[BAND_CONSTANTS] = partial(score_bands, split, adjust.call_args.args)
    rows = []
    for constants, compute_errors in stages.items():
        with use_seed(options.seed):
            defaults = compute_errors()
        for module, name, values in constants:
            rows += [(name, DEFAULT, 0.0)] * len(defaults)
            for value in values:
                with patch.object(module, name, value), use_seed(options.seed):
                    errors = compute_errors()
                rows += [(name, str(value), np.log(errors[point] / defaults[point])) for point in defaults]
    table = pd.DataFrame(rows, columns=["constant", "value", "log_ratio"])
    return table.assign(group=case.group, record=case.record)


def select_left_out_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Return each record's rows of one constant's `table`, at the value that is best on the other records."""
    parts = []
    for record, rows in table.groupby("record"):
        by_group = table[table["record"] != record].groupby(["value", "group"])["log_ratio"].mean()
        parts.append(rows[rows["value"] == by_group.groupby("value").mean().idxmin()])
    return pd.concat(parts).assign(value="left out")


def list_cases(records: tuple[str, ...]) -> list[Case]:
    """Return the splits of `records` that train teachers, and a high-water case for each dam among them."""
    cases = [case for case in iter_cases(records) if case.method == "clmtkd"]
    last_splits = {case.record: case for case in cases if case.group in ("concrete", "embankment")}
    return [*cases, *map(withhold_high_water, last_splits.values())]


def print_ratios(table: pd.DataFrame) -> None:
    """Print the ratios of the concatenated results of `measure_case`, with a row for each constant and value."""
    left_out = [select_left_out_rows(rows) for _, rows in table.groupby("constant")]
    table = pd.concat([table[table["value"] != DEFAULT], *left_out])
    ratios = np.exp(table.pivot_table("log_ratio", ["constant", "value"], "group"))
    print(ratios.to_string(float_format="{:.3f}".format, na_rep=""))


@click.command(help=__doc__)
@click.argument("records", nargs=-1)
@click.option("--jobs", type=click.IntRange(1), default=2, show_default=True, help="Trainings at a time.")
def main(records: tuple[str, ...], jobs: int) -> None:
    cases = list_cases(records)
    if len({case.record for case in cases}) < 2:
        raise click.UsageError("leaving a record out needs at least two records")
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        print_ratios(pd.concat(pool.map(measure_case, cases)))


if __name__ == "__main__":
    main()
