"""Describes what a site's log has recorded in the last week, in a few phrases."""

from edge_runtime.store.archive import Archive
from edge_runtime.store.events import DECLARED, ENDED
from edge_runtime.store.fleet import list_distinct_log_events
from edge_runtime.times import DAY

RECENT_DURATION = 7 * DAY
_MAX_NAMES = 3  # per phrase
_ALERT_EVENTS = ("raised", "rose", "recurred")
# By log event, in the order of display. The alerts that began come before them.
_LABELS = {
    ENDED: "event mode ended",
    "returned": "alert ended",
    "closed": "alert closed",
    "shelved": "shelved",
    "suspended": "taken out of service",
    "gateway silent": "gateway went silent",
    "rebaselined": "re-baselined",
    "rebaseline undone": "re-baseline undone",
    "corrected": "reading corrected",
    "withdrawn": "reading withdrawn",
    "site file changed": "settings changed",
    "release activated": "new model",
    "release rolled back": "model rolled back",
    "inspected": "inspected",
}
_ORDER = (
    "flood declared",
    "earthquake declared",
    "new alarm",
    "new watch",
    "new instrument alert",
    "new model alert",
    *_LABELS.values(),
)


def list_recent_changes(archive: Archive, now: int) -> list[str]:
    """Return phrases such as "new alarm: P1, P2" for the `RECENT_DURATION` before `now`, the most important first."""
    channels: dict[str, set[str]] = {}
    events = [DECLARED, *_ALERT_EVENTS, *_LABELS]
    for event, kind, level, channel in list_distinct_log_events(archive, events, now - RECENT_DURATION):
        if event == DECLARED:
            label = f"{kind} declared"
        elif event in _ALERT_EVENTS:
            label = f"new {level}" if kind == "behaviour" else f"new {kind} alert"
        else:
            label = _LABELS[event]
        channels.setdefault(label, set()).add(channel)
    return [_format_phrase(label, sorted(channels[label] - {""})) for label in _ORDER if label in channels]


def _format_phrase(label: str, names: list[str]) -> str:
    remainder = f" and {len(names) - _MAX_NAMES} more" * (len(names) > _MAX_NAMES)
    return f"{label}: {', '.join(names[:_MAX_NAMES])}{remainder}" if names else label
