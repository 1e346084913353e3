"""The report's figures as CSV files beside it, and as a table for the terminal."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from trainer.reports.formatting import UNKNOWN, format_number, format_percent, format_ratio
from trainer.reports.review import Review
from trainer.reports.spreadsheet import build_csv_paths, write_table


def _build_verdict_table(review: Review) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "point": verdict.name,
            "unit": verdict.unit,
            "verdict": verdict.outcome,
            "against_hst": verdict.against_hst,
            "reasons": " ".join(verdict.reasons),
            "rated_mse_over_hst": verdict.rated_ratio,
        }
        for verdict in review.verdicts
    )


def _build_elbow_table(review: Review) -> pd.DataFrame:
    zoning = review.evaluation.first_seed_backtests[-1].zoning
    counts = pd.Series(range(1, len(zoning.elbow) + 1))
    return pd.DataFrame({"zones": counts, "correlation": zoning.elbow, "chosen": counts == zoning.count})


TABLES: dict[str, Callable[[Review], pd.DataFrame]] = {
    "verdicts": _build_verdict_table,
    "comparison": lambda review: review.evaluation.comparison,
    "accuracy": lambda review: review.evaluation.accuracy,
    "accuracy-by-origin": lambda review: review.evaluation.accuracy_by_origin,
    "bands": lambda review: review.evaluation.bands,
    "alarms": lambda review: review.evaluation.alarms,
    "sensitivity": lambda review: review.evaluation.sensitivity,
    "predictions": lambda review: review.evaluation.predictions,
    "parts": lambda review: review.parts,
    "corrected": lambda review: review.corrected,
    "loads": lambda review: review.loads,
    "teachers": lambda review: review.evaluation.first_seed_backtests[-1].teachers,
    "zones": lambda review: review.zones,
    "elbow": _build_elbow_table,
    "attention": lambda review: review.attention,
}


RESEARCH_TABLES = ("teachers", "elbow", "attention")


def list_csv_files(report_path: Path, research: bool) -> dict[str, Path]:
    """Return the path of each CSV file that accompanies the report at `report_path`, by table name."""
    return build_csv_paths(report_path, (name for name in TABLES if research or name not in RESEARCH_TABLES))


def write_tables(review: Review, report_path: Path) -> None:
    """Write the review's tables as CSV files beside `report_path`."""
    for name, path in list_csv_files(report_path, review.evaluation.research).items():
        write_table(TABLES[name](review), path, review.evaluation.site.timezone)


def format_review_summary(review: Review) -> str:
    """Return the method comparison and the points' verdicts as text for the terminal."""
    comparison = review.evaluation.comparison.set_index("method")[["rated_median", "rated_worst"]]
    comparison.columns = pd.Index(["median point", "worst point"])
    points = pd.DataFrame(
        {
            "point": verdict.name,
            "verdict": verdict.outcome,
            "RMSE": format_number(metrics.rmse, verdict.unit)
            if (metrics := verdict.accuracy.get("expected"))
            else UNKNOWN,
            "MSE / HST's": format_ratio(verdict.rated_ratio),
            "in band": format_percent(verdict.band.inside) if metrics else UNKNOWN,
            "alarms": len(verdict.alarms),
            "shifts": len(verdict.point.shifts) if verdict.point else 0,
        }
        for verdict in review.verdicts
    )
    methods = comparison.map(format_ratio).to_string(index_names=False)
    return f"MSE over HST's, on rated readings:\n{methods}\n\nPoints:\n{points.to_string(index=False)}"
