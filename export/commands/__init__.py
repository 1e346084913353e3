"""The `damsight` commands that do not need the train extra, one per module."""
