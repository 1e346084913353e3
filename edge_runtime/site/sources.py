"""The site file's `[[sources]]` tables: how MQTT messages become readings."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import Any, Literal
from zoneinfo import ZoneInfo

from msgspec import structs

from edge_runtime.site.values import Section

MAX_SOURCES = 10_000
MAX_FILTER = 1000

Format = Literal["default", "number", "json", "campbell", "senml", "sparkplug"]
Epoch = Literal["auto", "s", "ms", "us", "ns"]

_TIME_KEYS = {"timezone", "summer_time", "time_format", "ignore_offset", "epoch"}
_KEYS = {
    "default": {"channel", "untimed", *_TIME_KEYS},
    "number": {"channel"},
    "json": {"channels", "records", "where", "time", "values", "name", "untimed", *_TIME_KEYS},
    "campbell": {"channels", *_TIME_KEYS},
    "senml": {"channels"},
    "sparkplug": {"channels"},
}
_FILTER = re.compile(r"(?!\$)(([^/+#]*|\+)/)*([^/+#]*|\+|#)")
_SPARKPLUG_FILTER = re.compile(r"spBv1\.0/[^/]+/\+/[^/#]+(/[^/]+)?")


class Source(Section, frozen=True):
    """One `[[sources]]` table: an MQTT topic filter, and how to decode its messages."""

    topic: str  # an MQTT filter
    format: Format
    channel: str | None = None  # of a message with one value; else the end of its topic names it
    channels: dict[str, str] | None = None  # each one's field; else fields are taken by their own names
    decimal: Literal[".", ","] = "."  # in numbers that come as text

    timezone: ZoneInfo | None = None  # of times without an offset; else the site's
    summer_time: bool = True  # false for a logger that stays on the zone's standard time
    time_format: str | None = None  # for `strptime`; else ISO 8601 or an epoch time
    ignore_offset: bool = False  # for a logger that writes "Z" after its local time
    epoch: Epoch = "auto"
    untimed: bool = False  # a message without a time counts from its arrival

    # Paths into a JSON message
    records: str | None = None
    where: dict[str, Any] | None = None
    time: str = "time"
    values: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        allowed = {"topic", "format", "decimal", *_KEYS[self.format]}
        for key in structs.fields(self):
            if key.name not in allowed and getattr(self, key.name) != key.default:
                keys = ", ".join(sorted(allowed))
                raise ValueError(f'`{key.name}` is not for format "{self.format}", which takes {keys}')
        self._check_topic()
        if self.channels == {}:
            raise ValueError("`channels` is empty: leave it out to take fields by their own names")
        for field, count in Counter((self.channels or {}).values()).items():
            if count > 1:
                raise ValueError(f"`channels` gives the field {field!r} to {count} channels")
        if self.name and not self.values:
            raise ValueError("`name` needs `values`, the path of the value that it names")
        if self.time_format and not _has_full_date(self.time_format):
            raise ValueError('`time_format` needs a year, month and day, as in "%d/%m/%Y %H:%M:%S"')

    def _check_topic(self) -> None:
        topic = self.topic
        if not (0 < len(topic) <= MAX_FILTER and topic.isprintable() and _FILTER.fullmatch(topic)):
            raise ValueError(
                f"`topic` {topic[:80]!r} is no MQTT filter: + stands for a whole level, "
                "# for all the last levels, and $ may not come first"
            )
        if self.format == "sparkplug" and not _SPARKPLUG_FILTER.fullmatch(topic):
            raise ValueError('`topic` must be "spBv1.0/GROUP/+/NODE" or "spBv1.0/GROUP/+/NODE/DEVICE"')
        if "channel" in _KEYS[self.format] and self.channel is None and not topic.endswith(("+", "#")):
            raise ValueError("give `channel`, or end `topic` with a + or # that stands for a channel's name")


def check_sources(sources: Sequence[Source], channels: Collection[str]) -> None:
    """Raise ValueError if there are too many `sources`, or for the first that names a channel not in `channels`."""
    if len(sources) > MAX_SOURCES:
        raise ValueError(f"`sources` has more than {MAX_SOURCES} entries")
    for index, source in enumerate(sources):
        for name in (source.channels or ()) if source.channel is None else [source.channel]:
            if name in channels:
                continue
            if source.channels and source.channels[name] in channels:
                hint = ': write CHANNEL = "field", with the channel first'
            else:
                from difflib import get_close_matches

                hint = "".join(f": is it {close!r}?" for close in get_close_matches(name, channels, 1))
            raise ValueError(f"sources[{index}] ({source.topic}): the site has no channel {name!r}{hint}")


def _has_full_date(time_format: str) -> bool:
    sample = datetime(2021, 11, 23, tzinfo=UTC)
    try:
        return datetime.strptime(sample.strftime(time_format), time_format).date() == sample.date()  # noqa: DTZ007
    except ValueError, re.error:
        return False
