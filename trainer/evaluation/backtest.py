"""Rolling-origin back-tests: train up to an origin, predict up to the next, and compare the methods."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
from tqdm import tqdm

from edge_runtime.errors import HistoryError
from edge_runtime.model.file import Model
from edge_runtime.readings import Readings, Values, slice_readings
from edge_runtime.site.file import Site
from trainer.clmtkd.recipe import DistillationResult
from trainer.dataset.table import build_examples
from trainer.evaluation import metrics
from trainer.evaluation.origins import check_origins, choose_origins, format_date
from trainer.evaluation.rivals import list_rivals
from trainer.evaluation.scoring import Alarm
from trainer.evaluation.sensitivity import measure_detection_limits
from trainer.evaluation.split import Rival, Split
from trainer.networks.loop import choose_device
from trainer.parallel import map_in_processes
from trainer.pipeline.train import Options
from trainer.pkma.loads import Depths
from trainer.pkma.zones import Zoning

# Each worker process needs torch and a training's own memory. These bound their number. A larger history is
# back-tested one origin after the other, and its training spreads the points over the cores.
MAX_WORKERS = 8
MAX_CONCURRENT_READINGS = 16_000_000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Backtest:
    """The results that are retained from one `Split`."""

    seed: int
    origin: int
    model: Model
    predictions: pd.DataFrame
    alarms: list[Alarm]
    teachers: pd.DataFrame  # empty with PKMA alone
    distances: Values  # [teacher, teacher]
    zoning: Zoning
    depth_errors: dict[Depths, float]


@dataclass(frozen=True)
class Evaluation:
    """The results of all back-tests, as tables.

    Times are epoch milliseconds. Tables without a `seed` column describe the first seed.
    """

    site: Site
    readings: Readings
    options: Options
    rivals: list[Rival]
    backtests: list[Backtest]
    unmodelled: dict[str, str]  # by point: why even the full history cannot model it
    research: bool = False  # whether all rivals were run, and the report shows the networks' inner workings

    @property
    def first_seed_backtests(self) -> list[Backtest]:
        """The back-tests of the first seed, in order of origin."""
        return [backtest for backtest in self.backtests if backtest.seed == self.options.seed]

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """One row per seed and test reading, with one column per method."""
        return pd.concat([backtest.predictions for backtest in self.backtests], ignore_index=True)

    @cached_property
    def accuracy(self) -> pd.DataFrame:
        """Error metrics per seed, point and method, pooled over all test periods."""
        return metrics.compute_accuracy(
            self.predictions, [rival.name for rival in self.rivals], ["seed", "point"]
        )

    @cached_property
    def accuracy_by_origin(self) -> pd.DataFrame:
        """Error metrics per seed, origin, point and method."""
        names = [rival.name for rival in self.rivals]
        return metrics.compute_accuracy(self.predictions, names, ["seed", "origin", "point"])

    @cached_property
    def rated_ratios(self) -> pd.DataFrame:
        """Each method's MSE over HST's on the rated readings, with a row per point and a column per method."""
        predictions = self.predictions[self.predictions["seed"] == self.options.seed]
        return metrics.compute_rated_ratios(predictions, [rival.name for rival in self.rivals])

    @cached_property
    def comparison(self) -> pd.DataFrame:
        """Each method's MSE over HST's.

        `rated_median` and `rated_worst` are over the points of `rated_ratios`. `mse_over_hst` is on all readings, as
        a geometric mean over the points and then over the seeds, whose range follows it.
        """
        ratios = self.accuracy.groupby(["method", "seed"], sort=False)["mse_over_hst"]
        by_seed = ratios.agg(metrics.compute_geometric_mean).groupby("method", sort=False)
        names = [rival.name for rival in self.rivals]
        medians = pd.DataFrame(
            [
                metrics.compute_rated_ratios(rows, names).median()
                for _, rows in self.predictions.groupby("seed")
            ]
        )
        columns = {
            "mse_over_hst": by_seed.agg(metrics.compute_geometric_mean),
            "best_seed": by_seed.min(),
            "worst_seed": by_seed.max(),
            "rated_median": self.rated_ratios.median(),
            "rated_worst": self.rated_ratios.max(),
            "rated_median_best_seed": medians.min(),
            "rated_median_worst_seed": medians.max(),
        }
        return pd.DataFrame(columns, pd.Index(self.rated_ratios.columns, name="method")).reset_index()

    @cached_property
    def bands(self) -> pd.DataFrame:
        """Band coverage and width per seed and point."""
        return metrics.compute_band_metrics(self.predictions, ["seed", "point"])

    @cached_property
    def alarms(self) -> pd.DataFrame:
        """One row per alarm in the test periods."""
        rows = [
            {"origin": backtest.origin} | asdict(alarm)
            for backtest in self.first_seed_backtests
            for alarm in backtest.alarms
        ]
        return pd.DataFrame(rows, columns=["origin", *(field.name for field in fields(Alarm))])

    @cached_property
    def sensitivity(self) -> pd.DataFrame:
        """Each point's smallest detected step and drift, and its runaway, in its latest test period."""
        latest_origins = {
            point: backtest.origin
            for backtest in self.first_seed_backtests
            for point in backtest.predictions["point"].unique()
        }
        models = {backtest.origin: backtest.model for backtest in self.first_seed_backtests}
        limits = measure_detection_limits(
            self.site, self.readings, models, latest_origins, self.options.progress
        )
        predictions = self.predictions[self.predictions["seed"] == self.options.seed]
        half_widths = (predictions["upper"] - predictions["lower"]).groupby(
            [predictions["point"], predictions["origin"]]
        ).mean() / 2
        rows = [
            (
                point,
                origin,
                half_widths[point, origin],
                *(field for limit in limits[point] for field in limit),
            )
            for point, origin in latest_origins.items()
        ]
        step_columns, drift_columns = (
            ["step", "step_days", "step_unknown"],
            ["drift_per_year", "drift_days", "drift_unknown"],
        )
        runaway_columns = ["runaway", "runaway_days", "runaway_unknown"]
        return pd.DataFrame(
            rows, columns=["point", "origin", "band", *step_columns, *drift_columns, *runaway_columns]
        )


