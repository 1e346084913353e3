"""Retrains one site on a worker. It reads no file, so the workers need no shared disk."""

import threading
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Literal

import pandas as pd

from edge_runtime.errors import HistoryError
from edge_runtime.model.file import Model, parse_model
from edge_runtime.readings import Readings
from edge_runtime.site.channels import ChannelPeriod
from edge_runtime.site.file import Site
from edge_runtime.store.archive import FOREVER
from edge_runtime.times import to_iso
from edge_runtime.updates.comparison import format_name_list
from export.onnx.pack import add_provenance
from export.release.orders import RETRAINING_KEY
from trainer.pipeline.summary import format_summary
from trainer.pipeline.train import Options, train_model
from trainer.retrain.episodes import exclude_episodes
from trainer.retrain.hold_out import HoldOut, compare_on_hold_out
from trainer.retrain.learn import find_departing_points, prepare_to_learn

Verdict = Literal["ready", "review", "worse", "failed"]

_TRAINING_LOCK = threading.Lock()  # torch's seed and exporter are process-wide, and a worker may have threads


@dataclass(frozen=True, kw_only=True)
class Job:
    """The inputs for retraining one site.

    `episodes` are excluded from training, and `hold_out` is a duration in ms.
    """

    site: Site
    readings: Readings
    episodes: dict[str, list[ChannelPeriod]]
    current: bytes | None  # the model that the gateway runs
    options: Options
    hold_out: int
    drift_share: float  # of the band's half-width
    learn: Collection[str] = ()  # points whose open alarm or watch a person has found safe
    baselines: dict[bytes, list[str]] = field(default_factory=dict)  # see `find_baselines`


@dataclass(frozen=True)
class Outcome:
    """The result of one retraining. `model` holds the candidate's file if the verdict is "ready" or "review"."""

    verdict: Verdict
    reason: str
    report: str = ""
    model: bytes = b""


def make_candidate(job: Job) -> Outcome:
    """Train a candidate on all but the held-out readings, compare it with the current model on those, and return
    the verdict.

    Raise `HistoryError` if there are no new readings, or too few to learn a point in `job.learn`.
    """
    site, current = (
        exclude_episodes(job.site, job.episodes),
        parse_model(job.current) if job.current else None,
    )
    newest = max(int(job.readings[point].times[-1]) for point in site.points if point in job.readings)
    if current and newest <= current.trained_until:
        raise HistoryError("there are no readings that the current model has not learnt from")
    # The validated model is published without further training, so the gateway's own comparison is also out of
    # sample.
    until = newest - min(job.hold_out, (newest - current.trained_until) // 2) if current else newest
    training_site = site
    if current and job.learn:
        training_site, until = prepare_to_learn(site, job.readings, current, job.learn, until)
    options = replace(job.options, until=until)
    if current:
        options = replace(options, method=current.header.method, init_from=current)
    with _TRAINING_LOCK:
        candidate = train_model(training_site, job.readings, options).model
    sections = [_format_excluded_periods(job), format_summary(candidate, site.timezone)]
    accelerating = [
        point.name for point in candidate.header.points if point.trend and point.trend.is_quickening
    ]
    concerns = [f"the trend is quickening at {format_name_list(accelerating)}"] if accelerating else []
    if not current:
        candidate = add_provenance(candidate, {RETRAINING_KEY: {"drift": accelerating}})
        return _build_passing_outcome(
            candidate, concerns, "it is the site's first model", "\n\n".join(sections)
        )

    baselines = ((parse_model(content), points) for content, points in job.baselines.items())
    hold_out = compare_on_hold_out(site, job.readings, until + 1, current, candidate, baselines)
    drift = [point for point, departure in hold_out.departures.items() if departure.share > job.drift_share]
    carried = {
        point: departure.total for point, departure in hold_out.departures.items() if point not in drift
    }
    accepted = list(dict.fromkeys([*drift, *accelerating]))  # a person must accept these before publication
    candidate = add_provenance(
        candidate, {RETRAINING_KEY: {"replaces": current.sha256, "drift": accepted, "carried": carried}}
    )
    period = f"{to_iso(until, site.timezone)[:10]} to {to_iso(newest, site.timezone)[:10]}"
    sections.insert(
        0,
        f"Beside {current.version}, on readings held out from "
        f"{period}:\n{_format_comparison_table(site, hold_out, drift)}",
    )
    report = "\n\n".join(sections)
    if unlearnt := find_departing_points(site, job.readings, candidate, job.learn):
        reason = (
            f"it has not learnt {format_name_list(unlearnt)}: the readings after {period[:10]} have moved on "
            "further"
        )
        return Outcome("failed", reason, report)
    if objections := hold_out.list_objections():
        return Outcome("worse", "; ".join(objections), report)
    if drift:
        concerns.insert(
            0,
            f"its `expected` departs by more than {job.drift_share:.0%} of the band at {format_name_list(drift)}",
        )
    return _build_passing_outcome(candidate, concerns, hold_out.comparison.format_summary(), report)


def _build_passing_outcome(candidate: Model, concerns: list[str], summary: str, report: str) -> Outcome:
    return Outcome(
        "review" if concerns else "ready", "; ".join(concerns) or summary, report, candidate.content
    )


def _format_excluded_periods(job: Job) -> str:
    zone = job.site.timezone
    lines = [
        f"  {point}: from {to_iso(e.since, zone)[:10]}"
        + (", still open" if e.until == FOREVER else f" to {to_iso(e.until, zone)[:10]}")
        for point, episodes in job.episodes.items()
        for e in episodes
    ]
    return (
        "\n".join(["Left out, as alarms or open watches:", *lines])
        if lines
        else "There was no alarm to leave out."
    )


def _format_comparison_table(site: Site, hold_out: HoldOut, drift: list[str]) -> str:
    tallies, rows = hold_out.comparison.points, []
    for point, departure in hold_out.departures.items():
        tally = tallies.get(point)
        rows.append(
            {
                "point": point,
                "unit": site.channels[point].unit,
                "error now": f"{tally.current.error / tally.count:.3g}" if tally else "-",
                "candidate's": f"{tally.candidate.error / tally.count:.3g}" if tally else "-",
                "band now": f"+-{departure.band:.3g}",
                "expected moves": f"{departure.peak:+.3g}",
                "since last accepted": f"{departure.total:+.3g}",
                "of the band": f"{departure.share:.0%}",
                "": "DRIFT" * (point in drift),
            }
        )
    current_count, candidate_count = hold_out.detected_counts
    detection_summary = (
        f"Of {hold_out.injected_count} planted steps and drifts it catches {candidate_count}, and the current "
        f"model {current_count}."
    )
    return f"{pd.DataFrame(rows).to_string(index=False)}\n{detection_summary}"
