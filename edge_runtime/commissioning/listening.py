"""Prints the readings that each MQTT message decodes to, and finally the channels that sent none."""

import time
from collections.abc import Callable
from contextlib import suppress

from edge_runtime.clock import Clock, is_unset
from edge_runtime.decode import Decoder, DecodeResult
from edge_runtime.mqtt.link import Link, Message, poll_links
from edge_runtime.readings import Reading, Series, group_by_channel
from edge_runtime.scoring.calibration import calibrate_series, compute_measurements
from edge_runtime.site.file import Site
from edge_runtime.times import MINUTE, format_duration, to_iso

_MAX_PRINTED_READINGS = 50  # per message
_EXCERPT_LENGTH = 300


class MessageListener:
    """Decodes a site's messages and reports them through `print_line`, without storing them.

    If `rebirth` is true, it sends Sparkplug rebirth requests. `refused` counts the messages with refusals.
    """

    def __init__(self, site: Site, print_line: Callable[[str], None], rebirth: bool) -> None:
        self._site, self._print_line, self._rebirth = site, print_line, rebirth
        self._decoder, self._clock = Decoder(site), Clock()
        self._latest_readings: dict[str, Reading] = {}
        self._message_count = 0
        self.topics = self._decoder.topics
        self.refused = 0

    def print_messages(self, link: Link, seconds: float) -> None:
        """Print the messages from `link` for `seconds` or until Ctrl-C, and then a summary."""
        self._print_line(f"\nListening for {seconds:g} s to {', '.join(self.topics)}")
        deadline, last_error = time.monotonic() + seconds, None
        with suppress(KeyboardInterrupt):
            while (remaining_seconds := deadline - time.monotonic()) > 0:
                for message in (messages := link.pop_messages()):
                    self._print_message(link, message)
                link.acknowledge_messages(messages)
                for topic, decoded in self._decoder.poll_timeouts(self._clock.now()):
                    self._print_line(
                        _replace_control_characters(
                            f"{topic[:_EXCERPT_LENGTH]} has sent data that cannot be read until a missing message comes"
                        )
                    )
                    for line in [
                        *(f"REFUSED: {reason}" for reason in decoded.refusals),
                        *self._request_rebirth(link, decoded),
                    ]:
                        self._print_line(_replace_control_characters(f"    {line}"))
                poll_links([link], min(remaining_seconds, 1))
                if link.error_message != last_error:
                    self._print_line(f"broker: {(last_error := link.error_message) or 'connected again'}")
        silent = [name for name in self._site.channels if name not in self._latest_readings]
        self._print_line(f"\nMessages: {self._message_count}, with refusals: {self.refused}")
        self._print_line(f"Channels heard: {len(self._latest_readings)} of {len(self._site.channels)}")
        if silent:
            self._print_line(f"Silent: {', '.join(silent)}")

    def _print_message(self, link: Link, message: Message) -> None:
        now = self._clock.now()
        decoded = self._decoder.decode(message.topic, message.payload, now, message.retained)
        horizon = self._clock.get_horizon()
        valid_readings = [r for r in decoded.readings if not is_unset(r.time) and r.time <= horizon]
        refusals = decoded.refusals
        if len(valid_readings) < len(decoded.readings):
            invalid_reading = min(set(decoded.readings) - set(valid_readings))
            refusals = [
                *refusals,
                f"{invalid_reading.channel} is stamped {to_iso(invalid_reading.time)}: is the sender's clock set?",
            ]
        self._latest_readings |= {reading.channel: reading for reading in valid_readings}
        self._message_count += 1
        self.refused += bool(refusals)

        lines = [
            self._format_reading(reading, now, decoded.untimed)
            for reading in valid_readings[:_MAX_PRINTED_READINGS]
        ]
        if len(valid_readings) > _MAX_PRINTED_READINGS:
            lines.append(f"and {len(valid_readings) - _MAX_PRINTED_READINGS:,} more readings")
        lines += [f"REFUSED: {reason}" for reason in refusals]
        if not lines:
            lines.append(
                "no reading" + ": a retained message is read only if it has a time stamp" * message.retained
            )
        if refusals or not valid_readings:
            lines.append(f"payload: {message.payload[:_EXCERPT_LENGTH].decode(errors='replace')}")
        lines += self._request_rebirth(link, decoded)
        time_of_day = to_iso(now, self._site.timezone)[11:19]
        self._print_line(
            _replace_control_characters(
                f"{time_of_day} {message.topic[:_EXCERPT_LENGTH]}" + " (retained)" * message.retained
            )
        )
        for line in lines:
            self._print_line(_replace_control_characters(f"    {line}"))

    def _request_rebirth(self, link: Link, decoded: DecodeResult) -> list[str]:
        """Send the rebirth requests in `decoded` if they are enabled, and return one output line for each."""
        if not self._rebirth:
            return ["to ask for a rebirth, add --rebirth" for _ in decoded.replies]
        for reply in decoded.replies:
            link.publish_best_effort(*reply)
        return ["asked the node for a rebirth" for _ in decoded.replies]

    def _format_reading(self, reading: Reading, now: int, untimed: bool) -> str:
        channel = self._site.channels[reading.channel]
        raw = group_by_channel(
            self._latest_readings[name] for name in channel.thermometers & self._latest_readings.keys()
        )
        thermometers = {name: compute_measurements(self._site, name, raw) for name in channel.thermometers}
        values, faults = calibrate_series(
            channel, Series.from_arrays([reading.time], [reading.value]), thermometers
        )
        text = f"{reading.channel} = {values[0]:.10g} {channel.unit}".rstrip()
        if values[0] != reading.value:
            text += f" (raw {reading.value:.10g})"
        if untimed:
            age = "the time of its arrival"
        elif reading.time > now + MINUTE:
            age = f"{format_duration(reading.time - now)} AHEAD: check the sender's clock and time zone"
        else:
            age = f"{format_duration(max(0, now - reading.time))} ago"
        text += f" at {to_iso(reading.time, self._site.timezone)}, {age}"
        return text + (f"; FAULT: {faults[0].reason}" if faults else "")


def _replace_control_characters(text: str) -> str:
    """Replace non-printable characters, so that a payload cannot inject terminal escape sequences."""
    return "".join(
        character if character.isprintable() else " " if character.isspace() else "?" for character in text
    )
