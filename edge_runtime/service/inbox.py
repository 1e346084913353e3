"""Messages that have arrived from the broker, and are acknowledged only once they are committed."""

from abc import ABC, abstractmethod

from edge_runtime.mqtt.link import Link, Message


class Inbox(ABC):
    """Buffers received messages until they are committed.

    A subclass stores their content and reports its `fill_ratio`.
    """

    # While commits fail, at most this many commits' worth of messages is buffered. The broker keeps the rest.
    max_buffered_commits = 25

    def __init__(self) -> None:
        self.unacknowledged_messages: list[Message] = []
        self._overflowed = False

    @property
    @abstractmethod
    def fill_ratio(self) -> float:
        """The amount buffered, as a fraction of one full commit."""

    @abstractmethod
    def buffer_message(self, message: Message, link: Link) -> None:
        """Buffer the content of `message`, which arrived on `link`."""

    @abstractmethod
    def clear_buffer(self, link: Link) -> None:
        """Discard the buffered content, which has been committed."""

    def collect_messages(self, link: Link) -> int:
        """Buffer the messages that `link` has received, and return their count."""
        messages = link.pop_messages()
        # A link reads a bounded amount per poll, so one check per call is enough.
        self._overflowed |= bool(messages) and self.fill_ratio >= self.max_buffered_commits
        if not self._overflowed:
            self.unacknowledged_messages += [
                Message("", b"", False, m.packet_id, m.connection_number) for m in messages
            ]
            for message in messages:
                self.buffer_message(message, link)
        return len(messages)

    def acknowledge_committed(self, link: Link) -> None:
        """Acknowledge the buffered messages and clear the buffer. Call it after the commit."""
        link.acknowledge_messages(self.unacknowledged_messages)
        if self._overflowed:
            link.close()  # on reconnection the broker resends unacknowledged messages
        self.unacknowledged_messages, self._overflowed = [], False
        self.clear_buffer(link)
