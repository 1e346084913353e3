"""Persistent state in SQLite. The hub uses `Database` and `Archive`; a gateway uses the whole `Store`."""
