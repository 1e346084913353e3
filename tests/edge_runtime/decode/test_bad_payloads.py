"""Limits and fuzzing. DAMSIGHT_FUZZ_EXAMPLES=100000 makes the long run."""

import gc
import json
import os
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime.times import to_iso
from tests.support.decoding import (
    NOW,
    POINTS,
    build_source_toml,
    create_decoder,
    encode_field,
    encode_metric,
    encode_sparkplug_payload,
)

SOURCES = (
    build_source_toml("number/#", "number")
    + build_source_toml("json", "json", 'records = "data"\nuntimed = true')
    + build_source_toml("json", "json", 'where = { n = 1 }\nvalues = "v"\nchannels = { PZ1 = "0.v" }')
    + build_source_toml("json", "json", 'name = "n"\nvalues = "v"\ntime = "t"\ntime_format = "%Y-%m-%d %z"')
    + build_source_toml("campbell", "campbell")
    + build_source_toml("senml", "senml")
    + build_source_toml("spBv1.0/G/+/+/#", "sparkplug")
)
JSON_TOPICS = ["damsight/alto/in/PZ1", "json", "campbell", "senml"]
DDATA = "spBv1.0/G/DDATA/N/D"
fuzz = settings(max_examples=int(os.getenv("DAMSIGHT_FUZZ_EXAMPLES", 150)))
decode_message = create_decoder(SOURCES, "Europe/Paris")


def assert_valid_result(decoded):
    for channel, time, value in decoded.readings:
        assert channel in [*POINTS, "Level"]
        assert type(time) is int and to_iso(time)
        assert type(value) is float and value == value
    assert len(decoded.refusals) <= 10
    for reason in decoded.refusals:
        assert len(reason) <= 240 and reason.isprintable() and "internal error in damsight" not in reason


@pytest.mark.parametrize("topic", JSON_TOPICS)
@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (b" " * 2**20 + b"1", "limit is 1,048,576"),
        (b"[" * 33 + b"]" * 33, "32 levels"),
        (b'{"a":' * 40_000, "32 levels"),
        (b"[" * 500_000, "50,000"),
        (b'"' + b'\\"' * 400_000, "not JSON"),
    ],
    ids=["huge", "deep", "deeper", "many", "unended"],
)
def test_limits(topic, payload, reason):
    decoded = decode_message(topic, payload)
    assert decoded.readings == []
    assert reason in decoded.refusals[0]


def test_nesting_within_the_limit():
    payload = '{"PZ1": 1, "wide": [[], []], "deep": ' + "[" * 31 + "]" * 31 + "}"
    assert decode_message("json", payload)[:2] == ([("PZ1", NOW, 1)], [])


def test_too_many_readings():
    rows = {str(1_700_000_000 + n): [1] * 100 for n in range(1001)}
    decoded = decode_message(
        "campbell", {"properties": {"observationNames": ["PZ1"] * 100, "observations": rows}}
    )
    assert (len(decoded.readings), decoded.refusals) == (
        100_000,
        ["only its first 100,000 readings are taken"],
    )


def test_sparkplug_limits():
    nested = encode_metric("x")
    for _ in range(40):
        nested = encode_metric("x", members=[nested])
    assert "32 levels" in decode_message(DDATA, encode_sparkplug_payload(0, nested)).refusals[0]
    assert "50,000" in decode_message(DDATA, encode_field(2, b"") * 500_000).refusals[0]


def test_floods_leave_memory_bounded():
    decode_flood, large_payload = (
        create_decoder(SOURCES),
        encode_sparkplug_payload(1, encode_metric(alias=1, text="x" * 50_000)),
    )
    tracemalloc.start()
    try:
        for n in range(400):
            decode_flood(f"damsight/alto/in/{n}" + "x" * 20_000, b"{}")
            decode_flood(f"spBv1.0/G/DDATA/{n}/D", large_payload)
        gc.collect()  # paho's topic matcher leaves reference cycles, which nothing keeps
        retained_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert retained_bytes < 10 * 2**20  # of the 28 MB sent


