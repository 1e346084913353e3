"""The commands of `damsight-edge`, one to a module."""
