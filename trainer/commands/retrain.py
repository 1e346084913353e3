"""`damsight retrain`: train and check candidate models from a hub's readings."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from edge_runtime.site.values import parse_duration
from export.commands._hub import state_option
from trainer.commands._options import add_training_options

if TYPE_CHECKING:
    from trainer.settings import Settings


@click.command(context_settings={"show_default": True})
@click.argument("sites", nargs=-1, metavar="[SITE]...")
@state_option
@click.option(
    "--work",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Holds each site's models and older history under sites/, and gets the candidates.",
)
@click.option(
    "--after",
    type=parse_duration,
    default="1y",
    metavar="DURATION",
    help="New readings that make a site due.",
)
@click.option(
    "--hold-out",
    type=parse_duration,
    default="90d",
    metavar="DURATION",
    help="The last readings, kept for the comparison.",
)
@click.option(
    "--drift-share",
    type=click.FloatRange(0, min_open=True),
    default=0.5,
    metavar="SHARE",
    help="How far `expected` may move without a person's acceptance, in half-widths of the band.",
)
@click.option(
    "--learn", multiple=True, metavar="POINT", help="Keep this point's open alarm or watch in the training."
)
@click.option("--again", is_flag=True, help="Do not go by the results of an earlier run.")
@click.option(
    "--scheduler", metavar="ADDRESS", help="Of a Dask cluster. Without it, this computer does the work."
)
@click.option("--workers", type=click.IntRange(1), help="On this computer.  [default: one to a core]")
@add_training_options
def command(
    sites: tuple[str, ...],
    state: Path,
    work: Path,
    after: int,
    hold_out: int,
    drift_share: float,
    learn: tuple[str, ...],
    again: bool,
    scheduler: str | None,
    workers: int | None,
    seed: int,
    device: str,
    settings: Settings,
) -> None:
    """Train new models from the hub's readings, for the sites that are named or else due, and examine them.

    It signs nothing. A second run goes on where the first ended. The exit status is 1 if any site failed.
    """
    from collections import Counter
    from functools import partial

    from edge_runtime.protocol.release import replace_unprintable
    from edge_runtime.store.lock import lock_directory
    from trainer.pipeline.train import Options
    from trainer.retrain.cluster import connect_to_cluster
    from trainer.retrain.jobs import RetrainingPlan, retrain_sites
    from trainer.retrain.workspace import Workspace

    if learn and len(sites) != 1:
        raise click.UsageError("--learn is for one site: name it")
    plan = RetrainingPlan(
        state=state,
        workspace=Workspace(work),
        options=Options(seed=seed, device=device, settings=settings),
        after=after,
        hold_out=hold_out,
        drift_share=drift_share,
        site_names=sites,
        learn=learn,
        force=again or bool(learn),
    )
    work.mkdir(parents=True, exist_ok=True)
    verdicts: Counter[str] = Counter()
    with lock_directory(work):
        for site, result in retrain_sites(plan, partial(connect_to_cluster, scheduler, workers)):
            verdicts[result.verdict] += 1
            click.echo(replace_unprintable(f"{site}: {result.verdict}: {result.reason}"))
    if not verdicts:
        click.echo("No site is due.")
    if verdicts["ready"]:
        click.echo(f"To roll out: damsight publish {work}/ready/*.model --key KEY --broker URL")
    if verdicts["review"]:
        click.echo(
            f"Have an engineer read {work}/sites/SITE/report.txt, and then: damsight publish "
            f"{work}/review/SITE.model --accept-drift --by NAME --note TEXT --key KEY --broker URL"
        )
    if verdicts["failed"]:
        raise click.ClickException(f"{verdicts['failed']} of {verdicts.total()} sites failed")
