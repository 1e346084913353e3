"""The service that runs at the dam.

`service` runs the event loop and network I/O; `gateway` does the work within each commit.
"""
