"""Computes the views of several channels once, for the gateway's page, the hub's page and the periodic report.

Each view reads through a `RowSource`, and returns numbers only: its caller draws them.
"""
