"""The trends as a table, for the report's CSV file and for Python."""

import math

import pandas as pd
from msgspec.structs import asdict

from edge_runtime.site.file import Site
from trainer.trends.analysis import Analysis, Trends

COLUMNS = (
    *("point", "rate", "lower", "upper", "unit", "pace", "material", "since", "until", "earlier_rate"),
    *("first", "total", "total_lower", "total_upper", "response", "response_early", "response_late"),
    *("reference_level", "low_level", "high_level", "note"),
    *("full_pool_since", "full_pool_then", "full_pool_until", "full_pool_now", "rate_at_full_pool"),
)


def build_trend_table(site: Site, trends: Trends) -> pd.DataFrame:
    """Return one row per point, with times in epoch milliseconds.

    For a point without a trend, `note` gives the reason.
    """
    loads = trends.loads
    levels = (loads.reference, loads.low, loads.high) if loads and loads.has_level else (math.nan,) * 3
    rows = [
        {
            "point": name,
            "unit": site.channels[name].unit,
            "material": False,
            "note": trends.skip_reasons.get(name, ""),
        }
        | (_build_trend_columns(trends.points[name], *levels) if name in trends.points else {})
        for name in site.points
    ]
    return pd.DataFrame(rows, columns=list(COLUMNS))


def _build_trend_columns(analysis: Analysis, reference: float, low: float, high: float) -> dict[str, object]:
    trend, total, (early, late) = analysis.trend, analysis.total, analysis.response.rises
    full_pool = asdict(trend.full_pool) if trend.full_pool else {}
    return asdict(trend) | {
        **{f"full_pool_{name}": value for name, value in full_pool.items()},
        "rate_at_full_pool": trend.is_at_full_pool,
        "earlier_rate": analysis.earlier_rate.value,
        "first": analysis.fit.first,
        "total": total.value,
        "total_lower": total.lower,
        "total_upper": total.upper,
        "response_early": early,
        "response_late": late,
        "reference_level": reference,
        "low_level": low,
        "high_level": high,
    }
