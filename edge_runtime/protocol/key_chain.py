"""All of a site's signed key lists, in one retained message on a fixed topic.

Each list also has its own topic, named by its counter, which only a wildcard subscription can discover. AWS IoT
sends no retained messages for a wildcard, so without this message a gateway that was offline would miss a
revocation. The message itself is not signed: each list in it is verified individually.
"""

from collections.abc import Mapping
from typing import Literal

import msgspec

from edge_runtime.protocol import topics
from edge_runtime.protocol.release import build_key_list_topic

MAX_KEY_LISTS = 200  # the newest are kept


class _Chain(msgspec.Struct):
    format: Literal[1]
    key_lists: dict[int, str]  # each envelope as it was sent, by its counter


def build_chain_topic(site: str) -> str:
    """Return the topic of the key chain of `site`."""
    return topics.build_topic(site, "release", "key-chain")


def encode_chain(envelopes: Mapping[str, bytes]) -> bytes:
    """Encode key-list `envelopes`, keyed by topic.

    With none, return the empty payload that clears a retained message.
    """
    counters = {
        topic: topic.rpartition("/")[2] for topic in sort_key_list_topics(envelopes) if envelopes[topic]
    }
    lists = {int(n): envelopes[t].decode(errors="replace") for t, n in counters.items() if _is_counter(n)}
    return msgspec.json.encode(_Chain(1, dict(list(lists.items())[-MAX_KEY_LISTS:]))) if lists else b""


def decode_chain(site: str, payload: bytes) -> dict[str, bytes]:
    """Return the envelopes in `payload`, keyed by topic. The message is untrusted, so a malformed one yields none."""
    try:
        lists = msgspec.json.decode(payload, type=_Chain).key_lists
    except ValueError, RecursionError:
        return {}
    return {
        build_key_list_topic(site, counter): lists[counter].encode()
        for counter in sorted(lists)[-MAX_KEY_LISTS:]
    }


def sort_key_list_topics(envelopes: Mapping[str, bytes]) -> list[str]:
    """Return the topics of `envelopes` in ascending order of their counters."""
    return sorted(envelopes, key=lambda topic: (len(topic), topic))


def _is_counter(text: str) -> bool:
    return text.isdecimal() and len(text) < 20
