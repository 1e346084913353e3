"""Retrains the fleet's models from the hub's archive.

`jobs` gathers a site's readings and its alarm `episodes`, which are excluded. A worker of the `cluster` trains a
`candidate` and validates it on a `hold_out`. The `workspace` is the directory that stores the results until a
person signs them.
"""
