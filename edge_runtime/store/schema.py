"""The database schema. Migration N upgrades version N to N + 1; a released migration is never changed.

Readings and scores are keyed by time first, so that a scan is appended to one page instead of changing a page for
every channel. The loads have their own key range, because start-up reads a year of them. Key columns come first,
because SQLite 3.40's integrity check otherwise reports a valid WITHOUT ROWID table as corrupt.
"""

import re

# The rows of which `copies` holds a duplicate: the table, the columns whose update changes the duplicate, its
# (id, name, site, load, value), and a condition. The excluded facts change at every scan and can be rebuilt.
_COPIED_ROWS = (
    ("sites", "name", "{0}.id, {0}.name, NULL, NULL, NULL", "true"),
    ("channels", "load", "{0}.id, {0}.name, {0}.site, {0}.load, NULL", "true"),
    ("alerts", "alert", "{0}.site, {0}.id, NULL, NULL, {0}.alert", "true"),
    (
        "facts",
        "value",
        "0, {0}.name, NULL, NULL, {0}.value",
        "{0}.name NOT IN ('habits', 'load_limits') AND {0}.name NOT GLOB 'contact/*'",
    ),
)


def _build_copy_statements(table: str, updated_columns: str, values: str, condition: str) -> str:
    """Return the statements that fill `copies` from `table`, and the triggers that keep it up to date."""
    insert = f"INSERT INTO copies SELECT '{table}', {values}"
    upsert = (
        f"{insert} WHERE {condition} ON CONFLICT DO UPDATE SET load = excluded.load, value = excluded.value"
    )
    key = ", ".join(values.split(", ")[:2]).format("old")
    return f"""
    {insert.format(table)} FROM {table} WHERE {condition.format(table)};
    CREATE TRIGGER copy_{table}_insert AFTER INSERT ON {table} BEGIN {upsert.format("new")}; END;
    CREATE TRIGGER copy_{table}_update AFTER UPDATE OF {updated_columns} ON {table} BEGIN {upsert.format("new")}; END;
    CREATE TRIGGER copy_{table}_delete AFTER DELETE ON {table} BEGIN
        DELETE FROM copies WHERE (source, id, name) = ('{table}', {key});
    END;"""


