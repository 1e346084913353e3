"""The strict reader, which converts a sheet into series of readings according to a table description."""
