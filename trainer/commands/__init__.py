"""The `damsight` subcommands, one per module."""
