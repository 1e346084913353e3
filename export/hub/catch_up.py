"""Fetch the data that the hub lacks from each gateway, one question at a time, within a daily byte budget.

`edge_runtime.protocol.catch_up` defines the messages. Sessions need not survive a restart, because the next
heartbeat shows what is still missing.
"""

import secrets
import time
from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby

import msgspec
from msgspec.structs import replace

from edge_runtime.alerts.alert import Alert, LogEntry
from edge_runtime.alerts.forwarding import decode_log
from edge_runtime.protocol import catch_up, messages, topics
from edge_runtime.protocol.catch_up import (
    TABLES,
    BlockRange,
    CompareQuestion,
    CurrentStateQuestion,
    PhotoInventory,
    PhotosQuestion,
    Question,
    RangeDigest,
    ResendQuestion,
    Summary,
)
from edge_runtime.protocol.status import Status
from edge_runtime.store.outbox import BROKER, UPLINK, Outbox, Priority
from edge_runtime.store.photos import PhotoTable
from edge_runtime.times import DAY, MINUTE, NEVER, SECOND, to_iso
from export.hub.loss import Period
from export.hub.settings import HubSettings
from export.hub.site_replica import DESCRIPTION_LEVELS, ROW_LEVELS, SiteReplica, check_times

# Timeouts for an answer from a gateway with an empty outbox, and from one with a backlog.
IDLE_ANSWER_TIMEOUT, BACKLOG_ANSWER_TIMEOUT = 5 * SECOND, 15 * MINUTE
_MAX_QUEUED_QUESTIONS = 1000  # per site; the next comparison finds the remainder
_MAX_LISTED_PHOTOS = 5000  # the newest: about 100 kB in a question
_HASHING_BUDGET_SECONDS = 0.2
_PRESENT_QUESTION = CurrentStateQuestion(alerts={}, descriptions={})  # its digests are added when it is sent
_ROW_LABELS = {
    messages.READINGS: "readings",
    messages.SCORES: "scores",
    messages.RECORD: "corrections and remarks",
}

FETCHING_MESSAGE = "the hub lacks part of its record, and is fetching it"
PAUSED_MESSAGE = "the hub lacks part of its record, and fetches no more than `catch_up_megabytes` a day"


@dataclass
class _Session:
    """The state of the catch-up exchange with one gateway."""

    question: Question | None = None  # the question in flight
    chunk_count: int = 0  # chunks of its answer received so far
    entries: list[LogEntry] = field(default_factory=list)  # in those chunks
    queued_questions: list[Question] = field(default_factory=list)  # a stack: the last is asked next
    last_activity_time: int = NEVER  # when a question was last sent or a chunk received
    last_comparison_time: int = NEVER
    fetched_counts: Counter[str] = field(default_factory=Counter)
    differing_blocks: list[BlockRange] = field(default_factory=list)  # still different after a resend
    photo_version: int | None = None  # of the last `PhotoInventory` that was dealt with


