"""The gateway's side of the hub's catch-up protocol: its inventory, log forwarding, and the answer to each
question.
"""

import time
from collections.abc import Iterator
from itertools import groupby

import msgspec

from edge_runtime.alerts.alert import Alert
from edge_runtime.alerts.forwarding import compute_alert_digests, compute_state_digest, encode_log
from edge_runtime.alerts.log import AlertLog
from edge_runtime.gateway.gateway import Gateway
from edge_runtime.gateway.photos import build_photo_inventory, schedule_missing_photos
from edge_runtime.protocol import catch_up, messages, topics
from edge_runtime.protocol.catch_up import (
    BlockRange,
    CompareQuestion,
    CurrentStateQuestion,
    Inventory,
    PhotoInventory,
    PhotosQuestion,
    Question,
    Summary,
    compute_digest,
)
from edge_runtime.protocol.description import SITE, encode_site
from edge_runtime.protocol.orders import SETTINGS
from edge_runtime.site.file import Site
from edge_runtime.store import digests, stored_values
from edge_runtime.store.log import get_last_log_number
from edge_runtime.store.outbox import UPLINK, Priority
from edge_runtime.times import NEVER

ROWS_PER_ANSWER = 2000  # rounded up to whole blocks: about 100 kB
MAX_OUTBOX_BACKLOG = 100  # with more messages queued, the hub will soon receive the missing data anyway
_HASHING_BUDGET_SECONDS = 0.05  # per call, so that scoring is not delayed

AnswerParts = Iterator[tuple[str, bytes]]  # (topic level, payload)


