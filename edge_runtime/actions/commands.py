"""Builds the actions' click commands. `damsight-edge` and `damsight` differ only in how they deliver a request."""

import getpass
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import click

from edge_runtime.actions.action import Action, Command, Preview, Request, Result
from edge_runtime.actions.parsing import parse_request
from edge_runtime.actions.registry import load_actions
from edge_runtime.alerts.alert import Alert
from edge_runtime.protocol.release import replace_unprintable

by_option = click.option(
    "--by",
    default=lambda: os.environ.get("SUDO_USER") or getpass.getuser(),
    metavar="NAME",
    help="Your name, for the log.  [default: your user name]",
)
_yes_option = click.option("--yes", is_flag=True, help="At a terminal, do not ask for confirmation.")

type Decorator = Callable[[Any], Any]


class Invocation:
    """The arguments that a person gave to an action's command. `confirms` says whether to ask before sending."""

    def __init__(self, action: Action, command: Command, values: Mapping[str, Any], confirms: bool) -> None:
        self.fields = command.build_fields(**values)
        self._name = self.fields.pop("request", action.request_type.get_name())
        self.confirms, self.attachments = confirms, command.attachments

    def build_request(self, by: str, note: str | None, parse_time: Callable[[str], int]) -> Request:
        """Return the request. `parse_time` converts a typed time. Raises DamsightError if an argument is invalid."""
        return parse_request(self._name, self.fields | {"by": by, "note": note or ""}, parse_time)


def build_commands(
    run: Callable[..., None],
    list_options: Callable[[Command], Sequence[Decorator]],
    leading_arguments: Sequence[click.Argument] = (),
    epilog: str | None = None,
    takes_attachments: bool = False,
) -> dict[str, click.Command]:
    """Return the commands of all actions, by name.

    Each has `leading_arguments`, its own parameters and the options from `list_options`. It calls `run` with an
    `Invocation` and the values of all but its own parameters.
    """

    def build_command(action: Action, command: Command) -> click.Command:
        def invoke(yes: bool = False, **values: Any) -> None:
            own_values = {name: values.pop(name) for name in (str(p.name) for p in command.parameters)}
            run(
                Invocation(action, command, own_values, command.confirms and not yes and is_interactive()),
                **values,
            )

        # -1.5 is no option.
        numeric_settings = {
            "ignore_unknown_options": True,
            "help_option_names": ["--help"],
        }
        attachment_options = [command.attachments.option] if takes_attachments and command.attachments else []
        callback: Callable[..., None] = invoke
        for add_option in reversed([*list_options(command), *[_yes_option] * command.confirms]):
            callback = add_option(callback)
        return click.command(
            command.name,
            context_settings=numeric_settings if command.takes_negative_numbers else None,
            params=[*leading_arguments, *command.parameters, *attachment_options],
            help=command.help,
            epilog=epilog,
        )(callback)

    return {
        command.name: build_command(action, command)
        for action in load_actions().values()
        for command in action.commands
    }


def is_interactive() -> bool:
    """Return whether a person at a terminal can answer a prompt."""
    return sys.stdin.isatty() and sys.stdout.isatty()


def confirm_request(request: Request, alerts: Iterable[Alert], preview: Preview | None = None) -> None:
    """Print the `alerts` that `request` concerns and its `preview`, and abort unless the operator confirms."""
    from edge_runtime.alerts.notification import format_summary

    subjects = set(request.list_subjects())
    lines = [
        f"{alert.id}  Now: {alert.condition.level.upper() if alert.active else 'OVER'} "
        + format_summary(alert.condition)
        for alert in alerts
        if subjects & {alert.id, alert.condition.channel}
    ]
    lines += filter(None, [preview.text, preview.warning] if preview else [])
    if lines:
        click.echo("\n".join(map(replace_unprintable, lines)))
        click.confirm("Go ahead?", abort=True)


def print_result(result: Result) -> None:
    """Print the message of `result`. Raises ClickException if a part of the request was refused."""
    click.echo("\n".join(map(replace_unprintable, result.message.splitlines())))
    if error_message := result.get_error_message():
        raise click.ClickException(error_message)
