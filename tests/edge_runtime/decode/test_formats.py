import json
import math
import re
from pathlib import Path

import pytest

from tests.support.decoding import NOW, build_source_toml, create_decoder, parse_millis

T = parse_millis("2024-06-01T11:00:00Z")
DOCUMENTATION_PATH = Path(__file__).parents[3] / "docs" / "mqtt-input.md"
EXAMPLES = {
    "ChirpStack": ("application/7/device/0101010101010101/event/up", [("PZ1", T + 775, 48.2)]),
    "The Things Stack": ("v3/dam@ttn/devices/pz-1/up", [("PZ1", T + 14, 48.2)]),
    "Telegraf": ("telegraf/host/modbus", [("PZ1", T, 48.2), ("PZ2", T, 51)]),
    "thin-edge.io": ("te/device/gallery///m/", [("Level", T, 231.4), ("PZ1", T, 48.2)]),
    "Named records": ("scada/export", [("Level", T, 231.4), ("PZ1", T, 48.2)]),
    "Campbell Scientific": ("cs/v2/data/cr6/1234/Hourly", [("Level", T, 231.4), ("PZ1", T, 48.2)]),
    "SenML": ("senml/a", [("PZ1", T, 48.2), ("PZ1", T + 600_000, 48.3)]),
}


def read_documented_example(heading, language):
    return re.search(rf"# {heading}\n.*?```{language}\n(.*?)```", DOCUMENTATION_PATH.read_text(), re.S)[1]


@pytest.mark.parametrize("heading", EXAMPLES)
def test_documented_examples_decode_separately_and_combined(heading):
    topic, readings = EXAMPLES[heading]
    all_sources = "".join(re.findall(r"```toml\n(.*?)```", DOCUMENTATION_PATH.read_text(), re.S))
    for sources in (read_documented_example(heading, "toml"), all_sources):
        assert create_decoder(sources)(topic, read_documented_example(heading, "json")) == (
            readings,
            [],
            [],
            False,
            [],
        )


@pytest.mark.parametrize(
    ("file", "settings", "time", "values"),
    [
        (
            "chirpstack_v4_up.json",
            'where = { deviceInfo.devEui = "0101010101010101", fPort = 1 }\n'
            'channels = { PZ1 = "rxInfo.0.rssi", PZ2 = "rxInfo.0.snr" }',
            "2022-07-18T09:34:15.775Z",
            [-36, 10.5],
        ),
        (
            "tts_v3_up.json",
            'time = "received_at"\nvalues = "uplink_message.decoded_payload"\n'
            'channels = { PZ1 = "temperature", PZ2 = "luminosity" }',
            "2020-02-12T15:15:46.014Z",
            [1, 0.64],
        ),
        (
            "telegraf.json",
            'records = "metrics"\ntime = "timestamp"\nvalues = "fields"\nwhere = { "tags.host" = "raynor" }\n'
            'channels = { PZ1 = "field_1", PZ2 = "n_images" }',
            "2016-03-17T15:39:00Z",
            [30, 660],
        ),
        (
            "thin_edge_measurement.json",
            'channels = { PZ1 = "pressure", PZ2 = "location.altitude" }',
            "2020-10-15T05:30:47Z",
            [98, 98.6],
        ),
    ],
)
def test_vendor_sample_payloads(shared, file, settings, time, values):
    decoded = create_decoder(build_source_toml("t", "json", settings))(
        "t", (shared / "samples/mqtt" / file).read_bytes()
    )
    assert decoded[:2] == (
        [("PZ1", parse_millis(time), values[0]), ("PZ2", parse_millis(time), values[1])],
        [],
    )


def test_the_senml_standards_pack_equals_its_resolved_form(shared):
    names = {"urn:dev:ow:10e2073a0108006:voltage": "PZ1", "urn:dev:ow:10e2073a0108006:current": "PZ2"}
    decode_message = create_decoder(
        build_source_toml("t", "senml", "\n".join(f'channels.{c} = "{n}"' for n, c in names.items()))
    )
    pack, resolved = (shared / "samples/mqtt" / f"senml_ex3{end}.json" for end in ("", ".gen.resolved"))
    expected = [(names[r["n"]], round(r["t"] * 1000), r["v"]) for r in json.loads(resolved.read_text())]
    assert (
        decode_message("t", pack.read_bytes()).readings
        == decode_message("t", resolved.read_bytes()).readings
        == expected
    )


WITH_TWO_VALUES = {
    "json": '{"time": 1717239600, "note": "nan \\" inf", "PZ1": ?, "PZ2": 2.5}',
    "senml": '[{"bt": 1717239600, "n": "PZ1", "v": ?}, {"n": "PZ2", "v": 2.5}]',
    "campbell": '{"properties": {"observationNames": ["PZ1", "PZ2"],'
    ' "observations": {"2024-06-01T11:00:00.0Z": [?, 2.5]}}}',
}


@pytest.mark.parametrize("format", WITH_TWO_VALUES)
@pytest.mark.parametrize(
    ("text", "value"),
    [
        *((text, None) for text in ("nan", "NAN", "NaN", "-nan", '"NAN"', "null", '""')),
        *((text, math.inf) for text in ("INF", "+inf", "Infinity", '"INF"', "1e999", "9" * 400)),
        *((text, float(text)) for text in ("-INF", "-9999", "-6999", "7999", "-999999", "-2147483648")),
        ('"1.25"', 1.25),
    ],
    ids=lambda value: str(value)[:12],
)
def test_special_value_does_not_affect_other_values(format, text, value):
    decoded = create_decoder(build_source_toml("t", format))("t", WITH_TWO_VALUES[format].replace("?", text))
    first = [] if value is None else [("PZ1", T, value)]
    assert decoded[:2] == ([*first, ("PZ2", T, 2.5)], [])


