"""Training, from a site's raw readings to a model file."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import torch

from edge_runtime.errors import HistoryError
from edge_runtime.history.diagnostics import format_name_list
from edge_runtime.model.file import Model
from edge_runtime.model.header import Method
from edge_runtime.readings import Readings, slice_readings
from edge_runtime.site.file import Site
from edge_runtime.times import to_iso
from export.onnx.graph import ExportedGraph, export_graph
from trainer.clmtkd.recipe import DistillationResult, train_clmtkd
from trainer.data_review import review_data
from trainer.dataset.table import Examples, build_examples
from trainer.hst.graph import LinearGraph
from trainer.hst.parallel import use_single_threaded_libraries
from trainer.hst.point_fit import PointFit, fit_points
from trainer.networks.loop import choose_device, to_tensor, use_seed
from trainer.pipeline.assembly import assemble_model
from trainer.pipeline.points import ExpectedValueFit, describe_points, pool_short_record_swings
from trainer.pkma.dataset import ForecastDataset, build_forecast_dataset, select_latest_readings
from trainer.pkma.loads import ForecastInputSelection, choose_inputs
from trainer.pkma.recipe import (
    ForecastTrainingResult,
    adapt_settings_for_transfer,
    apply_validation_results,
    build_forecast_schedule,
    can_network_win,
    create_network,
    train_forecast_network,
    tune_settings,
)
from trainer.pkma.zones import Zoning, find_zones
from trainer.settings import Settings
from trainer.trends import analyse_trends

_CPU = torch.device("cpu")

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of one training run."""

    until: int | None = None  # the last timestamp to train on, in ms
    seed: int = 0
    device: str = "auto"
    method: Method = "clmtkd"
    settings: Settings = Settings()  # noqa: RUF009  (it is frozen)
    init_from: Model | None = None  # of any dam: the teachers and the zone forecast start from its weights
    tune: bool = False
    trends: bool = True  # whether the model states each point's trend, which no score depends on
    progress: bool = False


@dataclass(frozen=True)
class TrainingResult:
    """The model, with the intermediate results that evaluation needs."""

    model: Model
    examples: Examples
    point_fits: list[PointFit]
    distilled: DistillationResult | None  # with PKMA alone, `expected` is the linear path
    zoning: Zoning
    inputs: ForecastInputSelection
    base_model: Model  # without the zone forecast's network; the input of `build_forecast_dataset`
    forecast_dataset: ForecastDataset
    forecast_training: ForecastTrainingResult


def train_model(site: Site, readings: Readings, options: Options) -> TrainingResult:
    """Train a model for `site` on the raw `readings` up to `options.until`, without what `review_data` rejects.

    Raise `HistoryError` if the readings are insufficient, and `ModelError` if the weights of `options.init_from`
    are incompatible.
    """
    device = choose_device(options.device)
    training_readings = slice_readings(readings, last=options.until)
    if options.until is not None and not training_readings.keys() & set(site.points):
        raise HistoryError(f"no point has a reading up to {to_iso(options.until, site.timezone)}")
    with use_single_threaded_libraries(), use_seed(options.seed), ThreadPoolExecutor(1) as background:
        review = review_data(site, training_readings)
        review.log_changes()
        return _run_pipeline(review.site, review.readings, options, device, background)


def _run_pipeline(
    site: Site,
    training_readings: Readings,
    options: Options,
    device: torch.device,
    background: ThreadPoolExecutor,
) -> TrainingResult:
    if initial_model := options.init_from:
        options = replace(options, settings=adapt_settings_for_transfer(options.settings, initial_model))
    create_network(options.settings, initial_model)  # reject incompatible weights before training starts
    examples = build_examples(site, training_readings)
    point_fits = fit_points(examples, device, "linear paths" if options.progress else None)
    _log_warnings(examples, point_fits)
    cleaned = {result.record.name: result.cleaned for result in point_fits}
    zoning = find_zones(site, cleaned, options.settings.zones)
    fit, distilled = _fit_expected(examples, point_fits, zoning, options, device)
    # The remaining stages use one core, and the trends do not depend on them.
    pending_trends = background.submit(analyse_trends, site, training_readings) if options.trends else None
    graphs = {"expected": _export_expected(examples, point_fits, fit, distilled)}

    inputs = choose_inputs(site, training_readings, examples, point_fits, zoning)
    points = describe_points(site, examples, point_fits, fit, zoning.zones, inputs.forecasting)
    points = pool_short_record_swings(site, points)
    base_model = assemble_model(site, training_readings, examples, options.method, points, graphs, {})

    dataset = build_forecast_dataset(
        site, base_model, select_latest_readings(site, base_model, training_readings)
    )
    is_requested = options.method == "pkma" or options.tune or site.first_filling is not None
    if is_requested or can_network_win(inputs.forecasting, dataset, options.settings):
        settings, forecast_training = _fit_zone_forecast(dataset, options, device)
    else:  # a new network corrects nothing, and wins at no point
        settings = options.settings
        forecast_training = ForecastTrainingResult(create_network(settings, None), np.empty(0), [])
    graphs["forecast"] = export_graph(forecast_training.network, {"tokens": dataset.tokens}, batch_last=True)
    verdicts = apply_validation_results(inputs.forecasting, dataset, forecast_training)
    analyses = pending_trends.result().points if pending_trends else {}
    trends = {name: result.trend for name, result in analyses.items()}
    points = [
        msgspec.structs.replace(point, forecasting=verdict, trend=trends.get(point.name))
        for point, verdict in zip(points, verdicts, strict=True)
    ]

    model = assemble_model(
        site,
        training_readings,
        examples,
        options.method,
        points,
        graphs,
        _build_provenance(options, settings, inputs),
    )
    return TrainingResult(
        model, examples, point_fits, distilled, zoning, inputs, base_model, dataset, forecast_training
    )


