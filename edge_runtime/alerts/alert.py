"""Record types for alerting.

Fields named `time`, `since` and `ended` are reading times; other timestamps are from the gateway's clock.
"""

import math
from typing import Annotated, Literal, NamedTuple
from unicodedata import bidirectional, category

from msgspec import Meta, Struct

from edge_runtime.errors import DamsightError
from edge_runtime.site.alerts import Kind, Level

State = Literal["unacknowledged", "acknowledged", "returned", "shelved", "out_of_service", "closed"]
Verb = Literal["acknowledge", "shelve", "suspend", "resume", "accept"]
Event = Literal[
    "",
    # Caused by readings
    "raised",
    "rose",
    "fell",
    "returned",
    "recurred",
    "disputed",
    "historical",
    "unsuspended",
    # Caused by the hub
    "restored",
    # Caused by timeouts
    "repeated",
    "escalated",
    "unshelved",
    "reminded",
    # Caused by operator actions
    "acknowledged",
    "shelved",
    "suspended",
    "resumed",
    "accepted",
    "closed",
]
type Sizes = dict[str, float]  # magnitude by type of deviation: see `worsening`
UNACKNOWLEDGED_STATES = ("unacknowledged", "returned")
MUTED_STATES = ("shelved", "out_of_service")
LIMIT_CAUSES = ("limit", "rate")  # the causes that need no model
LEVEL_RANGE_CAUSE = "level_range"  # the level is beyond the trained range, or the highest on record
FINDING_CHECK, TURBIDITY_CHECK = "inspection", "turbid"  # what a person saw
FAILURE_MODE_CHECK = "failure_mode"  # independent evidence of one failure mode
RANK_NAMES = ("watch", "alarm", "emergency")  # by `Condition.rank`
INITIAL_REVISION = 1  # the revision of an alert that has never changed
MAX_NAME_LENGTH = 100
MAX_NOTE_LENGTH = 2000


class AlertError(DamsightError):
    """An action on an alert is refused, or a route cannot be used."""