MIGRATIONS = (
    """
    CREATE TABLE sites (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE,
        stored INTEGER NOT NULL DEFAULT 0, scored INTEGER NOT NULL DEFAULT 0,
        revision INTEGER NOT NULL DEFAULT 0,
        outlined INTEGER NOT NULL DEFAULT -4611686018427387904  -- the outline is good before this time
    ) STRICT;
    CREATE TABLE channels (
        id INTEGER PRIMARY KEY, site INTEGER NOT NULL, name TEXT NOT NULL, load INTEGER NOT NULL,
        newest INTEGER NOT NULL, heard INTEGER NOT NULL, scored INTEGER NOT NULL,
        UNIQUE (site, name)
    ) STRICT;
    CREATE TABLE readings (
        site INTEGER, load INTEGER, time INTEGER, channel INTEGER, value REAL NOT NULL, origin TEXT NOT NULL,
        PRIMARY KEY (site, load, time, channel)
    ) STRICT, WITHOUT ROWID;
    CREATE TABLE scores (
        site INTEGER, time INTEGER, channel INTEGER,
        measured REAL, expected REAL, lower REAL, upper REAL, forecast REAL,
        status TEXT NOT NULL, reason TEXT NOT NULL, cause TEXT NOT NULL, company TEXT NOT NULL,
        revision INTEGER NOT NULL,
        PRIMARY KEY (site, time, channel)
    ) STRICT, WITHOUT ROWID;
    CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT;
    CREATE TABLE checkpoints (time INTEGER PRIMARY KEY, snapshot BLOB NOT NULL) STRICT;
    CREATE TABLE outbox (
        id INTEGER PRIMARY KEY, destination TEXT NOT NULL, priority INTEGER NOT NULL,
        topic TEXT NOT NULL, retain INTEGER NOT NULL, payload BLOB NOT NULL
    ) STRICT;
    CREATE INDEX outbox_order ON outbox (destination, priority);
    CREATE TABLE refusals (
        id INTEGER PRIMARY KEY, received INTEGER NOT NULL,
        source TEXT NOT NULL, reason TEXT NOT NULL, excerpt TEXT NOT NULL
    ) STRICT;
    CREATE TABLE early (
        time INTEGER, channel TEXT, value REAL NOT NULL, PRIMARY KEY (time, channel)
    ) STRICT, WITHOUT ROWID;
    CREATE TABLE alerts (site INTEGER, id TEXT, alert BLOB NOT NULL, PRIMARY KEY (site, id)) STRICT;
    CREATE TABLE log (
        number INTEGER PRIMARY KEY, site INTEGER NOT NULL, at INTEGER NOT NULL, event TEXT NOT NULL,
        alert TEXT NOT NULL, channel TEXT NOT NULL, kind TEXT NOT NULL, level TEXT NOT NULL, time INTEGER,
        person TEXT NOT NULL, note TEXT NOT NULL
    ) STRICT;
    CREATE INDEX log_of_channel ON log (site, channel);
    CREATE TABLE outline (
        site INTEGER, day INTEGER, channel INTEGER, time INTEGER,
        measured REAL, expected REAL, lower REAL, upper REAL, rank INTEGER NOT NULL,
        PRIMARY KEY (site, day, channel, time)
    ) STRICT, WITHOUT ROWID;
    """,
    # Format 2 only adds tables and an index, so a reader can open format 1 unchanged: see `to_temporary_schema`.
    """
    CREATE TABLE amendments (
        site INTEGER, channel INTEGER, time INTEGER, at INTEGER, old REAL, new REAL,
        origin TEXT NOT NULL, person TEXT NOT NULL, note TEXT NOT NULL,
        PRIMARY KEY (site, channel, time, at)
    ) STRICT, WITHOUT ROWID;
    CREATE TABLE remarks (
        site INTEGER, channel INTEGER, time INTEGER,
        person TEXT NOT NULL, remark TEXT NOT NULL, state TEXT NOT NULL,
        PRIMARY KEY (site, channel, time)
    ) STRICT, WITHOUT ROWID;
    INSERT OR IGNORE INTO remarks
        SELECT log.site, channels.id, time, person, note, '' FROM log
        JOIN channels ON channels.site = log.site AND name = log.channel WHERE event = 'entered';
    CREATE TABLE superseded (
        site INTEGER, time INTEGER, channel INTEGER, replaced INTEGER,
        measured REAL, expected REAL, lower REAL, upper REAL, forecast REAL,
        status TEXT NOT NULL, reason TEXT NOT NULL, cause TEXT NOT NULL, company TEXT NOT NULL,
        PRIMARY KEY (site, time, channel, replaced)
    ) STRICT, WITHOUT ROWID;
    CREATE INDEX log_by_time ON log (site, at);
    CREATE TABLE models (sha256 TEXT PRIMARY KEY, content BLOB NOT NULL) STRICT;
    """,
    # Format 3. A reader runs it on temporary tables, so it must not alter or update a table of an earlier format.
    f"""
    CREATE TABLE revision_times (  -- the clock time of a change whose revision is ahead of the clock
        site INTEGER, revision INTEGER, made_at INTEGER NOT NULL, PRIMARY KEY (site, revision)
    ) STRICT, WITHOUT ROWID;
    CREATE TABLE copies (  -- for `recovery`
        source TEXT, id INTEGER, name TEXT, site INTEGER, load INTEGER, value BLOB, PRIMARY KEY (source, id, name)
    ) STRICT, WITHOUT ROWID;
    CREATE TABLE photos (
        site INTEGER NOT NULL, id TEXT NOT NULL, part INTEGER NOT NULL, part_count INTEGER NOT NULL,
        item TEXT NOT NULL, time INTEGER NOT NULL, is_unsent INTEGER NOT NULL, content BLOB NOT NULL,
        PRIMARY KEY (site, id, part)
    ) STRICT;
    CREATE INDEX photos_by_inspection ON photos (site, time, item, id, part_count);
    CREATE INDEX unsent_photos ON photos (site, time) WHERE is_unsent;
    CREATE INDEX log_of_events ON log (site, event) WHERE event IN ('event declared', 'event ended');
    {"".join(_build_copy_statements(*rows) for rows in _COPIED_ROWS)}
    """,
)


def to_temporary_schema(migration: str) -> str:
    """Rewrite `migration` to create temporary tables and no indexes or triggers, for a read-only connection."""
    return re.sub(r"CREATE INDEX .*;|CREATE TRIGGER (?s:.*?) END;", "", migration).replace(
        "CREATE TABLE", "CREATE TEMP TABLE"
    )
