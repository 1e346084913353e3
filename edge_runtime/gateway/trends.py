"""Formats the model's trends as text for the page, which does not load the model."""

from edge_runtime.model.file import Model
from edge_runtime.site.file import Site
from edge_runtime.times import to_iso


def format_trends(site: Site, model: Model | None) -> dict[str, dict[str, str]]:
    """Return two texts per point: `trend` for its own view, and `trend_remark` for the overview, which is empty
    unless the trend is notable.
    """
    texts = {}
    for point in model.header.points if model else ():
        if (trend := point.trend) and (channel := site.channels.get(point.name)):
            until, remark = to_iso(trend.until, site.timezone)[:10], trend.format_remark(channel.unit)
            texts[point.name] = {
                "trend": f"Trend at equal loads, to {until}: {trend.format_summary(channel.unit)}",
                "trend_remark": remark and f"Up to {until[:7]}: {remark}",
            }
    return texts
