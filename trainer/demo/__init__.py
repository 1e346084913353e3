"""The demo: a simulated dam, from its history to an alarm on a real gateway."""
