import gzip
import zlib
from contextlib import closing
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_runtime.clock import get_system_time
from edge_runtime.gateway.arrivals import ReadingInbox
from edge_runtime.mqtt.endpoint import parse_endpoint
from edge_runtime.mqtt.link import Link
from edge_runtime.site.file import parse_site
from edge_runtime.times import HOUR, SECOND
from tests.support.broker import Peer, wait_until
from tests.support.decoding import (
    NOW,
    build_site_toml,
    build_source_toml,
    create_decoder,
    encode_field,
    encode_metric,
    encode_sparkplug_payload,
)

SOURCE = build_source_toml(
    "spBv1.0/Alto/+/Gallery/Logger", "sparkplug", 'channels = { PZ1 = "P/1", PZ2 = "P/2" }'
)
NBIRTH, NDATA, NDEATH = (f"spBv1.0/Alto/N{kind}/Gallery" for kind in ("BIRTH", "DATA", "DEATH"))
DBIRTH, DDATA, DDEATH = (f"spBv1.0/Alto/D{kind}/Gallery/Logger" for kind in ("BIRTH", "DATA", "DEATH"))
REBIRTH_REQUEST = (
    "spBv1.0/Alto/NCMD/Gallery",
    encode_field(1, NOW) + encode_field(2, encode_metric("Node Control/Rebirth", datatype=11, boolean=1)),
)


def send_birth_messages(decode_message, first=1, second=2, datatype=10, time=NOW):
    decode_message(
        NBIRTH, encode_sparkplug_payload(0, encode_metric("bdSeq", datatype=4, int64=0), time=time)
    )
    metrics = (
        encode_metric("P/1", first, datatype=datatype, null=1),
        encode_metric("P/2", second, datatype=10, double=20.0),
        encode_metric("Battery", 9, datatype=10, double=12.0),
    )
    return decode_message(DBIRTH, encode_sparkplug_payload(1, *metrics, time=time))


@pytest.fixture
def decode_message():
    return create_decoder(SOURCE)


def test_a_birth_gives_readings_and_names_the_aliases(decode_message):
    assert send_birth_messages(decode_message) == ([("PZ2", NOW, 20)], [], [], False, [])
    data = encode_sparkplug_payload(
        2, encode_metric(alias=1, double=1.5, time=NOW - HOUR), encode_metric(alias=9, double=11.0)
    )
    assert decode_message(DDATA, data) == ([("PZ1", NOW - HOUR, 1.5)], [], [], False, [])


def test_a_new_birth_replaces_the_aliases(decode_message):
    send_birth_messages(decode_message)
    send_birth_messages(decode_message, first=2, second=1)
    assert decode_message(
        DDATA, encode_sparkplug_payload(2, encode_metric(alias=1, double=1.5))
    ).readings == [("PZ2", NOW, 1.5)]


@pytest.mark.parametrize(
    ("datatype", "sent", "value"),
    [
        (1, {"int32": 255}, -1),
        (2, {"int32": 2**16 - 9999}, -9999),
        (2, {"int32": 2**32 - 9999}, -9999),
        (3, {"int32": 2**31}, -(2**31)),
        (4, {"int64": 2**64 - 5}, -5),
        (7, {"int32": 2**32 - 1}, 2**32 - 1),
        (7, {"int64": 2**32 - 1}, 2**32 - 1),
        (9, {"single": 1.2}, 1.2),
        (12, {"text": "1.2"}, 1.2),
        (10, {"double": 0.0, "quality": 192}, 0),
    ],
)
def test_birth_datatype_determines_value_decoding(decode_message, datatype, sent, value):
    send_birth_messages(decode_message, datatype=datatype)
    assert decode_message(DDATA, encode_sparkplug_payload(2, encode_metric(alias=1, **sent))).readings == [
        ("PZ1", NOW, value)
    ]


@pytest.mark.parametrize(
    ("sent", "refused"),
    [
        ({"null": 1}, 0),
        ({"double": float("nan")}, 0),
        ({"double": 1.0, "quality": 0}, 1),
        ({"boolean": 1}, 1),
    ],
)
def test_null_or_invalid_metric_does_not_affect_other_metrics(decode_message, sent, refused):
    send_birth_messages(decode_message)
    decoded = decode_message(
        DDATA, encode_sparkplug_payload(2, encode_metric(alias=1, **sent), encode_metric(alias=2, double=2.0))
    )
    assert (decoded.readings, len(decoded.refusals)) == ([("PZ2", NOW, 2)], refused)


def test_a_templates_members(decode_message):
    members = [encode_metric("1", datatype=2, int32=1), encode_metric("2", datatype=10, double=2.0)]
    birth_result = decode_message(
        DBIRTH, encode_sparkplug_payload(1, encode_metric("P", 5, datatype=19, members=members))
    )
    assert birth_result[:2] == ([("PZ1", NOW, 1), ("PZ2", NOW, 2)], [])
    data = encode_sparkplug_payload(
        2, encode_metric(alias=5, time=NOW + 5, members=[encode_metric("1", int32=65535)])
    )
    assert decode_message(DDATA, data).readings == [("PZ1", NOW + 5, -1)]


