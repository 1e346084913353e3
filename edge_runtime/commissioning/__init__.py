"""The read-only checks that `damsight-edge check` runs when a site is set up."""
