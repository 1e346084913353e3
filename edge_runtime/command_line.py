"""The command loader that `damsight-edge` and `damsight` share."""

import atexit
import gc
import importlib
import pkgutil
import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import click

from edge_runtime.errors import DamsightError

F = TypeVar("F", bound=Callable[..., Any])  # a command that an option decorates
INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


class LazyCommandGroup(click.Group):
    """A command group with the `command` of each public module in `packages`.

    It imports only the invoked module. Command modules import their heavy dependencies inside the function, which
    keeps `--help` fast. `factory` names, as "module:function", a function that returns further commands by name.
    """

    def __init__(self, name: str, summary: str, *packages: ModuleType, factory: str) -> None:
        super().__init__(name, help=summary, context_settings={"help_option_names": ["-h", "--help"]})
        self._factory = factory
        self.modules = {
            module.name.replace("_", "-"): f"{package.__name__}.{module.name}"
            for package in packages
            for module in pkgutil.iter_modules(package.__path__)
            if not module.name.startswith("_")
        }
        click.version_option(package_name="damsight")(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run as the process's program. The exit skips garbage collection, which would visit every module."""
        atexit.register(gc.freeze)
        return super().__call__(*args, **kwargs)

    @cached_property
    def _generated_commands(self) -> dict[str, click.Command]:
        return dict(pkgutil.resolve_name(self._factory)())

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return the sorted command names."""
        return sorted({*self.modules, *self._generated_commands})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import and return the command `cmd_name`, or None if there is no such command."""
        if cmd_name not in self.modules:
            return self._generated_commands.get(cmd_name)
        module = importlib.import_module(self.modules[cmd_name])
        command: click.Command = module.command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List each command with its whole first sentence, which click would cut to one line."""
        commands = {name: self.get_command(ctx, name) for name in self.list_commands(ctx)}
        with formatter.section("Commands"):
            formatter.write_dl(
                [
                    (name, command.get_short_help_str(sys.maxsize))
                    for name, command in commands.items()
                    if command
                ]
            )

    def invoke(self, ctx: click.Context) -> object:
        """Run the command, and report a DamsightError or OSError as a message without a traceback."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits silently when the reader, such as `head`, closes the pipe
        except (DamsightError, OSError) as error:
            raise click.ClickException(str(error)) from error