class CatchUpResponder:
    """Answers the hub's catch-up questions. Call it inside transactions.

    `settings` is the payload of the `settings` message, or None if the gateway sends none.
    """

    def __init__(self, gateway: Gateway, settings: bytes | None) -> None:
        self._gateway, self._store, self._settings = gateway, gateway.store, settings
        self._site: Site | None = None
        self._descriptions: dict[str, bytes] = {}
        database = self._store.database
        digests.create_digest_tables(database)
        self._digests = digests.Digests(database, self._store.archive.id)
        self._has_stale_digests = True
        self._photos: PhotoInventory | None = None
        forwarded = stored_values.LAST_FORWARDED_ENTRY.read_value(database)
        # Entries logged before the upgrade are not forwarded: the hub requests them at its own pace.
        self._last_forwarded_number = (
            get_last_log_number(self._store.database)
            if forwarded is None
            else min(forwarded, get_last_log_number(self._store.database))
        )
        stored_values.LAST_FORWARDED_ENTRY.write_value(database, self._last_forwarded_number)

    def run_periodic_tasks(self, has_backlog: bool) -> None:
        """Forward new log entries, and continue refreshing stale digests unless `has_backlog`."""
        self._forward_log()
        if self._has_stale_digests and not has_backlog:
            self._refresh_digests()

    def build_inventory(self) -> Inventory:
        """Return the digests for the heartbeat. The table totals are omitted while their digests are stale."""
        self._forward_log()
        state_digest = compute_state_digest(
            compute_alert_digests(self._list_open_alerts()), self._compute_description_digests()
        )
        totals, dropped_until = (
            self._digests.get_totals() if self._refresh_digests() else {},
            self._store.checkpoints.dropped_until,
        )
        self._photos = build_photo_inventory(self._store, self._photos)
        return Inventory(
            state_digest, totals, None if dropped_until == NEVER else dropped_until, self._photos
        )

    def answer_question(self, question: Question) -> bool:
        """Queue the answer to `question` and return True, or return False if it must be retried later.

        An answer about alerts has the priority of alert events, and one about the record has that of readings and
        scores. So when it arrives, everything that it refers to has already been sent to the hub.
        """
        if isinstance(question, CurrentStateQuestion):
            priority, parts = Priority.ALERT, self._answer_present(question)
        elif isinstance(question, PhotosQuestion):  # they follow at the gateway's own rate
            schedule_missing_photos(self._store, question)
            priority, parts = Priority.DATA, iter([_encode_summary(Summary())])
        elif (
            self._store.outbox.count_pending().get(UPLINK, 0) > MAX_OUTBOX_BACKLOG
            or not self._refresh_digests()
        ):
            return False
        else:
            self._forward_log()
            priority = Priority.DATA
            parts = (
                self._answer_compare(question)
                if isinstance(question, CompareQuestion)
                else self._answer_resend(question.period)
            )
        for number, part in enumerate(parts):
            self._enqueue_message(
                priority, catch_up.ANSWER, catch_up.encode_answer_chunk(question.id, number, *part)
            )
        return True

    def _answer_present(self, question: CurrentStateQuestion) -> AnswerParts:
        for level, content_digest in self._compute_description_digests().items():
            if question.descriptions.get(level) != content_digest:
                yield level, self._descriptions[level]
        local_digests = compute_alert_digests(alerts := self._list_open_alerts())
        for alert in alerts:
            if question.alerts.get(alert.id) != local_digests[alert.id]:
                yield catch_up.ALERT, msgspec.json.encode(alert)
        yield _encode_summary(Summary(open_alerts=list(local_digests), descriptions=list(self._descriptions)))

    def _answer_compare(self, question: CompareQuestion) -> AnswerParts:
        yield _encode_summary(
            Summary(parts=[part for period in question.periods for part in self._digests.split_range(period)])
        )

    def _answer_resend(self, period: BlockRange) -> AnswerParts:
        sent_digests, row_count, first_block = {}, 0, period.first
        for block, content_digest in self._digests.get_block_digests(period, ROWS_PER_ANSWER + 1).items():
            if row_count >= ROWS_PER_ANSWER:
                first_block = block + 1
                break
            sent_digests[block] = content_digest
            row_count += max(
                1, sum(map(len, self._digests.get_hashed_rows(BlockRange(period.table, block, block))))
            )
        yield from self._encode_rows(BlockRange(period.table, first_block, period.last))
        yield _encode_summary(Summary(first=first_block, digests=sent_digests))

    def _encode_rows(self, period: BlockRange) -> AnswerParts:
        archive, times = self._store.archive, period.time_range
        if period.table == "readings":
            for payload in messages.encode_record(
                archive.get_amendments(*times), archive.get_remarks(*times)
            ):
                yield messages.RECORD, payload
            by_origin = sorted(archive.iter_raw_readings(*times), key=lambda row: row[1])
            for origin, rows in groupby(by_origin, key=lambda row: row[1]):
                for payload in messages.encode_readings([reading for reading, _ in rows], origin):
                    yield messages.READINGS, payload
        elif period.table == "scores":
            # With the highest revision so far, these scores replace all that the hub holds, but no future ones.
            for payload in messages.encode_scores(
                list(archive.iter_scores(*times)), archive.get_counts()[2], None
            ):
                yield messages.SCORES, payload
        else:
            for payload in encode_log(AlertLog(archive).list_entries_between(*times)):
                yield catch_up.LOG, payload

    def _forward_log(self) -> None:
        """Queue the new log entries that belong to no alert. An alert's entries are published with the alert."""
        if (last_number := get_last_log_number(self._store.database)) > self._last_forwarded_number:
            entries = AlertLog(self._store.archive).list_entries_after(self._last_forwarded_number)
            for payload in encode_log([entry for entry in entries if not entry.alert]):
                self._enqueue_message(Priority.DATA, catch_up.LOG, payload)
            self._last_forwarded_number = last_number
            stored_values.LAST_FORWARDED_ENTRY.write_value(self._store.database, last_number)

    def _refresh_digests(self) -> bool:
        """Refresh digests for up to `_HASHING_BUDGET_SECONDS`, and return whether all are current.

        Later ticks continue the work.
        """
        self._digests.refresh_digests(
            time.monotonic() + _HASHING_BUDGET_SECONDS, self._store.checkpoints.dropped_until
        )
        self._has_stale_digests = not self._digests.are_up_to_date
        return not self._has_stale_digests

    def _compute_description_digests(self) -> dict[str, int]:
        """Return the digests of the retained messages that describe the site, by topic level."""
        if self._site is not self._gateway.site:  # a re-baseline changes it
            self._site = self._gateway.site
            self._descriptions = {SITE: encode_site(self._site)} | (
                {SETTINGS: self._settings} if self._settings else {}
            )
        return {level: compute_digest(payload) for level, payload in self._descriptions.items()}

    def _list_open_alerts(self) -> list[Alert]:
        return list(self._gateway.annunciator.active_alerts.open.values())

    def _enqueue_message(self, priority: Priority, level: str, payload: bytes) -> None:
        self._store.outbox.enqueue_message(
            [UPLINK], priority, topics.build_topic(self._store.archive.site, level), payload
        )


def _encode_summary(summary: Summary) -> tuple[str, bytes]:
    return catch_up.SUMMARY, msgspec.json.encode(summary)
