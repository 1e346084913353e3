"""Chooses the sites that are due, builds a job for each, and stores the results."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from distributed import Client

from edge_runtime.errors import DamsightError
from edge_runtime.model.file import parse_model
from edge_runtime.protocol.status import Status
from edge_runtime.readings import Series
from edge_runtime.store.archive import Archive
from edge_runtime.store.sites import read_description
from edge_runtime.times import DAY, NEVER, YEAR, to_iso
from export.hub.contact import read_contacts
from export.hub.fleet import is_retraining_due, open_hub_store
from trainer.history import read_history
from trainer.pipeline.train import Options
from trainer.retrain.baselines import find_baselines
from trainer.retrain.candidate import Job, Outcome, make_candidate
from trainer.retrain.cluster import run_in_parallel
from trainer.retrain.episodes import find_episodes
from trainer.retrain.workspace import RetrainError, RetrainingResult, Workspace

RESULT_MAX_AGE = 30 * DAY  # of further readings, after which an unused result is recomputed


@dataclass(frozen=True, kw_only=True)
class RetrainingPlan:
    """The options of `damsight retrain`.

    `state` is the hub's state directory, and `after` and `hold_out` are durations in ms.
    """

    state: Path
    workspace: Workspace
    options: Options
    after: int
    hold_out: int
    drift_share: float
    site_names: Collection[str] = ()
    learn: Collection[str] = ()
    force: bool = False


def retrain_sites(
    plan: RetrainingPlan, cluster: Callable[[int], AbstractContextManager[Client]]
) -> Iterator[tuple[str, RetrainingResult]]:
    """Yield (site, result) for each selected site: first the results stored by an earlier run, then the others as
    they finish.

    `cluster` takes the task count and is entered only if there is work. Raise `RetrainError` for an unknown name in
    `plan.site_names`.
    """
    workspace, pending = plan.workspace, {}
    with open_hub_store(plan.state) as store:
        statuses = {site: c.status for site, c in read_contacts(store.database).items() if c.status}
    if unknown := set(plan.site_names) - statuses.keys():
        raise RetrainError(
            f"the hub has no gateway status for the site {min(unknown)!r}: see `damsight fleet`"
        )
    for site, status in sorted(statuses.items()):
        if (result := workspace.read_result(site)) and result.replaces != status.model_sha256:
            workspace.remove_candidate(site)  # the gateway now runs another model
            result = None
        if (
            site in plan.site_names
            if plan.site_names
            else is_retraining_due(status, plan.after + plan.hold_out)
        ):
            is_recent = result and (status.newest_reading or NEVER) < result.newest_reading + RESULT_MAX_AGE
            if result and is_recent and result.verdict != "failed" and not plan.force:
                yield site, result
            else:
                pending[site] = status
    if not pending:
        return
    with cluster(len(pending)) as client:
        for site, task_result in run_in_parallel(
            client, make_candidate, pending, lambda s: _build_job(plan, s, pending[s])
        ):
            outcome = task_result if isinstance(task_result, Outcome) else _build_failure_outcome(task_result)
            result = RetrainingResult(
                replaces=pending[site].model_sha256,
                newest_reading=pending[site].newest_reading or NEVER,
                verdict=outcome.verdict,
                reason=outcome.reason,
            )
            try:
                workspace.store_outcome(site, result, outcome)
            except OSError as error:
                result = RetrainingResult(
                    replaces=None, newest_reading=NEVER, verdict="failed", reason=str(error)
                )
            yield site, result


def _build_job(plan: RetrainingPlan, name: str, status: Status) -> Job:
    current = plan.workspace.read_model_content(name, status.model_sha256) if status.model_sha256 else None
    with open_hub_store(plan.state) as store:
        site, archive = read_description(store.database, name), Archive(store.database, name)
        if not site:
            raise RetrainError("its gateway has not yet described its channels to the hub")
        if unknown := set(plan.learn) - set(site.points):
            raise RetrainError(f"--learn names {min(unknown)!r}, which is no point of this site")
        readings, episodes = archive.get_readings(), find_episodes(site, archive, plan.learn)
    history_directory = plan.workspace.get_site_directory(name) / "history"
    if files := sorted(path for path in history_directory.glob("[!.]*") if path.is_file()):
        for channel, series in read_history(site, files).items():
            readings[channel] = readings.get(channel, Series.from_arrays()).merge_series(series)
    if not readings.keys() & set(site.points):
        raise RetrainError("the hub has no reading of any of its points")
    first = min(int(series.times[0]) for series in readings.values() if len(series))
    if (
        current
        and not history_directory.is_dir()
        and first > (training_start := parse_model(current).header.factors.first) + YEAR
    ):
        raise RetrainError(
            f"the current model has learnt from {to_iso(training_start)[:10]} on, but the hub's readings begin on "
            f"{to_iso(first)[:10]}: put the earlier history files in {history_directory}, or leave that directory empty"
        )
    read_content = partial(plan.workspace.read_model_content, name)
    return Job(
        site=site,
        readings={channel: readings[channel] for channel in readings.keys() & site.channels.keys()},
        episodes=episodes,
        current=current,
        options=plan.options,
        hold_out=plan.hold_out,
        drift_share=plan.drift_share,
        learn=plan.learn,
        baselines=find_baselines(site, parse_model(current), read_content) if current else {},
    )


def _build_failure_outcome(error: BaseException) -> Outcome:
    return Outcome(
        "failed", str(error) if isinstance(error, DamsightError) else f"{type(error).__name__}: {error}"
    )