class Condition(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An abnormal condition with its latest evidence. There is at most one open alert per (`check`, `channel`)."""

    check: str
    channel: str = ""  # empty for a site-wide condition
    kind: Kind
    level: Level
    time: int
    cause: str
    reason: str
    measured: float | None = None
    expected: float | None = None
    lower: float | None = None
    upper: float | None = None
    excess: float = 0.0  # distance past a fixed limit, or past the level's known range
    limit: float | None = None  # the exceeded fixed limit
    change: float = 0.0  # since the previous reading, if it exceeds the rate limit
    rate_limit: float | None = None  # set if the cause is "rate"
    margin: float = 0.0  # smaller changes of the reading may be noise
    unit: str = ""
    zone: str = ""
    company: str = ""
    model: str = ""  # version of the running model
    action: str = ""
    emergency: bool = False  # an alarm that goes to every behaviour and escalation route at once
    velocity: float = 0.0  # of an accelerating point, in its unit per day

    @property
    def is_limit_alarm(self) -> bool:
        """Whether the reading exceeds one of the engineer's alarm limits, or did within the last hour."""
        return self.level == "alarm" and self.cause in LIMIT_CAUSES

    @property
    def is_finding(self) -> bool:
        """Whether a person saw it. Its `channel` may then be an inspection item."""
        return self.check in (FINDING_CHECK, TURBIDITY_CHECK)

    @property
    def rank(self) -> int:
        """0 for a watch, 1 for an alarm and 2 for an emergency. An alert's rank falls only with a justification."""
        return (self.level == "alarm") + self.emergency

    @property
    def departure(self) -> float:
        """`measured - expected`, or 0 if either is missing."""
        return 0.0 if self.measured is None or self.expected is None else self.measured - self.expected

    @property
    def severity_key(self) -> tuple[bool, bool, float, float, float]:
        """Sort key for the readings of one episode. Larger is more severe."""
        return self.emergency, self.level == "alarm", abs(self.velocity), self.excess, abs(self.departure)


class Rules(Struct, frozen=True, omit_defaults=True):
    """The site file's settings that rate a channel: two hashes, and its alarm limits. See `rules`."""

    measurement: str = ""  # calibration, range, exclusions and the like
    # Those, the detectors' settings and the loads'; empty if only limits raised the alarm.
    assessment: str = ""
    low: float | None = None
    high: float | None = None
    rate: float | None = None
    per: int = 0


class FailureModeContext(Struct, frozen=True):
    """A failure mode of which an alert is evidence: its `rank` with that rank's `action`, and its other `evidence`."""

    name: str
    rank: int
    action: str
    evidence: tuple[str, ...]
    route: str


class Alert(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One episode of a condition, with its lifecycle and notification state."""

    id: str
    site: str
    condition: Condition  # the latest evidence; the worst once it has ended
    worst: Condition | None = None  # an earlier reading that was worse than the latest
    since: int
    peak: Level
    state: State = "unacknowledged"
    ended: int | None = None  # reading time at which the condition ended
    news: Event = ""  # the event whose notification is pending
    told: bool = True  # whether any notification has been sent
    revision: int = 0  # change counter, for optimistic concurrency in `Action.seen`
    known: Sizes | None = None  # notified magnitudes; None means those of `condition`
    recent: tuple[Sizes, ...] = ()  # magnitudes of the latest readings
    origin: float | None = None  # the value that first exceeded a limit

    announced: int  # when it last became unacknowledged
    reminded: int
    reminders: int = 0
    escalated: bool = False
    announced_emergency: bool = False  # it has been an emergency since it last became unacknowledged

    by: str = ""  # the operator of the last action
    note: str = ""
    acted: int | None = None
    shelved_until: int | None = None
    muted: Level = "watch"  # its level when it was shelved or taken out of service
    limits_muted: bool = False  # out of service also mutes the engineer's limits

    rests_on: str = ""  # version of the model that raised it; only that model may end it
    disputed: bool = False  # a new model or a site file edit rates the point better
    rules: Rules | None = None  # those that raised the alarm; only a reading that satisfies them may end it
    disputing_rules: Rules | None = None  # they replace `rules` when an operator accepts the dispute
    dispute: str = ""  # the reason for it
    orphaned: bool = False  # its channel was removed from the site file, so no reading can end it
    restored_until: int | None = None  # reading time of the evidence with which a hub restored it
    streak: int = 0  # consecutive invalid readings; if negative, valid ones
    failure_modes: tuple[FailureModeContext, ...] = ()  # the worst first

    @property
    def action(self) -> str:
        """What to do: the actions of its failure modes at their present levels, or else that of its condition."""
        actions = dict.fromkeys(mode.action for mode in self.failure_modes if mode.action)
        return " ".join(actions) or self.condition.action

    @property
    def active(self) -> bool:
        """Whether the condition is still present."""
        return self.ended is None

    @property
    def is_emergency(self) -> bool:
        """Whether the alert is an emergency now, or was one and has not been answered since."""
        is_unanswered = self.announced_emergency and self.state in UNACKNOWLEDGED_STATES
        return is_unanswered or (self.active and self.condition.emergency)

    @property
    def key(self) -> tuple[str, str]:
        """The (check, channel) pair that identifies an open alert."""
        return self.condition.check, self.condition.channel

    @property
    def severity(self) -> tuple[bool, bool]:
        """Sort key: (peaked at alarm level, concerns the dam's behaviour)."""
        return self.peak == "alarm", self.condition.kind == "behaviour"


class Action(Struct, frozen=True, forbid_unknown_fields=True):
    """An operator's request on the alerts in `ids`. `duration` is the shelving time in milliseconds.

    `seen` maps each alert id to the revision that the operator saw. If `limits` is true, "suspend" also mutes the
    engineer's limits.
    """

    verb: Verb
    ids: Annotated[list[str], Meta(min_length=1)]
    by: str
    note: str = ""
    duration: int = 0
    seen: dict[str, int] = {}
    limits: bool = False


def validate_author_and_note(by: str, note: str) -> None:
    """Raise AlertError unless the name `by` and the `note` are printable and within the log's length limits."""
    if not 0 < len(by.strip()) <= MAX_NAME_LENGTH or not _is_printable(by):
        raise AlertError(f"give your name, in up to {MAX_NAME_LENGTH} printable characters")
    if len(note) > MAX_NOTE_LENGTH or not _is_printable("".join(note.split())):
        raise AlertError(f"a note may have up to {MAX_NOTE_LENGTH} printable characters")


def _is_printable(text: str) -> bool:
    """Reject only characters that can break a line or reorder adjacent text.

    Joiners pass, because emoji and Persian need them.
    """
    bidi_controls = ("LRO", "RLO", "LRE", "RLE", "LRI", "RLI", "FSI")
    return not any(
        category(character) in ("Cc", "Cs", "Zl", "Zp") or bidirectional(character) in bidi_controls
        for character in text
    )


class LogEntry(NamedTuple):
    """One row of the alert log. `at` is the gateway's clock time, and `time` is the reading time."""

    at: int
    event: str
    alert: str = ""
    channel: str = ""
    kind: str = ""
    level: str = ""
    time: int | None = None
    by: str = ""
    note: str = ""


def sort_by_severity(alerts: list[Alert]) -> list[Alert]:
    """Return `alerts` sorted with the most severe first, beginning with the emergencies.

    Ties in state, level and kind are broken by limit alarms first, then the larger departure, then the older alert.
    """

    def get_sort_key(alert: Alert) -> tuple[object, ...]:
        muted = alert.state in MUTED_STATES
        needs_no_acknowledgement = alert.state != "unacknowledged"
        condition = alert.condition
        level_key = (condition.level != "alarm", condition.kind != "behaviour")
        magnitude_key = (not condition.is_limit_alarm, -_count_band_doublings(condition))
        return (
            not alert.is_emergency,
            muted,
            not alert.active,
            *level_key,
            needs_no_acknowledgement,
            *magnitude_key,
            alert.since,
            condition.channel,
        )

    return sorted(alerts, key=get_sort_key)


def _count_band_doublings(condition: Condition) -> int:
    """Return how many times the band's half-width must be doubled to contain the reading.

    The measure is deliberately coarse, so that a displayed list is not reordered by every reading while an operator
    uses it.
    """
    if condition.lower is None or condition.upper is None or condition.upper <= condition.lower:
        return 0
    half_widths = 2 * abs(condition.departure) / (condition.upper - condition.lower)
    return max(0, math.frexp(half_widths)[1])
