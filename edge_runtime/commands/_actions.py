"""The commands of the operator actions, which act on a gateway's state directory."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import click

from edge_runtime.actions.action import Command, Request
from edge_runtime.actions.commands import (
    Decorator,
    Invocation,
    build_commands,
    by_option,
    confirm_request,
    print_result,
)
from edge_runtime.commands._options import state_option
from edge_runtime.commands._record import parse_site_time, wait_for_scores
from edge_runtime.errors import DamsightError


def build_action_commands() -> dict[str, click.Command]:
    """Return the `damsight-edge` command of each action, by name."""
    return build_commands(
        _run_action, _list_options, epilog="The gateway need not be running.", takes_attachments=True
    )


def _list_options(command: Command) -> list[Decorator]:
    note_option = click.option("--note", required=command.requires_note, help="Your reason, for the log.")
    return [state_option, by_option, note_option]


def _run_action(
    invocation: Invocation, state: Path, by: str, note: str | None, attachment_paths: Sequence[Path] = ()
) -> None:
    from edge_runtime.actions.registry import get_action, preview_request
    from edge_runtime.alerts.log import AlertLog
    from edge_runtime.gateway.requests import submit_request
    from edge_runtime.store.effective_site import load_effective_site
    from edge_runtime.store.store import open_store

    request = invocation.build_request(by, note, partial(parse_site_time, state))
    action = get_action(request.get_name())
    if action.preview:  # it reads scores
        wait_for_scores(state)
    if invocation.confirms:
        with open_store(state) as store:
            alerts = AlertLog(store.archive).list_open_alerts()
            preview = (
                preview_request(request, load_effective_site(store), store.archive)
                if action.preview
                else None
            )
        confirm_request(request, alerts, preview)
        request = request.bind_to_alerts(alerts)
    print_result(submit_request(state, request))
    if invocation.attachments:
        _submit_attachments(state, invocation.attachments.iter_requests(request, attachment_paths))
    if action.rescores:
        wait_for_scores(state)


def _submit_attachments(state: Path, requests: Iterable[tuple[Path, Request]]) -> None:
    """Submit each file's request. Raises DamsightError afterwards, naming the files that were refused."""
    from edge_runtime.gateway.requests import submit_request

    refusals = []
    for path, request in requests:
        try:
            print_result(submit_request(state, request.normalize_content()))
        except DamsightError as error:
            refusals.append(f"{path} was not stored: {error}")
    if refusals:
        raise DamsightError("\n".join(refusals))