def test_after_a_restart_data_waits_for_the_rebirth_that_is_asked_for_once(decode_message):
    waiting = [
        decode_message(DDATA, encode_sparkplug_payload(n, encode_metric(alias=1, double=n, time=NOW - 9 + n)))
        for n in (7, 8)
    ]
    assert [(result.readings, result.replies) for result in waiting] == [([], [REBIRTH_REQUEST]), ([], [])]
    assert send_birth_messages(decode_message)[:2] == (
        [("PZ1", NOW - 2, 7), ("PZ1", NOW - 1, 8), ("PZ2", NOW, 20)],
        [],
    )


def test_rebirth_request_repeats_every_30_seconds(decode_message):
    request_seconds = [
        n
        for n in range(70)
        if decode_message(
            DDATA, encode_sparkplug_payload(n, encode_metric(alias=1)), NOW + n * SECOND
        ).replies
    ]
    assert request_seconds == [0, 30, 60]


@pytest.mark.parametrize("time", [NOW - HOUR, NOW + HOUR])
def test_unsolicited_birth_drops_pending_metrics(decode_message, time):
    decode_message(DDATA, encode_sparkplug_payload(7, encode_metric(alias=1, double=7.0)))
    birth_result = send_birth_messages(decode_message, first=2, second=1, time=time)
    assert birth_result.readings == [("PZ2", time, 20)]
    assert "lost" in birth_result.refusals[0]


@pytest.mark.parametrize(
    ("topic", "seq", "next_seq"), [(NDATA, 2, 40), (NDEATH, None, 2), (DDEATH, 2, 3), (NBIRTH, 0, 1)]
)
def test_aliases_are_not_trusted_after_a_gap_or_a_death(decode_message, topic, seq, next_seq):
    send_birth_messages(decode_message)
    decode_message(topic, encode_sparkplug_payload(seq))
    decoded = decode_message(DDATA, encode_sparkplug_payload(next_seq, encode_metric(alias=1, double=1.0)))
    assert (decoded.readings, decoded.replies) == ([], [REBIRTH_REQUEST])


def test_an_alias_that_the_birth_lacks(decode_message):
    send_birth_messages(decode_message)
    assert decode_message(
        DDATA, encode_sparkplug_payload(2, encode_metric(alias=77, double=1.0))
    ).replies == [REBIRTH_REQUEST]


def test_the_sequence_runs_through_other_devices_and_past_255(decode_message):
    assert "spBv1.0/Alto/+/Gallery/#" in decode_message.topics
    send_birth_messages(decode_message)
    for seq in range(2, 256):
        assert decode_message(
            "spBv1.0/Alto/DDATA/Gallery/Pump",
            encode_sparkplug_payload(seq, encode_metric(alias=1, double=9.0)),
        )[:3] == (
            [],
            [],
            [],
        )
    assert decode_message(*REBIRTH_REQUEST)[:3] == ([], [], [])
    assert decode_message(
        DDATA, encode_sparkplug_payload(0, encode_metric(alias=1, double=1.0))
    ).readings == [("PZ1", NOW, 1)]


def test_named_data_needs_no_birth_unless_its_sign_is_unknown(decode_message):
    decoded = decode_message(DDATA, encode_sparkplug_payload(5, encode_metric("P/1", double=1.0)))
    assert (decoded.readings, decoded.replies) == ([("PZ1", NOW, 1)], [])
    decoded = decode_message(DDATA, encode_sparkplug_payload(6, encode_metric("P/1", int32=65535)))
    assert (decoded.readings, decoded.replies) == ([], [REBIRTH_REQUEST])


def test_a_field_that_the_birth_lacks_is_named(decode_message):
    assert decode_message(DBIRTH, encode_sparkplug_payload(1, encode_metric("P/1", 1))).refusals == [
        "PZ2: the birth has no metric 'P/2'"
    ]


def test_json_is_refused(decode_message):
    assert decode_message(DDATA, {"metrics": []}).refusals == ["not a Sparkplug B payload"]


def build_data_payload(seq):
    return encode_sparkplug_payload(seq % 256, encode_metric(alias=1, double=seq, time=NOW + seq))


@given(st.integers(2, 260), st.permutations(range(8)))
def test_reordered_messages_are_decoded_without_rebirth(first, order):
    send_birth_messages(decode_message := create_decoder(SOURCE))
    numbers = [*range(2, first), *(first + offset for offset in order)]
    results = [decode_message(DDATA, build_data_payload(seq)) for seq in numbers]
    assert sorted(r.value for result in results for r in result.readings) == sorted(numbers)
    assert not any(result.refusals or result.replies for result in results)
    assert decode_message.overdue(NOW + HOUR) == []


