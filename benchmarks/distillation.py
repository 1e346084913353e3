"""What the teachers, their clusters, the student and PKMA gain on the real records.

    DAMSIGHT_SHARED=DIRECTORY python -m benchmarks.distillation [RECORD]... [--seeds N] [--jobs N] [--research GROUP]...

Each figure is one method's test MSE over another's, as a geometric mean over the points, splits and seeds of a group.
For the band it is the interval score, which counts width and misses.
`dams and wells` is the geometric mean of the first three groups. `--set pretrained=false` shows what pretraining gains.
"""

import logging
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import click
import msgspec
import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

from benchmarks.records import Case, iter_cases
from edge_runtime.model.file import Model
from trainer.commands._options import add_training_options
from trainer.evaluation.networks import predict_with_linear_path
from trainer.evaluation.rivals import EXPECTED, FORECAST, FORECASTS, LAST_READING, STUDENT_ALONE
from trainer.evaluation.scoring import score_after_origin
from trainer.evaluation.split import Rival, Split
from trainer.pipeline.points import ExpectedValueFit, describe_points
from trainer.pipeline.train import Options
from trainer.research.variants import GROUPS
from trainer.settings import Settings

MAIN_GROUPS = ["concrete", "embankment", "wells"]
MIN_TEST_READINGS = 10  # readings
MISS_PENALTY = 40  # in the interval score of a 95% band, a reading outside costs this many times its distance
METHOD_PAIRS = [  # (method, baseline)
    ("expected", "linear path"),
    ("expected", "student alone"),
    ("expected", "teachers, clustered"),
    ("teachers, clustered", "teachers, averaged"),
    ("teachers, clustered", "teachers, weighted"),
    ("teachers, clustered", "teachers, by the paper's weights"),
    ("teachers, clustered", "teachers' paths, clustered"),
    ("band", "band without the doubt"),
    ("PKMA", "plain forecast"),
    ("forecast", "plain forecast"),
    ("forecast", "last reading"),
]


def refit_without_teacher_std(split: Split) -> Model:
    """Return the model of `split` with its noise refitted as if the standard deviation among the teachers were
    zero.
    """
    trained, distilled = split.trained, split.distilled
    folds = [[replace(fold, teacher_std=0 * fold.teacher_std) for fold in point] for point in distilled.folds]
    fit = ExpectedValueFit(
        distilled.student, distilled.weights, distilled.ensemble.shares, folds, distilled.time_terms
    )
    refitted = describe_points(
        split.site,
        trained.examples,
        trained.point_fits,
        fit,
        trained.zoning.zones,
        trained.inputs.forecasting,
    )
    points = tuple(
        msgspec.structs.replace(point, noise=msgspec.structs.replace(refitted_point.noise, doubt=0.0))
        for point, refitted_point in zip(trained.model.header.points, refitted, strict=True)
    )
    return replace(trained.model, header=msgspec.structs.replace(trained.model.header, points=points))


def compute_interval_score(scores: pd.DataFrame, values: np.ndarray) -> float:
    """Return the mean interval score of the bands in `scores`: width plus `MISS_PENALTY` times the distance of
    `values` outside.
    """
    lower, upper = scores["lower"].to_numpy(), scores["upper"].to_numpy()
    return float(np.mean(upper - lower + MISS_PENALTY * np.abs(values - values.clip(lower, upper))))


def select_test_values(split: Split) -> dict[str, np.ndarray]:
    """Return the test readings of each point that has at least `MIN_TEST_READINGS`, unless they are all equal."""
    return {
        name: series.values
        for name, series in split.test.items()
        if len(series) >= MIN_TEST_READINGS and np.ptp(series.values)
    }


def compute_log_errors(case: Case, research: tuple[str, ...], options: Options) -> pd.DataFrame:
    """Train on `case` and return the logarithm of the test MSE, with a row for each point and a column for each
    method.
    """
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    split = Split.train_until_origin(
        case.site, case.readings, case.origin, replace(options, method=case.method)
    )
    rivals = [
        EXPECTED,
        LAST_READING,
        FORECAST,
        *(entry for entry in FORECASTS if entry.name in ("plain forecast", "PKMA")),
    ]
    if case.method == "clmtkd":
        teachers = (entry for entry in GROUPS["clustering"] if entry.name.startswith("teachers"))
        rivals += [Rival("linear path", "", predict_with_linear_path), STUDENT_ALONE, *teachers]
        rivals += [rival for group in research for rival in GROUPS[group]]
    test_values, errors = select_test_values(split), {}
    for rival in rivals:
        predicted = split.run_rival(rival)
        errors[rival.name] = {
            name: np.log(np.mean((predicted[name] - entry) ** 2)) for name, entry in test_values.items()
        }
    if case.method == "clmtkd":
        scored_without_std = score_after_origin(
            case.site, refit_without_teacher_std(split), case.readings, case.origin, split.test
        )
        for label, scored in (("band", split.scored), ("band without the doubt", scored_without_std)):
            errors[label] = {
                name: np.log(compute_interval_score(scored.scores[name], v))
                for name, v in test_values.items()
            }
    return pd.DataFrame(errors).assign(group=case.group, record=case.record)


@click.command(help=__doc__)
@click.argument("records", nargs=-1)
@click.option("--seeds", type=click.IntRange(1), default=1, show_default=True)
@click.option("--jobs", type=click.IntRange(1), default=2, show_default=True, help="Trainings at a time.")
@click.option("--research", multiple=True, type=click.Choice(list(GROUPS)), help="The paper's comparisons.")
@add_training_options
def main(
    records: tuple[str, ...],
    seeds: int,
    jobs: int,
    research: tuple[str, ...],
    seed: int,
    device: str,
    settings: Settings,
) -> None:
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        runs = [
            pool.submit(
                compute_log_errors, case, research, Options(seed=run_seed, device=device, settings=settings)
            )
            for case in iter_cases(records)
            for run_seed in range(seed, seed + seeds)
        ]
        table = pd.concat(
            [run.result() for run in tqdm(runs, unit="training", disable=None)], ignore_index=True
        )
    pairs = [*METHOD_PAIRS, *((rival.name, "expected") for group in research for rival in GROUPS[group])]
    gains = pd.DataFrame(
        {
            f"{method} / {baseline}": table[method] - table[baseline]
            for method, baseline in pairs
            if method in table and baseline in table
        }
    )
    by_group = gains.groupby(table["group"]).mean()
    by_group.loc["dams and wells"] = by_group.reindex(MAIN_GROUPS).mean(skipna=False)
    for means in (gains.groupby(table["record"]).mean(), by_group):
        print(np.exp(means).T.to_string(float_format="{:.3f}".format, na_rep=""), end="\n\n")


if __name__ == "__main__":
    main()