class CatchUp:
    """Runs a catch-up session for each gateway. Call its methods inside a transaction."""

    def __init__(self, settings: HubSettings, outbox: Outbox) -> None:
        self._settings, self._outbox = settings, outbox
        self._sessions: dict[str, _Session] = {}

    def handle_heartbeat(self, replica: SiteReplica, status: Status, retained: bool, now: int) -> None:
        """Compare the inventory in `status` with `replica`, and ask the gateway about any difference.

        A `retained` heartbeat may be too old to show what the hub has missed, so it starts a comparison even if the
        digests match.
        """
        has_backlog = bool(status.outbox.get(UPLINK))
        if not (inventory := status.inventory):  # its database is unavailable
            return
        session = self._sessions.get(replica.site) or self._sessions.setdefault(replica.site, _Session())
        is_stale = retained or inventory.present != replica.get_state_digest()
        if (
            session.question
            and not retained
            and 0
            <= now - session.last_activity_time
            < (BACKLOG_ANSWER_TIMEOUT if has_backlog else IDLE_ANSWER_TIMEOUT)
        ):
            if is_stale and not any(
                isinstance(queued, CurrentStateQuestion)
                for queued in (session.question, *session.queued_questions)
            ):
                session.queued_questions.append(_PRESENT_QUESTION)
            return
        session.queued_questions, loss = [], replica.losses.loss
        if inventory.photos and inventory.photos.version != session.photo_version:
            _compare_photos(replica, session, inventory.photos)
        if replica.refresh_digests(time.monotonic() + _HASHING_BUDGET_SECONDS):
            if not (differs := inventory.tables != replica.digests.get_totals()):
                replica.contact.behind = ""
                loss.restored_periods = loss.restored_periods if loss.periods else []
            elif loss.order_ids or (loss.restored_periods and status.rescoring):
                differs = False  # the copies differ until the gateway has stored and scored what it was sent
            elif inventory.tables and not has_backlog and not retained:
                replica.contact.behind = FETCHING_MESSAGE
            # A heartbeat is sent ahead of the backlog, so with a backlog a difference is probably just queued data.
            if retained or (
                differs
                and not (has_backlog and 0 <= now - session.last_comparison_time < BACKLOG_ANSWER_TIMEOUT)
            ):
                session.last_comparison_time = now
                # Reversed so that readings are fetched first: a withdrawn reading removes a score.
                session.queued_questions.append(
                    CompareQuestion(periods=[BlockRange(table) for table in reversed(TABLES)])
                )
        session.queued_questions += [_PRESENT_QUESTION] * is_stale
        self._send_next_question(replica, session, now)

    def is_idle(self, replica: SiteReplica) -> bool:
        """Return whether no question to the gateway of `replica` awaits its answer."""
        return replica.site not in self._sessions or not self._sessions[replica.site].question

    def handle_answer_chunk(self, replica: SiteReplica, message: bytes, now: int) -> None:
        """Store one chunk of a gateway's answer, and ask the next question after the final chunk.

        Raises ValueError if `message` is not a valid chunk.
        """
        self.charge_budget(replica, len(message), now)
        chunk, session = (
            catch_up.decode_answer_chunk(message),
            self._sessions.setdefault(replica.site, _Session()),
        )
        level, payload, question = chunk.level, bytes(chunk.payload), session.question
        if level in ROW_LEVELS:  # rows are valid even if the question has timed out
            session.fetched_counts[_ROW_LABELS.get(level, "log entries")] += replica.add_rows(
                level, payload, now
            )
        # After a lost chunk, ignore the remaining chunks. The next heartbeat restarts the exchange.
        if not question or (chunk.id, chunk.number) != (question.id, session.chunk_count):
            return
        if level in DESCRIPTION_LEVELS:
            replica.store_description(level, payload)
        elif level == catch_up.LOG:
            session.entries += decode_log(payload)
        elif level == catch_up.ALERT:
            replica.check_alert(alert := msgspec.json.decode(payload, type=Alert))
            replica.losses.apply_alert(replace(alert, news=""), now)
        session.chunk_count, session.last_activity_time = chunk.number + 1, now
        if level == catch_up.SUMMARY:
            self._handle_summary(replica, session, question, msgspec.json.decode(payload, type=Summary), now)
            self._send_next_question(replica, session, now)

    def _handle_summary(
        self, replica: SiteReplica, session: _Session, question: Question, summary: Summary, now: int
    ) -> None:
        if isinstance(question, CurrentStateQuestion):
            replica.prune_state(summary.open_alerts, summary.descriptions, now)
            return
        if isinstance(question, PhotosQuestion):
            session.photo_version = question.version
            return
        if isinstance(question, ResendQuestion) and question.period.table == "log":
            replica.losses.apply_log_entries(question.period, session.entries, now)
        if not replica.refresh_digests(time.monotonic() + 10 * _HASHING_BUDGET_SECONDS):
            session.queued_questions = []
            return
        if isinstance(question, CompareQuestion):
            differing = [
                part
                for part in summary.parts
                if part.digest != replica.digests.get_range_digest(part.period).digest
            ]
            session.queued_questions += _plan_follow_up_questions(replica, differing)[
                : _MAX_QUEUED_QUESTIONS - len(session.queued_questions)
            ]
        else:
            requested_range = question.period
            sent_range = BlockRange(
                requested_range.table, max(requested_range.first, summary.first), requested_range.last
            )
            gateway_digests = {
                block: block_digest
                for block, block_digest in summary.digests.items()
                if sent_range.first <= block <= sent_range.last
            }
            check_times(block << catch_up.BLOCK_BITS for block in gateway_digests)
            if sent_range.table == "readings":
                replica.losses.loss.add_periods(
                    _find_lacking_periods(replica, sent_range, gateway_digests), now
                )
            blocks = [
                BlockRange(sent_range.table, block, block)
                for block in replica.digests.accept_remote_digests(sent_range, gateway_digests)
            ]
            if sent_range.table == "log":
                replica.losses.add_missing_entries(blocks, session.entries, now)
            else:  # pre-upgrade log blocks also contain the hub's own entries
                session.differing_blocks += [
                    block for block in blocks if block.time_range[0] > replica.dropped_until
                ]
            if sent_range.first > requested_range.first:
                session.queued_questions.append(
                    ResendQuestion(
                        period=BlockRange(requested_range.table, requested_range.first, sent_range.first - 1)
                    )
                )
        has_more_rows = any(not isinstance(queued, PhotosQuestion) for queued in session.queued_questions)
        replica.contact.behind = FETCHING_MESSAGE if has_more_rows else ""

    def _send_next_question(self, replica: SiteReplica, session: _Session, now: int) -> None:
        """Send the next queued question. Those that sync the alerts come first, and ignore the byte budget."""
        previous_question, session.question, session.entries = session.question, None, []
        is_urgent = any(isinstance(queued, CurrentStateQuestion) for queued in session.queued_questions[-1:])
        if not is_urgent and (log_range := replica.losses.get_unchecked_log_range()):
            session.queued_questions.append(ResendQuestion(period=log_range))
        elif not is_urgent and session.queued_questions and not self.charge_budget(replica, 0, now):
            session.queued_questions, replica.contact.behind = [], replica.contact.behind and PAUSED_MESSAGE
        payload = b""  # an empty payload clears the retained question
        if session.queued_questions:
            question = (
                replica.build_present_question()
                if isinstance(queued := session.queued_questions.pop(), CurrentStateQuestion)
                else queued
            )
            session.question, session.chunk_count = replace(question, id=secrets.token_hex(4)), 0
            session.last_activity_time, payload = now, msgspec.json.encode(session.question)
            self.charge_budget(replica, len(payload), now)
        else:
            _log_session_result(replica, session, now)
        if payload or previous_question:
            self._outbox.replace_retained_message(
                [BROKER], Priority.DATA, topics.build_topic(replica.site, catch_up.QUESTION), payload
            )

    def charge_budget(self, replica: SiteReplica, byte_count: int, now: int) -> bool:
        """Charge `byte_count` to the site's budget, and return whether any is left. It refills linearly over a day."""
        contact, daily_budget = replica.contact, self._settings.get_catch_up_budget(replica.site)
        refilled_bytes = daily_budget * max(0, now - contact.fetched_at) / DAY
        contact.fetched, contact.fetched_at = max(0.0, contact.fetched - refilled_bytes) + byte_count, now
        return contact.fetched < daily_budget


