"""Shared options and logic of `publish`, `rollback` and `trust`, which sign statements and send them to sites."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edge_runtime.command_line import INPUT_FILE, F
from edge_runtime.site.values import parse_duration

if TYPE_CHECKING:
    from export.release.delivery import Delivery
    from export.release.signing import SignedStatement


class ResponseTimeoutError(click.ClickException):
    """A gateway did not respond before the timeout."""

    exit_code = 3


def combine_options(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    """Return one decorator that applies the click option `decorators`, in the listed order."""

    def apply_options(command: F) -> F:
        for option in reversed(decorators):
            command = option(command)
        return command

    return apply_options


def add_delivery_options(command: F) -> F:
    """Add --key and the options that `DeliveryOptions` takes to `command`."""
    return combine_options(
        click.option("--key", required=True, type=INPUT_FILE, help="The signing.key that `keygen` made."),
        click.option("--broker", metavar="URL", help="The broker that the gateways' uplinks reach."),
        click.option(
            "--out",
            type=click.Path(file_okay=False, path_type=Path),
            metavar="DIR",
            help="Write each release to a file here, for `damsight-edge install`.",
        ),
        click.option(
            "--no-wait", is_flag=True, help="Leave the release at the broker, and do not wait for the answer."
        ),
        click.option(
            "--timeout",
            type=parse_duration,
            metavar="DURATION",
            default="2min",
            show_default=True,
            help="How long to wait for the answers of each wave.",
        ),
        click.option(
            "--first-wave",
            type=click.IntRange(1),
            default=1,
            show_default=True,
            help="How many sites are in the first wave. Each later wave is four times as large.",
        ),
        click.option(
            "--pause",
            type=parse_duration,
            metavar="DURATION",
            default="0s",
            help="Watch for failures this long between waves.",
        ),
    )(command)


def add_acceptance_options(command: F) -> F:
    """Add --accept, --by and --note, with which a person lets a new model end open alarms."""
    return combine_options(
        click.option(
            "--accept",
            "alarms",
            multiple=True,
            metavar="ID",
            help="An open alarm that has been found safe, and that the model may end.",
        ),
        click.option("--by", default="", metavar="NAME", help="Who accepts, for the gateway's log."),
        click.option("--note", default="", help="Why, for the gateway's log."),
    )(command)


def check_site_names(sites: Sequence[str]) -> None:
    """Raise `click.UsageError` if a name in `sites` is repeated or is not valid in an MQTT topic."""
    for index, site in enumerate(sites):
        if not site or not site.isprintable() or set(site) & set("/+#"):
            raise click.UsageError(
                f"{site!r} is not a site's name: a name is printable text without /, + or #"
            )
        if site in sites[:index]:
            raise click.UsageError(f"the site {site!r} comes twice: name each site, or its model, only once")


@dataclass(frozen=True)
class DeliveryOptions:
    """Where and how releases are delivered. `timeout` and `pause` are in milliseconds."""

    broker: str | None
    out: Path | None
    no_wait: bool
    timeout: int
    first_wave: int
    pause: int

    @contextmanager
    def open_delivery(self, sites: Sequence[str]) -> Iterator[Delivery | None]:
        """Validate the options and yield a `Delivery` for `sites`, or None if there is only --out."""
        from edge_runtime.mqtt.endpoint import parse_uplink_endpoint
        from export.release.delivery import Delivery

        if not (self.broker or self.out):
            raise click.UsageError("say where to send it: --broker URL, --out DIR, or both")
        check_site_names(sites)
        if self.broker and self.no_wait and len(sites) > self.first_wave:
            raise click.UsageError(
                "with --no-wait, a failure at one site cannot stop the roll-out. To send to all sites at once "
                f"anyway, add --first-wave {len(sites)}"
            )
        if not self.broker:
            yield None
            return
        with closing(Delivery(parse_uplink_endpoint(self.broker), sites)) as delivery:
            yield delivery

    def send_releases(
        self, delivery: Delivery | None, signers: Mapping[str, Callable[[], SignedStatement]]
    ) -> None:
        """Sign a statement for each site in `signers`, write it to `out` if set, and roll it out through
        `delivery`.

        Raises `click.ClickException` if a site fails, or `ResponseTimeoutError` if the rollout is otherwise
        incomplete.
        """
        from functools import partial

        from edge_runtime.updates.comparison import format_name_list
        from export.release.rollout import Rollout

        def sign_for_site(site: str) -> SignedStatement:
            signed = signers[site]()
            if self.out:
                click.echo(f"{site}: wrote {signed.write_file(self.out)}")
            return signed

        if not delivery:
            for site in signers:
                sign_for_site(site)
            return
        rollout = Rollout(delivery, {site: partial(sign_for_site, site) for site in signers}, click.echo)
        result = rollout.run_waves(
            self.first_wave, 0 if self.no_wait else self.timeout / 1000, self.pause / 1000
        )
        if self.no_wait:
            return
        if len(signers) > 1:
            click.echo(f"Activated at {len(result.activated)} of {len(signers)} sites.")
        error_lines = [f"{site}: {report}" for site, report in result.failed.items()]
        if result.unanswered:
            error_lines.append(
                f"no verdict yet from {format_name_list(result.unanswered)}: the release waits at the "
                "broker, and takes "
                "effect once the gateway has checked it"
            )
        if result.skipped:
            error_lines.append(
                f"the roll-out has stopped, and nothing was sent to {format_name_list(result.skipped)}"
            )
        if error_lines:
            raise (click.ClickException if result.failed else ResponseTimeoutError)("\n".join(error_lines))
