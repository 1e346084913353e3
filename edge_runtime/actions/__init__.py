"""Operator actions, each defined once.

A module in `definitions` declares an action's request, result and commands, and imports nothing heavy. Its handler
is in `handlers`. `registry` collects them for both command lines, the page's POST routes and the orders.
"""