NAMES = st.sampled_from(["PZ1", "PZ2", "PZ", "1", ""])
LEAVES = (
    st.none()
    | st.booleans()
    | st.integers(-(10**25), 10**25)
    | st.floats()
    | st.text(max_size=8)
    | NAMES
    | st.datetimes().map(str)
    | st.sampled_from([1, NOW, "2024-10-27T02:30", "9999-12-31T23:59:59-23:00", "2024-01-01 +0100", "1e30"])
)
KEYS = st.sampled_from(["time", "value", "data", "PZ1", "n", "v", "t", "bn", "bt", "bv", "bver", "vs", "vb"])
ANY_JSON = st.recursive(LEAVES, lambda x: st.lists(x, max_size=3) | st.dictionaries(KEYS, x), max_leaves=6)
RECORD = st.fixed_dictionaries(
    {"n": NAMES, "time": LEAVES}, optional=dict.fromkeys(["value", "v", "t", "bt", "PZ1"], LEAVES)
)
ROW = st.lists(LEAVES, min_size=1, max_size=2)
DOCUMENTS = st.one_of(
    ANY_JSON,
    st.lists(RECORD, max_size=3),
    st.builds(
        lambda names, rows: {"properties": {"observationNames": names, "observations": rows}},
        st.lists(NAMES | ANY_JSON, max_size=2),
        st.dictionaries(LEAVES, ROW | ANY_JSON, max_size=2),
    ),
    st.builds(
        lambda name, time, row: {
            "head": {"fields": [{"name": name}]},
            "data": [{"time": time, "vals": row}, row],
        },
        NAMES | ANY_JSON,
        LEAVES,
        ROW,
    ),
)
METRIC = st.fixed_dictionaries(
    {},
    optional={
        "name": NAMES,
        "alias": st.integers(0, 2),
        "datatype": st.integers(0, 20),
        "time": st.integers(0, 2**64 - 1),
        "int64": st.integers(0, 2**64 - 1),
        "single": st.floats(width=32),
        "text": st.binary(max_size=3),
        "quality": st.sampled_from([0, 192]),
        "members": st.lists(st.binary(max_size=4) | st.just(encode_metric("1", int32=5)), max_size=2),
    },
).map(lambda parts: encode_metric(**parts))
MUTATIONS = st.lists(st.tuples(st.integers(0, 200), st.binary(max_size=2)), max_size=2)


def mutate_payload(payload, mutations):
    for index, patch in mutations:
        index %= len(payload) + 1
        payload = payload[:index] + patch + payload[index + 1 :]
    return payload


@fuzz
@given(DOCUMENTS, MUTATIONS, st.booleans())
def test_fuzz_json(document, mutations, retained):
    payload = json.dumps(document).encode()
    for topic in [*JSON_TOPICS, "number/PZ1"]:
        assert_valid_result(decode_message(topic, payload, NOW, retained))
        assert_valid_result(decode_message(topic, mutate_payload(payload, mutations), NOW, retained))


@fuzz
@given(st.sampled_from(["", "damsight/alto/in/", "number/", "spBv1.0/G/", DDATA]), st.text(), st.binary())
def test_fuzz_topics_and_bytes(prefix, suffix, payload):
    assert_valid_result(decode_message(prefix + suffix, payload))


@fuzz
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["NBIRTH/N", "DBIRTH/N/D", "DDATA/N/D", "NDATA/N", "DDEATH/N/D", "NDEATH/N"]),
            st.lists(METRIC, max_size=3),
            MUTATIONS,
        ),
        max_size=4,
    )
)
def test_fuzz_sparkplug(messages):
    decode_sparkplug = create_decoder(build_source_toml("spBv1.0/G/+/+/#", "sparkplug"))
    for seq, (topic, metrics, mutations) in enumerate(messages):
        assert_valid_result(
            decode_sparkplug(
                f"spBv1.0/G/{topic}", mutate_payload(encode_sparkplug_payload(seq, *metrics), mutations)
            )
        )