def test_missing_message_triggers_rebirth_that_recovers_later_metrics(decode_message):
    send_birth_messages(decode_message)
    assert [decode_message(DDATA, build_data_payload(seq))[:3] for seq in (3, 5)] == [([], [], [])] * 2
    assert decode_message.overdue(NOW + SECOND) == []
    ((_, timeout_result),) = decode_message.overdue(NOW + 2 * SECOND)
    assert [topic for topic, _ in timeout_result.replies] == [REBIRTH_REQUEST[0]]
    assert "number 2 is missing" in timeout_result.refusals[0]
    assert [reading.value for reading in send_birth_messages(decode_message).readings] == [3, 5, 20]


def test_deferred_rebirth_request_is_sent_by_polling_until_timeout(decode_message):
    decode_message(DDATA, build_data_payload(7))
    send_birth_messages(decode_message)
    assert decode_message(DDATA, build_data_payload(100), NOW + SECOND).replies == []
    due = {n: timeouts[0][1] for n in range(2, 400) if (timeouts := decode_message.overdue(NOW + n * SECOND))}
    assert [n for n, result in due.items() if result.replies] == list(range(30, 301, 30))
    assert [n for n, result in due.items() if "lost" in str(result.refusals)] == [302]


@pytest.mark.parametrize(("number", "readings"), [(255, 1), (0, 0)])
def test_only_the_death_that_matches_the_birth_counts(decode_message, number, readings):
    send_birth_messages(decode_message)
    decode_message(NDEATH, encode_sparkplug_payload(None, encode_metric("bdSeq", datatype=4, int64=number)))
    assert len(decode_message(DDATA, build_data_payload(2)).readings) == readings


def build_compressed_payload(body):
    return (
        encode_sparkplug_payload(None, encode_metric("algorithm", text="any"))
        + encode_field(4, "SPBV1.0_COMPRESSED")
        + encode_field(5, body)
    )


@pytest.mark.parametrize("compress", [zlib.compress, gzip.compress])
def test_a_compressed_payload_is_read_and_counts_in_the_sequence(decode_message, compress):
    send_birth_messages(decode_message)
    assert decode_message(DDATA, build_compressed_payload(compress(build_data_payload(2))))[:2] == (
        [("PZ1", NOW + 2, 2)],
        [],
    )
    assert decode_message(DDATA, build_data_payload(3)).readings


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (build_compressed_payload(b"nonsense"), "neither DEFLATE nor GZIP"),
        (build_compressed_payload(zlib.compress(build_data_payload(2))[:-6]), "truncated"),
        (build_compressed_payload(zlib.compress(bytes(2**21))), "more than the limit"),
        (build_compressed_payload(zlib.compress(build_compressed_payload(b"again"))), "unknown form"),
        (encode_field(4, "another") + encode_field(5, b"body"), "unknown form"),
    ],
    ids=range(5),
)
def test_a_body_that_cannot_be_read_is_refused(decode_message, payload, reason):
    assert reason in decode_message(DDATA, payload).refusals[0]


def test_a_gateway_asks_for_a_rebirth_although_no_more_data_comes(mosquitto):
    broker, clock = mosquitto(), SimpleNamespace(now=lambda: NOW)
    arrivals = ReadingInbox(parse_site(build_site_toml(SOURCE)), clock)
    with (
        Peer(broker.port, REBIRTH_REQUEST[0]) as node,
        closing(Link(parse_endpoint(broker.url), "g", arrivals.topics)) as link,
    ):
        link.wait_until_connected(60)
        node.publish_messages(
            [
                (DBIRTH, encode_sparkplug_payload(1, encode_metric("P/1", 1), encode_metric("P/2", 2))),
                (DDATA, build_data_payload(3)),
            ]
        )
        assert link.wait_until(
            lambda: arrivals.collect_messages(link) and len(arrivals.unacknowledged_messages) == 2, 60
        )
        clock.now = lambda: NOW + 3 * SECOND
        assert link.wait_until(lambda: arrivals.collect_messages(link) or node.messages, 60)
    assert "missing" in arrivals.refusals[0].reason


@pytest.mark.parametrize("event", ["kill", "reload"])
def test_pending_metrics_survive_kill_and_reload(broker, start_gateway, event):
    gateway, now = start_gateway("--broker", broker.url, site=build_site_toml(SOURCE)), get_system_time()
    gateway.wait_for_status(lambda status: status.links.get("broker"))
    with Peer(broker.port) as node:
        node.publish_messages(
            [(DDATA, encode_sparkplug_payload(7, encode_metric(alias=1, double=1.5, time=now - SECOND)))]
        )
        gateway.wait_for_status(lambda status: status.refused)  # the unknown-alias refusal
        if event == "kill":
            gateway.kill()
            gateway.start().wait_for_status(lambda status: status.links.get("broker"))
        else:
            gateway.reload()
            wait_until(lambda: "reloaded" in gateway.log, "the reload")
        birth = encode_metric("P/1", 1, datatype=10, null=1), encode_metric("P/2", 2, datatype=10, null=1)
        node.publish_messages(
            [
                (NBIRTH, encode_sparkplug_payload(0, time=now)),
                (DBIRTH, encode_sparkplug_payload(1, *birth, time=now)),
            ]
        )
        gateway.wait_until_scored(1, timeout_seconds=30)
    assert ",PZ1,1.5," in gateway.read_scores_csv()[1]
