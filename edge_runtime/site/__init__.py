"""The site file: one module per section, and `file` to read all of it."""