def _fit_expected(
    examples: Examples, point_fits: list[PointFit], zoning: Zoning, options: Options, device: torch.device
) -> tuple[ExpectedValueFit, DistillationResult | None]:
    """Fit `expected`: distil the teachers into a student, or with the method "pkma" use the linear paths alone."""
    if options.method == "clmtkd":
        distilled = train_clmtkd(
            examples,
            point_fits,
            zoning.correlations,
            options.settings,
            options.init_from,
            device,
            options.progress,
        )
        return ExpectedValueFit(
            distilled.student,
            distilled.weights,
            distilled.ensemble.shares,
            distilled.folds,
            distilled.time_terms,
        ), distilled
    weights, count = np.column_stack([point_fit.weights for point_fit in point_fits]), len(point_fits)
    folds, time_terms = (
        [point_fit.folds for point_fit in point_fits],
        [point_fit.time_terms for point_fit in point_fits],
    )
    return ExpectedValueFit(
        LinearGraph(to_tensor(weights, _CPU)), weights, np.zeros(count), folds, time_terms
    ), None


def _export_expected(
    examples: Examples,
    point_fits: list[PointFit],
    fit: ExpectedValueFit,
    distilled: DistillationResult | None,
) -> ExportedGraph:
    times = max((point_fit.times for point_fit in point_fits), key=len)
    factors, sequence = (
        examples.compute_matrix(times),
        examples.factors.build_sequence(times, examples.compute_window(times)),
    )
    graph = export_graph(
        fit.graph, {"factors": to_tensor(factors, _CPU), "sequence": to_tensor(sequence, _CPU)}
    )
    return replace(graph, weights=graph.weights | distilled.trunks) if distilled else graph


def _fit_zone_forecast(
    dataset: ForecastDataset, options: Options, device: torch.device
) -> tuple[Settings, ForecastTrainingResult]:
    """Return the settings that were used, which tuning may have changed, and the training result."""
    settings, initial_model = options.settings, options.init_from
    if options.tune:
        settings = tune_settings(dataset, settings, initial_model, device, options.progress)
    label = "zone forecast" if options.progress else None
    return settings, train_forecast_network(
        create_network(settings, initial_model), dataset, build_forecast_schedule(settings), device, label
    )


def _build_provenance(
    options: Options, settings: Settings, inputs: ForecastInputSelection
) -> dict[str, object]:
    return {
        "seed": options.seed,
        "settings": msgspec.to_builtins(settings),
        "init_from": options.init_from and options.init_from.sha256,
        "foundation_depths": inputs.depths,
    }


def _log_warnings(examples: Examples, point_fits: list[PointFit]) -> None:
    """Log one warning for all unmodelled points and one for all undeclared shifts.

    The summary and the report have the details.
    """
    if examples.unmodelled:
        log.warning(
            "Too few readings to be modelled: %s. Only the site file's limits check such a point.",
            format_name_list(list(examples.unmodelled), 3),
        )
    if shifted := [point_fit.record.name for point_fit in point_fits if point_fit.has_undeclared_shifts]:
        log.warning(
            "A lasting shift in the history: %s. The model takes the new state as normal. If the instrument "
            "was reset, enter a calibration; if the dam moved, have it assessed or train --until before then; "
            "if it is no shift, give the point `shifts = []` in the site file.",
            format_name_list(shifted, 3),
        )
