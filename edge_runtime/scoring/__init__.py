"""Converts readings to scores. Nothing in this package does I/O or reads the clock."""
