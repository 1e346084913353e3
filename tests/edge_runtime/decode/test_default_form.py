import math
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime.decode import encode_reading
from edge_runtime.protocol import topics
from edge_runtime.readings import Reading
from tests.support.decoding import NOW, POINTS, build_source_toml, create_decoder, parse_millis

PZ1 = "damsight/alto/in/PZ1"
TIME = "2024-06-01T11:00:00Z"
decode_message = create_decoder()


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(POINTS), st.integers(-(10**13), 10**14), st.floats(allow_nan=False))
def test_encoded_reading_round_trips(channel, time, value):
    topic, payload = encode_reading("alto", Reading(channel, time, value))
    assert not set(topic) & set("+#")
    *decoded, remarks = decode_message(topic, payload)
    assert decoded == [[(channel, time, value)], [], [], False] and not remarks


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text(), max_size=3))
def test_any_text_is_one_level_of_a_topic(levels):
    assert topics.split_topic(topics.build_topic("alto", *levels)) == ("alto", levels)


@pytest.mark.parametrize("name", ["Seepage (l/min)", "Humidity %", "Température"])
def test_a_publisher_may_append_a_name_as_it_is(name):
    assert decode_message(f"damsight/alto/in/{name}", {"time": TIME, "value": 2}).readings == [
        (name, parse_millis(TIME), 2.0)
    ]


def test_letter_case_counts_and_an_unknown_channel_is_named():
    decoded = decode_message("damsight/alto/in/pz1", {"time": TIME, "value": 2})
    assert decoded[:2] == ([], ["the site file has no channel 'pz1'"])


@pytest.mark.parametrize(
    "payload",
    [
        b'{"value": 1.5, "unit": "m", "time": "2024-06-01T11:00:00Z"}',
        b'\xef\xbb\xbf{"time": "2024-06-01T11:00:00Z", "value": 1.5}\r\n',
        b'{"time": "2024-06-01T11:00:00Z", "value": 1.5}\0',
        b'{"time": "2024-06-01T11:00:00Z", "value": 1.5, "unit": "\xb0C"}',
        b'[{"time": "2024-06-01T11:00:00Z", "value": " 1.5 "}]',
    ],
)
def test_payloads_as_firmware_writes_them(payload):
    assert decode_message(PZ1, payload)[:2] == ([("PZ1", parse_millis(TIME), 1.5)], [])


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        ("{", "not JSON"),
        ("1.5", "not of the form"),
        ({"time": TIME, "val": 1}, "not of the form"),
        ({"timestamp": TIME, "value": 1}, "no `time`"),
        ({"time": "01/02/2024", "value": 1}, "`time_format`"),
        ({"time": True, "value": 1}, "not a valid time"),
        ({"time": "0001-01-01T00:00:00+01:00", "value": 1}, "not a valid time"),
        ({"time": TIME, "value": True}, "PZ1: True is not a number"),
        ({"time": TIME, "value": "1_000"}, "not a number"),
        ({"time": TIME, "value": "1,234"}, "decimal"),
    ],
)
def test_a_bad_message_is_refused_with_its_reason(payload, reason):
    decoded = decode_message(PZ1, payload)
    assert decoded.readings == []
    assert reason in "".join(decoded.refusals)


def test_invalid_record_does_not_affect_other_records():
    decoded = decode_message(PZ1, [{"time": "soon", "value": 1}, 7, {"time": TIME, "value": 2}])
    assert decoded.readings == [("PZ1", parse_millis(TIME), 2.0)]
    assert len(decoded.refusals) == 2


def test_retained_reading_with_time_is_accepted():
    assert decode_message(PZ1, {"time": TIME, "value": 1}, retained=True).readings == [
        ("PZ1", parse_millis(TIME), 1.0)
    ]


def test_empty_payload_is_ignored():
    assert decode_message(PZ1, b"")[:2] == ([], [])


def test_a_source_may_allow_messages_without_a_time():
    decode_untimed = create_decoder(build_source_toml("damsight/alto/in/#", "default", "untimed = true"))
    assert decode_untimed(PZ1, {"value": 1}) == ([("PZ1", NOW, 1.0)], [], [], True, [])
    assert not decode_untimed(PZ1, {"time": TIME, "value": 1}).untimed


@pytest.mark.parametrize(
    ("text", "value"), [("12.5", 12.5), (" -3\r\n", -3), ('"1e3"', 1000), ("INF", math.inf)]
)
def test_plain_number_uses_receive_time(text, value):
    decode_number = create_decoder(build_source_toml("plc/level", "number", 'channel = "Level"'))
    assert decode_number("plc/level", text) == ([("Level", NOW, value)], [], [], True, [])


def test_a_retained_bare_number_is_no_new_reading():
    assert create_decoder(build_source_toml("plc/#", "number"))("plc/Level", "12.5", retained=True)[:2] == (
        [],
        [],
    )


def test_the_end_of_a_topic_names_the_channel():
    decode_number = create_decoder(build_source_toml("plc/+/#", "number", 'decimal = ","'))
    assert decode_number("plc/7/Seepage (l/min)", "1,5").readings == [("Seepage (l/min)", NOW, 1.5)]
    assert "not a number" in decode_number("plc/7/PZ1", "1.234").refusals[0]


def test_protobuf_is_not_imported_without_sparkplug_source():
    script = "import sys, tests.support.decoding as d; d.create_decoder(); sys.exit('google.protobuf' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=__file__.rsplit("/tests/", 1)[0])
