"""Writes the evaluation's report."""

from pathlib import Path

import pandas as pd

from edge_runtime.files import replace_atomically
from edge_runtime.scoring.noise import BAND
from trainer.evaluation import alarms
from trainer.reports import charts, evaluation_charts, verdicts
from trainer.reports.rendering import render_template
from trainer.reports.review import Review
from trainer.reports.tables import list_csv_files, write_tables


def write_report(review: Review, path: Path, max_charted_points: int = 60) -> None:
    """Write the HTML page to `path` and the CSV files beside it.

    Only the `max_charted_points` most urgent points get charts.
    """
    evaluation = review.evaluation
    with charts.use_chart_style():
        page = render_template(
            "report.html",
            evaluation.site,
            review=review,
            evaluation=evaluation,
            model=review.model,
            seeds=evaluation.predictions["seed"].nunique(),
            rules=verdicts,
            fault_injection=alarms,
            band_sigmas=BAND,
            files=[file.name for file in list_csv_files(path, evaluation.research).values()],
            charted=max_charted_points,
            point_charts=_draw_point_charts(review, max_charted_points),
            attention=_build_attention_matrices(review) if evaluation.research else {},
            **_draw_overview_charts(review),
        )
    write_tables(review, path)
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


def _draw_point_charts(review: Review, max_points: int) -> dict[str, dict[str, str]]:
    evaluation, timezone = review.evaluation, review.evaluation.site.timezone
    predictions = dict(
        iter(evaluation.predictions.query(f"seed == {evaluation.options.seed}").groupby("point"))
    )
    parts, corrected = (dict(iter(table.groupby("point"))) for table in (review.parts, review.corrected))
    names = [verdict.name for verdict in review.verdicts if verdict.name in predictions][:max_points]
    images = {}
    for name in names:
        images[name] = {"backtest": evaluation_charts.draw_backtest_chart(predictions[name], timezone)}
        if name in corrected:
            images[name]["parts"] = evaluation_charts.draw_parts_chart(
                parts[name], corrected[name], review.model.trained_until, timezone
            )
    return images


def _build_attention_matrices(review: Review) -> dict[str, pd.DataFrame]:
    """Return each point's attention matrix, [key, query]. It is reshaped by position, since a point may have a
    load's name.
    """
    maps = {}
    for point, rows in review.attention.groupby("point"):
        token_count = int((rows["asking"] == rows["asking"].iloc[0]).cummin().sum())
        weights = rows["weight"].to_numpy().reshape(-1, token_count).T
        maps[str(point)] = pd.DataFrame(
            weights, rows["input"].head(token_count), rows["asking"].iloc[::token_count]
        )
    return maps


def _draw_overview_charts(review: Review) -> dict[str, object]:
    evaluation, last_backtest = review.evaluation, review.evaluation.first_seed_backtests[-1]
    ratios = evaluation.comparison.set_index("method")["mse_over_hst"]
    sweep = ratios.filter(regex="^alpha ").rename(lambda name: float(name.removeprefix("alpha ")))
    zones = last_backtest.zoning.zones
    zone_order = [
        (zone_name, [name for name in zones if zones[name] == zone_name])
        for zone_name in sorted(set(zones.values()), key=lambda zone_name: (not zone_name, zone_name))
    ]
    return {
        "load_charts": [
            evaluation_charts.draw_load_chart(
                track.load, series, review.model.trained_until, evaluation.site.timezone
            )
            for track, series in zip(review.tracks, review.effective_loads, strict=True)
        ],
        "teachers_chart": evaluation_charts.draw_teachers_chart(
            last_backtest.teachers, last_backtest.distances
        )
        if evaluation.research and len(last_backtest.teachers)
        else None,
        "zone_order": zone_order,
        "zones_chart": evaluation_charts.draw_zones_chart(last_backtest.zoning, zone_order)
        if evaluation.research and len(last_backtest.zoning.names) > 1
        else None,
        "alpha_chart": evaluation_charts.draw_alpha_chart(sweep) if len(sweep) else None,
    }
