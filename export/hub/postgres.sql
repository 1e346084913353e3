-- The hub's copy in PostgreSQL, format 2. docs/postgresql.md explains each table.

CREATE TABLE IF NOT EXISTS hub (
    format integer PRIMARY KEY,
    version bigint NOT NULL,  -- of the last change that has been written
    written timestamptz,      -- when the hub last found nothing more to write
    owner text, writer text, leased timestamptz  -- see `OwnedSchema`
);
INSERT INTO hub SELECT 2, 0 WHERE NOT EXISTS (SELECT FROM hub);

CREATE TABLE IF NOT EXISTS sites (
    site text PRIMARY KEY, state text NOT NULL, kind text, silent boolean NOT NULL, heard timestamptz,
    model text, alarms bigint NOT NULL, watches integer NOT NULL, unacknowledged integer NOT NULL,
    recent_error double precision, complete boolean NOT NULL, remarks text NOT NULL
);
CREATE TABLE IF NOT EXISTS channels (
    site text, channel text, role text NOT NULL, unit text NOT NULL,
    low_limit double precision, high_limit double precision,
    PRIMARY KEY (site, channel)
);
CREATE TABLE IF NOT EXISTS alerts (
    site text, id text, channel text NOT NULL, kind text NOT NULL, level text NOT NULL, state text NOT NULL,
    since timestamptz NOT NULL, time timestamptz NOT NULL, ended timestamptz,
    measured double precision, expected double precision, summary text NOT NULL,
    person text NOT NULL, note text NOT NULL,
    PRIMARY KEY (site, id)
);

CREATE TABLE IF NOT EXISTS readings (
    site text, time timestamptz, channel text, value double precision NOT NULL, origin text NOT NULL,
    PRIMARY KEY (site, time, channel)
);
CREATE INDEX IF NOT EXISTS readings_of_channel ON readings (channel, site, time);

CREATE TABLE IF NOT EXISTS corrections (
    site text, time timestamptz, channel text, made timestamptz,
    old_value double precision, new_value double precision, person text NOT NULL, note text NOT NULL,
    PRIMARY KEY (site, time, channel, made)
);
CREATE TABLE IF NOT EXISTS scores (
    site text, time timestamptz, point text, measured double precision, expected double precision,
    lower double precision, upper double precision, forecast double precision,
    status text NOT NULL, reason text NOT NULL,
    PRIMARY KEY (site, time, point)
);
CREATE INDEX IF NOT EXISTS scores_of_point ON scores (point, site, time);

CREATE TABLE IF NOT EXISTS log (
    site text NOT NULL, time timestamptz NOT NULL, event text NOT NULL, alert text NOT NULL,
    channel text NOT NULL, level text NOT NULL, person text NOT NULL, note text NOT NULL, number bigint,
    PRIMARY KEY (site, time, number)
);
