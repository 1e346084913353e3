"""Builds and checks the gateway's Debian package."""

from pathlib import Path

PROJECT = Path(__file__).parents[1]