def _compare_photos(replica: SiteReplica, session: _Session, inventory: PhotoInventory) -> None:
    """Queue a question if the hub's photos differ from the gateway's `inventory`."""
    table = PhotoTable(replica.archive)
    if catch_up.compute_digest(photos := table.list_sent_photos()) == inventory.digest:
        session.photo_version = inventory.version
        return
    since = max([table.dropped_until, *(photo_time for photo_time, _ in photos[:-_MAX_LISTED_PHOTOS])])
    ids = [photo_id for photo_time, photo_id in photos if photo_time > since]
    session.queued_questions.append(PhotosQuestion(version=inventory.version, since=since, ids=ids))


def _plan_follow_up_questions(replica: SiteReplica, differing: list[RangeDigest]) -> list[Question]:
    """Return the questions that resolve the `differing` parts.

    A multi-block part for which the hub has data is compared in more detail. The others are requested again, with
    adjacent ranges merged.
    """
    questions: list[Question] = []
    for part in differing:
        period, previous_question = part.period, questions[-1] if questions else None
        if part.block_count > 1 and replica.digests.get_range_digest(period).block_count:
            questions.append(CompareQuestion(periods=[period]))
        elif isinstance(previous_question, ResendQuestion) and (
            previous_question.period.table,
            previous_question.period.last + 1,
        ) == (
            period.table,
            period.first,
        ):
            questions[-1] = ResendQuestion(period=replace(previous_question.period, last=period.last))
        else:
            questions.append(ResendQuestion(period=period))
    return questions


def _find_lacking_periods(
    replica: SiteReplica, period: BlockRange, gateway_digests: dict[int, int]
) -> list[Period]:
    """Return the runs of the hub's blocks that differ although the gateway has just sent all its rows of `period`.

    History that either side has dropped is left out.
    """
    inventory = replica.contact.status and replica.contact.status.inventory
    dropped_until = max(replica.dropped_until, (inventory.dropped_until if inventory else None) or NEVER)
    blocks = [
        (block, digest != gateway_digests.get(block))
        for block, digest in sorted(replica.digests.get_block_digests(period).items())
        if block << catch_up.BLOCK_BITS > dropped_until
    ]
    runs = (list(run) for differs, run in groupby(blocks, key=lambda pair: pair[1]) if differs)
    return [(run[0][0], run[-1][0]) for run in runs]


def _log_session_result(replica: SiteReplica, session: _Session, now: int) -> None:
    if fetched := ", ".join(
        f"{label}: {count:,}" for label, count in session.fetched_counts.items() if count
    ):
        replica.log_event(now, "fetched again", f"what the hub lacked ({fetched})")
    if times := [timestamp for block in session.differing_blocks for timestamp in block.time_range]:
        explanation = "one of them has lost or dropped rows that the other had; the hub keeps what it has"
        replica.log_event(
            now,
            "records differ",
            f"hub and gateway, between {to_iso(min(times))} and {to_iso(max(times))}: {explanation}",
        )
    session.fetched_counts, session.differing_blocks = Counter(), []
