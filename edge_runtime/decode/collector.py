"""Conversion of a source's field, timestamp and value into a reading, shared by all payload formats."""

import math
from collections.abc import Mapping

from edge_runtime.decode.errors import MAX_READINGS, PayloadError, format_value
from edge_runtime.decode.message import SourceMessage
from edge_runtime.decode.timestamps import LoggerTime, RepeatedHourResolver, parse_timestamp
from edge_runtime.readings import Reading
from edge_runtime.site.file import Site
from edge_runtime.site.sources import Source


class TooManyReadingsError(Exception):
    """The message exceeds `MAX_READINGS`. This aborts decoding, whereas a PayloadError may skip only one record."""


class ReadingCollector:
    """Applies one source's settings to raw fields and appends the resulting readings to a message."""

    def __init__(
        self,
        source: Source,
        site: Site,
        default_channel_by_field: Mapping[str, str],
        repeated_hour_resolver: RepeatedHourResolver,
    ) -> None:
        self.source = source
        self.channel_by_field = (
            {field_name: name for name, field_name in source.channels.items()}
            if source.channels
            else default_channel_by_field
        )
        self._zone = source.timezone or site.timezone
        self._repeated_hour_resolver = repeated_hour_resolver

    def resolve_topic_channel(self, topic: str) -> str:
        """Return the channel of a single-value message: the source's `channel`, or the one that the topic's suffix
        names.

        Raises PayloadError if the site has no such channel.
        """
        if self.source.channel:
            return self.source.channel
        *_, name = topic.split("/", self.source.topic.count("/"))
        if channel := self.channel_by_field.get(name):
            return channel
        raise PayloadError(f"the site file has no channel {format_value(name)}")

    def resolve_timestamp(self, message: SourceMessage, raw_time: object) -> LoggerTime:
        """Parse `raw_time`, which is None if the record has no time field.

        A missing time falls back to the receive time if the source sets `untimed`, and raises PayloadError
        otherwise.
        """
        if raw_time is not None:
            return parse_timestamp(raw_time, self.source, self._zone)
        if not self.source.untimed:
            raise PayloadError(
                f"it has no `{self.source.time}`, and no source with `untimed = true` allows that"
            )
        return LoggerTime(message.received, untimed=True)

    def add_reading(
        self, message: SourceMessage, channel: str, timestamp: LoggerTime, raw_value: object
    ) -> None:
        """Append a reading to `message`.

        An invalid `raw_value` is refused without affecting other values, and NaN is skipped.

        Raises TooManyReadingsError if the message already has `MAX_READINGS` readings.
        """
        message.has_matched_field = True
        try:
            value = raw_value if type(raw_value) is float else self.parse_value(raw_value)
        except PayloadError as error:
            message.add_refusal(f"{channel}: {error}")
            return
        time, later_time, untimed = timestamp
        # The broker sends a retained message at each subscription, and its age is unknown.
        if value != value or (untimed and message.retained):
            return
        if len(message.readings) >= MAX_READINGS:
            raise TooManyReadingsError
        if later_time is not None:
            time = self._repeated_hour_resolver.resolve_time(message, channel, time, later_time, value)
        message.readings.append(Reading(channel, time, value))
        message.untimed_count += untimed

    def parse_value(self, raw_value: object) -> float:
        """Convert a payload value to a float, or to NaN if it is null or empty.

        Raises PayloadError if it is not numeric.

        Infinities and sentinel values pass through, so that scoring reports them as faults.
        """
        if type(raw_value) is float:
            return raw_value
        if type(raw_value) is int:
            return float(str(raw_value))  # via str: an oversized integer gives inf, not OverflowError
        if raw_value is None or (isinstance(raw_value, str) and raw_value.strip().lower() in ("", "null")):
            return math.nan
        if (
            isinstance(raw_value, str)
            and "_" not in raw_value
            and not (self.source.decimal == "," and "." in raw_value)
        ):
            try:
                return float(raw_value.replace(self.source.decimal, "."))
            except ValueError:
                if "," in raw_value and self.source.decimal == ".":
                    hint = 'for a decimal comma, set the source\'s `decimal = ","`'
                    raise PayloadError(f"{format_value(raw_value)} is not a number: {hint}") from None
        raise PayloadError(f"{format_value(raw_value)} is not a number")
