"""The health checks and the monitoring routes that a gateway's page and a hub's page share."""

from collections.abc import Callable, Iterable
from pathlib import Path

from bottle import Bottle, HTTPResponse

from edge_runtime.protocol.status import Status
from edge_runtime.service.status import read_status, summarize_health
from edge_runtime.web.app import PLAIN_TEXT_TYPE
from edge_runtime.web.source import HealthCheck


def build_problem_checks(status: Status) -> list[HealthCheck]:
    """Return a failed check for each problem in the `status` of a gateway or a hub."""
    blocking = {"disk"} | ({"broker"} if status.links.get("broker") is False else set())
    return [
        HealthCheck(component.capitalize(), False, text, stops_readings=component in blocking)
        for component, text in status.problems.items()
    ]


def build_gateway_checks(status: Status, other_checks: Iterable[HealthCheck]) -> list[HealthCheck]:
    """Return `other_checks` with the checks that follow from a gateway's `status`, failed ones first.

    A problem in `status` replaces the check of the same name.
    """
    checks = list(other_checks)
    if status.model:
        checks.append(HealthCheck("Model", True, status.model + "; making scores again" * status.rescoring))
    else:
        checks.append(HealthCheck("Model", None, "none: only acceleration and limits are checked"))
    if report := status.updates.latest_report:
        checks.append(HealthCheck("Release", not report.failed, str(report)))
    checks_by_name = {check.name: check for check in (*checks, *build_problem_checks(status))}
    return sorted(checks_by_name.values(), key=lambda check: check.ok is not False)


def add_monitoring_routes(app: Bottle, state_directory: Path, render_metrics: Callable[[], str]) -> None:
    """Add `/health` for the service in `state_directory`, and `/metrics` with the text of `render_metrics`."""

    def serve_health() -> object:
        is_healthy, text = summarize_health(read_status(state_directory))
        return HTTPResponse(text + "\n", 200 if is_healthy else 503, {"Content-Type": PLAIN_TEXT_TYPE})

    def serve_metrics() -> object:
        from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4  # 1.3 MiB, which most gateways never need

        return HTTPResponse(render_metrics(), 200, {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    app.get("/health", callback=serve_health)
    app.get("/metrics", callback=serve_metrics)
