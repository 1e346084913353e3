"""The status of a gateway, or of a hub and its fleet, in Prometheus' text format."""

import math
from collections.abc import Iterable, Mapping
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from edge_runtime.protocol.status import Status
from edge_runtime.scoring import score
from edge_runtime.scoring.score import Score

_STATUSES = get_args(score.Status)


class Metrics(Collector):
    """Collects samples in any order and groups them by metric name, as the text format requires."""

    def __init__(self) -> None:
        self._families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}

    def add_sample(self, name: str, help_text: str, value: float | None, **labels: str) -> None:
        """Add a sample of the metric `damsight_NAME`. Omit the sample if `value` is None or not finite."""
        if name not in self._families:
            family_type = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            self._families[name] = family_type(f"damsight_{name}", help_text, labels=list(labels))
        if value is not None and math.isfinite(value):
            self._families[name].add_metric(list(labels.values()), value)

    def add_status(self, status: Status) -> None:
        """Add the metrics of one gateway's `status`, labelled with its site."""

        def add_metric(
            name: str, help_text: str, values: float | Mapping[str, float] | None, label: str = ""
        ) -> None:
            for key, value in values.items() if isinstance(values, Mapping) else [("", values)]:
                self.add_sample(name, help_text, value, site=status.site, **({label: key} if label else {}))

        add_metric("up", "Whether the gateway runs.", status.running)
        add_metric("healthy", "Whether it runs and has no problem.", status.healthy)
        add_metric("problem", "A part that has a problem.", dict.fromkeys(status.problems, 1), "part")
        add_metric(
            "model_info",
            "The model in use.",
            {status.model_sha256: 1} if status.model_sha256 else {},
            "sha256",
        )
        add_metric("readings_total", "Readings stored.", status.stored + status.dropped)
        add_metric("scores_total", "Scores made.", status.scored)
        add_metric("refusals_total", "Messages and readings set aside.", status.refused)
        add_metric("early_readings", "Readings kept aside because they are ahead of the clock.", status.early)
        add_metric("rescoring", "Whether scores are being made again.", status.rescoring)
        add_metric(
            "points", "Points by their latest status.", dict.fromkeys(_STATUSES, 0) | status.points, "status"
        )
        add_metric(
            "alerts", "Alerts whose condition lasts.", {"watch": 0, "alarm": 0} | status.alerts, "level"
        )
        add_metric("unacknowledged_alerts", "Alerts that nobody has answered.", status.unacknowledged)
        add_metric("link_up", "Whether a link is connected.", status.links, "link")
        add_metric("outbox_messages", "Messages waiting to leave.", status.outbox, "destination")
        add_metric("database_bytes", "The used size of the database.", status.database_bytes)
        newest = None if status.newest_reading is None else status.newest_reading / 1000
        add_metric("newest_reading_timestamp_seconds", "The time of the newest reading.", newest)

    def add_points(self, site: str, latest_scores: Iterable[Score]) -> None:
        """Add the value, expected value, departure, time and status of each point's latest score."""
        for point_score in latest_scores:
            # An error code would distort plots and trigger alerting rules.
            valid = point_score.status != "fault"
            for name, help_text, value in (
                (
                    "value",
                    "The latest measurement, in the point's unit.",
                    point_score.measured if valid else None,
                ),
                ("expected", "What the loads predict for it.", point_score.expected),
                (
                    "departure",
                    "Measured less expected.",
                    point_score.measured - point_score.expected if valid else None,
                ),
                ("timestamp_seconds", "The time of that reading.", point_score.time / 1000),
            ):
                self.add_sample(f"point_{name}", help_text, value, site=site, point=point_score.point)
            help_text = "1 for the status of the point's latest score, and 0 for the others."
            for status in _STATUSES:
                self.add_sample(
                    "point_status",
                    help_text,
                    status == point_score.status,
                    site=site,
                    point=point_score.point,
                    status=status,
                )

    def collect(self) -> Iterable[CounterMetricFamily | GaugeMetricFamily]:
        """Return the metric families. prometheus-client calls this."""
        return self._families.values()

    def to_text(self) -> str:
        """Return all samples in Prometheus' text format."""
        return generate_latest(self).decode()


def format_gateway_metrics(status: Status, latest_scores: Iterable[Score] = ()) -> str:
    """Return one gateway's `status` and `latest_scores` in Prometheus' text format."""
    metrics = Metrics()
    metrics.add_status(status)
    metrics.add_points(status.site, latest_scores)
    return metrics.to_text()