def run_backtests(
    site: Site,
    readings: Readings,
    options: Options = Options(),  # noqa: B008  (it is frozen)
    origins: int | Sequence[int] = 2,
    seeds: int = 1,
    extra_rivals: Sequence[Rival] = (),
    research: bool = False,
) -> Evaluation:
    """Run one back-test per origin and seed, in parallel, comparing the rivals and `extra_rivals`.

    `origins` is either the training cut-off times or how many to choose. `seeds` is the number of seeds, counted up
    from `options.seed`. `research` adds the rivals that need training.

    Raises `HistoryError` if an origin is outside the record, if `options.init_from` was
    trained on a test period, or if no back-test has enough readings.
    """
    readings = slice_readings(readings, last=options.until)
    all_examples = build_examples(site, readings)
    if isinstance(origins, int):
        origins = choose_origins(all_examples, origins, site.timezone)
    origins = check_origins(all_examples, origins, site.timezone)
    _check_initial_model(site, options.init_from, origins[0])
    rivals, unmodelled = [*list_rivals(options, research), *extra_rivals], all_examples.unmodelled
    del all_examples  # it may hold a copy of every point's history
    tasks = [
        (slice_readings(readings, last=end), origin, replace(options, seed=seed, progress=False))
        for seed in range(options.seed, options.seed + seeds)
        for origin, end in zip(origins, [*origins[1:], None], strict=True)
    ]
    max_workers = min(MAX_WORKERS, MAX_CONCURRENT_READINGS // sum(map(len, readings.values())))
    if choose_device(options.device).type == "cuda":
        max_workers = 1  # one fills a GPU
    results = map_in_processes(partial(_run_backtest, site, rivals), tasks, max_workers)
    backtests = []
    for result in tqdm(results, "back-tests", len(tasks), unit="test", disable=not options.progress):
        if isinstance(result, str):
            log.warning("%s", result)
        else:
            backtests.append(result)
    if not backtests:
        raise HistoryError(
            "the history is too short for a back-test: no point has enough readings before an origin, and any "
            "after it. Try a later --origin"
        )
    return Evaluation(site, readings, options, rivals, backtests, unmodelled, research)


def _check_initial_model(site: Site, initial_model: Model | None, origin: int) -> None:
    if initial_model and initial_model.header.site == site.name and initial_model.trained_until > origin:
        raise HistoryError(
            "the model to start from has learnt this dam up to "
            f"{format_date(initial_model.trained_until, site.timezone)}, so it "
            f"has seen the test period after {format_date(origin, site.timezone)}. Give an earlier model, "
            "or a later --origin"
        )


def build_prediction_table(split: Split, rivals: Sequence[Rival]) -> pd.DataFrame:
    """Run `rivals` on `split`, and return one row per test reading with one column per rival."""
    table = pd.concat(split.scored.scores.values(), ignore_index=True)
    table = table[["time", "point", "measured", "lower", "upper", "status"]]
    for rival in tqdm(rivals, "rivals", unit="method", disable=not split.options.progress):
        predictions = split.run_rival(rival)
        table[rival.name] = np.concatenate([predictions[name] for name in split.test])
    table.insert(0, "origin", split.origin)
    table.insert(0, "seed", split.options.seed)
    return table


def _run_backtest(site: Site, rivals: Sequence[Rival], task: tuple[Readings, int, Options]) -> Backtest | str:
    """Train and test one split, or return why readings are lacking. The large `Split` is freed on return."""
    readings, origin, options = task
    failure_prefix = f"no back-test from {format_date(origin, site.timezone)}"
    try:
        split = Split.train_until_origin(site, readings, origin, options)
    except HistoryError as error:
        return f"{failure_prefix}: {error}"
    if not split.test:
        return f"{failure_prefix}: no modelled point was read in its test period"
    trained = split.trained
    return Backtest(
        split.options.seed,
        split.origin,
        trained.model,
        build_prediction_table(split, rivals),
        split.scored.alarms,
        pd.DataFrame(
            _iter_teacher_rows(trained.distilled),
            columns=["teacher", "cluster", "validation_mse", "weight", "belief"],
        ),
        trained.distilled.clusters.distances if trained.distilled else np.empty((0, 0)),
        trained.zoning,
        trained.inputs.depth_errors,
    )


def _iter_teacher_rows(distilled: DistillationResult | None) -> Iterator[tuple[int, int, float, float, str]]:
    """Yield one row per teacher: the best cluster first, and within a cluster by validation error."""
    if distilled:
        clusters, errors = distilled.clusters, distilled.clusters.errors.tolist()
        for cluster, members in enumerate(clusters.members):
            for teacher in sorted(members, key=errors.__getitem__):
                weight = float(clusters.mixture.overall[teacher].mean())
                yield teacher, cluster + 1, errors[teacher], weight, distilled.cluster_descriptions[cluster]
