"""The `damsight-edge` program."""

from edge_runtime import commands
from edge_runtime.command_line import LazyCommandGroup

main = LazyCommandGroup(
    "damsight-edge",
    "Watch a dam from its gateway.",
    commands,
    factory="edge_runtime.commands._actions:build_action_commands",
)
