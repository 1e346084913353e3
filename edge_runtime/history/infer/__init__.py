"""Infer the description of a table that the site file does not describe. All layout heuristics are in this package."""
