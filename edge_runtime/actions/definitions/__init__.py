"""The requests, results and commands of the actions. `registry` reads `ACTIONS` from each module."""
