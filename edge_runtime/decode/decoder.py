"""Match a message's topic to the site's sources and dispatch it to their format decoders."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from paho.mqtt.matcher import MQTTMatcher

from edge_runtime.decode import campbell, default, json_paths, number, senml
from edge_runtime.decode.collector import ReadingCollector, TooManyReadingsError
from edge_runtime.decode.errors import MAX_PAYLOAD_BYTES, MAX_READINGS, PayloadError, format_value
from edge_runtime.decode.filters import merge_overlapping_filters
from edge_runtime.decode.message import DecodeResult, SourceMessage
from edge_runtime.decode.timestamps import RepeatedHourResolver
from edge_runtime.protocol import topics
from edge_runtime.site.file import Site
from edge_runtime.site.sources import Source

if TYPE_CHECKING:
    from edge_runtime.decode.sparkplug import SparkplugHost

_DECODER_BY_FORMAT: dict[str, Callable[[SourceMessage, ReadingCollector], None]] = {
    "default": default.decode_message,
    "number": number.decode_message,
    "json": json_paths.decode_message,
    "campbell": campbell.decode_message,
    "senml": senml.decode_message,
}


class Decoder:
    """Decodes the MQTT messages of one site. `topics` lists the non-overlapping filters to subscribe to.

    It holds Sparkplug aliases and the state of the repeated daylight saving hour, so reuse one instance, from one
    thread.
    """

    def __init__(self, site: Site) -> None:
        channel_by_topic_name, repeated_hour_resolver = (
            topics.map_levels_to_names(site.channels),
            RepeatedHourResolver(),
        )
        self._input_topic_prefix = topics.build_topic(site.name, "in") + "/"
        self._default_collector = ReadingCollector(
            Source(topic=self._input_topic_prefix + "#", format="default"),
            site,
            channel_by_topic_name,
            repeated_hour_resolver,
        )
        self._source_matcher = _TopicMatcher()
        self._sparkplug_node_matcher = _TopicMatcher()
        filters = [self._default_collector.source.topic]
        for source in site.sources:
            collector = ReadingCollector(source, site, channel_by_topic_name, repeated_hour_resolver)
            self._source_matcher.add_collector(source.topic, collector)
            if source.format == "sparkplug":
                # A node numbers its messages in one sequence, whichever device they are about.
                filters.append("/".join([*source.topic.split("/")[:4], "#"]))
                self._sparkplug_node_matcher.add_collector(filters[-1], collector)
            else:
                filters.append(source.topic)
        self._sparkplug_host: SparkplugHost | None = None
        if any(source.format == "sparkplug" for source in site.sources):
            from edge_runtime.decode import sparkplug  # lazy: protobuf costs memory, and few sites need it

            self._sparkplug_host = sparkplug.SparkplugHost()
        channel_by_input_topic = {
            self._input_topic_prefix + topic_name: channel
            for topic_name, channel in channel_by_topic_name.items()
        }
        self._fast_path_channels = {
            topic: channel
            for topic, channel in channel_by_input_topic.items()
            if not self._find_collectors(topic)
        }
        self.topics = merge_overlapping_filters(filters)

    def decode(self, topic: str, payload: bytes, received: int, retained: bool) -> DecodeResult:
        """Decode one message that arrived at `received` (epoch milliseconds).

        Never raises: every error is reported in the result's `refusals`.
        """
        if len(payload) > MAX_PAYLOAD_BYTES:
            return DecodeResult(
                [], [f"payload has {len(payload):,} bytes, and the limit is {MAX_PAYLOAD_BYTES:,}"], []
            )
        if (channel := self._fast_path_channels.get(topic)) and (
            reading := default.decode_fast_path(channel, payload)
        ):
            return tuple.__new__(DecodeResult, ([reading], [], [], False, ()))
        message = SourceMessage(topic, payload, received, retained)
        try:
            if payload:  # an empty message only clears a retained one
                self._dispatch_message(message)
        except PayloadError as payload_error:
            message.add_refusal(str(payload_error))
        except TooManyReadingsError:
            message.add_refusal(f"only its first {MAX_READINGS:,} readings are taken")
        except Exception as error:  # otherwise redelivery would crash the gateway forever
            message.add_refusal(f"internal error in damsight: {format_value(error)}")
        return message.to_result()

    def poll_timeouts(self, now: int) -> list[tuple[str, DecodeResult]]:
        """Return the rebirth requests and refusals caused by timeouts at `now`, by topic.

        Call it about once a second.
        """
        return (
            [(m.topic, m.to_result()) for m in self._sparkplug_host.poll_timeouts(now)]
            if self._sparkplug_host
            else []
        )

    def serialize_pending(self) -> bytes | None:
        """Serialize the Sparkplug metrics that await a birth message, or return None if there are none.

        Persist the result for `restore_pending`, or a restart loses those metrics.
        """
        return self._sparkplug_host.serialize_pending() if self._sparkplug_host else None

    def restore_pending(self, serialized: bytes | None) -> None:
        """Load the pending Sparkplug metrics from a result of `serialize_pending`."""
        if self._sparkplug_host and serialized:
            self._sparkplug_host.restore_pending(serialized)

    def _dispatch_message(self, message: SourceMessage) -> None:
        collectors = self._find_collectors(message.topic)
        if self._sparkplug_host and self._sparkplug_node_matcher.find_collectors(message.topic):
            self._sparkplug_host.decode_message(
                message, [collector for collector in collectors if collector.source.format == "sparkplug"]
            )
        elif collectors:
            for collector in collectors:
                try:
                    _DECODER_BY_FORMAT[collector.source.format](message, collector)
                except PayloadError as payload_error:
                    message.add_refusal(str(payload_error))
        elif message.topic.startswith(self._input_topic_prefix):
            default.decode_message(message, self._default_collector)
        elif not _is_damsight_topic(message.topic):
            raise PayloadError("no source in the site file has this topic")

    def _find_collectors(self, topic: str) -> list[ReadingCollector]:
        """Return the collectors whose filter matches `topic`.

        A filter such as `#` never matches damsight's own output.
        """
        collectors = self._source_matcher.find_collectors(topic)
        return (
            [collector for collector in collectors if _is_damsight_topic(collector.source.topic)]
            if _is_damsight_topic(topic)
            else collectors
        )


def _is_damsight_topic(topic: str) -> bool:
    return topic.startswith(topics.ROOT + "/")


class _TopicMatcher:
    """A wrapper for paho's topic filter tree that allows several collectors per filter."""

    def __init__(self) -> None:
        self._tree: Any = MQTTMatcher()  # type: ignore[no-untyped-call]
        self._collectors_by_filter: dict[str, list[ReadingCollector]] = {}

    def add_collector(self, topic_filter: str, collector: ReadingCollector) -> None:
        """Register `collector` for the topics that match `topic_filter`."""
        self._tree[topic_filter] = self._collectors_by_filter.setdefault(topic_filter, [])
        self._collectors_by_filter[topic_filter].append(collector)

    def find_collectors(self, topic: str) -> list[ReadingCollector]:
        """Return the collectors of every filter that matches `topic`."""
        if not self._collectors_by_filter:
            return []
        return [collector for collectors in self._tree.iter_match(topic) for collector in collectors]
