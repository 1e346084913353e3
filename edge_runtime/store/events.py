"""The queries and stored values of event mode."""

from typing import Any

from edge_runtime.scoring.event_change import UNKNOWN_LOAD_CAUSES
from edge_runtime.store.archive import Archive
from edge_runtime.store.log import LOG_COLUMNS, LogRow
from edge_runtime.store.stored_values import StoredValue
from edge_runtime.times import DAY, HOUR

DECLARED, ENDED = "event declared", "event ended"  # the partial index `log_of_events` has these rows
LAST_ANNOUNCED = StoredValue[int | None]("event_announced", int | None, None)  # the `at` of a log entry

_SCORE_COLUMNS = f"time, measured, expected, upper, cause IN {UNKNOWN_LOAD_CAUSES}"
_HOUR_STRIDE = 7  # coprime with 24, so that the daily samples cover the daily cycle


def list_event_rows(archive: Archive) -> list[LogRow]:
    """Return the site's log rows that declare or end an event, in the order of their `at`."""
    query = f"SELECT {LOG_COLUMNS} FROM log WHERE site = ? AND event IN ('{DECLARED}', '{ENDED}')"
    rows: list[LogRow] = archive.database.execute(query, [archive.id]).fetchall()
    return sorted(rows, key=lambda row: row[0])


def sample_valid_scores(archive: Archive, point: str, first: int, event: int, last: int) -> list[Any]:
    """Return (time, measured, expected, upper, has unknown loads) of valid scores of `point`, in time order.

    The cost does not grow with the logging rate: from `first` to `last` it returns one score a day. All scores are
    returned from the days within half a day of the time `event`, and from those that are not downsampled yet.
    """
    statistics, database = archive.channels[point], archive.database
    first, last = archive.clip_time_range(point, first, last)
    outline_end = database.query_scalar("SELECT outlined FROM sites WHERE id = ?", archive.id) // DAY * DAY
    tail_start = max(first, min(outline_end, last // DAY * DAY))
    scope = "site = ?1 AND channel = ?2"
    # The rows of `outline` are a day's extremes, which would inflate the variance. One is used only if it is the
    # day's only row, or if the point has no score from the day's sampling hour on.
    rows = database.execute(
        f"""WITH RECURSIVE days (date) AS (SELECT ?3 UNION ALL SELECT date + 1 FROM days WHERE date < ?4),
            samples (start, finish, extreme, is_single) AS MATERIALIZED (
                SELECT date * {DAY} + date * {_HOUR_STRIDE} % 24 * {HOUR}, (date + 1) * {DAY}, max(time), count(*) = 1
                FROM days CROSS JOIN outline WHERE {scope} AND day = date GROUP BY date
            )
            SELECT {_SCORE_COLUMNS} FROM samples CROSS JOIN scores
            WHERE {scope} AND status != 'fault' AND time = iif(is_single, extreme, coalesce(
                (SELECT time FROM scores WHERE {scope}
                 AND time = (SELECT min(time) FROM scores WHERE site = ?1 AND time >= start)),
                (SELECT time FROM scores WHERE {scope} AND time >= start AND time < finish ORDER BY time LIMIT 1),
                extreme
            ))""",
        (archive.id, statistics.id, first // DAY, tail_start // DAY - 1),
    ).fetchall()
    event_days = (event - DAY // 2) // DAY * DAY, min(((event + DAY // 2) // DAY + 1) * DAY, tail_start) - 1
    for period in (event_days, (tail_start, last)):
        rows += database.execute(
            f"""WITH RECURSIVE scans (moment) AS (
                    SELECT ?3 - 1 UNION ALL
                    SELECT (SELECT min(time) FROM scores WHERE site = ?1 AND time > moment)
                    FROM scans WHERE moment < ?4
                )
                SELECT {_SCORE_COLUMNS} FROM scans CROSS JOIN scores
                WHERE {scope} AND time = moment AND moment BETWEEN ?3 AND ?4 AND status != 'fault'""",
            (archive.id, statistics.id, *period),
        )
    return sorted({row[0]: row for row in rows}.values())
