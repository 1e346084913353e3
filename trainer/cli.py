"""The `damsight` program. The hub's and the releases' commands work from the plain install too."""

from importlib.util import find_spec

import click

from edge_runtime.command_line import LazyCommandGroup
from export import commands as export_commands
from trainer import commands as trainer_commands


class _CentralCommands(LazyCommandGroup):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Resolve a subcommand. Raise `ClickException` if it needs the `train` extra and that is not installed."""
        needs_train_extra = self.modules.get(args[0], "").startswith(trainer_commands.__name__)
        if needs_train_extra and not all(find_spec(package) for package in ("torch", "pandas", "onnx")):
            raise click.ClickException(
                f"`damsight {args[0]}` needs the 'train' extra. In the project directory, run:\n"
                '    pip install ".[train]"\n'
                "Without it, this install runs a hub, releases, and a gateway (see damsight-edge --help)."
            )
        return super().resolve_command(ctx, args)


main = _CentralCommands(
    "damsight",
    "Learn how a dam behaves, and look after its models.",
    export_commands,
    trainer_commands,
    factory="export.commands._orders:build_action_commands",
)
