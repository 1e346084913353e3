"""Builds training examples from a history."""