@pytest.mark.parametrize("format", WITH_TWO_VALUES)
@pytest.mark.parametrize("text", ['"open circuit"', "false", "[1]"])
def test_a_bad_value_is_refused_and_keeps_the_others(format, text):
    decoded = create_decoder(build_source_toml("t", format))("t", WITH_TWO_VALUES[format].replace("?", text))
    assert decoded.readings == [("PZ2", T, 2.5)]
    assert re.fullmatch("PZ1: .* is not a number", *decoded.refusals)


@pytest.mark.parametrize("format", WITH_TWO_VALUES)
def test_a_mistyped_field_shows_what_the_message_has(format):
    decode_message = create_decoder(build_source_toml("t", format, 'channels = { PZ1 = "pz_1" }'))
    decoded = decode_message("t", WITH_TWO_VALUES[format].replace("?", "1"))
    assert decoded.readings == []
    assert re.fullmatch("no field belongs to a channel: it has .*'PZ1'.*", *decoded.refusals)


def test_sources_share_topic_without_refusals():
    one, two = (
        build_source_toml("t", "json", f'where = {{ id = {n} }}\nchannels = {{ PZ{n} = "p" }}')
        for n in (1, 2)
    )
    decode_message = create_decoder(
        one + two + build_source_toml("t", "json", 'channels = { Level = "level" }')
    )
    assert decode_message("t", {"id": "2", "time": T, "p": 4})[:2] == ([("PZ2", T, 4)], [])


def test_a_key_may_hold_dots():
    decode_message = create_decoder(build_source_toml("t", "json", 'channels = { PZ1 = "a.ch.1.v" }'))
    assert decode_message("t", {"time": T, "a": {"ch": {}, "ch.1": {"v": 3}}}).readings == [("PZ1", T, 3)]


def test_a_mistyped_time_path_does_not_turn_into_the_arrival_time():
    decoded = create_decoder(build_source_toml("t", "json"))("t", {"ts": T, "PZ1": 1})
    assert decoded.readings == []
    assert "no `time`" in decoded.refusals[0]


def test_thin_edge_without_a_time():
    decode_message, topic = (
        create_decoder(read_documented_example("thin-edge.io", "toml")),
        "te/device/gallery///m/a",
    )
    assert decode_message(topic, {"level": 3}) == ([("Level", NOW, 3)], [], [], True, [])
    assert decode_message(topic, {"level": 3}, retained=True)[:2] == ([], [])


def test_campbell_refuses_only_the_row_that_does_not_fit():
    rows = {"2024-06-01T10:00:00Z": [1], "never": [1, 2], "2024-06-01T11:00:00Z": ["ok", 3]}
    table = {"Properties": {"observationNames": ["Status", "PZ1"], "observations": rows}}
    decoded = create_decoder(build_source_toml("t", "campbell"))("t", table)
    assert decoded.readings == [("PZ1", T, 3)]
    assert len(decoded.refusals) == 2


def test_senml_bases_carry_forward_until_replaced():
    pack = [
        {"bn": "PZ", "bt": T / 1000, "bv": 100},
        {"n": "1", "v": 1},
        {"n": "2", "t": -1.5, "v": 2},
        {"bn": "Level", "bv": 0, "v": 3},
    ]
    assert create_decoder(build_source_toml("t", "senml"))("t", pack)[:2] == (
        [("PZ1", T, 101), ("PZ2", T - 1500, 102), ("Level", T, 3)],
        [],
    )


def test_senml_relative_times_count_from_the_arrival():
    decode_message, pack = (
        create_decoder(build_source_toml("t", "senml")),
        [{"n": "PZ1", "t": -60, "v": 1}, {"n": "PZ1", "v": 2}],
    )
    assert decode_message("t", pack) == ([("PZ1", NOW - 60_000, 1), ("PZ1", NOW, 2)], [], [], True, [])
    assert decode_message("t", pack, retained=True).readings == []
    assert decode_message("t", [{"n": "PZ1", "t": 2**28, "v": 1}]) == (
        [("PZ1", 2**28 * 1000, 1)],
        [],
        [],
        False,
        [],
    )


@pytest.mark.parametrize(
    ("more", "reason"), [({"bver": 11}, "version"), ({"x_": 1}, "understood"), ({"t": 86400}, "clock")]
)
def test_senml_that_must_not_be_used(more, reason):
    decoded = create_decoder(build_source_toml("t", "senml"))("t", [{"n": "PZ1", "v": 1} | more])
    assert decoded.readings == []
    assert reason in decoded.refusals[0]


@pytest.mark.parametrize(
    ("pack", "values", "refused"),
    [
        ([{"n": "PZ1", "bv": 48.2}], [48.2], 0),
        ([{"bn": "PZ1", "bv": 48.2}], [48.2], 0),
        ([{"bn": "PZ1", "bv": 40, "v": 1}, {"t": -1}], [41, 40], 0),
        ([{"bn": "PZ1", "bv": 40}, {"v": 1}], [41], 0),
        ([{"bn": "PZ1"}, {"v": 1}], [1], 0),
        ([{"n": "PZ1"}], [], 1),
        ([{"n": "PZ1", "bv": 40, "s": 7}], [], 1),
    ],
)
def test_a_senml_record_without_a_value_has_the_base_value_or_is_refused(pack, values, refused):
    decoded = create_decoder(build_source_toml("t", "senml"))("t", pack)
    assert ([reading.value for reading in decoded.readings], len(decoded.refusals)) == (values, refused)
