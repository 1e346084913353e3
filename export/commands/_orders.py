"""Shared options and logic of the commands that sign an order, send it and wait for its receipt."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edge_runtime.actions.action import Request
from edge_runtime.actions.commands import Invocation, build_commands, by_option, confirm_request, print_result
from edge_runtime.actions.definitions.cancellation import MAX_SUMMARY_LENGTH
from edge_runtime.actions.registry import decode_request, decode_result
from edge_runtime.command_line import INPUT_FILE, F
from edge_runtime.site.values import parse_duration
from export.commands._releases import ResponseTimeoutError, check_site_names, combine_options

if TYPE_CHECKING:
    from export.release.sending import OrderSender

EXIT_STATUS_HELP = "The exit status is 1 if the gateway refuses, and 3 if it has not answered in time."


def add_order_options(needs_note: bool, always_sends: bool = True, replaces: bool = True) -> Callable[[F], F]:
    """Return a decorator that adds the options which `OrderDispatcher` takes.

    `needs_note` makes --note required. `always_sends` makes --key and --broker required. `replaces` adds --replace.
    """
    replace_option = click.option(
        "--replace",
        "replaced_id",
        metavar="ORDER",
        help="Cancel this waiting order, and send the new one instead.",
    )
    return combine_options(
        click.option("--key", required=always_sends, type=INPUT_FILE, help="The signing.key of an operator."),
        click.option(
            "--broker",
            required=always_sends,
            metavar="URL",
            help="The broker that the gateway's uplink reaches.",
        ),
        by_option,
        click.option("--note", required=needs_note, help="Why, for the log."),
        click.option(
            "--no-wait", is_flag=True, help="Leave the order at the broker, and do not wait for the answer."
        ),
        click.option(
            "--timeout",
            type=parse_duration,
            metavar="DURATION",
            default="30s",
            show_default=True,
            help="How long to wait for the answer.",
        ),
        *[replace_option] * replaces,
    )


@dataclass(frozen=True)
class OrderDispatcher:
    """The target site and the values of the options from `add_order_options`. `timeout` is in milliseconds."""

    site: str
    key: Path
    broker: str
    by: str
    note: str | None
    no_wait: bool
    timeout: int
    replaced_id: str | None = None

    def build_cancellation(self, order_id: str) -> Request:
        """Return the request that cancels the order `order_id`. Raises RequestError if the id is malformed."""
        return decode_request("cancel", {"order": order_id, "by": self.by, "note": self.note or ""})

    @contextmanager
    def open_sender(
        self, alert_ids: Iterable[str] = (), order_ids: Sequence[str] = ()
    ) -> Iterator[OrderSender]:
        """Validate the site name, `by` and `note`, and yield an `OrderSender` that is connected to the broker.

        It subscribes explicitly to the retained messages of `alert_ids` and `order_ids`.
        """
        from edge_runtime.alerts.alert import validate_author_and_note
        from edge_runtime.mqtt.endpoint import parse_uplink_endpoint
        from export.release.sending import OrderSender
        from export.release.signing import Signer

        check_site_names([self.site])
        validate_author_and_note(self.by, self.note or "")
        if self.replaced_id:
            self.build_cancellation(self.replaced_id)
            order_ids = [self.replaced_id]
        with closing(
            OrderSender(parse_uplink_endpoint(self.broker), Signer(self.key), self.site, alert_ids, order_ids)
        ) as sender:
            yield sender

    def send_order(self, sender: OrderSender, request: Request) -> None:
        """Send `request`, and print the gateway's answer unless `no_wait` is set.

        Raises `ResponseTimeoutError` if no receipt arrives within `timeout`, and `click.ClickException` if the
        gateway refuses the order.
        """
        from edge_runtime.protocol.orders import ORDER_VALIDITY_PERIOD
        from edge_runtime.protocol.release import replace_unprintable
        from edge_runtime.times import format_duration

        if self.replaced_id:
            sender.send_order(self.build_cancellation(self.replaced_id))
        earlier_orders, order_id = sender.waiting_orders, sender.send_order(request)
        for entry in earlier_orders:
            if (
                entry.id != order_id
                and entry.request
                and {*entry.request.list_subjects()} & {*request.list_subjects()}
            ):
                click.echo(f"Waiting before it: {entry.id}  {entry.summary[:MAX_SUMMARY_LENGTH]}")
        pending_message = (
            f"order {order_id} waits at the broker for up to {format_duration(ORDER_VALIDITY_PERIOD)}"
        )
        if not sender.status:
            pending_message += ". The broker knows no gateway of that name: check its spelling"
        if self.no_wait:
            click.echo(f"{self.site}: {pending_message}.")
        elif not (receipt := sender.wait_for_receipt(order_id, self.timeout / 1000)):
            raise ResponseTimeoutError(f"no answer yet from {self.site}: {pending_message}")
        elif receipt.done or receipt.result:
            print_result(decode_result(request, receipt.result or receipt.answer))
        else:
            raise click.ClickException(f"{self.site} refused it: {replace_unprintable(str(receipt.answer))}")


def build_action_commands() -> dict[str, click.Command]:
    """Return the `damsight` command of each action, by name."""
    return build_commands(
        _send_action,
        lambda command: [add_order_options(command.requires_note)],
        [click.Argument(["site"])],
        f"It goes to SITE as a signed order. {EXIT_STATUS_HELP}",
    )


def _send_action(invocation: Invocation, **options: Any) -> None:
    dispatcher = OrderDispatcher(**options)
    with dispatcher.open_sender(invocation.fields.get("ids", ())) as sender:
        request = invocation.build_request(dispatcher.by, dispatcher.note, sender.parse_time)
        alerts = sender.alerts.values()
        request = request.bind_to_alerts(alerts)
        if not invocation.confirms:
            dispatcher.send_order(sender, request)
            return
    confirm_request(request, alerts)
    with dispatcher.open_sender() as sender:  # the prompt can outlast a connection
        dispatcher.send_order(sender, request)
